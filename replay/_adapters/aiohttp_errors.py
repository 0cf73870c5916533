"""aiohttp's exceptions, to and from failures."""

import re
from ast import literal_eval
from typing import Any

import aiohttp
from yarl import URL

from replay._adapters.translation import error_class, os_arguments, tls_error
from replay._interaction import Failure, FailureKind

# The first that fits says the kind.
_KINDS: dict[str, FailureKind] = {
    "ConnectionTimeoutError": "connect_timeout",
    "ServerTimeoutError": "timeout",
    "ClientProxyConnectionError": "proxy",
    "ClientHttpProxyError": "proxy",
    "ClientSSLError": "tls",
    "ServerFingerprintMismatch": "tls",
    "ClientConnectorError": "refused",
    "ClientError": "broken",
}
_ERRORS: dict[FailureKind, str] = {
    "connect_timeout": "ConnectionTimeoutError",
    "timeout": "SocketTimeoutError",
    "proxy": "ClientProxyConnectionError",
    "tls": "ClientConnectorSSLError",
    "refused": "ClientConnectorError",
    "broken": "ServerDisconnectedError",
}
# These classes word their own messages, so the parts have to be taken out again.
_CANNOT_CONNECT = re.compile(r"Cannot connect to host (.*?):(\d+) ssl:.*? \[(.*)\]", re.DOTALL)
_CERTIFICATE = re.compile(r"""\w+: \(\d+, (['"].*['"])\)""", re.DOTALL)
_BAD_RESPONSE = re.compile(r"""(\d+), message=(['"].*['"]), url='(.*)'""", re.DOTALL)


def to_failure(error: BaseException) -> Failure | None:
    """`None` for cancellation, and for an error in the caller's own code."""
    for name, kind in _KINDS.items():
        if isinstance(error, getattr(aiohttp, name)):
            return Failure(kind, str(error), type(error).__name__)
    if isinstance(error, TimeoutError):
        return Failure("timeout", str(error), "TimeoutError")
    if isinstance(error, OSError):  # The session is about to wrap it so.
        return Failure("broken", str(error), "ClientOSError")
    return None


def to_error(failure: Failure, request: Any, *, in_body: bool) -> Exception:
    # The total timeout is a plain error without words, unlike a socket's of the same name.
    if failure.name == "TimeoutError" and not failure.message:
        return TimeoutError()
    usual = "ClientPayloadError" if in_body and failure.kind == "broken" else _ERRORS[failure.kind]
    same = error_class(aiohttp, failure.name, aiohttp.ClientError)
    try:
        return _build(same or getattr(aiohttp, usual), failure, request)
    except TypeError:  # It takes more than a message.
        return _build(getattr(aiohttp, usual), failure, request)


def _build(kind: type[Exception], failure: Failure, request: Any) -> Exception:
    message = failure.message
    if issubclass(kind, aiohttp.ClientConnectorError):
        key = request.connection_key
        if found := _CANNOT_CONNECT.fullmatch(message):
            key, message = key._replace(host=found[1], port=int(found[2])), found[3]
        if found := _CERTIFICATE.fullmatch(message):
            message = _unquoted(found[1])
        return kind(key, tls_error(message) if failure.kind == "tls" else OSError(None, message))
    if issubclass(kind, aiohttp.ClientResponseError) and (found := _BAD_RESPONSE.match(message)):
        about = request.request_info._replace(real_url=URL(found[3]))
        return kind(about, (), status=int(found[1]), message=_unquoted(found[2]))
    return kind(*os_arguments(message)) if issubclass(kind, OSError) else kind(message)


def _unquoted(quoted: str) -> str:
    """The text whose `repr` this is."""
    try:
        return str(literal_eval(quoted))
    except (SyntaxError, TypeError, ValueError, MemoryError, RecursionError):  # Edited by hand.
        return quoted[1:-1]
