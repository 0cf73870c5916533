"""One file for each HTTP client. Each has `install(module, route)`, and only translates."""

import threading
from functools import partial
from importlib import import_module
from types import ModuleType

from replay._adapters import patches
from replay._adapters.contract import Route

# The client's module, and the adapter for it.
ADAPTERS = {
    "httpx": "httpx",
    "httpx2": "httpx",
    "urllib3": "urllib3",
    "aiohttp": "aiohttp",
    "urllib.request": "urllib",
}

# Why an adapter could not install itself, by the client's module. The guard refuses such a
# client's connections, to loopback too.
broken: dict[str, str] = {}

_lock = threading.RLock()
_registered = False


def install(route: Route) -> None:
    """Hook each client that is imported, and each other one if it ever is."""
    global _registered
    with _lock:
        if _registered:
            patches.mend()
            return
        import wrapt

        for client, adapter in ADAPTERS.items():
            wrapt.register_post_import_hook(partial(_hook, client, adapter, route), client)
        _registered = True


def _hook(client: str, adapter: str, route: Route, module: ModuleType) -> None:
    try:
        import_module(f"{__name__}.{adapter}").install(module, route)
    except Exception as error:  # A new release of one client must not break the others.
        broken[client] = f"{type(error).__name__}: {error}"
