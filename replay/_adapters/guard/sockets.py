"""The guard's hooks on the `socket` module."""

import socket
from collections.abc import Callable
from functools import partial
from typing import Any

from replay._adapters.guard import gate
from replay._adapters.patches import patch

__tracebackhide__ = True

_Function = Callable[..., Any]

_INTERNET = (socket.AF_INET, socket.AF_INET6)


def install() -> None:
    # pytest-socket and gevent put a class of their own under the name `socket.socket`.
    real = next(c for c in socket.SocketType.__subclasses__() if c.__module__ == "socket")
    for name in ("connect", "connect_ex"):
        patch(real, name, _connect)
    patch(real, "sendto", partial(_send, 1))
    if hasattr(real, "sendmsg"):
        patch(real, "sendmsg", partial(_send, 3))
    patch(socket, "getaddrinfo", _getaddrinfo)
    patch(socket, "getnameinfo", _getnameinfo)
    patch(socket, "gethostbyname", partial(_gethost, lambda found: [found]))
    for name in ("gethostbyname_ex", "gethostbyaddr"):
        patch(socket, name, partial(_gethost, lambda found: found[2]))


def check_connect(sock: socket.socket, address: Any) -> None:
    try:
        if sock.family in _INTERNET:
            gate.check_address(address)
    except BaseException:
        sock.close()  # Callers do so only for an `OSError`.
        raise


def check_reverse_lookup(address: Any, flags: int) -> None:
    if isinstance(address, tuple) and address and not flags & socket.NI_NUMERICHOST:
        gate.check_lookup(address[0])


def _connect(original: _Function) -> _Function:
    def connect(sock: socket.socket, address: Any, /) -> Any:
        check_connect(sock, address)
        return original(sock, address)

    return connect


def _send(before_address: int, original: _Function) -> _Function:
    def send(sock: socket.socket, /, *args: Any) -> Any:
        if len(args) > before_address and sock.family in _INTERNET:
            gate.check_address(args[-1])
        return original(sock, *args)

    return send


def _getaddrinfo(original: _Function) -> _Function:
    def getaddrinfo(host: Any, port: Any, *args: Any, **options: Any) -> Any:
        flags = args[3] if len(args) > 3 else options.get("flags", 0)
        permitted = gate.check_lookup(host, port, flags)
        found = original(host, port, *args, **options)
        if permitted:
            gate.remember(host, (entry[4][0] for entry in found))
        return found

    return getaddrinfo


def _getnameinfo(original: _Function) -> _Function:
    def getnameinfo(address: Any, flags: int, /) -> Any:
        check_reverse_lookup(address, flags)
        return original(address, flags)

    return getnameinfo


def _gethost(addresses: Callable[[Any], list[str]], original: _Function) -> _Function:
    def gethost(host: Any, /) -> Any:
        permitted = gate.check_lookup(host)
        found = original(host)
        if permitted:
            gate.remember(host, addresses(found))
        return found

    return gethost
