"""A stream's events as templates, with each streamed text stored whole beside them.

The events of a model's stream repeat one another but for a few JSON values. Those values are taken
out, and each template that is left is stored once:

    "events": ["data: {\\"id\\":${id},\\"text\\":${text+}}", "data: [DONE]"],
    "sequence": "1*3 2",
    "values": {"id": "c-1", "text": "It is paid."},
    "pieces": {"text": [2, 3, 6]}

`${name}` is a value as JSON, `${name+}` is its next piece, and `$$` is a dollar sign. Anthropic
pads each event with a random number of spaces before its last brace, which `padding` lists. The
work is done on the events' text, so it needs no provider's reader and gives back the same bytes.
"""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, chain, groupby, pairwise, repeat
from json.encoder import encode_basestring, encode_basestring_ascii
from typing import Any, NamedTuple

from replay._cassette.encodings import SharedLine
from replay._cassette.validation import (
    Budget,
    FormatError,
    check_value,
    choice,
    expect,
    read_field,
    strings,
)
from replay._interaction.json_body import writer
from replay._regex import Regex

_STRING = r'"(?:[^"\\\n]++|\\.)*+"'
# A key with a string or a number for its value. Other strings are matched so as to be skipped.
_FIELD = Regex(rf'"([A-Za-z_]\w{{0,40}})": ?({_STRING}|-?\d[\d.eE+-]*+)|{_STRING}', re.ASCII)
_PLACEHOLDER = Regex(r"\$(?:\$|\{(\w+)(\+?)\})", re.ASCII)
_SURROGATE = Regex("[\ud800-\udfff]")
# Keys whose pieces belong together even in events of different shapes.
_TEXT_KEYS = frozenset({"arguments", "content", "delta", "input", "text", "thinking"})
# Keys whose values are new in each recording. With them taken out, the templates stay the same.
_FRESH_KEY = Regex(
    r"(id|\w+(_id|Id|_tokens|Tokens|TokenCount)|created\w*|createTime|system_fingerprint"
    r"|obfuscation)(_\d+)?"
)
_LONG_TEXT = 40
_SHORTEST_ID = 8
_RUN = Regex(r"([0-9]{1,9})(?:\*([0-9]{1,9}))?")

_write_html = writer("html")
_QUOTE: dict[str, Callable[[str], str]] = {
    "": encode_basestring,
    "ascii": encode_basestring_ascii,
    "html": lambda text: _write_html(text).decode(),
}


class _Field:
    """One value in one event."""

    __slots__ = ("key", "text", "value")

    def __init__(self, key: str, value: str | int | float, text: str) -> None:
        self.key = key
        self.value = value
        # The value as the event spells it, or the placeholder that has taken its place.
        self.text = text


class _Event(NamedTuple):
    """An event cut at its values. There is one more of `between` than there are `fields`."""

    between: tuple[str, ...]
    fields: list[_Field]
    # Which choice, block or tool call the event belongs to.
    indexes: tuple[str, ...]

    def template(self) -> str:
        texts = [*(each.text for each in self.fields), ""]
        return "".join(chain.from_iterable(zip(map(_escape, self.between), texts, strict=True)))


class _Channel:
    """The fields that stand at one place in the events of one choice, block or tool call."""

    def __init__(self) -> None:
        self.fields: list[_Field] = []
        self.first_by_shape: dict[tuple[str, ...], _Field] = {}
        self.varies_in_one_shape = False

    @property
    def is_streamed(self) -> bool:
        if self.varies_in_one_shape:
            return True
        texts = {each.value for each in self.fields if each.value}
        return self.fields[0].key in _TEXT_KEYS and len(texts) > 1


def write_events(events: Sequence[str]) -> dict[str, Any]:
    """Return the keys that store these events: as templates, if any value of theirs is streamed."""
    escapes = _escapes_used(events)
    padding = list(map(_padding, events))
    unpadded = (_repadded(event, -size) for event, size in zip(events, padding, strict=True))
    parsed = [_parse(event, _QUOTE[escapes]) for event in unpadded]
    values: dict[str, Any] = {}
    pieces: dict[str, list[int]] = {}
    for channel in _channels(parsed):
        if channel.is_streamed:
            _take_out_channel(channel.fields, values, pieces)
    if not values:
        return {"events": list(events)}
    _take_out_repeats(parsed, values, pieces)
    stored = _templates(parsed) | {"values": values}
    if pieces:
        stored["pieces"] = pieces
    if any(padding):
        stored["padding"] = padding
    if escapes:
        stored["escapes"] = escapes
    return stored


