"""The values that a request must hold in order to match a recording, for the index to file it by.

Model requests all go to one address, and so do many POSTs with an `ignore` rule. Comparing each
with every recording is quadratic when they come in another order. But a match shares each value
that no rule and no variable excuses, so a recording can be filed under the rarest of its own.

Leaving out a required value only makes the search slower. Calling a value required that
`_matching/compare.py` would excuse makes a false miss, so a test holds the two together.
"""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, TypeVar

from replay._interaction import jsonpath, urls
from replay._interaction.untyped_bodies import is_json_or_form
from replay._matching import normalize
from replay._matching.normalize import NormalizedRequest, Rules
from replay._matching.variables import Variables
from replay._providers.conventions import result_key
from replay._redaction.scanner import MARKER

# Conversations differ in how they start or in how they end, so this many items of each will do.
_ENDS = 3
# Stands for a live marker, which may match any recorded value.
ANY_VALUE = object()

_Item = TypeVar("_Item")


def rules_of(normalized: NormalizedRequest) -> Hashable:
    """Return what two requests must share if their values are to be read alike."""
    is_for_aws = normalize.is_for_aws(normalized.request)
    return normalized.lane, normalized.ignore, normalized.ignore_text, is_for_aws


def ends_of(items: Sequence[_Item]) -> list[_Item]:
    """Return the first and the last few items of a history."""
    return [*items[:_ENDS], *items[_ENDS:][-_ENDS:]]


def rarest_required(recorded: Sequence[NormalizedRequest], variables: Variables) -> list[Hashable]:
    """Return the required value of each recording that the fewest share, or `None` for none."""
    required = [list(_Required(each, variables).values()) for each in recorded]
    counts = Counter(value for values in required for value in set(values))
    return [min(values, key=counts.__getitem__, default=None) for values in required]


class LiveValues:
    """The reader of all the values in live requests. It reads each item of a history once."""

    def __init__(self) -> None:
        # By the item's identity, which the entry keeps alive.
        self._items: dict[Hashable, tuple[Any, set[Hashable]]] = {}

    def of(self, live: NormalizedRequest) -> set[Hashable]:
        """Return each value in the query and the body, with the name of its field."""
        rules = Rules.of(live.lane, [live], ())
        found = set(_all_values(live.query, None, rules))
        if live.lane != "model" or not isinstance(live.body, dict):
            return found.union(_all_values(live.body, None, rules))
        for name, field in live.body.items():
            if not isinstance(field, list):
                found.update(_all_values(field, name, rules))
                continue
            for item in field:
                key = id(item), name, rules.ignore_text
                if key not in self._items:
                    self._items[key] = item, set(_all_values(item, name, rules))
                found |= self._items[key][1]
        return found


class _Required:
    """The walk through one recording that passes over all that a comparison may excuse."""

    def __init__(self, recorded: NormalizedRequest, variables: Variables) -> None:
        self._recorded = recorded
        self._variables = variables
        self._rules = Rules.of(recorded.lane, [recorded], ())
        self._is_for_aws = normalize.is_for_aws(recorded.request)
        steps = (step for path in recorded.ignore for step in path)
        self._ignores_by_index = any(isinstance(step.key, int) for step in steps)

    def values(self) -> Iterator[Hashable]:
        recorded = self._recorded
        yield from self._walk(recorded.query, None, recorded.ignore)
        if not is_json_or_form(recorded.request):  # A form spells its numbers as text.
            yield from self._walk(recorded.body, None, recorded.ignore)

    def _walk(self, value: Any, name: str | None, ignore: jsonpath.Paths) -> Iterator[Hashable]:
        if () in ignore:
            return
        if isinstance(value, dict):
            for key, item in value.items():
                if not self._variables.occur_in(key):
                    yield from self._walk(item, key, jsonpath.follow(ignore, key))
        elif isinstance(value, list):
            for index in self._indexes(value):
                yield from self._walk(
                    value[index], name, jsonpath.follow(ignore, index, len(value))
                )
        elif not self._may_vary(str(value)):
            yield name, _as_compared(value, self._rules)

    def _indexes(self, items: list[Any]) -> Sequence[int]:
        indexes = range(len(items))
        if self._recorded.lane != "model":
            return indexes
        ends = ends_of(indexes)
        if self._ignores_by_index:  # Tool results are sorted, and may come to an ignored place.
            return [index for index in ends if result_key(items[index]) is None]
        return ends

    def _may_vary(self, text: str) -> bool:
        if self._is_for_aws and normalize.may_hold_generated(text):
            return True
        return self._variables.occur_in(text)


def _all_values(value: Any, name: str | None, rules: Rules) -> Iterator[Hashable]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _all_values(item, key, rules)
    elif isinstance(value, list):
        for item in value:
            yield from _all_values(item, name, rules)
    elif isinstance(value, str) and MARKER in value:
        yield ANY_VALUE
    else:
        yield name, _as_compared(value, rules)


def _as_compared(value: Any, rules: Rules) -> Any:
    """Every loopback port is left out, since a run learns only as it goes which ones to excuse."""
    if not isinstance(value, str):
        return value
    return urls.LOOPBACK_PORT.sub(r"\1", rules.text(value))
