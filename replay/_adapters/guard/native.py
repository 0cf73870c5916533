"""Well-known clients that connect from C, where a guard on Python's sockets sees nothing."""

import os
import sys
import warnings
from collections.abc import Callable
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any

import wrapt

from replay._adapters.guard import gate
from replay._adapters.patches import patch

__tracebackhide__ = True

_Function = Callable[..., Any]

_CURLOPT_URL = 10002
_GRPC_CALLS = ("__call__", "with_call", "future")


def install() -> None:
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


def _setopt(client: str, original: _Function) -> _Function:
    def setopt(curl: Any, option: Any, value: Any, *args: Any, **options: Any) -> Any:
        if option == _CURLOPT_URL and isinstance(value, str | bytes):
            url = os.fsdecode(value)
            if not url.lower().startswith("file:"):
                gate.check_url(url, f"{client} is a native client, which cannot be recorded")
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


def _grpc_call(original: _Function) -> _Function:
    def call(method: Any, /, *args: Any, **options: Any) -> Any:
        if gate.watcher():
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
        gate.check_url(f"grpc://{address}")
