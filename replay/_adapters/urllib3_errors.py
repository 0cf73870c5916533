"""urllib3's exceptions, to and from failures, as they are before the pool wraps or retries."""

from typing import Any

from urllib3 import exceptions as errors

from replay._adapters import http_client
from replay._adapters.translation import error_class, tls_error
from replay._interaction import Failure, FailureKind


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
