"""Whose code is opening a connection, read from the stack."""

import sys
import sysconfig
from collections.abc import Iterator
from typing import NamedTuple

_LIBRARIES = ("site-packages", "dist-packages")


class Frame(NamedTuple):
    module: str
    file: str
    line: int

    @property
    def package(self) -> str:
        return self.module.partition(".")[0]

    @property
    def is_users(self) -> bool:
        """Not in a library, the standard library, or a launcher such as `pytest`."""
        pythons = ("<frozen ", sysconfig.get_path("stdlib"), sysconfig.get_path("scripts"))
        return not (self.file.startswith(pythons) or any(name in self.file for name in _LIBRARIES))


def stack() -> Iterator[Frame]:
    """Nearest first, without our own frames."""
    frame = sys._getframe().f_back
    while frame is not None:
        module = str(frame.f_globals.get("__name__"))
        if module.partition(".")[0] != "replay":
            yield Frame(module, frame.f_code.co_filename, frame.f_lineno)
        frame = frame.f_back


def nearest(frames: list[Frame]) -> Frame | None:
    """The code that asked, as opposed to the machinery that it asked."""
    machinery = ("socket", "ssl", "asyncio", "concurrent", "threading", "uvloop")
    return next((frame for frame in frames if frame.package not in machinery), None)


def describe(frames: list[Frame]) -> str:
    """The user's own line if one is on the stack, and the package that it went through."""
    near = nearest(frames)
    if near is None:
        return "a worker thread"
    frame = next((frame for frame in frames if frame.is_users), near)
    return f"{frame.file}:{frame.line} ({near.package})"