def read_events(stored: dict[str, Any], budget: Budget) -> list[str]:
    """Return the events that stored templates stand for, or raise `FormatError`."""
    filler = _Filler(stored, budget)
    events: list[str] = []
    templates = strings(stored["events"], "events")
    for index, times in _read_sequence(stored, len(templates)):
        try:
            events += filler.fill(templates[index], times)
        except FormatError as error:
            raise error.within("events", index) from None
    padding = stored.get("padding", [])
    _check_numbers(padding, (int,), "padding")
    for index, size in enumerate(padding[: len(events)]):
        budget.expand(1, abs(size))
        events[index] = _repadded(events[index], abs(size))
    return events


class _Filler:
    """The values of one stream, which hand out their pieces as templates ask for them."""

    def __init__(self, stored: dict[str, Any], budget: Budget) -> None:
        self._budget = budget
        self._quote = _QUOTE[choice(stored, "escapes", _QUOTE, "")]
        self._whole: dict[str, str] = {}
        self._next: dict[str, Iterator[str]] = {}
        values = read_field(stored, "values", dict)
        lengths = read_field(stored, "pieces", dict, {})
        check_value(values, "values")
        for name in lengths:
            if type(values.get(name)) is not str:
                raise FormatError("'values' has no text of this name.", "pieces", name)
            _check_numbers(lengths[name], (int,), "pieces", name)
        for name, value in values.items():
            self._add(name, value, lengths.get(name, []))

    def fill(self, template: str, times: int) -> Iterator[str]:
        """Yield `times` events from `template`."""
        parts = _PLACEHOLDER.compiled.split(template)
        fixed = [[parts[0]]]  # What every event has before, between and after the pieces.
        pieces = []
        size = len(template)
        for name, is_piece, after in zip(parts[1::3], parts[2::3], parts[3::3], strict=True):
            known = self._next if is_piece else self._whole
            if name is None:
                fixed[-1].append("$")
            elif name not in known:
                raise FormatError(f"'values' has nothing for ${{{name[:80]}{is_piece}}}.")
            elif is_piece:
                pieces.append(self._next[name])
                fixed.append([])
            else:
                fixed[-1].append(self._whole[name])
                size += len(self._whole[name])
            fixed[-1].append(after)
        self._budget.expand(times, size)
        columns: list[Iterator[str]] = [repeat("".join(fixed[0]), times)]
        for piece, texts in zip(pieces, fixed[1:], strict=True):
            columns += piece, repeat("".join(texts))
        return map("".join, zip(*columns, strict=False))

    def _add(self, name: str, value: Any, lengths: list[int]) -> None:
        if type(value) is list:
            _check_numbers(value, (int, float), "values", name)
            self._next[name] = chain(map(repr, value), repeat("0"))
        elif type(value) is str:
            self._whole[name] = self._quote(value)
            # The last piece takes all that is left, so that an edited text needs no new lengths.
            cuts = [0, *accumulate(map(abs, lengths[:-1])), len(value)]
            texts = [value[start:end] for start, end in pairwise(cuts)]
            self._next[name] = chain(map(self._quote, texts), repeat('""'))
        elif type(value) in (int, float):
            self._whole[name] = repr(value)
        else:
            raise FormatError("expected a text, a number or a list of numbers.", "values", name)


def _check_numbers(items: Any, kinds: tuple[type, ...], *place: str) -> None:
    found = list(map(type, expect(items, list, *place)))
    if wrong := set(found).difference(kinds):
        raise FormatError("expected a number.", *place, min(map(found.index, wrong)))


def _padding(event: str) -> int:
    if not event.endswith(" }"):
        return 0
    return len(event) - 1 - len(event[:-1].rstrip(" "))


def _repadded(event: str, change: int) -> str:
    """Add spaces before the event's last character, or take them away."""
    if change < 0:
        return event[: change - 1] + event[-1]
    return event[:-1] + " " * change + event[-1:]


def _escapes_used(events: Sequence[str]) -> str:
    """Guess how the server escapes strings. A string that it spells otherwise stays in place."""
    text = "".join(events)
    if any(escape in text for escape in ("\\u003c", "\\u003e", "\\u0026")):
        return "html"
    return "ascii" if "\\u" in text and text.isascii() else ""


def _parse(event: str, quote: Callable[[str], str]) -> _Event:
    between = []
    fields = []
    indexes = []
    at = 0
    for found in _FIELD.compiled.finditer(event):
        key, text = found.groups()
        if key and key.lower().endswith("index"):
            indexes.append(text)
        elif key and (value := _exact_value(text, quote)) is not None:
            between.append(event[at : found.start(2)])
            fields.append(_Field(key, value, _escape(text)))
            at = found.end(2)
    return _Event((*between, event[at:]), fields, tuple(indexes))


