"""The JSON paths of `ignore`: `$.a.b`, `$['a.b']`, `$.a[0]`, `$.a[-1]`, `$.a[*]`, `$.*`, `$..a`.

Paths are not looked up. They are followed along with a walk over two values, so that a field which
only one side has is ignored too.
"""

import re
from functools import lru_cache
from typing import NamedTuple

Key = str | int

_STEP = re.compile(
    r"""(\.\.|\.|(?=\[)) (?: (\*|\[\*\]) | \[(-?\d+)\] | \['([^']*)'\] | \["([^"]*)"\]
        | ([^.\[\]\s*]+) )""",
    re.VERBOSE,
)


class Step(NamedTuple):
    """One step of a path: a key or index, and whether `..` came before it."""

    key: Key | None  # `None` for any.
    any_depth: bool


Path = tuple[Step, ...]
# What remains of each path that has led this far. An empty path has arrived.
Paths = frozenset[Path]


@lru_cache(maxsize=256)
def parse(source: str) -> Path:
    """Read a JSON path. Raise `ValueError` with the rest of a sentence about the setting."""
    steps = []
    at = 1
    while source.startswith("$") and (found := _STEP.match(source, at)):
        dots, star, index, *names = found.groups()
        key: Key | None
        if star:
            key = None
        elif index:
            key = int(index)
        else:
            key = next(name for name in names if name is not None)
        steps.append(Step(key, dots == ".."))
        at = found.end()
    if not source.startswith("$") or at < len(source):
        example = "$.messages[*].name"
        if source.replace(".", "_").isidentifier():
            example = f"$.{source}"
        raise ValueError(f"has {source!r}, which is not a JSON path such as {example!r}.")
    return tuple(steps)


def follow(paths: Paths, key: Key, length: int = 0) -> Paths:
    """What remains after going down to `key`, which may be an index into `length` items."""
    if not paths:
        return paths
    keys = (None, key, key - length) if isinstance(key, int) else (None, key)
    waiting = (path for path in paths if path[0].any_depth)
    return frozenset((*waiting, *(path[1:] for path in paths if path[0].key in keys)))


def write(keys: tuple[Key, ...]) -> str:
    """Spell the JSON path that leads through `keys`."""

    def step(key: Key) -> str:
        if isinstance(key, int):
            return f"[{key}]"
        if re.fullmatch(r"[\w$-]+", key):
            return f".{key}"
        return f"['{key}']"

    return "$" + "".join(map(step, keys))
