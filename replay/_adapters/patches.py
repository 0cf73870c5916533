"""Hooks on other libraries' classes. They are never lifted, so no thread can slip past one."""

from collections.abc import Callable
from functools import wraps
from typing import Any

_Wrap = Callable[[Any], Any]
_patches: dict[tuple[Any, str], tuple[_Wrap, Any]] = {}


def patch(owner: Any, name: str, wrap: _Wrap) -> None:
    """Replace `owner.name` with `wrap(original)`, once: a module may go by two names."""
    if (owner, name) not in _patches:
        _hook(owner, name, wrap)


def _hook(owner: Any, name: str, wrap: _Wrap) -> None:
    original = getattr(owner, name)
    hook: Any = wraps(original)(wrap(original))
    hook.__replay_hook__ = True  # `wraps` copies this to whatever wraps the hook in turn.
    setattr(owner, name, hook)
    _patches[owner, name] = wrap, hook


def mend() -> None:
    """Hook again where another library has put back a method that it saved before our hook."""
    for (owner, name), (wrap, hook) in list(_patches.items()):
        current = getattr(owner, name)
        if current is not hook and getattr(current, "__replay_hook__", None) is not True:
            _hook(owner, name, wrap)
