"""Messages between a service and its helper process: pickles on a socket that only they hold.

No step holds the interpreter for long, whatever a message's size. `pickle` hands over its output
in frames, and large bytes with no copy, and a socket lets other threads run while it moves them.
Long texts are sliced here, since `pickle` would encode each at once.
"""

import io
import pickle
import socket
from collections.abc import Iterator
from typing import Any

_PIECE = 2**17
# A service may have restored the default for SIGPIPE, which would end it with its helper process.
_NO_SIGNAL = getattr(socket, "MSG_NOSIGNAL", 0)


def send(link: socket.socket, message: object) -> None:
    """Send one message. Raise `OSError` if the other side is gone or does not read."""
    _Pickler(_Stream(link), pickle.HIGHEST_PROTOCOL).dump(message)


def receive(link: socket.socket) -> Any:
    """Wait for one message. Raise `OSError` if the other side is gone or stays silent."""
    # The two sides take turns, so the buffer never holds the start of another message.
    return _Unpickler(io.BufferedReader(_Stream(link), _PIECE)).load()


class _Stream(io.RawIOBase):
    """A socket as a file whose end is an error."""

    def __init__(self, link: socket.socket) -> None:
        self._link = link

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if size := self._link.recv_into(buffer):
            return size
        raise ConnectionResetError

    def write(self, data: bytes) -> int:  # type: ignore[override]
        self._link.sendall(data, _NO_SIGNAL)
        return len(data)


class _Slices:
    """A text that is pickled as a list of its slices, each cut when its turn comes."""

    def __init__(self, text: str) -> None:
        self._text = text

    def __reduce__(self) -> tuple[type, tuple[()], None, Iterator[str]]:
        starts = range(0, len(self._text), _PIECE)
        slices = (str.__getitem__(self._text, slice(at, at + _PIECE)) for at in starts)
        return list, (), None, slices


class _Pickler(pickle.Pickler):
    """A pickler that slices long texts, and subclasses of `str`, which the other side lacks."""

    def persistent_id(self, value: Any) -> _Slices | None:
        if isinstance(value, str) and (len(value) > _PIECE or type(value) is not str):
            return _Slices(value)
        return None


class _Unpickler(pickle.Unpickler):
    """An unpickler that joins what `_Pickler` has sliced."""

    def persistent_load(self, slices: list[str]) -> str:
        # CPython extends the text in place, and other threads run in between. `join` is one step.
        text = ""
        for piece in slices:
            text += piece
        return text
