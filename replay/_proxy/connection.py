"""One connection of a child to the proxy: its token, its TLS, and its HTTP/1.1 exchanges.

This is an adapter like those of `_adapters`: it translates, and the engine decides. A miss cannot
be raised in another process, so the child gets a response that says what happened, and the run
fails at its end.
"""

import json
import socket
import ssl
import threading
from base64 import b64decode
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from typing import TYPE_CHECKING

import h11

from replay._adapters import translate, upstream
from replay._adapters.socket_observer import handshake_request
from replay._adapters.translate import ResponseObserver, decode_headers, encode_headers
from replay._engine.handler import Answer, RecordingTap, Tap
from replay._errors import Mismatch
from replay._interaction import urls
from replay._interaction.messages import Failure, Headers, Request, usual_phrase
from replay._proxy import sockets

if TYPE_CHECKING:
    from replay._proxy.children import Child
    from replay._proxy.origin import Origins
    from replay._proxy.server import Proxy

MAX_HEAD_BYTES = 64 << 10
MAX_BODY_BYTES = 128 << 20

# How long a child is given to stop waiting, where the recording says that it did.
_GIVE_UP_SECONDS = 10
# SDKs retry 408, 409, 429 and the 500s.
_REFUSED = 400
# These describe one connection, and so are not passed on to the next (RFC 9110, section 7.6.1).
_HOP_BY_HOP = frozenset(
    {"connection", "expect", "http2-settings", "keep-alive", "te", "trailer", "transfer-encoding"}
    | {"proxy-authenticate", "proxy-authorization", "proxy-connection", "upgrade"}
)
_UNRECORDABLE = {
    "http2": "it needs HTTP/2, as gRPC does, and only HTTP/1.1 can be recorded",
    "other": "it is not HTTP, and so cannot be recorded",
}
_END = h11.EndOfMessage()
_GAVE_UP = Failure("timeout", "The child process stopped waiting for the response.")


