"""Shows a watcher every connection and name look-up that no adapter handled.

The hooks are on Python's own functions and not an audit hook, which would cost every event in the
process and could not tell what a look-up found.
"""

import os
import socket
import threading
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

from replay._adapters import broken, callers, children, native
from replay._adapters.contract import Watch, Watcher, is_live
from replay._adapters.patches import patch
from replay._interaction import urls

__all__ = ["Watcher", "install"]
__tracebackhide__ = True

_Function = Callable[..., Any]

# Asynchronous clients connect from a task of their own, whose stack shows only these packages.
_CONNECTS_THROUGH = {
    "httpx": ("anyio", "trio"),
    "httpx2": ("anyio", "trio"),
    "aiohttp": ("aiohappyeyeballs",),
}
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "all_proxy")
_NO_HOST = (None, "", "0.0.0.0", "::")

_lock = threading.Lock()
_guard: "_Guard | None" = None


def install(watch: Watch) -> None:
    global _guard
    with _lock:
        if _guard is None:
            _guard = _Guard(watch)
            _guard.install()
        _guard.watch = watch


class _Guard:
    def __init__(self, watch: Watch) -> None:
        self.watch = watch
        # The name that each address was last found under, since `allow_hosts` holds names.
        self._names: dict[str, str] = {}

    def install(self) -> None:
        import wrapt

        # pytest-socket and gevent put a class of their own under the name `socket.socket`.
        real = next(c for c in socket.SocketType.__subclasses__() if c.__module__ == "socket")
        for name in ("connect", "connect_ex"):
            patch(real, name, self._connect)
        patch(real, "sendto", partial(self._send, 1))
        if hasattr(real, "sendmsg"):
            patch(real, "sendmsg", partial(self._send, 3))
        patch(socket, "getaddrinfo", self._getaddrinfo)
        patch(socket, "gethostbyname", partial(self._gethost, lambda found: [found]))
        for name in ("gethostbyname_ex", "gethostbyaddr"):
            patch(socket, name, partial(self._gethost, lambda found: found[2]))
        wrapt.register_post_import_hook(self._hook_asyncio, "asyncio")
        wrapt.register_post_import_hook(self._hook_uvloop, "uvloop")
        children.install(self.watcher)
        native.install(self.check)

    def watcher(self) -> Watcher | None:
        return None if is_live() else self.watch()

    def check(self, host: Any, port: Any, suspect: str | None = None, lookup: bool = False) -> bool:
        """Raises if the watcher refuses. False if there is nobody to ask."""
        watcher = self.watcher()
        if watcher is None:
            return False
        # Connecting to no host in particular reaches this machine.
        host = "localhost" if _text(host) in _NO_HOST else _text(host)
        host = self._names.get(host, host)
        port = int(port) if _text(port).isdecimal() else None
        frames = list(callers.stack())
        if lookup and _chooses_a_proxy(frames):
            return False
        suspect = suspect or _broken_client(frames) or _proxy(host, port)
        watcher.connection(host, port, callers.describe(frames), lookup=lookup, suspect=suspect)
        return True

    def _check_address(self, sock: socket.socket, address: Any) -> None:
        internet = sock.family in (socket.AF_INET, socket.AF_INET6)
        if internet and isinstance(address, tuple) and len(address) > 1:
            self.check(address[0], address[1])

    def _check_connect(self, sock: socket.socket, address: Any) -> None:
        try:
            self._check_address(sock, address)
        except BaseException:
            sock.close()  # Callers do so only for an `OSError`.
            raise

    def _check_lookup(self, host: Any, port: Any = None, flags: int = 0) -> bool:
        if host is None or flags & socket.AI_NUMERICHOST:
            return False
        if _text(host) in (*_NO_HOST, socket.gethostname()):
            return False
        return self.check(host, port, lookup=True)

    def _remember(self, host: Any, addresses: list[Any]) -> None:
        name = _text(host)
        for address in map(_text, addresses):
            if address != name and not urls.is_loopback(address):
                self._names[address] = name

    def _connect(self, original: _Function) -> _Function:
        def connect(sock: socket.socket, address: Any, /) -> Any:
            self._check_connect(sock, address)
            return original(sock, address)

        return connect

    def _send(self, before_address: int, original: _Function) -> _Function:
        def send(sock: socket.socket, /, *args: Any) -> Any:
            if len(args) > before_address:
                self._check_address(sock, args[-1])
            return original(sock, *args)

        return send

    def _getaddrinfo(self, original: _Function) -> _Function:
        def getaddrinfo(host: Any, port: Any, *args: Any, **options: Any) -> Any:
            flags = args[3] if len(args) > 3 else options.get("flags", 0)
            permitted = self._check_lookup(host, port, flags)
            found = original(host, port, *args, **options)
            if permitted:
                self._remember(host, [entry[4][0] for entry in found])
            return found

        return getaddrinfo

    def _gethost(self, addresses: Callable[[Any], list[str]], original: _Function) -> _Function:
        def gethost(host: Any, /) -> Any:
            permitted = self._check_lookup(host)
            found = original(host)
            if permitted:
                self._remember(host, addresses(found))
            return found

        return gethost

    def _hook_asyncio(self, asyncio: ModuleType) -> None:
        # The look-up itself happens in a worker thread, whose stack does not show who asked.
        patch(asyncio.BaseEventLoop, "getaddrinfo", self._loop_getaddrinfo)
        if hasattr(asyncio, "ProactorEventLoop"):  # On Windows it never calls `socket.connect`.
            patch(asyncio.ProactorEventLoop, "sock_connect", self._loop_sock_connect)

    def _hook_uvloop(self, uvloop: ModuleType) -> None:
        patch(uvloop.Loop, "getaddrinfo", self._loop_getaddrinfo)
        patch(uvloop.Loop, "create_connection", self._loop_create_connection)

    def _loop_getaddrinfo(self, original: _Function) -> _Function:
        async def getaddrinfo(loop: Any, host: Any, port: Any, **options: Any) -> Any:
            permitted = self._check_lookup(host, port, options.get("flags", 0))
            found = await original(loop, host, port, **options)
            if permitted:
                self._remember(host, [entry[4][0] for entry in found])
            return found

        return getaddrinfo

    def _loop_sock_connect(self, original: _Function) -> _Function:
        async def sock_connect(loop: Any, sock: socket.socket, address: Any) -> Any:
            self._check_connect(sock, address)
            return await original(loop, sock, address)

        return sock_connect

    def _loop_create_connection(self, original: _Function) -> _Function:
        async def create_connection(
            loop: Any, protocol_factory: Any, host: Any = None, port: Any = None, **options: Any
        ) -> Any:
            if host is not None:
                self.check(host, port)
            return await original(loop, protocol_factory, host, port, **options)

        return create_connection


