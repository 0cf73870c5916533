"""Values that a stream splits between its events.

No provider's format is known here. The strings at one JSON path, across all events, are taken as
the fragments of one text. That text is scanned, and a replacement goes whole into the fragment
where the value began, so every event stays in place and valid.
"""

import json
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby
from typing import Any, NamedTuple

from replay._redaction.scanner import (
    JSON_STRING,
    MARKER,
    Edit,
    Rules,
    apply,
    scan,
    scan_json,
    shifted,
    within_string,
)
from replay._regex import Regex

_Path = tuple[Any, ...]

# Fields that tell apart the choices, blocks and tool calls whose fragments take turns.
_INDEXES = frozenset({"index", "output_index", "content_index", "contentBlockIndex"})
# How the name of a field ends that is known to hold fragments.
_TEXTS = (
    *("content", "text", "delta", "arguments", "partial_json", "input", "thinking", "token"),
    *("reasoning", "refusal", "transcript", "response", "completion", "generation", "chunk"),
)
_PLAIN = -1
_LONGEST_WORD = 15
_STRING = Regex(JSON_STRING)
_BYTES = Regex(r'[^{}\[\]]{0,80}?"bytes":\s*\[([\d,\s]*+)\]')
# Objects as tuples of pairs: a repeated key still counts as one more string.
_DECODER = json.JSONDecoder(object_pairs_hook=tuple)


class _Fragment(NamedTuple):
    """One string of an event, which may be a piece of a longer text."""

    event: int
    ordinal: int  # Among the event's strings, keys included; `_PLAIN` if the event is no JSON.
    text: str


def rewrite(events: Sequence[str], rules: Rules) -> list[str]:
    """Apply `rules` to the data of a stream's events, and return each event's new data."""
    joined: list[dict[int, list[Edit]]] = [{} for _ in events]
    words: list[set[int]] = [set() for _ in events]
    paths = _fragments(events)
    for path, fragments in paths.items():
        if not _may_be_one_text(path, fragments, streamed=len(events) > 1):
            continue
        share = _edits_in_text if _is_text(path) else _edits_in_records
        label = str(path[-1]) if path else ""
        for fragment, edits in zip(fragments, share(fragments, label, rules), strict=True):
            joined[fragment.event][fragment.ordinal] = edits
            if path[-1:] == ("token",) and len(fragment.text) <= _LONGEST_WORD:
                words[fragment.event].add(fragment.ordinal)
    return [
        apply(event, _edits(event, joined[number], words[number], rules))
        for number, event in enumerate(events)
    ]


def _fragments(events: Sequence[str]) -> dict[_Path, list[_Fragment]]:
    paths: dict[_Path, list[_Fragment]] = defaultdict(list)
    for number, event in enumerate(events):
        strings: list[tuple[_Path, str] | None] = []
        try:
            if not event.lstrip().startswith(("{", "[", '"')):
                raise ValueError("plain text")
            _collect(_DECODER.decode(event), (), strings)
        except (ValueError, RecursionError):
            if event != "[DONE]":
                paths[()].append(_Fragment(number, _PLAIN, event))
            continue
        for ordinal, string in enumerate(strings):
            if string:
                paths[string[0]].append(_Fragment(number, ordinal, string[1]))
    return paths


def _collect(node: Any, path: _Path, strings: list[tuple[_Path, str] | None]) -> None:
    """List every string in the order written, with `None` for a key."""
    if isinstance(node, str):
        strings.append((path, node))
    elif isinstance(node, tuple):
        path += tuple(value for key, value in node if key in _INDEXES and isinstance(value, int))
        for key, value in node:
            strings.append(None)
            _collect(value, (*path, key), strings)
    elif isinstance(node, list):
        # The items of a list follow one another, but `top_logprobs` are alternatives.
        ranked = bool(path) and str(path[-1]).startswith("top")
        for rank, item in enumerate(node):
            _collect(item, (*path, rank) if ranked else path, strings)


def _is_text(path: _Path) -> bool:
    return not path or str(path[-1]).lower().endswith(_TEXTS)


