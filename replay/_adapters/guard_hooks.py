"""The guard's hooks on the `socket` module."""

import os
import re
import socket
import sys
import threading
import warnings
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any

import wrapt

from replay._adapters import guard
from replay._adapters.hooks import patch
from replay._engine.handler import Watch, live

__tracebackhide__ = True


# Shows a watcher each child process that starts. No hook reaches a child's traffic.


# The position of the program among each function's arguments. `spawnl` and its kin call these.
_OS_FUNCTIONS = {
    "system": 0,
    "posix_spawn": 0,
    "posix_spawnp": 0,
    "spawnv": 1,
    "spawnve": 1,
    "spawnvp": 1,
    "spawnvpe": 1,
}
# These ask the system about itself (`uname`, `ldconfig`); SDKs do so to fill in a user agent.
_HARMLESS = ("platform", "ctypes.util", "uuid")
_WORD = re.compile(r"""(?:"[^"]*"|'[^']*'|\$\([^)]*\)|\\ |\S)+""")
_ASSIGNMENT = re.compile(r"\w+=")


def _hook_children() -> None:
    def hook(program: Callable[..., str], original: Any, *, execs: bool = True) -> Any:
        def start(*args: Any, **options: Any) -> Any:
            watcher = guard.watcher()
            if watcher is None:
                return original(*args, **options)
            if not any(frame.module in _HARMLESS for frame in guard.stack()):
                watcher.child_process(program(*args, **options))
            # `Popen` may call `posix_spawn`. But a forked child would stay live for good.
            with live() if execs else nullcontext():
                return original(*args, **options)

        return start

    def hook_subprocess(module: ModuleType) -> None:
        patch(module.Popen, "__init__", partial(hook, _popen_program))

    def hook_multiprocessing(module: ModuleType) -> None:
        forking = partial(hook, lambda _: "multiprocessing", execs=False)
        patch(module.BaseProcess, "start", forking)

    def hook_uvloop(module: ModuleType) -> None:
        for name in ("subprocess_exec", "subprocess_shell"):
            patch(module.Loop, name, partial(hook, partial(_program_at, 2)))

    for name, position in _OS_FUNCTIONS.items():
        if hasattr(os, name):
            patch(os, name, partial(hook, partial(_program_at, position)))
    wrapt.register_post_import_hook(hook_subprocess, "subprocess")
    wrapt.register_post_import_hook(hook_multiprocessing, "multiprocessing.process")
    wrapt.register_post_import_hook(hook_uvloop, "uvloop")


def _popen_program(_: Any, args: Any = "", *__: Any, **options: Any) -> str:
    if isinstance(args, list | tuple) and args:
        return _name(args[0], is_line=bool(options.get("shell")))
    return _name(args, is_line=not isinstance(args, os.PathLike))


def _program_at(position: int, *args: Any, **_: Any) -> str:
    return _name(args[position] if len(args) > position else None, is_line=True)


def _name(command: Any, *, is_line: bool) -> str:
    """The program alone: arguments, and a shell's `KEY=value`, may hold a credential."""
    text = os.fsdecode(command) if isinstance(command, str | bytes | os.PathLike) else ""
    if is_line:
        words = (word for word in _WORD.findall(text) if not _ASSIGNMENT.match(word))
        text = next(words, "").strip("\"'")
    return os.path.basename(text) or "a program"


# Well-known clients that connect from C, where a guard on Python's sockets sees nothing.


_NativeFunction = Callable[..., Any]

_CURLOPT_URL = 10002
_GRPC_CALLS = ("__call__", "with_call", "future")


def _hook_native_clients() -> None:
    for client, hook in {"curl_cffi": _curl_cffi, "pycurl": _pycurl, "grpc": _grpc}.items():
        wrapt.register_post_import_hook(partial(_try, hook), client)


def _try(hook: Callable[[ModuleType], None], module: ModuleType) -> None:
    try:
        hook(module)
    except Exception as error:  # A new release must still be importable.
        warnings.warn(
            f"replay cannot guard this version of {module.__name__} ({type(error).__name__}: "
            f"{error}), so its traffic may go live. Freeze what uses it with @replay.frozen.",
            stacklevel=1,
        )


def _curl_cffi(module: ModuleType) -> None:
    patch(module.Curl, "setopt", partial(_setopt, "curl_cffi"))


def _pycurl(module: ModuleType) -> None:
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


def _setopt(client: str, original: _NativeFunction) -> _NativeFunction:
    def setopt(curl: Any, option: Any, value: Any, *args: Any, **options: Any) -> Any:
        if option == _CURLOPT_URL and isinstance(value, str | bytes):
            url = os.fsdecode(value)
            if not url.lower().startswith("file:"):
                guard.check_url(url, f"{client} is a native client, which cannot be recorded")
        return original(curl, option, value, *args, **options)

    return setopt


def _grpc(module: ModuleType) -> None:
    for owner in (module, module.aio):
        patch(owner, "insecure_channel", _grpc_channel)
        patch(owner, "secure_channel", _grpc_channel)
    # An SDK's client, and so its channel, is often made at import, before any run.
    for name in ("grpc._channel", "grpc.aio._channel"):
        members = vars(import_module(name))
        kinds = [kind for title, kind in members.items() if title.endswith("MultiCallable")]
        if not kinds:
            raise TypeError(f"{name} has no MultiCallable")
        for kind in kinds:
            for call in vars(kind).keys() & _GRPC_CALLS:
                patch(kind, call, _grpc_call)


