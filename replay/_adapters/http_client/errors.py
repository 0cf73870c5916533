"""The exceptions of a socket and of `http.client`, to and from failures."""

import builtins
import errno
import http.client
import socket

from replay._adapters.translation import error_class, is_tls, os_arguments, tls_error
from replay._interaction import Failure, FailureKind

# These take their whole message as it is.
_WORDED = ("BadStatusLine", "HTTPException", "InvalidURL", "UnknownProtocol")


def to_failure(error: BaseException, otherwise: FailureKind = "broken") -> Failure:
    kind = "timeout" if isinstance(error, TimeoutError) else "tls" if is_tls(error) else otherwise
    return Failure(kind, str(error), type(error).__name__)


def to_error(failure: Failure) -> Exception:
    """As a socket, or `http.client` on top of it, would raise it."""
    if failure.kind == "tls":
        return tls_error(failure.message)
    if failure.name in _WORDED:
        worded: Exception = getattr(http.client, failure.name)(failure.message)
        return worded
    if same := os_error_class(failure.name):
        return same(*os_arguments(failure.message))
    if failure.kind in ("timeout", "connect_timeout"):
        return TimeoutError(failure.message)
    if failure.kind == "broken":
        return http.client.RemoteDisconnected(failure.message)
    return ConnectionRefusedError(errno.ECONNREFUSED, failure.message)


def os_error_class(name: str) -> type[Exception] | None:
    found = (error_class(home, name, OSError) for home in (builtins, socket, http.client))
    return next(filter(None, found), None)
