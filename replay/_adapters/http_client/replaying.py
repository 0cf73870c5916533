"""A replayed response, written out as a server would have sent it."""

import http.client
import io
import re
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

from replay._adapters import checksums
from replay._adapters.contract import Answer, is_bodiless
from replay._adapters.http_client.errors import os_error_class, to_error
from replay._adapters.translation import wire_bytes
from replay._interaction import Headers

__tracebackhide__ = True

_MISSING = re.compile(r"IncompleteRead\(\d+ bytes read, (\d+) more expected\)")
_LINE_BREAK = re.compile(r"[\r\n]+")
_FRAMING = ("content-length", "transfer-encoding")


def replayed(method: str, answer: Answer) -> http.client.HTTPResponse:
    wire = io.BufferedReader(_Wire(_serialise(method, answer)))
    sock: Any = SimpleNamespace(makefile=lambda *_: wire)
    response = http.client.HTTPResponse(sock, method=method)
    response.begin()
    return response


def _serialise(method: str, answer: Answer) -> Iterator[bytes]:
    response, error = answer.response, answer.error
    assert response
    headers = checksums.mended(method, answer)
    if is_bodiless(method, response.status):
        yield _head(response.status, response.phrase, headers)
        return
    length = _length(answer)
    chunked = length is None
    framing = ("transfer-encoding", "chunked") if chunked else ("content-length", str(length))
    unframed = (header for header in headers if header[0] not in _FRAMING)
    yield _head(response.status, response.phrase, (*unframed, framing))
    for chunk in answer.chunks(method):
        yield b"%x\r\n%b\r\n" % (len(chunk), chunk) if chunked else chunk
    if error is None:
        yield b"0\r\n\r\n" if chunked else b""
    elif error.kind != "broken" or os_error_class(error.name):
        raise to_error(error)
    # Otherwise the wire just stops, as it did live.


def _length(answer: Answer) -> int | None:
    """The length to announce. That of a body which stopped short is more than it has."""
    assert answer.response
    size = len(answer.response.body)
    if answer.error and (missing := _MISSING.fullmatch(answer.error.message)):
        return size + int(missing[1])
    announced = answer.response.header("content-length") or ""
    if answer.at_end and announced.isdecimal() and int(announced) > size:
        return int(announced)
    return None if answer.is_open_ended else size


def _head(status: int, phrase: str, headers: Headers) -> bytes:
    lines = [f"HTTP/1.1 {status} {phrase}", *(f"{name}: {value}" for name, value in headers), ""]
    return b"".join(wire_bytes(_LINE_BREAK.sub(" ", line)) + b"\r\n" for line in lines)


class _Wire(io.RawIOBase):
    """Gives at most one piece for each read, so that no event is taken before it is asked for."""

    # botocore's `set_socket_timeout` and docker's client reach down to this.
    _sock = SimpleNamespace(settimeout=lambda _: None, gettimeout=lambda: None)

    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces, self._rest = pieces, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        rest = self._rest or memoryview(next(self._pieces, b""))
        size = min(len(buffer), len(rest))
        buffer[:size], self._rest = rest[:size], rest[size:]
        return size
