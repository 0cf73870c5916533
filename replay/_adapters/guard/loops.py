"""The guard's hooks on event loops, where those of the `socket` module see too little."""

import socket
from collections.abc import Callable
from types import ModuleType
from typing import Any

import wrapt

from replay._adapters.guard import gate, sockets
from replay._adapters.patches import patch

__tracebackhide__ = True

_Function = Callable[..., Any]


def install() -> None:
    wrapt.register_post_import_hook(_hook_asyncio, "asyncio")
    wrapt.register_post_import_hook(_hook_uvloop, "uvloop")


def _hook_asyncio(asyncio: ModuleType) -> None:
    # The look-up itself happens in a worker thread, whose stack does not show who asked.
    patch(asyncio.BaseEventLoop, "getaddrinfo", _getaddrinfo)
    if hasattr(asyncio, "ProactorEventLoop"):  # On Windows it never calls `socket.connect`.
        patch(asyncio.ProactorEventLoop, "sock_connect", _sock_connect)


def _hook_uvloop(uvloop: ModuleType) -> None:
    """libuv does its own networking. Only `sock_connect` ends in Python's `socket.connect`."""
    patch(uvloop.Loop, "getaddrinfo", _getaddrinfo)
    patch(uvloop.Loop, "getnameinfo", _getnameinfo)
    patch(uvloop.Loop, "create_connection", _create_connection)
    patch(uvloop.Loop, "create_datagram_endpoint", _create_datagram_endpoint)


def _getaddrinfo(original: _Function) -> _Function:
    async def getaddrinfo(loop: Any, host: Any, port: Any, **options: Any) -> Any:
        permitted = gate.check_lookup(host, port, options.get("flags", 0))
        found = await original(loop, host, port, **options)
        if permitted:
            gate.remember(host, (entry[4][0] for entry in found))
        return found

    return getaddrinfo


def _getnameinfo(original: _Function) -> _Function:
    async def getnameinfo(loop: Any, sockaddr: Any, flags: int = 0) -> Any:
        sockets.check_reverse_lookup(sockaddr, flags)
        return await original(loop, sockaddr, flags)

    return getnameinfo


def _sock_connect(original: _Function) -> _Function:
    async def sock_connect(loop: Any, sock: socket.socket, address: Any) -> Any:
        sockets.check_connect(sock, address)
        return await original(loop, sock, address)

    return sock_connect


def _create_connection(original: _Function) -> _Function:
    async def create_connection(
        loop: Any, protocol_factory: Any, host: Any = None, port: Any = None, **options: Any
    ) -> Any:
        if host is not None:
            gate.check(host, port)
        return await original(loop, protocol_factory, host, port, **options)

    return create_connection


def _create_datagram_endpoint(original: _Function) -> _Function:
    async def create_datagram_endpoint(
        loop: Any,
        protocol_factory: Any,
        local_addr: Any = None,
        remote_addr: Any = None,
        **options: Any,
    ) -> Any:
        if remote_addr is not None:
            gate.check_address(remote_addr)
            return await original(loop, protocol_factory, local_addr, remote_addr, **options)
        # Each datagram names its own address, to a transport whose class is written in C.
        transport, protocol = await original(
            loop, lambda: _Protocol(protocol_factory()), local_addr, **options
        )
        return _Transport(transport), protocol.__wrapped__

    return create_datagram_endpoint


class _Transport(wrapt.ObjectProxy):  # type: ignore[type-arg]
    def sendto(self, data: Any, addr: Any = None) -> None:
        gate.check_address(addr)
        self.__wrapped__.sendto(data, addr)


class _Protocol(wrapt.ObjectProxy):  # type: ignore[type-arg]
    def connection_made(self, transport: Any) -> None:
        self.__wrapped__.connection_made(_Transport(transport))
