"""The test framework that runs are opened under, if there is one.

The pytest plugin registers itself here. It is the only way in which a front end reaches a
`replay.use` block that it did not open itself.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from replay._errors import Mismatch

if TYPE_CHECKING:
    from replay._run.case import Case, Saved


class Block:
    """What a test framework knows of one `replay.use` block. This one knows nothing."""

    def has_failed(self) -> bool:
        """Whether a test failed inside the block. A fixture's block is not told by an exception."""
        return False

    def has_reported(self, problem: BaseException) -> bool:
        """Whether a test has failed with this very problem."""
        return False

    def end(self, case: "Case", saved: "Saved") -> None:
        """Take note of the finished run."""


@dataclass(frozen=True, slots=True)
class Host:
    """What a test framework adds to every run in its process."""

    # Settings from its command line, which outrank all others.
    flags: Mapping[str, Any] = field(default_factory=dict)
    # The class to raise for a miss. pytest's is also one of its own failures.
    mismatch: type[Mismatch] = Mismatch
    # Called with each cassette that `replay.use` opens, to count its run and to spare its file.
    on_open: Callable[[Path], Block] = lambda path: Block()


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
