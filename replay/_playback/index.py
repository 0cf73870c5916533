"""The index of a run's recordings, for requests that do not come in the recorded order."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from heapq import merge
from itertools import islice

from replay._interaction import urls
from replay._interaction.json_body import to_text
from replay._interaction.untyped_bodies import is_json_or_form
from replay._matching import normalize
from replay._matching.normalize import NormalizedRequest
from replay._matching.variables import Variables, holds_word_secret
from replay._playback.required_values import (
    ANY_VALUE,
    LiveValues,
    ends_of,
    rarest_required,
    rules_of,
)
from replay._redaction.placeholders import Substitution

# Comparing a request with this many recordings costs no more than reading their values.
_SMALL_GROUP = 8


class Index:
    """The recordings that a live request may match, so that replay in any order stays quick.

    Each recording is filed under as much of itself as a match must share:

        its address, query and body     if no setting, variable or rule excuses a part of them
        its address                     if that much is exact
        its method and lane             otherwise

    A large group is divided again, by `required_values.py`, once its first candidate has failed.
    If several more fail, the recordings that share a variable with the request go first.

    The index only proposes. The matcher decides. A live path may hold a stand-in where the file
    holds a short secret's copy, and then every recording is a candidate.
    """

    def __init__(self, requests: Sequence[NormalizedRequest], variables: Variables) -> None:
        self.requests = requests
        self._variables = variables
        self._live_values = LiveValues()
        # Last first, so that what has been played can be popped off the end.
        self._all: dict[Hashable, list[int]] = {}
        self._unplayed: dict[Hashable, list[int]] = {}
        # The rules that the recordings of each divided group have.
        self._divided: dict[Hashable, set[Hashable]] = {}
        for index in reversed(range(len(requests))):
            self._file(index, self._filed_under(requests[index]))

    def unplayed(self, live: NormalizedRequest, played: Sequence[bool]) -> Iterator[int]:
        """Yield the unplayed candidates for `live`, in recorded order."""
        if holds_word_secret(live.path):
            yield from (index for index in range(len(self.requests)) if not played[index])
            return
        keys = self._sought_under(live)
        # In the recorded order the first is the match, and no values need be read.
        first = next(self._unplayed_under(keys, played), None)
        if first is None:
            return
        yield first
        narrowed = self._unplayed_under(self._narrowed(keys, live), played)
        rest = (index for index in narrowed if index != first)
        yield from islice(rest, _SMALL_GROUP)
        for index in islice(rest, 1):
            yield from (each for each in self._by_variable.sharing(live) if not played[each])
            yield index
        yield from rest

    def last_first(self, live: NormalizedRequest) -> Iterator[int]:
        """Yield all the candidates for `live`, played or not, from the last."""
        if holds_word_secret(live.path):
            return reversed(range(len(self.requests)))
        keys = self._narrowed(self._sought_under(live), live)
        return iter(merge(*(self._all[key] for key in keys), reverse=True))

    @cached_property
    def _by_variable(self) -> "_ByVariable":
        return _ByVariable(self.requests, self._variables)

    def _file(self, index: int, keys: Iterable[Hashable]) -> None:
        for key in keys:
            self._all.setdefault(key, []).append(index)
            self._unplayed.setdefault(key, []).append(index)

    def _unplayed_under(self, keys: list[Hashable], played: Sequence[bool]) -> Iterator[int]:
        groups = [self._unplayed[key] for key in keys]
        for group in groups:
            while group and played[group[-1]]:
                group.pop()
        return (index for index in merge(*map(reversed, groups)) if not played[index])

    def _narrowed(self, keys: list[Hashable], live: NormalizedRequest) -> list[Hashable]:
        """Replace each large group with the parts of it whose required value `live` holds."""
        large = [key for key in keys if len(self._all[key]) > _SMALL_GROUP]
        if not large:
            return keys
        values = self._live_values.of(live)
        if ANY_VALUE in values:
            return keys
        rules = rules_of(live)
        narrowed = [key for key in keys if key not in large]
        for key in large:
            narrowed += [(key, other) for other in self._divide(key) - {rules}]
            narrowed += [(key, rules, value) for value in values | {None}]
        return [key for key in narrowed if key in self._all]

    def _divide(self, key: Hashable) -> set[Hashable]:
        """File a group's recordings by their rules and rarest values, and return those rules."""
        if key not in self._divided:
            group = self._all[key]
            requests = [self.requests[index] for index in group]
            rules = list(map(rules_of, requests))
            rarest = rarest_required(requests, self._variables)
            for index, its_rules, value in zip(group, rules, rarest, strict=True):
                self._file(index, [(key, its_rules), (key, its_rules, value)])
            self._divided[key] = set(rules)
        return self._divided[key]

    def _filed_under(self, normalized: NormalizedRequest) -> list[Hashable]:
        address = f"{normalized.origin}{normalized.path}"
        if self._variables.occur_in(address) or _any_in(normalized.ignore_text, address):
            return [_loose(normalized)]
        if self._is_exact(normalized):
            return [_whole(normalized), ("exact", _address(normalized))]
        return [("inexact", _address(normalized))]

    def _sought_under(self, live: NormalizedRequest) -> list[Hashable]:
        exact = _whole(live) if self._is_exact(live) else ("exact", _address(live))
        keys = [exact, ("inexact", _address(live)), _loose(live)]
        return [key for key in keys if key in self._all]

    def _is_exact(self, normalized: NormalizedRequest) -> bool:
        if normalized.lane == "model" or normalized.ignore or normalized.ignore_text:
            return False
        text = to_text([normalized.query, normalized.body])
        return not (
            self._variables.occur_in(text)
            or urls.LOOPBACK_PORT.search(text)
            or normalize.is_for_aws(normalized.request)
            or is_json_or_form(normalized.request)
        )


