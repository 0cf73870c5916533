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
    def is_standard(self) -> bool:
        if any(folder in self.file for folder in _LIBRARIES):
            return False
        return self.file.startswith(("<frozen ", sysconfig.get_path("stdlib")))

    @property
    def is_users(self) -> bool:
        installed = any(folder in self.file for folder in _LIBRARIES)
        return not (
            installed or self.is_standard or (self.module == "__main__" and self._is_script)
        )

    @property
    def _is_script(self) -> bool:
        """A launcher such as `pytest`, which is on every stack."""
        return self.file.startswith(sysconfig.get_path("scripts"))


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
