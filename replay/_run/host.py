"""The test framework that runs are opened under, if there is one.

The pytest plugin registers itself here. It is the only way in which a front end reaches a
`replay.use` block that it did not open itself.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple

from replay._errors import Mismatch
from replay._settings import LiveWorld, Mode

if TYPE_CHECKING:
    from replay._run.case import Case, Saved

# Words the command that runs something again with these settings.
Command = Callable[[Mode, LiveWorld], str]


class Block:
    """What a test framework knows of one `replay.use` block. This one knows nothing."""

    command: Command | None = None
    """The command for the tests that the block is open for."""

    def has_failed(self) -> bool:
        """Whether a test failed inside the block. A fixture's block is not told by an exception."""
        return False

    def has_reported(self, problem: BaseException) -> bool:
        """Whether a test has failed with this very problem."""
        return False

    def end(self, case: "Case", saved: "Saved") -> None:
        """Take note of the finished run."""


class Host(NamedTuple):
    """What a test framework adds to every run in its process."""

    # Settings from its command line, which outrank all others.
    flags: Mapping[str, Any] = MappingProxyType({})
    # The class to raise for a miss. pytest's is also one of its own failures.
    mismatch: type[Mismatch] = Mismatch
    # Called with each cassette that `replay.use` opens, to count its run and to spare its file.
    on_open: Callable[[Path], Block] = lambda path: Block()
    # The command for all of the project's tests.
    suite_command: Command | None = None


# A stack, since pytest can run inside pytest.
_hosts = [Host()]


def current_host() -> Host:
    """Return the innermost registered host, or one that adds nothing."""
    return _hosts[-1]


@contextmanager
def registered(host: Host) -> Iterator[None]:
    """Make `host` the current one for the length of the block."""
    _hosts.append(host)
    try:
        yield
    finally:
        _hosts.pop()
