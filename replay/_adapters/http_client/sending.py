"""A request on its way out: its head, and its body in each form that the clients take."""

import http.client
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from replay._adapters.contract import Tap
from replay._interaction import Headers

__tracebackhide__ = True

_BLOCK = 2**16


def check_head(method: str, target: str, headers: Mapping[Any, Any]) -> None:
    """Raises as the client would for a request that it cannot write, such as `GET /Zürich`.

    That is no transport error, so nothing records it, and a replay has to come to it again.
    """
    unconnected = http.client.HTTPConnection("localhost")  # It only fills a buffer.
    unconnected.putrequest(method, target, skip_host=True)
    for name, value in headers.items():
        unconnected.putheader(name, value)


def translate_headers(items: Iterable[tuple[Any, Any]]) -> Headers:
    def text(value: Any) -> str:
        return value.decode("latin-1") if isinstance(value, bytes) else str(value)

    return tuple((text(name).lower(), text(value)) for name, value in items)


class Upload:
    """A request's body: what the handler is shown, and what is then sent in its place."""

    def __init__(self, body: Any, *, passive: bool, encoding: str = "latin-1") -> None:
        self._body, self._encoding = body, encoding
        whole = self._whole()
        self._is_stream, self._teed = whole is None, whole is None and passive
        self.content = b"" if self._teed else b"".join(self._pieces()) if whole is None else whole

    def to_send(self, tap: Tap | None) -> Any:
        if self._teed:
            return self._body if tap is None else self._tee(tap)
        # Still an iterable, so that the client frames it as it would have.
        return [self.content] if self._is_stream else self._body

    def _whole(self) -> bytes | None:
        body = self._body
        if body is None or isinstance(body, str | bytes):
            return self._bytes(body or b"")
        try:
            return None if hasattr(body, "read") else bytes(memoryview(body))
        except TypeError:
            return None

    def _pieces(self) -> Iterator[bytes]:
        if hasattr(self._body, "read"):
            while block := self._body.read(_BLOCK):
                yield self._bytes(block)
        else:
            yield from map(self._bytes, self._body)

    def _tee(self, tap: Tap) -> Iterator[bytes]:
        for piece in self._pieces():
            tap.sent(piece)
            yield piece

    def _bytes(self, piece: Any) -> bytes:
        return piece.encode(self._encoding) if isinstance(piece, str) else b"".join([piece])