class _ByVariable:
    """The recordings by their rarest variable, for those that nothing else tells apart."""

    def __init__(self, requests: Sequence[NormalizedRequest], variables: Variables) -> None:
        self._variables = variables
        self._values = Substitution()
        self._values_seen = 0
        self._holders: dict[str, list[int]] = {}
        names = [dict.fromkeys(variables.names_in(_text(request))) for request in requests]
        counts = Counter(name for own in names for name in own)
        for index, own in enumerate(names):
            if own:
                self._holders.setdefault(min(own, key=counts.__getitem__), []).append(index)

    def sharing(self, live: NormalizedRequest) -> list[int]:
        """Return, in order, the recordings whose variable `live` holds, as itself or its value."""
        if not self._holders:
            return []
        values = self._variables.values
        for name in islice(reversed(values), len(values) - self._values_seen):
            self._values.add(values[name], name)
        self._values_seen = len(values)
        text = _text(live)
        stand_ins = [edit.text for edit in self._values.in_text(text, "")]
        names = set(self._variables.names_in(" ".join([text, *stand_ins])))
        return sorted(index for name in names for index in self._holders.get(name, ()))


def _text(normalized: NormalizedRequest) -> str:
    """Return the request's text, with a history cut down to its ends."""
    body = normalized.body
    if normalized.lane == "model" and isinstance(body, dict):
        body = [ends_of(field) if isinstance(field, list) else field for field in body.values()]
    return to_text([normalized.path, normalized.query, body])


def _any_in(regexes: Sequence[re.Pattern[str]], text: str) -> bool:
    return any(regex.search(text) for regex in regexes)


def _loose(normalized: NormalizedRequest) -> Hashable:
    return normalized.request.method, normalized.lane


def _address(normalized: NormalizedRequest) -> Hashable:
    return normalized.request.method, normalized.origin, normalized.path


def _whole(normalized: NormalizedRequest) -> Hashable:
    return _address(normalized), hash(_hashable([normalized.query, normalized.body]))


def _hashable(value: object) -> Hashable:
    if isinstance(value, dict):
        return frozenset((key, _hashable(item)) for key, item in value.items())
    if isinstance(value, list):
        return tuple(map(_hashable, value))
    return value
