"""The hook that lets a wider fixture open an MCP session from the cassettes of its cases."""

from collections.abc import Generator, Iterator
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from replay._errors import ReplayError
from replay._pytest import collection
from replay._pytest.options import Options

if TYPE_CHECKING:
    from replay._cassette.cassette import Cassette


class HeldServersPlugin:
    """Hooks that offer cassettes to each fixture whose scope is wider than a test."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._cases: list[pytest.Item] = []

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._cases = list(filter(collection.is_case, session.items))

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, request: pytest.FixtureRequest) -> Generator[None, Any, Any]:
        if request.scope == "function" or not self._cases:
            return (yield)
        from replay._adapters import mcp_openings, routing

        routing.install()
        files = cache(partial(self._files_for, request))
        with mcp_openings.answered_from(lambda: _load(files())):
            return (yield)

    def _files_for(self, request: pytest.FixtureRequest) -> list[Path]:
        """Return the cassettes of a fixture's cases, or none if one of them records afresh."""
        from replay._settings import resolve_config

        root = self._options.root
        found = []
        for item in self._cases:
            uses_it = request.fixturename in getattr(item, "fixturenames", ())
            if not (uses_it and request.node in item.listchain()):
                continue
            try:
                path = collection.cassette_path(item, root)
                arguments = collection.marker_arguments(item)
                arguments.pop("path", None)
                config = resolve_config(arguments, item.nodeid, root, self._options.flags)
            except ReplayError:  # It is reported when its case runs.
                continue
            record = config.settings.record
            if record == "all" or (record != "none" and not path.exists()):
                return []
            found.append(path)
        return found


def _load(paths: list[Path]) -> Iterator["Cassette"]:
    from replay._cassette import files

    for path in paths:
        try:
            yield files.load(path)
        except ReplayError:  # It is reported when its case runs.
            continue
