"""The guard, which reports traffic that no adapter handled to the run's watcher.

`guard_hooks` calls it for each connection and look-up. The guard works out the host, the caller
and any reason to distrust even loopback. The watcher decides, and raises to refuse.

Only a run imports this module. A process that merely records has no guard.
"""

import _socket
import os
import socket
import sys
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from replay._adapters.hooks import broken_adapters
from replay._engine.handler import Watch, Watcher, is_live
from replay._interaction import urls
from replay._user_code import is_user_file

__tracebackhide__ = True

# How many looked-up addresses the guard remembers the names of.
MAX_NAMES = 4096

_LIBRARIES = ("site-packages", "dist-packages")
# Packages that connect only on behalf of other code.
_MACHINERY = ("socket", "ssl", "asyncio", "concurrent", "threading", "uvloop", "gevent")

# Asynchronous clients connect from a task of their own, whose stack shows only these packages.
_CONNECTS_THROUGH = {
    "httpx": ("anyio", "trio"),
    "httpx2": ("anyio", "trio"),
    "aiohttp": ("aiohappyeyeballs",),
}
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "all_proxy")
_NO_HOST = ("", "0.0.0.0", "::")
_PORTS = {
    **dict.fromkeys(("http", "ws"), 80),
    **dict.fromkeys(("https", "wss", "grpc"), 443),
    **dict.fromkeys(("socks4", "socks4a", "socks5", "socks5h"), 1080),
}


class Guard:
    """The link from the hooks to the current watcher. Each check raises if the watcher refuses."""

    def __init__(self) -> None:
        self.watch: Watch | None = None
        # The name that each address was last found under, since `allow_hosts` holds names. The
        # oldest comes first. It outlasts a run, as a client's own cache of addresses does.
        self._names: OrderedDict[str, str] = OrderedDict()

    def watcher(self) -> Watcher | None:
        """Return the watcher of the caller's run, or `None` if the caller is not being guarded."""
        if self.watch is None or is_live():
            return None
        return self.watch()

    def check(
        self, host: Any, port: Any, deny_reason: str | None = None, *, lookup: bool = False
    ) -> bool:
        """Report a connection or a look-up, and return whether a watcher was asked.

        `deny_reason` is a reason to refuse even a loopback address.
        """
        watcher = self.watcher()
        if watcher is None:
            return False
        frames = list(stack())
        if lookup and _chooses_a_proxy(frames):
            return False
        host = self._name_of(host)
        port = int(port) if _text(port).isdecimal() else None
        deny_reason = deny_reason or _broken_client_reason(frames) or _proxy_reason(host, port)
        watcher.connection(
            host, port, _describe_caller(frames), lookup=lookup, deny_reason=deny_reason
        )
        return True

    def check_url(self, url: str, deny_reason: str | None = None) -> None:
        """Report a connection to the host of `url`."""
        host, port = _host_and_port(url)
        self.check(host, port, deny_reason)

    def check_address(self, address: Any) -> None:
        """Report a connection to a socket address, unless it is the path of a Unix socket."""
        if isinstance(address, tuple) and len(address) > 1:
            self.check(address[0], address[1])

    def check_lookup(self, host: Any, port: Any = None, flags: int = 0) -> bool:
        """Report a look-up that may leave this machine, and return whether a watcher was asked."""
        if host is None or flags & socket.AI_NUMERICHOST:
            return False
        if _text(host) in (*_NO_HOST, socket.gethostname()):
            return False
        return self.check(host, port, lookup=True)

    def remember(self, host: Any, addresses: Iterable[Any]) -> None:
        """Note the addresses that a permitted look-up found, and forget those past `MAX_NAMES`."""
        name = _text(host)
        for address in map(_text, addresses):
            if address == name or urls.is_loopback(address):
                continue
            self._names[address] = name
            # Another thread may evict the entry meanwhile. A lock could stay held across a fork.
            with suppress(KeyError):
                self._names.move_to_end(address)
            if len(self._names) > MAX_NAMES:
                self._names.popitem(last=False)

    def _name_of(self, host: Any) -> str:
        text = _text(host)
        if host is None or text in _NO_HOST:  # No host in particular means this machine.
            return "localhost"
        return self._names.get(text, text)


# Hooks are process-wide, so they all share one guard.
GUARD = Guard()


def real_socket_class() -> type:
    """Return Python's own class. pytest-socket and gevent put theirs under its name."""
    return next(c for c in _socket.socket.__subclasses__() if c.__module__ == "socket")


class Frame(NamedTuple):
    """One place on the call stack."""

    module: str
    file: str
    line: int

    @property
    def package(self) -> str:
        return self.module.partition(".")[0]

    @property
    def is_users(self) -> bool:
        """Whether the file is outside libraries, Python itself and launchers such as `pytest`."""
        return is_user_file(self.file)


def stack() -> Iterator[Frame]:
    """Yield the caller's frames, nearest first, without those of this package."""
    frame = sys._getframe().f_back
    while frame is not None:
        module = str(frame.f_globals.get("__name__"))
        if module.partition(".")[0] != "replay":
            yield Frame(module, frame.f_code.co_filename, frame.f_lineno)
        frame = frame.f_back


def _nearest_caller(frames: list[Frame]) -> Frame | None:
    """Return the frame that asked for the connection, past the machinery that makes it."""
    return next((frame for frame in frames if frame.package not in _MACHINERY), None)


def _describe_caller(frames: list[Frame]) -> str:
    """Name the user's own line if one is on the stack, and the package that it went through."""
    near = _nearest_caller(frames)
    if near is None:
        return "a worker thread"
    frame = next((frame for frame in frames if frame.is_users), near)
    return f"{frame.file}:{frame.line} ({near.package})"


def _text(value: Any) -> str:
    if isinstance(value, bytes | bytearray):
        return value.decode("latin-1")
    return str(value)


def _host_and_port(url: str) -> tuple[str, int | None]:
    if "://" not in url:
        url = f"http://{url}"
    parts = urls.split(url)
    if parts.port:
        return parts.host, int(parts.port)
    return parts.host, _PORTS.get(parts.scheme)


def _chooses_a_proxy(frames: list[Frame]) -> bool:
    """On macOS and Windows, `proxy_bypass` may look a host up before any adapter is reached."""
    near = _nearest_caller(frames)
    return near is not None and near.module == "urllib.request"


def _broken_client_reason(frames: list[Frame]) -> str | None:
    """Return a reason to refuse if the caller is a client whose adapter could not be installed."""
    near = _nearest_caller(frames)
    for client, error in broken_adapters.items():
        on_stack = any(f"{frame.module}.".startswith(f"{client}.") for frame in frames)
        if on_stack or (near and near.package in _CONNECTS_THROUGH.get(client, ())):
            return f"the adapter for {client} could not install itself ({error})"
    return None


def _proxy_reason(host: str, port: int | None) -> str | None:
    """Return a reason to refuse if the address is a proxy that the environment names."""
    for name in (*_PROXY_VARIABLES, *map(str.upper, _PROXY_VARIABLES)):
        if value := os.environ.get(name):
            proxy_host, proxy_port = _host_and_port(value)
            local = urls.is_loopback(proxy_host) and urls.is_loopback(host)
            if port is not None and port == proxy_port and (local or proxy_host == host.lower()):
                return f"it is the proxy in {name}, which leads to any host"
    return None
