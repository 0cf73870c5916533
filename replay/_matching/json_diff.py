"""The walk that finds where two JSON values differ, shared by the matcher and the diff."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum
from typing import Any, Final, Literal

from replay._interaction import jsonpath
from replay._interaction.jsonpath import Key, Paths

Part = Literal["method", "host", "path", "query", "header", "body"]
Keys = tuple[Key, ...]

NO_PATHS: Paths = frozenset()


class _Absent(Enum):
    """The type of `ABSENT`."""

    ABSENT = "absent"


# Stands for a field or an item that only the other side has.
ABSENT: Final = _Absent.ABSENT


@dataclass(frozen=True, slots=True)
class Difference:
    """One place where two values differ. In a match, `old` is recorded and `new` is live."""

    part: Part
    keys: Keys
    old: Any
    new: Any

    @property
    def path(self) -> str:
        """The keys as a person writes them, such as `items[0].name`."""
        path = ""
        for key in self.keys:
            if isinstance(key, int):
                path += f"[{key}]"
            elif path:
                path += f".{key}"
            else:
                path = key
        return path


class JsonDiff:
    """A strict comparison of two JSON values. The matcher's subclass makes allowances."""

    part: Part = "body"

    def walk(self, old: Any, new: Any, keys: Keys, ignore: Paths) -> Iterator[Difference]:
        """Yield the differences at or below `keys`, but for those at the paths in `ignore`."""
        if () in ignore:
            return
        if isinstance(old, dict) and isinstance(new, dict):
            if old.keys() != new.keys():
                new = self._with_old_keys(old, new)
            for key in old | new:
                below = jsonpath.follow(ignore, key)
                yield from self.walk(
                    old.get(key, ABSENT), new.get(key, ABSENT), (*keys, key), below
                )
        elif isinstance(old, list) and isinstance(new, list):
            yield from self._walk_lists(old, new, keys, ignore)
        elif old is ABSENT or new is ABSENT or not self._same_leaf(old, new, keys):
            yield Difference(self.part, keys, old, new)

    def _with_old_keys(self, old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
        """Return `new`, with each key that counts as one of `old` spelled as it is there."""
        return new

    def _walk_lists(
        self, old: list[Any], new: list[Any], keys: Keys, ignore: Paths
    ) -> Iterator[Difference]:
        if len(old) != len(new):
            yield Difference(self.part, keys, old, new)
            return
        for index, item in enumerate(old):
            below = jsonpath.follow(ignore, index, len(old))
            yield from self.walk(item, new[index], (*keys, index), below)

    def _same_leaf(self, old: Any, new: Any, keys: Keys) -> bool:
        return fingerprint(old) == fingerprint(new)


def differences(old: Any, new: Any) -> Iterator[Difference]:
    """Yield every difference between two normalized values."""
    return JsonDiff().walk(old, new, (), NO_PATHS)


def fingerprint(value: Any) -> str:
    """Return a text that is equal for values that are equal as JSON, where `true` is not `1`."""
    return json.dumps(value, sort_keys=True, default=repr)
