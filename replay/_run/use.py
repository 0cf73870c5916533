"""`replay.use`."""

import inspect
import os
import shlex
import sys
import warnings
from collections.abc import Callable
from functools import wraps
from types import TracebackType
from typing import Any, TypeVar, cast

from replay._cassette import paths
from replay._engine.run import Run
from replay._errors import ReplayError, ReplayWarning
from replay._run.case import Case
from replay._run.host import current_host
from replay._settings import LiveWorld, Mode, resolve_config, validate_settings

__tracebackhide__ = True


_Function = TypeVar("_Function", bound=Callable[..., Any])


class use:
    """Run a block, or each call of a function, against the cassette at `path`.

    with replay.use("cassettes/refund.json", record="new") as run:
        agent.reply("Where is my refund?")
    run.trace.assert_called("check_refund_status")
    """

    __module__ = "replay"

    def __init__(self, path: str | os.PathLike[str], **settings: Any) -> None:
        if not isinstance(path, str | os.PathLike):
            raise ReplayError(f"replay.use takes the path of a cassette, not {path!r}.")
        validate_settings(settings, "replay.use")
        self._path, self._settings = path, settings
        self._case: Case | None = None

    def __enter__(self) -> Run:
        if self._case:
            raise ReplayError(f"This replay.use({str(self._path)!r}) is already running.")
        host = current_host()
        config = resolve_config(self._settings, "replay.use", flags=host.flags)
        path = paths.absolute(self._path)
        host.on_open(path)
        case = Case(path, config, _command)
        case.start()
        self._case = case
        return case.run

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        case, self._case = self._case, None
        assert case
        case.stop()
        problem = case.engine.problem(finished=error is None)
        try:
            saved = case.save_or_keep(passed=error is None and problem is None)
        except ReplayError as failure:
            if (first := problem or error) is None:
                raise
            first.add_note(f"Its take could not be kept: {failure}")
        else:
            if saved.what == "kept" and saved.path and (first := problem or error):
                first.add_note(f"Its take is kept at {paths.display_path(saved.path)}")
            for note in case.notes(saved):
                warnings.warn(note, ReplayWarning, stacklevel=2)
        if (
            problem is not None
            and problem is not error
            and not isinstance(error, KeyboardInterrupt)
        ):
            raise problem

    async def __aenter__(self) -> Run:
        return self.__enter__()

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self.__exit__(kind, error, traceback)

    def __call__(self, function: _Function) -> _Function:
        lazy = (inspect.isclass, inspect.isgeneratorfunction, inspect.isasyncgenfunction)
        if any(check(function) for check in lazy):
            raise ReplayError(
                f"replay.use cannot decorate {function.__qualname__}, whose work would happen "
                "after the run. Put a with block inside it."
            )

        @wraps(function)
        def run(*args: Any, **kwargs: Any) -> Any:
            with use(self._path, **self._settings):
                return function(*args, **kwargs)

        @wraps(function)
        async def run_async(*args: Any, **kwargs: Any) -> Any:
            async with use(self._path, **self._settings):
                return await function(*args, **kwargs)

        return cast("_Function", run_async if inspect.iscoroutinefunction(function) else run)


def _command(mode: Mode, live_world: LiveWorld) -> str:
    if test := os.environ.get("PYTEST_CURRENT_TEST"):
        return pytest_command(test.rpartition(" ")[0], mode, live_world)
    world = f" REPLAY_LIVE_WORLD={live_world}" if live_world != "none" else ""
    script = sys.argv[0] if sys.argv and sys.argv[0].endswith(".py") else None
    return f"REPLAY_RECORD={mode}{world} python {shlex.quote(script) if script else '...'}"


def pytest_command(test: str, mode: Mode, live_world: LiveWorld) -> str:
    world = f" --replay-live-world={live_world}" if live_world != "none" else ""
    return f"pytest {shlex.quote(test)} --replay-record={mode}{world}"
