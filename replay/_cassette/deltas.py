"""A model request's body as what it changes in an earlier one, its base.

Bodies are compared part by part: a part is a top-level value, or an item of a top-level list.
Spans taken from the base's list only move forward, so no body can grow larger than its file.
"""

import json
from collections import deque
from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import compress, count, islice
from operator import getitem, is_not
from typing import Any, NamedTuple

from replay._cassette.encodings import Row
from replay._cassette.growing_text import apply_growth, find_growth
from replay._cassette.validation import Budget, FormatError, check_value, read_field, strings
from replay._interaction.json_body import PartTextCache, Texts

_EARLIER = "$earlier"
# Bases are sought among the latest few holders of each of a list's last few known items.
_REACH = 3
# Sharing less than this, and no item of a list, is not worth tying two requests together.
_WORTHWHILE_BYTES = 256
# About what it takes to store a reference to a span of the base.
_REFERENCE_BYTES = 20
# A text that has grown is sought only if a request would otherwise store this much.
_GROWTH_BYTES = 512

_encode = json.JSONEncoder(ensure_ascii=False, check_circular=False).encode


class _Span(NamedTuple):
    """Consecutive items of a list: `taken` from the base's list, or else new in the request's."""

    taken: bool
    start: int
    stop: int


class _Plan(NamedTuple):
    """One way to store a body as changes to a base, and its cost."""

    base: int
    changed: dict[str, list[_Span] | None]  # None: the whole value is new.
    stored_bytes: int
    # Insertions into texts that are otherwise taken from the base.
    grows: Sequence[dict[str, Any]] = ()


class Deltas:
    """The model requests written so far, among which each new one finds its base."""

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._bodies: dict[int, Texts] = {}
        self._latest: deque[tuple[int, dict[str, Any]]] = deque(maxlen=_REACH + 1)
        self._holders: dict[str, deque[int]] = {}
        self._parts = PartTextCache(_encode)  # As JSON text, in which true is not 1.

    def add(self, index: int, body: dict[str, Any]) -> tuple[int | None, dict[str, Any]]:
        """Return the index of the body's base, if any is worth having, and the keys to store."""
        texts = self._parts.of(body)
        plans = [_plan(texts, self._bodies[base], base) for base in self._candidates(texts)]
        if all(plan.stored_bytes > _GROWTH_BYTES for plan in filter(None, plans)):
            plans += [self._plan_growth(body, texts, *latest) for latest in self._latest]
        self._latest.append((index, body))
        plan = min(filter(None, plans), key=lambda p: (p.stored_bytes, -p.base), default=None)
        if plan is None:
            self._remember(index, texts, dict.fromkeys(texts))
            return None, {"json": body}
        self._remember(index, texts, plan.changed)
        return plan.base, self._write(body, self._bodies[plan.base], plan)

    def _plan_growth(
        self, body: dict[str, Any], texts: Texts, base: int, old: dict[str, Any]
    ) -> _Plan | None:
        """Plan the body as if the texts that have grown were still the base's."""
        old_texts = self._bodies[base]
        ungrown = dict(texts)
        grows = []
        for name in (name for name in texts if name in old and texts[name] != old_texts[name]):
            if isinstance(body[name], list) and isinstance(old[name], list):
                ungrown[name] = items = list(texts[name])
                for at in compress(count(), map(is_not, old_texts[name], texts[name])):
                    was = old_texts[name][at]
                    if len(items[at]) <= len(was):
                        continue
                    if found := find_growth(old[name][at], body[name][at], [name, at]):
                        items[at] = was
                        grows += found
            elif found := find_growth(old[name], body[name], [name]):
                ungrown[name] = old_texts[name]
                grows += found
        plan = _plan(ungrown, old_texts, base) if grows else None
        if plan is None:
            return None
        added = sum(len(insertion["text"]) for insertion in grows)
        return plan._replace(stored_bytes=plan.stored_bytes + added, grows=grows)

    def _candidates(self, texts: Texts) -> set[int]:
        found = set(islice(reversed(self._bodies), 1))
        for parts in texts.values():
            known = filter(None, map(self._holders.get, reversed(_as_list(parts))))
            found.update(*islice(known, _REACH))
        return found

    def _remember(self, index: int, texts: Texts, changed: dict[str, list[_Span] | None]) -> None:
        self._bodies[index] = texts
        for name, spans in changed.items():
            parts = _as_list(texts[name])
            if spans:
                new = [part for span in spans if not span.taken for part in _slice(parts, span)]
                parts = new + parts[-1:]
            for part in set(parts):
                self._holders.setdefault(part, deque(maxlen=_REACH)).append(index)

    def _write(self, body: dict[str, Any], base: Texts, plan: _Plan) -> dict[str, Any]:
        self._budget.share(keys=len(base))
        changed = {}
        for name, spans in plan.changed.items():
            changed[name] = value = body[name]
            if isinstance(value, list):
                spans = spans or [_Span(False, 0, len(value))]
                self._budget.share(sum(span.stop - span.start for span in spans if span.taken))
                changed[name] = list(_write_items(value, spans, len(base.get(name, ()))))
        stored: dict[str, Any] = {}
        if changed:
            stored["json"] = changed
        if plan.grows:
            stored["grows"] = list(plan.grows)
            self._budget.expand(1, sum(len(_at(body, grown["at"])) for grown in plan.grows))
        if without := Row(name for name in base if name not in body):
            stored["without"] = without
        if [name for name in {**base, **body} if name in body] != list(body):
            stored["order"] = Row(body)
        return stored