def _grpc_call(original: _NativeFunction) -> _NativeFunction:
    def call(method: Any, /, *args: Any, **options: Any) -> Any:
        if guard.watcher():
            channel = getattr(method, "_channel", None)
            if target := getattr(method, "_target", None) or getattr(channel, "target", None):
                _check_grpc_target(os.fsdecode(target() if callable(target) else target))
            else:
                warnings.warn(
                    "This version of grpcio does not say where a call goes, so a channel that was "
                    "made before the run is live. Upgrade grpcio, or make it inside the run.",
                    stacklevel=2,
                )
        return original(method, *args, **options)

    return call


def _grpc_channel(original: _NativeFunction) -> _NativeFunction:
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
        guard.check_url(f"grpc://{address}")


_Function = Callable[..., Any]

_INTERNET = (socket.AF_INET, socket.AF_INET6)


def _hook_sockets() -> None:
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
            guard.check_address(address)
    except BaseException:
        sock.close()  # Callers do so only for an `OSError`.
        raise


def check_reverse_lookup(address: Any, flags: int) -> None:
    if isinstance(address, tuple) and address and not flags & socket.NI_NUMERICHOST:
        guard.check_lookup(address[0])


def _connect(original: _Function) -> _Function:
    def connect(sock: socket.socket, address: Any, /) -> Any:
        check_connect(sock, address)
        return original(sock, address)

    return connect


def _send(before_address: int, original: _Function) -> _Function:
    def send(sock: socket.socket, /, *args: Any) -> Any:
        if len(args) > before_address and sock.family in _INTERNET:
            guard.check_address(args[-1])
        return original(sock, *args)

    return send


def _getaddrinfo(original: _Function) -> _Function:
    def getaddrinfo(host: Any, port: Any, *args: Any, **options: Any) -> Any:
        flags = args[3] if len(args) > 3 else options.get("flags", 0)
        permitted = guard.check_lookup(host, port, flags)
        found = original(host, port, *args, **options)
        if permitted:
            guard.remember(host, (entry[4][0] for entry in found))
        return found

    return getaddrinfo


def _getnameinfo(original: _Function) -> _Function:
    def getnameinfo(address: Any, flags: int, /) -> Any:
        check_reverse_lookup(address, flags)
        return original(address, flags)

    return getnameinfo


def _gethost(addresses: Callable[[Any], list[str]], original: _Function) -> _Function:
    def gethost(host: Any, /) -> Any:
        permitted = guard.check_lookup(host)
        found = original(host)
        if permitted:
            guard.remember(host, addresses(found))
        return found

    return gethost


# The guard's hooks on event loops, where those of the `socket` module see too little.


_LoopFunction = Callable[..., Any]


def _hook_event_loops() -> None:
    wrapt.register_post_import_hook(_hook_asyncio, "asyncio")
    wrapt.register_post_import_hook(_hook_uvloop, "uvloop")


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


def _loop_getaddrinfo(original: _LoopFunction) -> _LoopFunction:
    async def getaddrinfo(loop: Any, host: Any, port: Any, **options: Any) -> Any:
        permitted = guard.check_lookup(host, port, options.get("flags", 0))
        found = await original(loop, host, port, **options)
        if permitted:
            guard.remember(host, (entry[4][0] for entry in found))
        return found

    return getaddrinfo


def _loop_getnameinfo(original: _LoopFunction) -> _LoopFunction:
    async def getnameinfo(loop: Any, sockaddr: Any, flags: int = 0) -> Any:
        check_reverse_lookup(sockaddr, flags)
        return await original(loop, sockaddr, flags)

    return getnameinfo


def _sock_connect(original: _LoopFunction) -> _LoopFunction:
    async def sock_connect(loop: Any, sock: socket.socket, address: Any) -> Any:
        check_connect(sock, address)
        return await original(loop, sock, address)

    return sock_connect


def _create_connection(original: _LoopFunction) -> _LoopFunction:
    async def create_connection(
        loop: Any, protocol_factory: Any, host: Any = None, port: Any = None, **options: Any
    ) -> Any:
        if host is not None:
            guard.check(host, port)
        return await original(loop, protocol_factory, host, port, **options)

    return create_connection


def _create_datagram_endpoint(original: _LoopFunction) -> _LoopFunction:
    async def create_datagram_endpoint(
        loop: Any,
        protocol_factory: Any,
        local_addr: Any = None,
        remote_addr: Any = None,
        **options: Any,
    ) -> Any:
        if remote_addr is not None:
            guard.check_address(remote_addr)
            return await original(loop, protocol_factory, local_addr, remote_addr, **options)
        # Each datagram names its own address, to a transport whose class is written in C.
        transport, protocol = await original(
            loop, lambda: _Protocol(protocol_factory()), local_addr, **options
        )
        return _Transport(transport), protocol.__wrapped__

    return create_datagram_endpoint


class _Transport(wrapt.ObjectProxy):  # type: ignore[type-arg]
    def sendto(self, data: Any, addr: Any = None) -> None:
        guard.check_address(addr)
        self.__wrapped__.sendto(data, addr)


class _Protocol(wrapt.ObjectProxy):  # type: ignore[type-arg]
    def connection_made(self, transport: Any) -> None:
        self.__wrapped__.connection_made(_Transport(transport))


_lock = threading.Lock()
_installed = False


def install(watch: Watch) -> None:
    global _installed
    with _lock:
        guard.watch = watch
        if not _installed:
            _hook_sockets()
            _hook_event_loops()
            _hook_native_clients()
            _hook_children()
            _installed = True
