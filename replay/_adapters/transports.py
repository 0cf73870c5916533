"""What the adapters share whose clients have a transport, sync or async, that streams a body."""

import sys
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Iterator
from functools import partial
from types import ModuleType
from typing import Any

from replay._adapters import translate
from replay._adapters.translate import EVENTS_PER_TURN, ResponseObserver, error_class, is_tls
from replay._engine.cancellation import report_cancellation, running_trio, wait_to_be_cancelled
from replay._engine.handler import Answer, Handler, Route, Tap, is_live, live
from replay._interaction.messages import Failure, FailureKind, Headers, Request

__tracebackhide__ = True

# httpx, httpcore and lm15 give their exceptions these names, or some of them. The first that fits
# an exception, or a failure's kind, is the one.
_ERRORS: tuple[tuple[str, FailureKind], ...] = (
    ("ConnectTimeout", "connect_timeout"),
    ("PoolTimeout", "connect_timeout"),
    ("ReadTimeout", "timeout"),
    ("TimeoutException", "timeout"),
    ("WriteTimeout", "timeout"),
    ("ProxyError", "proxy"),
    ("ConnectError", "refused"),
    ("ConnectError", "tls"),
    ("ConnectError", "proxy"),
    ("RemoteProtocolError", "broken"),
    ("ReadError", "broken"),
)


class Errors:
    """The translation between failures and the exceptions of `module` that derive from `bases`."""

    def __init__(self, module: ModuleType, *bases: type[Exception]) -> None:
        self._module = module
        self._bases = bases
        self._classes = [
            (getattr(module, name), kind) for name, kind in _ERRORS if hasattr(module, name)
        ]

    def report(self, fail: Callable[[Failure], None], error: BaseException | None) -> None:
        """Pass `error` to `fail` if it is the transport's or a cancellation."""
        if isinstance(error, self._bases):
            fail(self.failure_of(error))
        else:
            report_cancellation(fail, error)

    def failure_of(self, error: Exception) -> Failure:
        """Return one of the transport's errors in no client's terms."""
        kinds = (kind for cls, kind in self._classes if isinstance(error, cls))
        kind: FailureKind = next(kinds, "broken")
        if kind == "refused" and is_tls(error):
            kind = "tls"
        return Failure(kind, str(error), type(error).__name__)

    def class_of(self, failure: Failure) -> Any:
        """Return the class that was recorded, or else this client's class for the same kind."""
        for base in self._bases:
            if recorded := error_class(self._module, failure.name, base):
                return recorded
        return next(cls for cls, kind in self._classes if kind == failure.kind)


class TransportAdapter(ABC):
    """The hooks on a method that takes a request and returns a response with an unread body."""

    # Whether format 1 recorded this client. Under such a cassette the others are left to the guard.
    is_in_format_1 = False

    def __init__(self, route: Route, errors: Errors) -> None:
        self._route = route
        self.errors = errors
        self.replayed_stream: type = ReplayedStream
        self.tapped_stream: type = TappedStream

    @abstractmethod
    def url(self, request: Any) -> str:
        """Return the URL of the client's request."""

    @abstractmethod
    def translate(self, request: Any) -> Request:
        """Return the client's request as plain data, without a body that is still a stream."""

    @abstractmethod
    def build(self, answer: Answer, method: str, body: "ReplayedStream", *, is_async: bool) -> Any:
        """Return the client's own response."""

    @abstractmethod
    def head(self, response: Any) -> tuple[int, Headers, str]:
        """Return a live response's status, headers and phrase."""

    @abstractmethod
    def wrap_body(self, response: Any, wrap: Callable[[Any], Any]) -> None:
        """Replace a live response's stream with `wrap(stream)`."""

    def build_error(self, failure: Failure, request: Any) -> Exception:
        """Return the client's own exception."""
        error: Exception = self.errors.class_of(failure)(failure.message)
        return error

    def upload(self, request: Any) -> Any:
        """Return the request's body if it is a stream, and else `None`."""
        return None

    def set_upload(self, request: Any, upload: Any) -> None:
        """Replace the stream that `upload` returned, with bytes or with another stream."""
        raise NotImplementedError

    def hook(self, send: Callable[..., Any]) -> Callable[..., Any]:
        """Wrap the sync method."""

        def hooked(transport: Any, request: Any) -> Any:
            if is_live() or (handler := self._route()) is None:
                return send(transport, request)
            if not self.is_in_format_1 and self._is_left_to_guard(handler, request):
                return send(transport, request)
            if not handler.passive and (upload := self.upload(request)) is not None:
                self.set_upload(request, b"".join(upload))
            translated = self.translate(request)
            outcome = None
            if not translate.admit_websocket(handler, translated):
                outcome = handler.begin(translated)
            if isinstance(outcome, Answer):
                return self._replay(request, outcome, translated.method, is_async=False)
            with _Sending(self, request, outcome), live():
                response = send(transport, request)
            return self._watch(response, translated.method, outcome)

        return hooked

    def async_hook(self, send: Callable[..., Any]) -> Callable[..., Any]:
        """Wrap the async method."""

        async def hooked(transport: Any, request: Any) -> Any:
            if is_live() or (handler := self._route()) is None:
                return await send(transport, request)
            if not self.is_in_format_1 and self._is_left_to_guard(handler, request):
                return await send(transport, request)
            if not handler.passive and (upload := self.upload(request)) is not None:
                self.set_upload(request, b"".join([piece async for piece in upload]))
            translated = self.translate(request)
            outcome = None
            if not translate.admit_websocket(handler, translated):
                outcome = await handler.abegin(translated)
            if isinstance(outcome, Answer):
                # As on a network, a loop that polls must not starve the task that would stop it.
                await next_turn()
                return self._replay(request, outcome, translated.method, is_async=True)
            with _Sending(self, request, outcome), live():
                response = await send(transport, request)
            return self._watch(response, translated.method, outcome)

        return hooked

    def _is_left_to_guard(self, handler: Handler, request: Any) -> bool:
        return translate.leave_newer_client(handler, partial(self.url, request))

    def _replay(self, request: Any, answer: Answer, method: str, *, is_async: bool) -> Any:
        error = self.build_error(answer.error, request) if answer.error else None
        if answer.response is None:
            assert error
            raise error
        body = self.replayed_stream(answer.chunks(method), error, answer.on_tick)
        return self.build(answer, method, body, is_async=is_async)

    def _watch(self, response: Any, method: str, tap: Tap | None) -> Any:
        if tap is None:
            return response
        status, headers, reason = self.head(response)
        if status != 101:
            observer = ResponseObserver(tap, method, status, headers, reason)
            on_error = partial(self.errors.report, observer.fail)
            tapped = self.tapped_stream
            self.wrap_body(
                response, lambda body: tapped(body, observer.chunk, observer.end, on_error)
            )
        return response


