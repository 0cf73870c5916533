"""Well-known clients that connect from C, where a guard on Python's sockets sees nothing."""

import os
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

from replay._adapters import broken
from replay._adapters.patches import patch
from replay._interaction import urls

__tracebackhide__ = True

# Takes a host, a port and a reason to refuse even loopback. Raises to refuse.
_Check = Callable[[str, str, str | None], object]

_CURLOPT_URL = 10002


def install(check: _Check) -> None:
    import wrapt

    def hook(client: str, adapt: Callable[[ModuleType, _Check], None], module: ModuleType) -> None:
        try:
            adapt(module, check)
        except Exception as error:  # A new release must still be importable.
            broken[client] = f"{type(error).__name__}: {error}"

    for client, adapt in {"curl_cffi": _curl_cffi, "pycurl": _pycurl, "grpc": _grpc}.items():
        wrapt.register_post_import_hook(partial(hook, client, adapt), client)


def _curl_cffi(module: ModuleType, check: _Check) -> None:
    patch(module.Curl, "setopt", partial(_setopt, "curl_cffi", check))


def _pycurl(module: Any, check: _Check) -> None:
    # A class written in C cannot be changed, only derived from.
    module.Curl = type("Curl", (module.Curl,), {"__module__": "pycurl"})
    patch(module.Curl, "setopt", partial(_setopt, "pycurl", check))


def _setopt(client: str, check: _Check, original: Any) -> Any:
    def setopt(curl: Any, option: Any, value: Any, *args: Any, **options: Any) -> Any:
        if option == _CURLOPT_URL and isinstance(value, str | bytes):
            text = os.fsdecode(value)
            url = urls.split(text if "://" in text else f"http://{text}")
            if url.scheme != "file":
                port = url.port or {"http": "80", "https": "443"}.get(url.scheme, "")
                check(url.host, port, f"{client} is a native client, which cannot be recorded")
        return original(curl, option, value, *args, **options)

    return setopt


def _grpc(module: ModuleType, check: _Check) -> None:
    def hook(original: Any) -> Any:
        def channel(target: str, *args: Any, **options: Any) -> Any:
            if not target.startswith(("unix:", "unix-abstract:")):
                # As in `host:443`, `dns:///host:443` and `ipv4:127.0.0.1:1,127.0.0.1:2`.
                addresses = target.rpartition("/")[2]
                for scheme in ("dns:", "ipv4:", "ipv6:"):
                    addresses = addresses.removeprefix(scheme)
                for address in addresses.split(","):
                    url = urls.split(f"grpc://{address}")
                    check(url.host, url.port or "443", None)
            return original(target, *args, **options)

        return channel

    for owner in (module, module.aio):
        patch(owner, "insecure_channel", hook)
        patch(owner, "secure_channel", hook)
