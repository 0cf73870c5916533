"""The adapter for urllib3 1.26 and 2, and so for requests and botocore.

It hooks one attempt of the connection pool. Retries and redirects happen above that, so each of
them is an interaction of its own.
"""

from collections.abc import Callable
from functools import partial
from http.client import HTTPException
from inspect import signature
from types import ModuleType
from typing import Any

from urllib3 import exceptions as errors

from replay._adapters import http_client
from replay._adapters.hooks import patch
from replay._adapters.translate import error_class, full_url, tls_error
from replay._engine.handler import Answer, Route, Tap, is_live, live
from replay._interaction.messages import Failure, Request

__tracebackhide__ = True

_Function = Callable[..., Any]

# urllib3's value for a header that must not be sent.
_SKIP_HEADER = "@@@SKIP_HEADER@@@"
# The attribute of a connection whose tunnel is put off until a request goes live.
_PENDING_TUNNEL = "_replay_pending_tunnel"
_RESPONSE_OPTIONS = ("retries", "preload_content", "decode_content", "enforce_content_length")


def install(module: ModuleType, route: Route) -> None:
    """Hook the connection pools of `module`, which is urllib3."""
    adapter = _Adapter(module, route)
    patch(module.HTTPConnectionPool, "_make_request", adapter.hook)
    patch(module.HTTPSConnectionPool, "_prepare_proxy", adapter.tunnel_hook)


class _Adapter:
    """The hooks on urllib3's pools, for whichever major version is installed."""

    def __init__(self, urllib3: ModuleType, route: Route) -> None:
        self._urllib3 = urllib3
        self._route = route
        parameters = list(signature(urllib3.HTTPConnectionPool._make_request).parameters)
        if parameters[1:4] != ["conn", "method", "url"]:
            raise TypeError("HTTPConnectionPool._make_request has an unknown signature")
        # In 1.26 the hooked method returns the response of `http.client`, not yet wrapped.
        self._is_v2 = "preload_content" in parameters

    def tunnel_hook(self, open_tunnel: _Function) -> _Function:
        """Wrap `_prepare_proxy`, which would connect before we know that the request goes live."""

        def prepare_proxy(pool: Any, conn: Any) -> None:
            if is_live() or self._route() is None:
                open_tunnel(pool, conn)
            else:
                setattr(conn, _PENDING_TUNNEL, open_tunnel)

        return prepare_proxy

    def hook(self, make_request: _Function) -> _Function:
        """Wrap `HTTPConnectionPool._make_request`."""

        def hooked(pool: Any, conn: Any, method: str, url: str, *args: Any, **options: Any) -> Any:
            tunnel = vars(conn).pop(_PENDING_TUNNEL, None)

            def send(**changes: Any) -> Any:
                if tunnel:
                    _open_tunnel(tunnel, pool, conn)
                return make_request(pool, conn, method, url, *args, **options | changes)

            if is_live() or (handler := self._route()) is None:
                return send()
            if not handler.passive:
                http_client.check_head(method, url, options.get("headers") or {})
            encoding = "utf-8" if self._is_v2 or options.get("chunked") else "latin-1"
            body = options.get("body")
            upload = http_client.Upload(body, passive=handler.passive, encoding=encoding)
            request = _translate(pool, method, url, options.get("headers"), upload.content)
            outcome = handler.begin(request)
            if isinstance(outcome, Answer):
                if outcome.response is None:
                    assert outcome.error
                    raise _to_error(outcome.error, pool, conn, url)
                return self._replay(pool, method, url, outcome, options)
            send_upload = partial(send, body=upload.to_send(outcome))
            with live():
                if outcome is None:
                    return send_upload()
                return self._record(send_upload, conn, request.method, outcome, options)

        return hooked

    def _replay(
        self, pool: Any, method: str, url: str, answer: Answer, options: dict[str, Any]
    ) -> Any:
        original = http_client.replayed(method.upper(), answer)
        if not self._is_v2:
            return original
        response = self._urllib3.HTTPResponse(
            body=original,
            headers=self._urllib3.HTTPHeaderDict(original.headers.items()),
            status=original.status,
            version=original.version,
            reason=original.reason,
            original_response=original,  # requests reads cookies from it.
            request_method=method,
            request_url=url,
            **{name: options[name] for name in _RESPONSE_OPTIONS if name in options},
        )
        response.version_string = "HTTP/1.1"
        response._sock_shutdown = lambda _: None
        response._pool = pool
        response._connection = options.get("response_conn")
        return response

    def _record(
        self, send: _Function, conn: Any, method: str, tap: Tap, options: dict[str, Any]
    ) -> Any:
        if self._is_v2:
            send = partial(send, preload_content=False)  # The tap must be in place first.
        try:
            response = send()
        except (OSError, HTTPException, self._urllib3.exceptions.HTTPError) as error:
            tap.fail(_to_failure(error, conn))
            raise
        if not self._is_v2:
            http_client.watch(method, response, tap)
            return response
        http_client.watch(method, response._original_response, tap)
        if options.get("preload_content", True):
            _preload(response)
        return response


