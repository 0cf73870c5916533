"""Saving under gevent, where the queue's thread is a greenlet that all others must wait for."""

import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any, TypeVar

_Result = TypeVar("_Result")


def unpatched(module: str, name: str) -> Any:
    """Return a name of the standard library, without gevent's patch that ties it to one thread."""
    if monkey := sys.modules.get("gevent.monkey"):
        return monkey.get_original(module, name)
    return getattr(import_module(module), name)


def in_a_real_thread(work: Callable[[], _Result]) -> _Result:
    """Do work that blocks, and let other greenlets run meanwhile."""
    monkey = sys.modules.get("gevent.monkey")
    if not (monkey and monkey.is_module_patched("threading")):
        return work()
    # gevent's pool prints an error that is raised, so the error is returned.
    quiet_work = import_module("gevent.util").wrap_errors(Exception, work)
    outcome: _Result = import_module("gevent").get_hub().threadpool.apply(quiet_work)
    if isinstance(outcome, Exception):
        raise outcome
    return outcome
