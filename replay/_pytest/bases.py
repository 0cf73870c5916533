"""Finding the cassette that a marker's `base=` names."""

from collections.abc import Iterator
from pathlib import Path

import pytest

from replay._cassette import paths
from replay._cassette.formats import FORMATS
from replay._errors import ReplayError, did_you_mean
from replay._pytest import collection

_TESTS = pytest.StashKey[dict[str, pytest.Item]]()


def _is_path(base: str) -> bool:
    """Whether `base` is a cassette's path. A test's name has a suffix only inside brackets."""
    return base.lower().endswith(tuple(format.suffix for format in FORMATS))


def find(base: str, item: pytest.Item, root: Path) -> Path:
    """Return the cassette at the path `base`, or that of the test so named in the item's file."""
    if _is_path(base):
        return paths.absolute(root / base)
    tests = _tests_beside(item)
    name, bracket, parameters = base.partition("[")
    name = name.removeprefix(f"{item.nodeid.partition('::')[0]}::").replace(".", "::")
    name += bracket + parameters
    scope = "".join(f"{node.name}::" for node in item.listchain() if isinstance(node, pytest.Class))
    own_parameters = "".join(item.name.partition("[")[1:])
    for candidate in (scope + name, name, scope + name + own_parameters, name + own_parameters):
        if candidate in tests:
            return collection.cassette_path(tests[candidate], root)
    raise ReplayError(
        f"{collection.MARKER} on {item.nodeid}: base={base!r} is neither a test in that file nor "
        f"the path of a cassette.{did_you_mean(name, tests)}"
    )


def _tests_beside(item: pytest.Item) -> dict[str, pytest.Item]:
    """Return all the tests of the item's file by name, of which the session may hold only one."""
    file = next(node for node in item.listchain() if isinstance(node, pytest.File))
    if _TESTS not in file.stash:
        file.stash[_TESTS] = {test.nodeid.partition("::")[2]: test for test in _collect(file)}
    return file.stash[_TESTS]


def _collect(collector: pytest.Collector) -> Iterator[pytest.Item]:
    for node in collector.collect():
        if isinstance(node, pytest.Item):
            yield node
        else:
            yield from _collect(node)