def _may_be_one_text(path: _Path, fragments: list[_Fragment], *, streamed: bool) -> bool:
    if len(fragments) < 2:
        return False
    if path and _is_text(path):
        return True
    differ = len({fragment.text for fragment in fragments}) > 1
    return differ and (streamed or path[-1:] == ("tokens",))


def _edits_in_text(fragments: list[_Fragment], label: str, rules: Rules) -> Iterator[list[Edit]]:
    """The edits of each fragment of a field that is known to hold streamed text.

    A long fragment is also scanned alone, since its neighbours may disguise a value in it.
    """
    texts = [fragment.text for fragment in fragments]
    for number, edits in enumerate(_share_out(fragments, rules)):
        if not edits and len(texts[number]) > _LONGEST_WORD:
            alone = scan(texts[number], rules, label)
            yield [edit for edit in alone if not _is_cut_word(edit, texts, number)]
        else:
            yield edits


def _is_cut_word(edit: Edit, texts: list[str], number: int) -> bool:
    """Whether a word passes for a name only because its fragment ends there, as Ann|ual does."""
    text = texts[number]
    if MARKER in edit.text or not text[edit.start : edit.end].isalpha():
        return False
    if number and not text[: edit.start].strip() and text.lstrip()[0].islower():
        return True
    following = "".join(texts[number + 1 : number + 3])[:1]
    return edit.end >= len(text.rstrip()) and (following.islower() or following.isspace())


def _edits_in_records(fragments: list[_Fragment], label: str, rules: Rules) -> Iterator[list[Edit]]:
    """The edits of each fragment of a field that may hold a whole value in each record.

    Whole values are kept apart, since joining would run them into the next record.
    """
    alone = [(fragment, scan(fragment.text, rules, label)) for fragment in fragments]
    for is_whole, run in groupby(alone, lambda pair: _is_whole(*pair)):
        if is_whole:
            yield from (edits for _, edits in run)
        else:
            yield from _share_out([fragment for fragment, _ in run], rules)


def _is_whole(fragment: _Fragment, edits: list[Edit]) -> bool:
    length = len(fragment.text)
    return bool(edits) and (length > _LONGEST_WORD or edits[0][:2] == (0, length))


def _share_out(fragments: list[_Fragment], rules: Rules) -> list[list[Edit]]:
    """The edits of the joined text, as edits of each fragment."""
    starts = [0, *accumulate(len(fragment.text) for fragment in fragments)]
    shares: list[list[Edit]] = [[] for _ in fragments]
    for start, end, text in scan("".join(fragment.text for fragment in fragments), rules):
        number = bisect_right(starts, start) - 1
        while starts[number] < end:
            low = starts[number]
            high = starts[number + 1]
            shares[number].append(Edit(max(start, low) - low, min(end, high) - low, text))
            number += 1
            text = ""  # The whole replacement went into the first fragment.
    return shares


def _edits(
    event: str, joined: dict[int, list[Edit]], words: set[int], rules: Rules
) -> Iterator[Edit]:
    """All the edits of one event.

    `words` are a model's tokens, which are no credentials though their field is `token`.
    """
    if not joined:
        yield from scan(event, rules)
        return
    if _PLAIN in joined:
        yield from joined[_PLAIN]
        return
    suspect = rules.may_match(event)
    if not suspect and not any(joined.values()):
        return
    literals = list(_STRING.compiled.finditer(event))
    for ordinal, edits in joined.items():
        literal = literals[ordinal]
        yield from shifted(within_string(literal[0], edits), literal.start())
        # Log probabilities spell each token a second time, as a list of numbers.
        if edits and (again := _BYTES.compiled.match(event, literal.end())):
            token = apply(json.loads(literal[0]), edits).encode(errors="replace")
            yield Edit(*again.span(1), ",".join(map(str, token)))
    if suspect:
        spared = {literals[ordinal].start() + 1 for ordinal in words}
        others = scan_json(event, rules, {literals[ordinal].start() for ordinal in joined})
        yield from (edit for edit in others if edit.start not in spared)