class _Sending:
    """A context for sending a live request, which tees its upload and reports its failure."""

    def __init__(self, adapter: TransportAdapter, request: Any, tap: Tap | None) -> None:
        self._adapter = adapter
        self._request = request
        self._tap = tap
        self._upload = None

    def __enter__(self) -> None:
        adapter = self._adapter
        if self._tap is not None and (upload := adapter.upload(self._request)) is not None:
            self._upload = upload
            teed = adapter.tapped_stream(upload, self._tap.sent, lambda: None, lambda _: None)
            adapter.set_upload(self._request, teed)

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if self._upload is not None:  # A redirect or a retry sends it again.
            self._adapter.set_upload(self._request, self._upload)
        if self._tap is not None and error is not None:
            self._adapter.errors.report(self._tap.fail, error)


class ReplayedStream:
    """A recorded body, sync or async, which ends as it did: whole, in an error, or cancelled."""

    def __init__(
        self, chunks: Iterator[bytes], error: Exception | None, on_tick: Callable[[], None] | None
    ) -> None:
        self._chunks = chunks
        self._on_tick = on_tick
        self._error = error

    def __iter__(self) -> Iterator[bytes]:
        yield from self._chunks
        if self._error:
            raise self._error

    async def __aiter__(self) -> AsyncIterator[bytes]:
        for number, chunk in enumerate(self, 1):
            yield chunk
            # A caller that was cancelled had all of these events first.
            if number % EVENTS_PER_TURN == 0 and not self._on_tick:
                await next_turn()
        if self._on_tick:
            await wait_to_be_cancelled(self._on_tick)


class TappedStream:
    """A live body, sync or async, which is reported as it passes unchanged."""

    def __init__(
        self,
        stream: Any,
        on_chunk: Callable[[bytes], None],
        on_end: Callable[[], None],
        on_error: Callable[[BaseException], None],
    ) -> None:
        self._stream = stream
        self._on_chunk = on_chunk
        self._on_end = on_end
        self._on_error = on_error

    def __iter__(self) -> Iterator[bytes]:
        try:
            for chunk in self._stream:
                self._on_chunk(chunk)
                yield chunk
        except Exception as error:
            self._on_error(error)
            raise
        self._on_end()

    async def __aiter__(self) -> AsyncIterator[bytes]:
        chunks = aiter(self._stream)
        try:
            async for chunk in chunks:
                self._on_chunk(chunk)
                yield chunk
        except BaseException as error:
            self._on_error(error)
            raise
        finally:
            # trio warns of a generator that is left to the garbage collector.
            if hasattr(chunks, "aclose"):
                await chunks.aclose()
        self._on_end()

    def close(self) -> None:
        self._stream.close()

    async def aclose(self) -> None:
        self.note_closing()
        await self._stream.aclose()

    def note_closing(self) -> None:
        """Report a cancellation that came between two reads, and now closes the response."""
        error = sys.exception()
        if error and not isinstance(error, Exception):  # The caller's own errors are not ours.
            self._on_error(error)


async def next_turn() -> None:
    """Let other tasks run, under trio or asyncio."""
    if trio := running_trio():
        await trio.lowlevel.checkpoint()
    else:
        import asyncio

        await asyncio.sleep(0)