class _Refusal(Exception):
    """A request that the proxy answers with an error of its own, before closing the connection."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True, slots=True)
class _Target:
    """The server that a child believes it is connected to."""

    host: str
    port: int
    is_tls: bool = False

    @classmethod
    def of(cls, url: str) -> "_Target":
        parts = urls.split(url)
        port = parts.port or urls.DEFAULT_PORTS.get(parts.scheme, "")
        if not (parts.host and port and parts.host.isascii() and int(port) < 1 << 16):
            raise _Refusal(400, "The request names no host and port.")
        return cls(parts.host, int(port), parts.scheme in ("https", "wss"))

    @property
    def origin(self) -> str:
        return translate.full_url("https" if self.is_tls else "http", self.host, self.port, "")


class Connection:
    """The server's side of one connection."""

    _child: "Child"

    def __init__(self, proxy: "Proxy", client: socket.socket, client_port: int) -> None:
        self._proxy = proxy
        self._client = client
        self._client_port = client_port
        self._http = _new_parser()
        self._is_admitted = False
        self._is_redirected = False
        self._target: _Target | None = None
        self._cleanup = ExitStack()

    def serve(self, child: "Child | None", address: str) -> None:
        """Serve until the connection ends. A preload has named `child` and `address` already."""
        with self._cleanup:
            try:
                is_open = True
                if child:
                    self._is_redirected = True
                    self._admit(child)
                    is_open = self._open(address)
                while is_open:
                    is_open = self._serve_request()
            except _Refusal as refusal:
                self._refuse(refusal.status, str(refusal))
            except h11.RemoteProtocolError as error:
                self._refuse_bad_http(error)
            except Mismatch as miss:
                self._refuse(_REFUSED, str(miss))
            except OSError:
                raise
            except Exception as error:
                message = f"made a request that the proxy could not serve ({type(error).__name__})"
                self._refuse(_REFUSED, self._fail(message))

    def _admit(self, child: "Child") -> None:
        self._child = child
        self._is_admitted = True
        self._client.settimeout(None)
        self._cleanup.callback(self._shut_down)
        self._cleanup.callback(child.run.backends.forget_connection, self._client_port)

    def _shut_down(self) -> None:
        with suppress(OSError):  # Closing is not enough while a forked child holds a copy.
            self._client.shutdown(socket.SHUT_RDWR)
        self._client.close()

    def _authenticate(self, headers: Headers) -> None:
        credentials = dict(headers).get("proxy-authorization", "").rpartition(" ")[2]
        child = None
        with suppress(ValueError):
            child = self._proxy.children.get(b64decode(credentials).decode().partition(":")[2])
        if child is None:
            raise _Refusal(407, "This proxy serves only the processes that a run has started.")
        self._admit(child)

    def _open(self, address: str) -> bool:
        """Pass for the server at `address`, and return whether HTTP/1.1 follows."""
        self._target = _Target.of(f"tcp://{address}")
        self._http = _new_parser()
        protocol = sockets.detect_protocol(self._client)
        if protocol in _UNRECORDABLE:
            self._tunnel(self._target, _UNRECORDABLE[protocol], b"")
            return False
        if protocol == "tls":
            self._target = replace(self._target, is_tls=True)
            self._start_tls(self._target.host)
        return True

    def _start_tls(self, host: str) -> None:
        context = self._proxy.authority.context(host)
        # A child may exit on refusing the certificate, and its run end, before this thread hears.
        settled = threading.Event()
        wait = partial(settled.wait, 1)
        self._child.run.at_close.add(wait)
        try:
            self._client = context.wrap_socket(self._client, server_side=True)
        except ssl.SSLError as error:
            if "ALERT" in (error.reason or ""):
                self._fail(f"has roots of its own for {host}, and refused the proxy's certificate")
            raise
        finally:
            settled.set()
            self._child.run.at_close.discard(wait)

    def _serve_request(self) -> bool:
        """Serve one request, and return whether another may follow."""
        head = self._next_event()
        if not isinstance(head, h11.Request):
            return False
        headers = decode_headers(head.headers.raw_items())
        if sum(len(name) + len(value) for name, value in headers) > MAX_HEAD_BYTES:
            raise h11.RemoteProtocolError("The head is too long.", 431)
        if not self._is_admitted:
            self._authenticate(headers)
        if head.method == b"CONNECT":
            self._client.sendall(b"HTTP/1.1 200 Connection established\r\n\r\n")
            return self._open(head.target.decode())
        target, path = self._locate(head.target.decode())
        # An offer of HTTP/2 may be ignored.
        if self._records_socket(headers):
            self._serve_socket(
                handshake_request(target.origin + path, _end_to_end(headers)), headers
            )
            return False
        if dict(headers).get("upgrade", "h2c") != "h2c":
            self._upgrade(head, target, path, headers)
            return False
        body = self._read_body(headers)
        url = target.origin + path
        self._exchange(Request(head.method.decode(), url, _forwarded(headers, body), body), path)
        if self._http.our_state is not h11.DONE or self._http.their_state is not h11.DONE:
            return False
        self._http.start_next_cycle()
        return True

    def _locate(self, asked: str) -> tuple[_Target, str]:
        """Return the server and the path that a request line asks for."""
        if self._target and asked.startswith("/"):
            return self._target, asked
        scheme, _, rest = asked.partition("://")
        if scheme.lower() not in ("http", "https", "ws", "wss"):
            raise _Refusal(400, "A request to a proxy must name a whole HTTP URL.")
        authority = rest.partition("/")[0].partition("?")[0]
        path = "/" + rest.removeprefix(authority).removeprefix("/")
        return _Target.of(f"{scheme.replace('ws', 'http')}://{authority}"), path

    def _next_event(self) -> object:
        while (event := self._http.next_event()) is h11.NEED_DATA:
            self._http.receive_data(self._client.recv(1 << 16))
        return event

    def _read_body(self, headers: Headers) -> bytes:
        self._check_size(int(dict(headers).get("content-length", 0)))
        if self._http.they_are_waiting_for_100_continue:
            self._send(h11.InformationalResponse(status_code=100, headers=[]))
        body = bytearray()
        while isinstance(event := self._next_event(), h11.Data):
            body += event.data
            self._check_size(len(body))
        return bytes(body)

    def _check_size(self, size: int) -> None:
        if size > MAX_BODY_BYTES:
            raise _Refusal(413, self._fail(f"sent a body of over {MAX_BODY_BYTES >> 20} MB"))

    def _begin(self, request: Request) -> Answer | Tap | None:
        try:
            return self._child.begin(request, self._client_port)
        except BaseException as error:  # A stub's handler may raise anything.
            self._child.remember(error)
            raise _Refusal(_REFUSED, str(error)) from None

    def _exchange(self, request: Request, path: str) -> None:
        outcome = self._begin(request)
        if isinstance(outcome, Answer):
            self._replay(request.method, outcome)
        else:
            self._forward(request, path, outcome or _Unheard(request, "world"))

    def _replay(self, method: str, answer: Answer) -> None:
        """Send a recorded response. An error is a dropped connection, as it is when live."""
        response = answer.response
        if response:
            headers = translate.with_checksums(method, answer)
            events: list[h11.Event] = [_response_head(response.status, headers, response.phrase)]
            chunks = answer._replace(at_end=None).chunks(method)
            events.extend(h11.Data(data=chunk) for chunk in chunks)
            if not (answer.error or answer.at_end):
                events.append(_END)
            self._send(*events)
        timed_out = answer.error is not None and answer.error.kind.endswith("timeout")
        if timed_out or answer.at_end:
            gave_up = sockets.has_hung_up(self._client, _GIVE_UP_SECONDS)
            if answer.at_end and not gave_up:
                answer.at_end()

    def _forward(self, request: Request, path: str, tap: Tap) -> None:
        """Send a request live, and pass the response on as it comes."""
        import httpx

        fail = tap.fail
        note_giving_up = partial(self._note_giving_up, tap)
        waiting = self._child.run.at_close
        waiting.add(note_giving_up)
        try:
            with self._origins.send(request, path.encode()) as response:
                waiting.discard(note_giving_up)
                if note_giving_up():
                    return
                status = response.status_code
                headers = decode_headers(response.headers.raw)
                reason = response.reason_phrase
                observer = ResponseObserver(tap, request.method, status, headers, reason)
                fail = observer.fail
                self._send(_response_head(status, headers, reason))
                for chunk in response.iter_raw():
                    observer.chunk(chunk)
                    self._send(h11.Data(data=chunk))
                observer.end()
                self._send(_END)
        except httpx.TransportError as error:
            failure = upstream.failure_of(error)
            fail(failure)
            if failure.kind == "tls":  # The child sees only a dropped connection.
                self._child.run.warn(
                    f"the certificate of {urls.split(request.url).host} could not be verified for "
                    f"{self._child.name} ({error}). Name its authority in SSL_CERT_FILE."
                )
        finally:
            waiting.discard(note_giving_up)

    def _note_giving_up(self, tap: Tap) -> bool:
        """Record a timeout if the child has hung up before any response, and say whether it has."""
        with suppress(OSError, ValueError):
            if not sockets.has_hung_up(self._client):
                return False
        tap.fail(_GAVE_UP)
        return True

    def _records_socket(self, headers: Headers) -> bool:
        """Whether a request opens a WebSocket, and that is the run's to record or replay."""
        if translate.WEBSOCKET_HANDSHAKE not in headers:
            return False
        if self._child.run.backends.is_backend(self._client_port):
            return False
        return not translate.is_left_live(self._child.engine, "websockets")

    def _serve_socket(self, request: Request, headers: Headers) -> None:
        """Answer a handshake, and then serve its socket to the end."""
        from replay._proxy.child_sockets import ChildSocket

        self._read_body(headers)
        outcome = self._begin(request)
        key = dict(headers).get("sec-websocket-key", "")
        socket = ChildSocket(self._client, key, self._http.trailing_data[0], self._origins)
        if not isinstance(outcome, Answer):
            outcome = socket.relay(request, outcome or _Unheard(request, "world"))
        if outcome and outcome.socket:
            socket.replay(outcome)
        elif outcome:
            self._replay("GET", outcome)

    def _upgrade(self, head: h11.Request, target: _Target, path: str, headers: Headers) -> None:
        """Serve a request to leave HTTP for another protocol, which is not recorded."""
        lines = [f"{name}: {value}" for name, value in headers if not name.startswith("proxy-")]
        opening = "\r\n".join([f"{head.method.decode()} {path} HTTP/1.1", *lines, "", ""])
        why = "it is an upgrade of HTTP that the cassette cannot hold"
        self._tunnel(target, why, opening.encode("latin-1") + self._http.trailing_data[0])

    def _tunnel(self, target: _Target, why: str, opening: bytes) -> None:
        """Connect the child to the real server, unless the run refuses what it cannot record."""
        if not self._child.run.backends.is_backend(self._client_port):
            self._child.check_tunnel(target.host, target.port, why, is_websocket=bool(opening))
        with self._origins.connect(target.host, target.port, tls=target.is_tls) as server:
            server.sendall(opening)
            sockets.relay(self._client, server)

    @cached_property
    def _origins(self) -> "Origins":
        from replay._proxy.origin import Origins

        origins = Origins(self._child.network, is_redirected=self._is_redirected)
        self._cleanup.callback(origins.close)
        return origins

    def _send(self, *events: h11.Event) -> None:
        self._client.sendall(b"".join([self._http.send(event) or b"" for event in events]))

    def _fail(self, what: str) -> str:
        """Fail the child's run, if a child has shown its token, and return the message."""
        if self._is_admitted:
            return self._child.fail(what)
        return f"The client {what}."

    def _refuse_bad_http(self, error: h11.RemoteProtocolError) -> None:
        # The error's own text may quote a header, and so a credential.
        if error.error_status_hint == 431:
            self._refuse(431, self._fail(f"sent a head of over {MAX_HEAD_BYTES >> 10} kB"))
        elif not self._http.trailing_data[1]:  # Otherwise it ended in the middle of a request.
            self._refuse(400, self._fail("sent something that is not valid HTTP/1.1"))

    def _refuse(self, status: int, message: str) -> None:
        """Answer with an error in the shape that the providers' SDKs print, if it is not late."""
        if self._http.our_state not in (h11.IDLE, h11.SEND_RESPONSE):
            return
        body = json.dumps({"error": {"type": "replay_refused", "message": message}}).encode()
        headers = [
            ("content-type", "application/json"),
            ("content-length", str(len(body))),
            ("connection", "close"),
            ("x-should-retry", "false"),
        ]
        if status == 407:
            headers.append(("proxy-authenticate", 'Basic realm="replay"'))
        self._send(h11.Response(status_code=status, headers=headers, reason=usual_phrase(status)))
        with suppress(h11.LocalProtocolError):  # The response to HEAD has no body.
            self._send(h11.Data(data=body), _END)
        sockets.drain(self._client)


class _Unheard(RecordingTap):
    """The tap of a request that is sent and not recorded."""

    def chunk(self, data: bytes) -> None:
        """Keep nothing."""


def _new_parser() -> h11.Connection:
    return h11.Connection(h11.SERVER, max_incomplete_event_size=MAX_HEAD_BYTES)


def _end_to_end(headers: Iterable[tuple[str, str]]) -> Headers:
    return tuple([header for header in headers if header[0] not in _HOP_BY_HOP])


def _forwarded(headers: Headers, body: bytes) -> Headers:
    """Return a request's headers for the origin. A body that came in chunks goes on whole."""
    if "transfer-encoding" not in dict(headers):
        return _end_to_end(headers)
    unmeasured = (header for header in headers if header[0] != "content-length")
    return (*_end_to_end(unmeasured), ("content-length", str(len(body))))


@lru_cache(maxsize=64)  # h11 takes long to validate a head, and many are the same.
def _response_head(status: int, headers: Headers, reason: str) -> h11.Response:
    return h11.Response(
        status_code=status,
        headers=encode_headers(_end_to_end(headers)),
        reason=translate.encode_text(reason),
    )
