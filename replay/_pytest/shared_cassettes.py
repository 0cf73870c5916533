"""Cassettes that several cases name, which those cases must not overwrite in turn."""

from collections import defaultdict
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import pytest

from replay._cassette import files, paths
from replay._errors import ReplayError
from replay._pytest import collection
from replay._pytest.options import Options

_KEY = pytest.StashKey["SharedCassettes"]()


class SharedCassettes:
    """The cases of one session that may record, by cassette, and what they have done to it.

    The first of them to finish may replace the cassette, since the others may then replay it. One
    that would change it again needs other traffic, and is in conflict with the first.
    """

    def __init__(self, session: pytest.Session, options: Options) -> None:
        self._session = session
        self._options = options
        self._first_to_finish: dict[Path, str] = {}
        self._replaced: dict[Path, bytes] = {}

    @classmethod
    def of(cls, session: pytest.Session, options: Options) -> "SharedCassettes":
        """Return the session's one instance."""
        return session.stash.setdefault(_KEY, cls(session, options))

    def claim(self, item: pytest.Item, path: Path, *, replaces: bool) -> None:
        """Note that a case has passed. Raise `ReplayError` if it may not replace its cassette."""
        others = [test for test in self._users.get(path, ()) if test != item.nodeid]
        if not others:
            return
        first = self._first_to_finish.setdefault(path, item.nodeid)
        if not replaces:
            return
        if first != item.nodeid:
            self._put_back(path)
            raise _conflict(item, first, path)
        if hasattr(item.config, "workerinput"):  # Another worker may be using the file right now.
            raise _conflict(item, others[0], path)
        self._replaced.setdefault(path, files.read_file(path))

    def _put_back(self, path: Path) -> None:
        if original := self._replaced.pop(path, None):
            files.write_atomically(path, original)

    @cached_property
    def _users(self) -> dict[Path, list[str]]:
        users = defaultdict(list)
        for item in filter(collection.is_case, self._session.items):
            with suppress(ReplayError):  # A bad marker is reported when its test runs.
                if not collection.config_of(item, self._options).pinned:
                    path = collection.cassette_path(item, item.config.rootpath)
                    users[path].append(item.nodeid)
        return users


def _conflict(item: pytest.Item, other: str, path: Path) -> ReplayError:
    return ReplayError(
        f"{item.nodeid} and {other} share {paths.display_path(path)}, and would overwrite each "
        "other's recording, so the cassette was not replaced. Give each a cassette of its own, or "
        'pin all but one of them with @pytest.mark.replay(record="none").'
    )