def apply(stored: dict[str, Any], base: dict[str, Any], budget: Budget) -> dict[str, Any]:
    """Return the body of a stored request that extends `base`. The two share their parts."""
    changed = read_field(stored, "json", dict, {})
    check_value(changed, "json")
    budget.share(keys=len(base))
    body = dict(base)
    if "without" in stored:
        for name in strings(stored["without"], "without"):
            body.pop(name, None)
    for name, value in changed.items():
        if type(value) is not list:
            body[name] = value
            continue
        try:
            body[name] = _expand(value, base.get(name), budget)
        except FormatError as error:
            raise error.within("json", name) from None
    if "grows" in stored:
        body = apply_growth(body, stored["grows"], budget)
    if "order" in stored:
        order = strings(stored["order"], "order")
        return {name: body[name] for name in [*order, *body] if name in body}
    return body


def _at(body: Any, place: Sequence[str | int]) -> Any:
    return reduce(getitem, place, body)


def _as_list(parts: str | list[str]) -> list[str]:
    return [parts] if isinstance(parts, str) else parts


def _slice(items: list[Any], span: _Span) -> list[Any]:
    return items[span.start : span.stop]


def _plan(texts: Texts, base: Texts, index: int) -> _Plan | None:
    changed: dict[str, list[_Span] | None] = {}
    stored = shared = 0
    worthwhile = False
    for name, new in texts.items():
        old = base.get(name)
        if new == old:
            worthwhile |= isinstance(new, list) and bool(new)
            shared += len(new)
        elif isinstance(new, list) and isinstance(old, list):
            changed[name] = spans = _spans(new, old)
            worthwhile |= any(span.taken for span in spans)
            stored += sum(
                _REFERENCE_BYTES if span.taken else sum(map(len, _slice(new, span)))
                for span in spans
            )
        else:
            changed[name] = None
            stored += sum(map(len, _as_list(new)))
    if worthwhile or shared >= _WORTHWHILE_BYTES:
        return _Plan(index, changed, stored)
    return None


def _spans(new: list[str], old: list[str]) -> list[_Span]:
    """Divide `new` into spans that are taken from `old` and spans that are not."""
    if old and new[: len(old)] == old:
        return [_Span(True, 0, len(old)), _Span(False, len(old), len(new))]
    last = dict(zip(old, count()))
    spans: list[_Span] = []
    at = fresh = cursor = 0
    while at < len(new):
        if last.get(new[at], -1) < cursor:
            at += 1
            continue
        start = old.index(new[at], cursor)
        length = _common_length(new, at, old, start)
        spans += _Span(False, fresh, at), _Span(True, start, start + length)
        at = fresh = at + length
        cursor = start + length
    return [*spans, _Span(False, fresh, at)]


def _common_length(new: list[str], at: int, old: list[str], start: int) -> int:
    """Count the equal items from here on. Equal texts are one object, so identity decides."""
    most = min(len(new) - at, len(old) - start)
    ours = map(new.__getitem__, range(at, at + most))
    theirs = map(old.__getitem__, range(start, start + most))
    return next(compress(count(), map(is_not, ours, theirs)), most)


def _write_items(items: list[Any], spans: list[_Span], base_length: int) -> Iterator[Any]:
    for span in spans:
        if not span.taken:
            yield from map(_escape, _slice(items, span))
        elif span.stop - span.start == base_length:
            yield {_EARLIER: "all"}
        else:
            yield {_EARLIER: [span.start, span.stop]}


def _escape(item: Any) -> Any:
    """Give one more "$" to a user's item that looks like a reference."""
    if key := _marker(item):
        return {f"${key}": item[key]}
    return item


def _marker(item: Any) -> str | None:
    """Return the item's only key, if that is `$earlier` with one or more dollar signs."""
    if isinstance(item, dict) and len(item) == 1:
        key: str = next(iter(item))
        if key.startswith("$") and key.lstrip("$") == "earlier":
            return key
    return None


def _expand(stored: list[Any], earlier: object, budget: Budget) -> list[Any]:
    items = []
    cursor = 0
    for index, item in enumerate(stored):
        key = _marker(item)
        if key != _EARLIER:
            items.append({key[1:]: item[key]} if key else item)
            continue
        if type(earlier) is not list:
            raise FormatError("the request that this one extends has no such list.", index)
        match item[key]:
            case "all":
                start, stop = 0, len(earlier)
            case [start, stop] if type(start) is type(stop) is int and 0 <= start <= stop:
                pass
            case _:
                raise FormatError('expected "all" or a range [start, stop].', index, key)
        if stop > len(earlier):
            raise FormatError(
                f"the range ends at {stop}, past the earlier {len(earlier)} items.", index
            )
        if start < cursor:
            raise FormatError("the range starts before the end of the previous one.", index)
        budget.share(stop - start)
        items += earlier[start:stop]
        cursor = stop
    return items
