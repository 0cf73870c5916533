"""`replay.use`, which opens a run as a block or as a decorator."""

import inspect
import os
import shlex
import sys
import warnings
from collections.abc import Callable
from functools import wraps
from types import TracebackType
from typing import Any, TypeVar, Unpack, cast

from replay._cassette import paths
from replay._engine.run import Run
from replay._errors import ReplayError, ReplayWarning
from replay._run.case import Case, Saved
from replay._run.host import Block, current_host
from replay._run.unittest_outcome import UnittestOutcome, was_caught_by_unittest
from replay._settings import LiveWorld, Mode, SettingArguments, resolve_config, validate_settings

__tracebackhide__ = True


_Function = TypeVar("_Function", bound=Callable[..., Any])


class use:
    """Run a block, or each call of a function, against the cassette at `path`.

    ```
    with replay.use("cassettes/refund.json", record="new") as run:
        agent.reply("Where is my refund?")
    run.trace.assert_called("check_refund_status")
    ```

    Args:
        path: The cassette, relative to the working folder. Its suffix picks the encoding.
        **settings: Any of the settings, such as `record`, `live_world`, `reads` or `ignore`.
            A pytest flag and a `REPLAY_` variable outrank them, and they outrank `pyproject.toml`.

    Raises:
        Mismatch: A frozen lane could not answer a request, or a recording was left unplayed.
        ReplayError: A setting or the cassette is at fault.
    """

    __module__ = "replay"

    def __init__(self, path: str | os.PathLike[str], **settings: Unpack[SettingArguments]) -> None:
        if not isinstance(path, str | os.PathLike):
            raise ReplayError(f"replay.use takes the path of a cassette, not {path!r}.")
        validate_settings(settings, "replay.use")
        self._path = path
        self._settings = settings
        self._case: Case | None = None
        self._block = Block()

    def __enter__(self) -> Run:
        if self._case:
            raise ReplayError(f"This replay.use({str(self._path)!r}) is already running.")
        host = current_host()
        config = resolve_config(self._settings, "replay.use", flags=host.flags)
        path = paths.absolute(self._path)
        self._block = host.on_open(path)
        self._unittest = UnittestOutcome()
        case = Case(path, config, self._block.command or _command)
        case.start()
        self._case = case
        return case.run

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        case = self._case
        assert case
        self._case = None
        case.stop(error)
        block = self._block
        finished = error is None and not block.has_failed() and not self._unittest.has_failed()
        problem = case.engine.problem(finished=finished)
        failure = problem or error
        saved = Saved()
        try:
            saved = case.save_or_keep(passed=finished and problem is None)
        except ReplayError as save_error:
            if failure is None:
                raise
            failure.add_note(f"Its take could not be kept: {save_error}")
        else:
            if failure and saved.what == "kept" and saved.path:
                failure.add_note(f"Its take is kept at {paths.display_path(saved.path)}")
            if saved.redacted:
                sys.stderr.write(f"replay: {saved.redacted}\n")
            for note in case.notes(saved):
                warnings.warn(note, ReplayWarning, stacklevel=2)
        finally:
            block.end(case, saved)
        if problem is None or problem is error or isinstance(error, KeyboardInterrupt):
            return
        if finished or not (block.has_reported(problem) or was_caught_by_unittest(problem)):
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
        """Wrap a sync or async `function` so that each call of it is one run."""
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
    """Return the command that runs the current test or script again, where no plugin says it."""
    variables = f"REPLAY_RECORD={mode}"
    if live_world != "none":
        variables += f" REPLAY_LIVE_WORLD={live_world}"
    if test := os.environ.get("PYTEST_CURRENT_TEST"):
        return f"{variables} pytest {shlex.quote(test.rpartition(' ')[0])}"
    if sys.argv and sys.argv[0].endswith(".py"):
        return f"{variables} python {shlex.quote(sys.argv[0])}"
    return f"{variables} python ..."