def _text(value: Any) -> str:
    return value.decode("latin-1") if isinstance(value, bytes | bytearray) else str(value)


def _chooses_a_proxy(frames: list[callers.Frame]) -> bool:
    """On macOS and Windows, `proxy_bypass` may look a host up before any adapter is reached."""
    near = callers.nearest(frames)
    return near is not None and near.module == "urllib.request"


def _broken_client(frames: list[callers.Frame]) -> str | None:
    near = callers.nearest(frames)
    for client, error in broken.items():
        on_stack = any(f"{frame.module}.".startswith(f"{client}.") for frame in frames)
        if on_stack or (near and near.package in _CONNECTS_THROUGH.get(client, ())):
            return f"the adapter for {client} could not install itself ({error})"
    return None


def _proxy(host: str, port: int | None) -> str | None:
    for name in (*_PROXY_VARIABLES, *map(str.upper, _PROXY_VARIABLES)):
        if value := os.environ.get(name):
            proxy = urls.split(value if "://" in value else f"http://{value}")
            local = urls.is_loopback(proxy.host) and urls.is_loopback(host)
            proxy_port = int(proxy.port or (443 if proxy.scheme == "https" else 80))
            if port == proxy_port and (local or proxy.host == host.lower()):
                return f"it is the proxy in {name}, which leads to any host"
    return None