def _translate(pool: Any, method: str, target: str, headers: Any, body: bytes) -> Request:
    translated = http_client.translate_headers((headers or {}).items())
    sent = tuple((name, value) for name, value in translated if value != _SKIP_HEADER)
    return Request(method.upper(), full_url(pool.scheme, pool.host, pool.port, target), sent, body)


def _open_tunnel(open_tunnel: _Function, pool: Any, conn: Any) -> None:
    try:
        open_tunnel(pool, conn)
    except OSError as error:
        pool._raise_timeout(err=error, url=pool.proxy.url, timeout_value=conn.timeout)
        raise


def _preload(response: Any) -> None:
    """Read the body as urllib3 does on making a response, without releasing the connection."""
    pool = response._pool
    connection = response._connection
    response._pool = response._connection = None
    response._body = response.read()
    response._pool = pool
    response._connection = connection


def _to_failure(error: Exception, conn: Any) -> Failure:
    """Return the failure for an exception as it is before the pool wraps or retries it."""
    name = type(error).__name__
    if isinstance(error, errors.ProxyError):
        return Failure("proxy", str(error.original_error), name)
    if _blames_proxy(error, conn):
        return Failure("proxy", str(error), "ProxyError")
    if isinstance(error, errors.NewConnectionError):
        return Failure("refused", str(error), name)
    if isinstance(error, errors.ConnectTimeoutError):
        return Failure("connect_timeout", str(error.args[-1]), name)
    if isinstance(error, errors.SSLError):
        return http_client.to_failure(error, "tls")
    if isinstance(error, errors.TimeoutError):
        return http_client.to_failure(error, "timeout")
    return http_client.to_failure(error)


def _blames_proxy(error: Exception, conn: Any) -> bool:
    """Whether the pool is about to wrap it in a `ProxyError`."""
    if not getattr(conn, "proxy", None):
        return False
    if hasattr(conn, "has_connected_to_proxy"):
        return not conn.has_connected_to_proxy
    return isinstance(error, errors.NewConnectionError) or "Tunnel connection failed" in str(error)


def _to_error(failure: Failure, pool: Any, conn: Any, url: str) -> Exception:
    """Return the exception that one attempt would raise, for the pool to wrap or retry."""
    message = failure.message
    conn._has_connected_to_proxy = True  # Or the pool would blame the proxy for any error.
    match failure.kind:
        case "refused":
            recorded_class = error_class(errors, failure.name, errors.NewConnectionError)
            return _with_message(recorded_class or errors.NewConnectionError, message, conn=conn)
        case "connect_timeout":
            return errors.ConnectTimeoutError(conn, message)
        case "timeout":
            return _with_message(errors.ReadTimeoutError, message, pool=pool, url=url)
        case "tls":
            return errors.SSLError(tls_error(message))
        case "proxy":
            cause: Exception = OSError(message)
            if "Failed to establish" in message:
                cause = _with_message(errors.NewConnectionError, message, conn=conn)
            if pool.proxy and not hasattr(conn, "has_connected_to_proxy"):
                return cause  # In 1.26 the pool does the wrapping, and retries only then.
            return errors.ProxyError("Unable to connect to proxy", cause)
        case _:
            return http_client.to_error(failure)


def _with_message(kind: type[Exception], message: str, **attributes: Any) -> Exception:
    """Make an exception without its constructor, which would prefix the message once more."""
    error = kind.__new__(kind, message)
    vars(error).update(attributes, _message=message, _host="", _reason=message)
    return error
