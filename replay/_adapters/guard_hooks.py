"""The hooks through which the guard sees traffic that no adapter handled.

There are three groups, in this order: the `socket` module, event loops that bypass it, and
well-known clients that connect from C. The hooks on child processes are in `children`.
"""

import os
import socket
import sys
import threading
import warnings
from collections.abc import Callable
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any

import wrapt

from replay._adapters import children
from replay._adapters.guard import GUARD, real_socket_class
from replay._adapters.hooks import patch, when_imported
from replay._engine.handler import Watch

__tracebackhide__ = True

_Function = Callable[..., Any]

_INTERNET = (socket.AF_INET, socket.AF_INET6)

_CURLOPT_URL = 10002  # From libcurl's curl.h.
_GRPC_CALLS = ("__call__", "with_call", "future")

_lock = threading.Lock()
_installed = False


def install(watch: Watch) -> None:
    """Hook the process, once, and report from now on to whichever watcher `watch` returns."""
    global _installed
    with _lock:
        GUARD.watch = watch
        if not _installed:
            _hook_sockets()
            _hook_event_loops()
            _hook_native_clients()
            children.install()
            _installed = True


def _hook_sockets() -> None:
    _hook_socket_module(socket, real_socket_class())
    when_imported("gevent.socket", lambda module: _hook_socket_module(module, module.socket))


def _hook_socket_module(module: ModuleType, socket_class: type) -> None:
    """Hook `socket`, or gevent's module of the same shape, which never calls it."""
    for name in ("connect", "connect_ex"):
        patch(socket_class, name, _connect)
    patch(socket_class, "sendto", partial(_send, 1))
    if hasattr(socket_class, "sendmsg"):
        patch(socket_class, "sendmsg", partial(_send, 3))
    patch(module, "getaddrinfo", _getaddrinfo)
    patch(module, "getnameinfo", _getnameinfo)
    patch(module, "gethostbyname", partial(_gethost, lambda found: [found]))
    for name in ("gethostbyname_ex", "gethostbyaddr"):
        patch(module, name, partial(_gethost, lambda found: found[2]))


def _check_connect(sock: socket.socket, address: Any) -> None:
    try:
        if sock.family in _INTERNET:
            GUARD.check_address(address)
    except BaseException:
        sock.close()  # Callers close the socket only after an `OSError`.
        raise


def _check_reverse_lookup(address: Any, flags: int) -> None:
    if isinstance(address, tuple) and address and not flags & socket.NI_NUMERICHOST:
        GUARD.check_lookup(address[0])


def _connect(original: _Function) -> _Function:
    def connect(sock: socket.socket, address: Any, /) -> Any:
        _check_connect(sock, address)
        return original(sock, address)

    return connect


def _send(before_address: int, original: _Function) -> _Function:
    """Wrap `sendto` or `sendmsg`, whose address follows at least `before_address` arguments."""

    def send(sock: socket.socket, /, *args: Any) -> Any:
        if len(args) > before_address and sock.family in _INTERNET:
            GUARD.check_address(args[-1])
        return original(sock, *args)

    return send


def _getaddrinfo(original: _Function) -> _Function:
    def getaddrinfo(host: Any, port: Any, *args: Any, **options: Any) -> Any:
        flags = args[3] if len(args) > 3 else options.get("flags", 0)
        permitted = GUARD.check_lookup(host, port, flags)
        found = original(host, port, *args, **options)
        if permitted:
            GUARD.remember(host, (entry[4][0] for entry in found))
        return found

    return getaddrinfo


def _getnameinfo(original: _Function) -> _Function:
    def getnameinfo(address: Any, flags: int, /) -> Any:
        _check_reverse_lookup(address, flags)
        return original(address, flags)

    return getnameinfo


def _gethost(addresses: Callable[[Any], list[str]], original: _Function) -> _Function:
    """Wrap a `gethostby...` function. `addresses` picks the addresses out of its result."""

    def gethost(host: Any, /) -> Any:
        permitted = GUARD.check_lookup(host)
        found = original(host)
        if permitted:
            GUARD.remember(host, addresses(found))
        return found

    return gethost


def _hook_event_loops() -> None:
    when_imported("asyncio", _hook_asyncio)
    when_imported("uvloop", _hook_uvloop)


def _hook_asyncio(asyncio: ModuleType) -> None:
    # The look-up itself happens in a worker thread, whose stack does not show who asked.
    patch(asyncio.BaseEventLoop, "getaddrinfo", _loop_getaddrinfo)
    if hasattr(asyncio, "ProactorEventLoop"):  # On Windows it never calls `socket.connect`.
        patch(asyncio.ProactorEventLoop, "sock_connect", _sock_connect)


def _hook_uvloop(uvloop: ModuleType) -> None:
    """libuv does its own networking. Only `sock_connect` ends in Python's `socket.connect`."""
    patch(uvloop.Loop, "getaddrinfo", _loop_getaddrinfo)
    patch(uvloop.Loop, "getnameinfo", _loop_getnameinfo)
    patch(uvloop.Loop, "create_connection", _create_connection)
    patch(uvloop.Loop, "create_datagram_endpoint", _create_datagram_endpoint)


def _loop_getaddrinfo(original: _Function) -> _Function:
    async def getaddrinfo(loop: Any, host: Any, port: Any, **options: Any) -> Any:
        permitted = GUARD.check_lookup(host, port, options.get("flags", 0))
        found = await original(loop, host, port, **options)
        if permitted:
            GUARD.remember(host, (entry[4][0] for entry in found))
        return found

    return getaddrinfo


