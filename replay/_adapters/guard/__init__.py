"""Shows a watcher every connection, name look-up and child process that no adapter handled.

The hooks are on Python's own functions and not an audit hook, which would cost every event in the
process and could not tell what a look-up found.
"""

import threading

from replay._adapters.contract import Watch
from replay._adapters.guard import children, gate, loops, native, sockets

_lock = threading.Lock()
_installed = False


def install(watch: Watch) -> None:
    global _installed
    with _lock:
        gate.watch = watch
        if not _installed:
            for hooks in (sockets, loops, native, children):
                hooks.install()
            _installed = True
