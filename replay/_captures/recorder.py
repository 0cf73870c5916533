"""`replay.Recorder`."""

import inspect
import os
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from importlib import import_module
from types import FrameType
from typing import Any

from replay._adapters import routing
from replay._captures import context, stores
from replay._captures.capture import (
    Capture,
    Counters,
    Snapshot,
    Stats,
    TooLarge,
    error_location,
    exception,
    snapshot_tags,
)
from replay._captures.writer import Saver, WriteQueue
from replay._errors import ReplayError
from replay._redaction.stand_ins import StandIns
from replay._settings import Settings, read_rate, validate_settings
from replay._trace.trace import Trace

_WHERE = "replay.Recorder"


class Recorder:
    """Captures a service's conversations to a folder or an fsspec URL.

    A capture is kept if its id is in the `sample`, or `keep(trace)` is true, or its block raised.
    A wrong argument raises here; nothing that happens later reaches the service.
    """

    __module__ = "replay"

    def __init__(
        self,
        store: str | os.PathLike[str],
        *,
        sample: float = 1,
        keep: Callable[[Trace], object] | None = None,
        personal: Sequence[str | re.Pattern[str] | Callable[[str], Iterable[str]]] = (),
        redact: Sequence[str] = (),
        redact_text: Sequence[str | re.Pattern[str]] = (),
        model_urls: Sequence[str] = (),
        output_tools: Sequence[str] = (),
        max_capture_bytes: int = 32 * 2**20,
        max_queue_bytes: int = 128 * 2**20,
    ) -> None:
        _check(store, sample, keep, personal)
        _check_sizes(max_capture_bytes=max_capture_bytes, max_queue_bytes=max_queue_bytes)
        given = {
            "redact": redact,
            "redact_text": redact_text,
            "model_urls": model_urls,
            "output_tools": output_tools,
        }
        settings = Settings(**validate_settings(given, _WHERE))
        self._limit = min(max_capture_bytes, max_queue_bytes)
        self._tally = Counters()
        self._saver = Saver(
            stores.open_store(store), settings, sample, keep, tuple(personal), self._tally
        )
        self._backlog = WriteQueue(self._saver.save, max_queue_bytes, self._tally)
        # A fork while the queue's thread imported these would leave the child their locks.
        for module in (
            "msgpack",
            "encodings.utf_8_sig",
        ):
            import_module(module)
        routing.install()
        routing.follow_captures(routing.CaptureSource(context.current, context.hand_over))

    def capture(
        self,
        id: object,
        *,
        input: Any = None,
        tags: Mapping[str, Any] | Iterable[str] | None = None,
    ) -> "_Block":
        """For `with` or `async with`, around one turn of the conversation `id`."""
        return _Block(self, id, input, tags)

    def flush(self, timeout: float | None = 30) -> bool:
        """Wait until each capture that has ended is dealt with. False if the time ran out."""
        return self._backlog.flush(timeout)

    @property
    def stats(self) -> Stats:
        return self._tally.stats()

    def _open(self, id: object, input: Any, tags: Any) -> Capture:
        capture = Capture(str(id), self._limit, self._tally)
        # A run takes every request, and a test must not write to production's store.
        capture.is_in_run = routing.has_open_run()
        try:
            copied = snapshot_tags(tags)
            if capture.take_room(sum(map(len, [*copied, *copied.values()])), "its tags are"):
                capture.tags = copied
        except Exception:
            capture.gaps["its tags could not be read"] = None
        try:
            copy = Snapshot(input)
            if capture.take_room(copy.size, "its input is"):
                capture.input = copy.value
        except TooLarge:
            capture.gaps["its input is too large"] = None
        except Exception:
            capture.gaps["its input could not be read"] = None
        return capture

    def _close(self, capture: Capture, error: BaseException | None) -> None:
        if capture.pid != os.getpid():
            return
        if isinstance(error, GeneratorExit):
            capture.gaps["its generator was closed before the end"] = None
        elif error is not None:
            capture.exception = exception(error)
        if not capture.is_in_run and self._saver.may_keep(capture):
            self._backlog.add(capture)
        else:
            capture.seal()
            self._tally.add("skipped")


class _Block:
    def __init__(self, recorder: Recorder, id: object, input: Any, tags: Any) -> None:
        self._recorder, self._told = recorder, (id, input, tags)
        self._entered: list[tuple[Capture, context.Scope] | None] = []

    def __enter__(self) -> None:
        self._enter(sys._getframe(1))

    async def __aenter__(self) -> None:
        self._enter(sys._getframe(1))

    def _enter(self, caller: FrameType) -> None:
        try:
            capture = self._recorder._open(*self._told)
            self._entered.append((capture, context.Scope(capture, caller)))
        except Exception as error:
            self._entered.append(None)
            self._lose(error)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            if entered := self._entered.pop():
                capture, scope = entered
                scope.close()
                self._recorder._close(capture, error)
        except Exception as fault:
            self._lose(fault)

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.__exit__(kind, error, traceback)

    def _lose(self, error: Exception) -> None:
        self._recorder._tally.add("failed", f"A capture was lost to {error_location(error)}.")


def _check(store: Any, sample: Any, keep: Any, personal: Any) -> None:
    if not isinstance(store, str | os.PathLike) or not os.fspath(store):
        raise ReplayError(f"{_WHERE} takes a folder or a URL, not {store!r}.")
    try:
        read_rate(sample)
    except ValueError as error:
        raise ReplayError(f"{_WHERE}: sample {error}") from None
    if keep is not None and (not callable(keep) or inspect.iscoroutinefunction(keep)):
        raise ReplayError(f"{_WHERE}: keep must be a plain function of a trace, not {keep!r}.")
    if not isinstance(personal, list | tuple):
        raise ReplayError(f"{_WHERE}: personal must be a list of regexes and functions.")
    StandIns(personal, key=bytes(32))


def _check_sizes(**sizes: Any) -> None:
    for name, size in sizes.items():
        if type(size) is not int or size <= 0:
            raise ReplayError(f"{_WHERE}: {name} must be a positive whole number, not {size!r}.")
