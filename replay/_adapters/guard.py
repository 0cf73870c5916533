"""Puts the question that each of the guard's hooks has to the watcher, which raises to refuse."""

import os
import socket
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from replay._adapters.hooks import broken_adapters
from replay._engine.handler import Watch, Watcher, is_live
from replay._interaction import urls

__tracebackhide__ = True


# Whose code is opening a connection, read from the stack.


_LIBRARIES = ("site-packages", "dist-packages")


class Frame(NamedTuple):
    module: str
    file: str
    line: int

    @property
    def package(self) -> str:
        return self.module.partition(".")[0]

    @property
    def is_users(self) -> bool:
        """Not in a library, the standard library, or a launcher such as `pytest`."""
        pythons = ("<frozen ", sysconfig.get_path("stdlib"), sysconfig.get_path("scripts"))
        return not (self.file.startswith(pythons) or any(name in self.file for name in _LIBRARIES))


def stack() -> Iterator[Frame]:
    """Nearest first, without our own frames."""
    frame = sys._getframe().f_back
    while frame is not None:
        module = str(frame.f_globals.get("__name__"))
        if module.partition(".")[0] != "replay":
            yield Frame(module, frame.f_code.co_filename, frame.f_lineno)
        frame = frame.f_back


def nearest(frames: list[Frame]) -> Frame | None:
    """The code that asked, as opposed to the machinery that it asked."""
    machinery = ("socket", "ssl", "asyncio", "concurrent", "threading", "uvloop")
    return next((frame for frame in frames if frame.package not in machinery), None)


def describe(frames: list[Frame]) -> str:
    """The user's own line if one is on the stack, and the package that it went through."""
    near = nearest(frames)
    if near is None:
        return "a worker thread"
    frame = next((frame for frame in frames if frame.is_users), near)
    return f"{frame.file}:{frame.line} ({near.package})"


# Asynchronous clients connect from a task of their own, whose stack shows only these packages.
_CONNECTS_THROUGH = {
    "httpx": ("anyio", "trio"),
    "httpx2": ("anyio", "trio"),
    "aiohttp": ("aiohappyeyeballs",),
}
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "all_proxy")
_NO_HOST = ("", "0.0.0.0", "::")
_PORTS = {"http": 80, "https": 443, "ws": 80, "wss": 443, "grpc": 443} | dict.fromkeys(
    ("socks4", "socks4a", "socks5", "socks5h"), 1080
)

watch: Watch | None = None
# The name that each address was last found under, since `allow_hosts` holds names.
_names: dict[str, str] = {}


def watcher() -> Watcher | None:
    return None if watch is None or is_live() else watch()


def check(host: Any, port: Any, deny_reason: str | None = None, *, lookup: bool = False) -> bool:
    """False if nobody was asked. `deny_reason` is a reason to refuse even a loopback address."""
    asked = watcher()
    if asked is None:
        return False
    # Connecting to no host in particular reaches this machine.
    host = "localhost" if host is None or _text(host) in _NO_HOST else _text(host)
    host = _names.get(host, host)
    port = int(port) if _text(port).isdecimal() else None
    frames = list(stack())
    if lookup and _chooses_a_proxy(frames):
        return False
    deny_reason = deny_reason or _broken_client(frames) or _proxy(host, port)
    asked.connection(host, port, describe(frames), lookup=lookup, deny_reason=deny_reason)
    return True


def check_url(url: str, deny_reason: str | None = None) -> None:
    check(*_host_and_port(url), deny_reason)


def check_address(address: Any) -> None:
    """Anything but a tuple is the path of a Unix socket, or no address at all."""
    if isinstance(address, tuple) and len(address) > 1:
        check(address[0], address[1])


def check_lookup(host: Any, port: Any = None, flags: int = 0) -> bool:
    if host is None or flags & socket.AI_NUMERICHOST:
        return False
    if _text(host) in (*_NO_HOST, socket.gethostname()):
        return False
    return check(host, port, lookup=True)


def remember(host: Any, addresses: Iterable[Any]) -> None:
    """What a permitted look-up found."""
    name = _text(host)
    for address in map(_text, addresses):
        if address != name and not urls.is_loopback(address):
            _names[address] = name


def _text(value: Any) -> str:
    return value.decode("latin-1") if isinstance(value, bytes | bytearray) else str(value)


def _host_and_port(url: str) -> tuple[str, int | None]:
    parts = urls.split(url if "://" in url else f"http://{url}")
    return parts.host, int(parts.port) if parts.port else _PORTS.get(parts.scheme)


def _chooses_a_proxy(frames: list[Frame]) -> bool:
    """On macOS and Windows, `proxy_bypass` may look a host up before any adapter is reached."""
    near = nearest(frames)
    return near is not None and near.module == "urllib.request"


def _broken_client(frames: list[Frame]) -> str | None:
    near = nearest(frames)
    for client, error in broken_adapters.items():
        on_stack = any(f"{frame.module}.".startswith(f"{client}.") for frame in frames)
        if on_stack or (near and near.package in _CONNECTS_THROUGH.get(client, ())):
            return f"the adapter for {client} could not install itself ({error})"
    return None


def _proxy(host: str, port: int | None) -> str | None:
    for name in (*_PROXY_VARIABLES, *map(str.upper, _PROXY_VARIABLES)):
        if value := os.environ.get(name):
            proxy_host, proxy_port = _host_and_port(value)
            local = urls.is_loopback(proxy_host) and urls.is_loopback(host)
            if port is not None and port == proxy_port and (local or proxy_host == host.lower()):
                return f"it is the proxy in {name}, which leads to any host"
    return None
