"""What a run does for child processes before it has any, which is to import nothing more."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from replay._adapters.children import LAUNCHERS, Launcher
from replay._engine.engine import Engine
from replay._settings import Settings

if TYPE_CHECKING:
    from replay._proxy.children import Children


@contextmanager
def following_children(
    engine: Engine, settings: Settings, warn: Callable[[str], None]
) -> Iterator[None]:
    """Put the processes that the run of `engine` starts in that run, until the block ends.

    `warn` takes what the user should hear of, though the run does not fail for it.
    """
    made: list[Children] = []
    lock = threading.Lock()

    def launcher() -> Launcher:
        from replay._proxy.children import Children

        with lock:
            if not made:
                made.append(Children(engine, settings.allow_children, warn))
        return made[0]

    LAUNCHERS[engine.watcher] = launcher
    try:
        yield
    finally:
        del LAUNCHERS[engine.watcher]
        for children in made:
            children.close()
