"""urllib3 1.26 and 2, and so requests and botocore, at one attempt of the connection pool.

Retries and redirects happen above that, so each of them is an interaction of its own.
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
from replay._adapters.translate import error_class, tls_error
from replay._engine.handler import Answer, Route, Tap, is_live, live
from replay._interaction.messages import Failure, FailureKind, Request
from replay._interaction.urls import DEFAULT_PORTS, bare_url

__tracebackhide__ = True


# urllib3's exceptions, to and from failures, as they are before the pool wraps or retries.


def to_failure(error: Exception, conn: Any) -> Failure:
    name = type(error).__name__
    if isinstance(error, errors.ProxyError):
        return Failure("proxy", str(error.original_error), name)
    if _blames_proxy(error, conn):
        return Failure("proxy", str(error), "ProxyError")
    if isinstance(error, errors.NewConnectionError):
        return Failure("refused", str(error), name)
    if isinstance(error, errors.ConnectTimeoutError):
        return Failure("connect_timeout", str(error.args[-1]), name)
    kind: FailureKind = "timeout" if isinstance(error, errors.TimeoutError) else "broken"
    return http_client.to_failure(error, "tls" if isinstance(error, errors.SSLError) else kind)


def _blames_proxy(error: Exception, conn: Any) -> bool:
    """Whether the pool is about to wrap it in a `ProxyError`."""
    if not getattr(conn, "proxy", None):
        return False
    if hasattr(conn, "has_connected_to_proxy"):
        return not conn.has_connected_to_proxy
    return isinstance(error, errors.NewConnectionError) or "Tunnel connection failed" in str(error)


def to_error(failure: Failure, pool: Any, conn: Any, url: str) -> Exception:
    message = failure.message
    conn._has_connected_to_proxy = True  # Or the pool would blame the proxy for any error.
    match failure.kind:
        case "refused":
            same = error_class(errors, failure.name, errors.NewConnectionError)
            return _worded(same or errors.NewConnectionError, message, conn=conn)
        case "connect_timeout":
            return errors.ConnectTimeoutError(conn, message)
        case "timeout":
            return _worded(errors.ReadTimeoutError, message, pool=pool, url=url)
        case "tls":
            return errors.SSLError(tls_error(message))
        case "proxy":
            refused = _worded(errors.NewConnectionError, message, conn=conn)
            cause = refused if "Failed to establish" in message else OSError(message)
            if pool.proxy and not hasattr(conn, "has_connected_to_proxy"):
                return cause  # In 1.26 the pool does the wrapping, and retries only then.
            return errors.ProxyError("Unable to connect to proxy", cause)
        case "broken":
            return http_client.to_error(failure)


def _worded(kind: type[Exception], message: str, **attributes: Any) -> Exception:
    """The constructor would put the pool's or connection's name before the message once more."""
    error = kind.__new__(kind, message)
    vars(error).update(attributes, _message=message, _host="", _reason=message)
    return error


_Function = Callable[..., Any]

_SKIP_HEADER = "@@@SKIP_HEADER@@@"
_PENDING_TUNNEL = "_replay_pending_tunnel"
_RESPONSE_OPTIONS = ("retries", "preload_content", "decode_content", "enforce_content_length")


def install(module: ModuleType, route: Route) -> None:
    adapter = _Adapter(module, route)
    patch(module.HTTPConnectionPool, "_make_request", adapter.hook)
    patch(module.HTTPSConnectionPool, "_prepare_proxy", adapter.tunnel_hook)


class _Adapter:
    def __init__(self, urllib3: ModuleType, route: Route) -> None:
        self._urllib3, self._route = urllib3, route
        parameters = list(signature(urllib3.HTTPConnectionPool._make_request).parameters)
        if parameters[1:4] != ["conn", "method", "url"]:
            raise TypeError("HTTPConnectionPool._make_request has an unknown signature")
        # In 1.26 the hooked method returns the response of `http.client`, not yet wrapped.
        self._wraps = "preload_content" in parameters

    def tunnel_hook(self, open_tunnel: _Function) -> _Function:
        """The pool connects to a proxy before it shows the request, which may need no network."""

        def prepare_proxy(pool: Any, conn: Any) -> None:
            if is_live() or self._route() is None:
                open_tunnel(pool, conn)
            else:
                setattr(conn, _PENDING_TUNNEL, open_tunnel)

        return prepare_proxy

    def hook(self, make_request: _Function) -> _Function:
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
            encoding = "utf-8" if self._wraps or options.get("chunked") else "latin-1"
            body = options.get("body")
            upload = http_client.Upload(body, passive=handler.passive, encoding=encoding)
            request = _translate(pool, method, url, options.get("headers"), upload.content)
            outcome = handler.begin(request)
            if isinstance(outcome, Answer):
                if outcome.response is None:
                    assert outcome.error
                    raise to_error(outcome.error, pool, conn, url)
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
        if not self._wraps:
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
        response.version_string, response._sock_shutdown = "HTTP/1.1", lambda _: None
        response._pool, response._connection = pool, options.get("response_conn")
        return response

    def _record(
        self, send: _Function, conn: Any, method: str, tap: Tap, options: dict[str, Any]
    ) -> Any:
        try:
            response = send(preload_content=False) if self._wraps else send()
        except (OSError, HTTPException, self._urllib3.exceptions.HTTPError) as error:
            tap.fail(to_failure(error, conn))
            raise
        http_client.watch(method, response._original_response if self._wraps else response, tap)
        if self._wraps and options.get("preload_content", True):
            _preload(response)
        return response


def _translate(pool: Any, method: str, target: str, headers: Any, body: bytes) -> Request:
    if target.lower().startswith(("http://", "https://")):  # As it is sent to a proxy.
        url = bare_url(target)
    else:
        host = f"[{pool.host}]" if ":" in pool.host else pool.host
        is_usual = pool.port is None or str(pool.port) == DEFAULT_PORTS.get(pool.scheme)
        port = "" if is_usual else f":{pool.port}"
        url = f"{pool.scheme}://{host}{port}{target}"
    translated = http_client.translate_headers((headers or {}).items())
    return Request(method.upper(), url, tuple(h for h in translated if h[1] != _SKIP_HEADER), body)


def _open_tunnel(open_tunnel: _Function, pool: Any, conn: Any) -> None:
    try:
        open_tunnel(pool, conn)
    except OSError as error:
        pool._raise_timeout(err=error, url=pool.proxy.url, timeout_value=conn.timeout)
        raise


def _preload(response: Any) -> None:
    """As the response would have when it was made, before it knew its pool and connection."""
    pool, connection = response._pool, response._connection
    response._pool = response._connection = None
    response._body = response.read()
    response._pool, response._connection = pool, connection