def _exact_value(text: str, quote: Callable[[str], str]) -> str | int | float | None:
    """Return the value that `text` spells, if spelling it again gives `text`."""
    value: str | int | float
    try:
        is_plain = text[0] == '"' and "\\" not in text
        value = text[1:-1] if is_plain else json.loads(text)
    except ValueError:
        return None
    if not isinstance(value, str):
        return value if repr(value) == text and abs(value) < 2**53 else None
    # The halves of a surrogate pair would become one character once their pieces were joined.
    is_exact = quote(value) == text and (value.isascii() or not _SURROGATE.compiled.search(value))
    return value if is_exact else None


def _channels(events: Sequence[_Event]) -> list[_Channel]:
    channels: dict[object, _Channel] = {}
    for event in events:
        seen: dict[str, int] = {}
        for each in event.fields:
            seen[each.key] = seen.get(each.key, 0) + 1
            place = event.indexes, each.key, seen[each.key], type(each.value) is str
            channel = channels.get(place) or channels.setdefault(place, _Channel())
            channel.fields.append(each)
            if channel.first_by_shape.setdefault(event.between, each).text != each.text:
                channel.varies_in_one_shape = True
    return list(channels.values())


def _take_out_channel(
    fields: list[_Field], values: dict[str, Any], pieces: dict[str, list[int]]
) -> None:
    name = _new_name(fields[0].key, values)
    if isinstance(fields[0].value, str):
        texts = [str(each.value) for each in fields]
        if len(texts) > 2 and texts[-1] == "".join(texts[:-1]):  # A closing event has the whole.
            texts.pop()
            fields.pop().text = f"${{{name}}}"
        values[name] = "".join(texts)
        pieces[name] = list(map(len, texts))
    else:
        values[name] = [each.value for each in fields]
    placeholder = f"${{{name}+}}"
    for each in fields:
        each.text = placeholder


def _take_out_repeats(
    events: Sequence[_Event], values: dict[str, Any], pieces: dict[str, list[int]]
) -> None:
    """Take out fresh values, long texts that come again, and each copy of a streamed text."""
    left = [each for event in events for each in event.fields if not each.text.startswith("${")]
    counts = Counter(each.text for each in left)
    streamed = {values[name]: name for name in pieces if values[name]}
    names: dict[str, str] = {}
    for each in left:
        is_long_repeat = len(each.text) > _LONG_TEXT and counts[each.text] > 1
        is_worth_naming = is_long_repeat or _FRESH_KEY.compiled.fullmatch(each.key)
        same = each.text
        if len(same) < _SHORTEST_ID:  # Two counts are equal only by chance.
            same = f"{each.key} {same}"
        if each.value in streamed:
            names[same] = streamed[each.value]
        elif same not in names and is_worth_naming:
            names[same] = _new_name(each.key, values)
            values[names[same]] = each.value
        if same in names:
            each.text = f"${{{names[same]}}}"


def fresh_last(values: dict[str, Any]) -> SharedLine:
    """Put the values that every recording changes on one line, to keep a diff short."""
    fresh = {name: value for name, value in values.items() if _FRESH_KEY.compiled.fullmatch(name)}
    arranged = SharedLine({name: values[name] for name in values if name not in fresh} | fresh)
    arranged.count = len(fresh)
    return arranged


def _new_name(key: str, taken: dict[str, Any]) -> str:
    name = key
    while name in taken:
        name = f"{name}_{len(taken) + 1}"
    return name


def _templates(events: Sequence[_Event]) -> dict[str, Any]:
    numbers: dict[str, int] = {}
    runs = []
    for template, run in groupby(map(_Event.template, events)):
        number = numbers.setdefault(template, len(numbers) + 1)
        runs.append(f"{number}*{len(list(run))}".removesuffix("*1"))
    if len(numbers) == len(events):
        return {"events": list(numbers)}
    return {"events": list(numbers), "sequence": " ".join(runs)}


def _read_sequence(stored: dict[str, Any], templates: int) -> Iterator[tuple[int, int]]:
    """Yield the index of each template in turn, with the number of events to make from it."""
    if "sequence" not in stored:
        yield from zip(range(templates), repeat(1))
        return
    for run in read_field(stored, "sequence", str).split():
        found = _RUN.compiled.fullmatch(run)
        if not found or not 1 <= int(found[1]) <= templates:
            cause = f'expected numbers of events from 1 to {templates}, as in "1 2*40 3".'
            raise FormatError(cause, "sequence")
        yield int(found[1]) - 1, int(found[2] or 1)


def _escape(text: str) -> str:
    return text.replace("$", "$$")
