"""The ids that a backend issued afresh for the second of two runs.

A backend that is asked the same thing twice gives the refund another id each time. An agent that
passes that id on behaves as it did, so the new id is read as the old one. An id is fresh only if
the run had not used it before the reply, and the other run's replies do not hold it. So an agent
that picks another item of a list, or a list in another order, still shows.
"""

import re
from collections import defaultdict, deque
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from replay._diff.shapes import named_leaves
from replay._matching.json_diff import fingerprint
from replay._trace.words import values_in

_WORD = re.compile(r"[A-Za-z0-9]+(?:[_-]+[A-Za-z0-9]+)*")
_ID_NAME = re.compile(r"(?:^|[_-])(?i:ids?|uuid|guid|ref|reference|cursor)$|[a-z](?:Id|ID)s?$")
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
# A shorter id may be any number, so it is renamed only where an id is known to stand.
_DISTINCT_LENGTH = 6


@dataclass(frozen=True, slots=True)
class Exchange:
    """A request to a backend, or a call of a tool, with its reply as JSON or as text."""

    # What it acts on, such as a method and a path, and what it says there.
    target: tuple[str, ...]
    content: Any
    reply: Any
    # What a report calls it, and all that are like it.
    label: str = ""


class FreshIds:
    """The renaming of the new run's fresh ids to the old run's."""

    def __init__(self) -> None:
        self._old_names: dict[str, str] = {}
        self._renamed: set[str] = set()

    def learn(
        self, old: Sequence[Exchange], new: Sequence[Exchange], given: Iterable[str]
    ) -> list[tuple[Exchange, Exchange]]:
        """Pair equal requests, learn the ids in their replies, and return the pairs.

        `given` is the text that the agent started from, in which no id is fresh.
        """
        waiting: dict[Hashable, deque[Exchange]] = defaultdict(deque)
        for exchange in old:
            waiting[self._key(exchange)].append(exchange)
        # Most replies are equal, so the others are searched for ids only once one has changed.
        old_replies = cache(lambda: _ids_in(exchange.reply for exchange in old))
        new_replies = cache(lambda: _ids_in(exchange.reply for exchange in new))
        used: set[str] = set()
        unread: list[Any] = list(given)
        pairs = []
        for after in new:
            unread += [list(after.target), after.content]
            partners = waiting[self._key(after)]
            if not partners:
                continue
            before = partners.popleft()
            pairs.append((before, after))
            for was, now in _changed_ids(before.reply, after.reply):
                used |= _words(unread)
                unread.clear()
                if was in used or now in used or was in self._renamed or now in self._old_names:
                    continue
                if was not in new_replies() and now not in old_replies():
                    self._old_names[now] = was
                    self._renamed.add(was)
        return pairs

    def target(self, target: tuple[str, ...]) -> tuple[str, ...]:
        """Return a request's target with the old ids in its path."""
        if not self._old_names:
            return target
        segments = (part.split("/") for part in target)
        return tuple("/".join(self.value(each, "id") for each in part) for part in segments)

    def value(self, value: Any, name: str = "") -> Any:
        """Return a JSON value with the old ids. `name` is that of the field that holds it."""
        if not self._old_names:
            return value
        if isinstance(value, dict):
            return {key: self.value(item, key) for key, item in value.items()}
        if isinstance(value, list):
            return [self.value(item, name) for item in value]
        if type(value) not in (str, int):
            return value
        text = _WORD.sub(self._rename_distinct, str(value))
        if _ID_NAME.search(name):
            text = self._old_names.get(str(value), text)
        if text == str(value):
            return value
        if isinstance(value, int) and text.isdecimal():
            return int(text)
        return text

    def _rename_distinct(self, word: re.Match[str]) -> str:
        if word[0].isdecimal() and len(word[0]) < _DISTINCT_LENGTH:
            return word[0]
        return self._old_names.get(word[0], word[0])

    def _key(self, exchange: Exchange) -> Hashable:
        return self.target(exchange.target), fingerprint(self.value(exchange.content))


def _changed_ids(old: Any, new: Any, name: str = "") -> Iterator[tuple[str, str]]:
    """Yield the ids that differ at the same place in two replies."""
    if old == new:
        return
    if isinstance(old, dict) and isinstance(new, dict):
        for key in (key for key in old if key in new):
            yield from _changed_ids(old[key], new[key], key)
    elif isinstance(old, list) and isinstance(new, list):
        for items in zip(old, new, strict=False):
            yield from _changed_ids(*items, name)
    else:
        before = _ids_of_leaf(old, name)
        after = _ids_of_leaf(new, name)
        if len(before) == len(after):
            yield from ((was, now) for was, now in zip(before, after, strict=True) if was != now)


def _ids_of_leaf(value: Any, name: str) -> list[str]:
    if type(value) not in (str, int):
        return []
    if _ID_NAME.search(name):
        return [str(value)]
    return list(filter(_looks_like_id, _WORD.findall(str(value))))


def _looks_like_id(word: str) -> bool:
    """Whether a word is an id wherever it stands. A bare number may be an amount."""
    if len(word) < _DISTINCT_LENGTH or word.isalpha() or _DATE.match(word):
        return False
    return bool(re.search("[0-9]", word) and re.search("[A-Za-z]", word))


def _ids_in(values: Iterable[Any]) -> set[str]:
    return {id for name, leaf in named_leaves(list(values)) for id in _ids_of_leaf(leaf, name)}


def _words(value: Any) -> set[str]:
    return {word for text in values_in(value) for word in _WORD.findall(text)}