def _loop_getnameinfo(original: _Function) -> _Function:
    async def getnameinfo(loop: Any, sockaddr: Any, flags: int = 0) -> Any:
        _check_reverse_lookup(sockaddr, flags)
        return await original(loop, sockaddr, flags)

    return getnameinfo


def _sock_connect(original: _Function) -> _Function:
    async def sock_connect(loop: Any, sock: socket.socket, address: Any) -> Any:
        _check_connect(sock, address)
        return await original(loop, sock, address)

    return sock_connect


def _create_connection(original: _Function) -> _Function:
    async def create_connection(
        loop: Any, protocol_factory: Any, host: Any = None, port: Any = None, **options: Any
    ) -> Any:
        if host is not None:
            GUARD.check(host, port)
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
            GUARD.check_address(remote_addr)
            return await original(loop, protocol_factory, local_addr, remote_addr, **options)
        # Each datagram names its own address, to a transport whose class is written in C.
        transport, protocol = await original(
            loop, lambda: _Protocol(protocol_factory()), local_addr, **options
        )
        return _Transport(transport), protocol.__wrapped__

    return create_datagram_endpoint


class _Transport(wrapt.ObjectProxy):  # type: ignore[type-arg]
    """A uvloop datagram transport that reports the address of each datagram."""

    def sendto(self, data: Any, addr: Any = None) -> None:
        GUARD.check_address(addr)
        self.__wrapped__.sendto(data, addr)


class _Protocol(wrapt.ObjectProxy):  # type: ignore[type-arg]
    """A datagram protocol that is handed a `_Transport` in place of uvloop's own."""

    def connection_made(self, transport: Any) -> None:
        self.__wrapped__.connection_made(_Transport(transport))


def _hook_native_clients() -> None:
    hooks = {"curl_cffi": _hook_curl_cffi, "pycurl": _hook_pycurl, "grpc": _hook_grpc}
    for client, hook in hooks.items():
        when_imported(client, partial(_hook_or_warn, hook))


def _hook_or_warn(hook: Callable[[ModuleType], None], module: ModuleType) -> None:
    try:
        hook(module)
    except Exception as error:  # A new release must still be importable.
        warnings.warn(
            f"replay cannot guard this version of {module.__name__} ({type(error).__name__}: "
            f"{error}), so its traffic may go live. Freeze what uses it with @replay.frozen.",
            stacklevel=1,
        )


def _hook_curl_cffi(module: ModuleType) -> None:
    patch(module.Curl, "setopt", partial(_setopt, "curl_cffi"))


def _hook_pycurl(module: ModuleType) -> None:
    # A class written in C cannot be changed, only derived from.
    original = module.Curl
    guarded = type("Curl", (original,), {"__module__": "pycurl"})
    for name in ("setopt", "setopt_string"):
        patch(guarded, name, partial(_setopt, "pycurl"))
    # `from pycurl import Curl` has often run by now. `vars` would wake a module that loads lazily.
    for holder in (module, *list(sys.modules.values())):
        if issubclass(type(holder), ModuleType):
            names = object.__getattribute__(holder, "__dict__")
            if names.get("Curl") is original:
                names["Curl"] = guarded


def _setopt(client: str, original: _Function) -> _Function:
    def setopt(curl: Any, option: Any, value: Any, *args: Any, **options: Any) -> Any:
        if option == _CURLOPT_URL and isinstance(value, str | bytes):
            url = os.fsdecode(value)
            if not url.lower().startswith("file:"):
                GUARD.check_url(url, f"{client} is a native client, which cannot be recorded")
        return original(curl, option, value, *args, **options)

    return setopt


def _hook_grpc(module: ModuleType) -> None:
    for owner in (module, module.aio):
        patch(owner, "insecure_channel", _grpc_channel)
        patch(owner, "secure_channel", _grpc_channel)
    # An SDK's client, and so its channel, is often made at import, before any run.
    for name in ("grpc._channel", "grpc.aio._channel"):
        members = vars(import_module(name))
        classes = [cls for member, cls in members.items() if member.endswith("MultiCallable")]
        if not classes:
            raise TypeError(f"{name} has no MultiCallable")
        for cls in classes:
            for call in vars(cls).keys() & _GRPC_CALLS:
                patch(cls, call, _grpc_call)


def _grpc_call(original: _Function) -> _Function:
    def call(method: Any, /, *args: Any, **options: Any) -> Any:
        if GUARD.watcher():
            if target := _grpc_target(method):
                _check_grpc_target(target)
            else:
                warnings.warn(
                    "This version of grpcio does not say where a call goes, so a channel that was "
                    "made before the run is live. Upgrade grpcio, or make it inside the run.",
                    stacklevel=2,
                )
        return original(method, *args, **options)

    return call


def _grpc_target(method: Any) -> str | None:
    """Return the address that a call goes to, which each version of grpcio keeps elsewhere."""
    channel = getattr(method, "_channel", None)
    target = getattr(method, "_target", None) or getattr(channel, "target", None)
    if not target:
        return None
    if callable(target):
        target = target()
    return os.fsdecode(target)


def _grpc_channel(original: _Function) -> _Function:
    def channel(target: str, *args: Any, **options: Any) -> Any:
        _check_grpc_target(target)
        return original(target, *args, **options)

    return channel


def _check_grpc_target(target: str) -> None:
    if target.startswith(("unix:", "unix-abstract:")):
        return
    # As in `host:443`, `dns:///host:443` and `ipv4:127.0.0.1:1,127.0.0.1:2`.
    addresses = target.rpartition("/")[2]
    for scheme in ("dns:", "ipv4:", "ipv6:"):
        addresses = addresses.removeprefix(scheme)
    for address in addresses.split(","):
        GUARD.check_url(f"grpc://{address}")
