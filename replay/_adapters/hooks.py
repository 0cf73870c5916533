"""Patching other libraries, and installing each HTTP client's adapter when the client is imported.

A hook is never lifted, so no thread can slip past one. Each adapter is a module of this package
with an `install(module, route)`.
"""

import threading
from collections.abc import Callable
from functools import partial, wraps
from importlib import import_module
from types import ModuleType
from typing import Any

from replay._engine.handler import Route

_Wrap = Callable[[Any], Any]

# The client's module, and the adapter for it.
ADAPTERS = {
    "httpx": "httpx",
    "httpx2": "httpx",
    "urllib3": "urllib3",
    "aiohttp": "aiohttp",
    "urllib.request": "urllib",
    "http.client": "http_connection",
    "httplib2": "httplib2",
    "httpcore": "httpcore",
    "httpcore2": "httpcore",
    "lm15.transports": "lm15",
    "dspy._vendor.lm15.transports": "lm15",
    "websockets.asyncio.client": "websockets",
    "websockets.sync.client": "websockets",
    "mcp.client.stdio": "mcp_stdio",
}

# Each patched attribute, with the function that makes its hook and the hook itself.
_patches: dict[tuple[Any, str, str], tuple[_Wrap, Any]] = {}

# Why an adapter could not install itself, by the client's module. The guard refuses such a
# client's connections, to loopback too.
broken_adapters: dict[str, str] = {}

_lock = threading.RLock()
_registered = False


def install(route: Route) -> None:
    """Hook each client that is imported, and each other one if it ever is."""
    global _registered
    with _lock:
        if _registered:
            repatch()
            return
        for client, adapter in ADAPTERS.items():
            when_imported(client, partial(_install_adapter, client, adapter, route))
        _registered = True


def when_imported(module: str, hook: Callable[[ModuleType], object]) -> None:
    """Call `hook` with a module now if it is imported, and otherwise as soon as it is."""
    import wrapt  # It imports asyncio, which is slow.

    wrapt.register_post_import_hook(hook, module)


def patch(owner: Any, name: str, wrap: _Wrap, purpose: str = "") -> None:
    """Replace `owner.name` with `wrap(original)`, once for each `purpose`.

    A module may go by two names, and so be asked for twice.
    """
    if (owner, name, purpose) not in _patches:
        _hook(owner, name, wrap, purpose)


def repatch() -> None:
    """Hook again where another library has put back a method that it saved before our hook."""
    for (owner, name, purpose), (wrap, hook) in list(_patches.items()):
        current = getattr(owner, name)
        if current is not hook and getattr(current, "__replay_hook__", None) is not True:
            _hook(owner, name, wrap, purpose)


def _hook(owner: Any, name: str, wrap: _Wrap, purpose: str) -> None:
    original = getattr(owner, name)
    hook: Any = wraps(original)(wrap(original))
    hook.__replay_hook__ = True  # `wraps` copies this to whatever wraps the hook in turn.
    setattr(owner, name, hook)
    _patches[owner, name, purpose] = wrap, hook


def _install_adapter(client: str, adapter: str, route: Route, module: ModuleType) -> None:
    try:
        import_module(f"{__package__}.{adapter}").install(module, route)
    except Exception as error:  # A new release of one client must not break the others.
        broken_adapters[client] = f"{type(error).__name__}: {error}"
