"""Finds the cassette that went and the one that came which are the same case.

git's own guess goes by lines in common, and any two cassettes of one agent have most in common.
"""

import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence

from replay._cassette import files
from replay._cassette.cassette import Cassette
from replay._trace.phrases import last_input
from replay._trace.reading import Step, read

# A name, with the old cassette and the new.
Versions = tuple[str, Cassette | None, Cassette | None]
_Key = Callable[[str, Cassette], Hashable]


def rejoined(versions: Sequence[Versions]) -> list[Versions]:
    gone = {name: old for name, old, new in versions if old and not new}
    came = {name: new for name, old, new in versions if new and not old}
    joined = [each for each in versions if each[1] and each[2]]
    for key in (_stem, _traffic, _case, _opening) if gone and came else ():
        before, after = _grouped(gone, key), _grouped(came, key)
        for shared in before.keys() & after.keys() - {None}:
            # Equal traffic may be paired at will. Otherwise a guess could hide a removal.
            if key is _traffic or len(before[shared]) == len(after[shared]) == 1:
                for old, new in zip(before[shared], after[shared], strict=False):
                    joined.append((f"{old} -> {new}", gone.pop(old), came.pop(new)))
    joined += [(name, old, None) for name, old in gone.items()]
    joined += [(name, None, new) for name, new in came.items()]
    return sorted(joined, key=lambda each: each[0])


def _grouped(cassettes: dict[str, Cassette], key: _Key) -> dict[Hashable, list[str]]:
    groups = defaultdict(list)
    for name, cassette in cassettes.items():
        groups[key(name, cassette)].append(name)
    return groups


def _stem(name: str, cassette: Cassette) -> str:
    return name[: -len(files.check_suffix(name))]


def _traffic(name: str, cassette: Cassette) -> Hashable:
    return cassette.origin.recorded_at, tuple(cassette.interactions)


def _case(name: str, cassette: Cassette) -> Hashable:
    return os.path.basename(_stem(name, cassette)), _opening(name, cassette)


def _opening(name: str, cassette: Cassette) -> str | None:
    steps = (entry for entry in read(cassette.interactions) if isinstance(entry, Step))
    return next(map(last_input, steps), None)
