"""A model request's body as what it changes in an earlier one, its base.

Bodies are compared part by part: a part is a top-level value, or an item of a top-level list.
Runs taken from the base's list only move forward, so no body can grow larger than its file.
"""

import json
import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import compress, count, islice
from operator import is_not
from typing import Any, NamedTuple

from replay._cassette.encodings import Row
from replay._cassette.validation import Budget, FormatError, check_value, read_field, strings
from replay._interaction.json_body import PartTexts, Texts

_EARLIER = "$earlier"
_LIKE_EARLIER = re.compile(r"\$+earlier")
# Bases are sought among the latest few holders of each of a list's last few known items.
_REACH = 3
# Sharing less than this, and no item of a list, is not worth tying two requests together.
_WORTHWHILE_BYTES = 256

_encode = json.JSONEncoder(ensure_ascii=False, check_circular=False).encode


class _Run(NamedTuple):
    """Items that are taken from the base's list, or else are new at this place in the request's."""

    taken: bool
    start: int
    stop: int


@dataclass(frozen=True, slots=True)
class _Plan:
    base: int
    changed: dict[str, list[_Run] | None]  # None: the whole value is new.
    stored_bytes: int


class Deltas:
    """Chooses each request's base among those that came before it."""

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._bodies: dict[int, Texts] = {}
        self._holders: dict[str, deque[int]] = {}
        self._parts = PartTexts(_encode)  # As JSON text, in which true is not 1.

    def add(self, index: int, body: dict[str, Any]) -> tuple[int | None, dict[str, Any]]:
        """The index of the base, if any is worth having, and the keys to store."""
        texts = self._parts.of(body)
        plans = [_plan(texts, self._bodies[base], base) for base in self._candidates(texts)]
        plan = min(filter(None, plans), key=lambda p: (p.stored_bytes, -p.base), default=None)
        self._remember(index, texts, plan.changed if plan else dict.fromkeys(texts))
        if plan is None:
            return None, {"json": body}
        return plan.base, self._write(body, self._bodies[plan.base], plan)

    def _candidates(self, texts: Texts) -> set[int]:
        found = set(islice(reversed(self._bodies), 1))
        for parts in texts.values():
            known = filter(None, map(self._holders.get, reversed(_as_list(parts))))
            found.update(*islice(known, _REACH))
        return found

    def _remember(self, index: int, texts: Texts, changed: dict[str, list[_Run] | None]) -> None:
        self._bodies[index] = texts
        for name, runs in changed.items():
            parts = _as_list(texts[name])
            new = [part for run in runs or () if not run.taken for part in _slice(parts, run)]
            for part in {*new, *parts[-1:]} if runs else set(parts):
                self._holders.setdefault(part, deque(maxlen=_REACH)).append(index)

    def _write(self, body: dict[str, Any], base: Texts, plan: _Plan) -> dict[str, Any]:
        self._budget.share(keys=len(base))
        changed = {}
        for name, runs in plan.changed.items():
            changed[name] = value = body[name]
            if isinstance(value, list):
                runs = runs or [_Run(False, 0, len(value))]
                self._budget.share(sum(run.stop - run.start for run in runs if run.taken))
                changed[name] = list(_write_items(value, runs, len(base.get(name, ()))))
        stored: dict[str, Any] = {"json": changed} if changed else {}
        if without := Row(name for name in base if name not in body):
            stored["without"] = without
        if [name for name in {**base, **body} if name in body] != list(body):
            stored["order"] = Row(body)
        return stored


def _as_list(parts: str | list[str]) -> list[str]:
    return [parts] if isinstance(parts, str) else parts


def _slice(items: list[Any], run: _Run) -> list[Any]:
    return items[run.start : run.stop]


def _plan(texts: Texts, base: Texts, index: int) -> _Plan | None:
    changed: dict[str, list[_Run] | None] = {}
    stored, worthwhile, shared = 0, False, 0
    for name, new in texts.items():
        old = base.get(name)
        if new == old:
            worthwhile |= isinstance(new, list) and bool(new)
            shared += len(new)
        elif isinstance(new, list) and isinstance(old, list):
            changed[name] = runs = _runs(new, old)
            worthwhile |= any(run.taken for run in runs)
            stored += sum(20 if run.taken else sum(map(len, _slice(new, run))) for run in runs)
        else:
            changed[name] = None
            stored += sum(map(len, _as_list(new)))
    return _Plan(index, changed, stored) if worthwhile or shared >= _WORTHWHILE_BYTES else None


def _runs(new: list[str], old: list[str]) -> list[_Run]:
    if old and new[: len(old)] == old:
        return [_Run(True, 0, len(old)), _Run(False, len(old), len(new))]
    last = dict(zip(old, count()))
    runs: list[_Run] = []
    at = fresh = cursor = 0
    while at < len(new):
        if last.get(new[at], -1) < cursor:
            at += 1
            continue
        start = old.index(new[at], cursor)
        length = _common_length(new, at, old, start)
        runs += _Run(False, fresh, at), _Run(True, start, start + length)
        at = fresh = at + length
        cursor = start + length
    return [*runs, _Run(False, fresh, at)]


def _common_length(new: list[str], at: int, old: list[str], start: int) -> int:
    most = min(len(new) - at, len(old) - start)
    ours = map(new.__getitem__, range(at, at + most))
    theirs = map(old.__getitem__, range(start, start + most))
    return next(compress(count(), map(is_not, ours, theirs)), most)


def _write_items(items: list[Any], runs: list[_Run], base_length: int) -> Iterator[Any]:
    for run in runs:
        if run.taken:
            whole = run.stop - run.start == base_length
            yield {_EARLIER: "all" if whole else [run.start, run.stop]}
            continue
        for item in _slice(items, run):
            key = _marker(item)
            yield {f"${key}": item[key]} if key else item


def _marker(item: Any) -> str | None:
    if isinstance(item, dict) and len(item) == 1:
        key: str = next(iter(item))
        return key if _LIKE_EARLIER.fullmatch(key) else None
    return None


def apply(stored: dict[str, Any], base: dict[str, Any], budget: Budget) -> dict[str, Any]:
    """The body of a stored request that extends `base`, with which it shares its parts."""
    changed = read_field(stored, "json", dict, {})
    check_value(changed, "json")
    budget.share(keys=len(base))
    body = dict(base)
    for name in strings(stored.get("without", []), "without"):
        body.pop(name, None)
    for name, value in changed.items():
        try:
            body[name] = _expand(value, base.get(name), budget) if type(value) is list else value
        except FormatError as damage:
            raise damage.within("json", name) from None
    if "order" in stored:
        order = strings(stored["order"], "order")
        return {name: body[name] for name in [*order, *body] if name in body}
    return body


def _expand(stored: list[Any], earlier: object, budget: Budget) -> list[Any]:
    items, cursor = [], 0
    for index, item in enumerate(stored):
        if (key := _marker(item)) != _EARLIER:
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
