"""`replay.Recorder`, which captures the conversations of a service in production."""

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
    snapshot_exception,
    snapshot_personal,
    snapshot_tags,
)
from replay._captures.write_queue import WriteQueue, install_process_hooks
from replay._captures.writer import Saver
from replay._errors import ReplayError
from replay._redaction.stand_ins import StandIns
from replay._settings import Settings, read_rate, validate_settings
from replay._trace.trace import Trace

_WHERE = "replay.Recorder"

# Modules that saving a capture would otherwise import in the queue's thread. A fork in the middle
# of an import leaves the child with the module's lock held, and its own saving would hang.
_IMPORTED_BY_SAVING = (
    "msgpack",
    "encodings.utf_8_sig",
    "http.cookiejar",
    "_strptime",
    "replay._cassette.document_writer",
    "replay._cassette.event_templates",
    "replay._trace.called_tools",
)


class Recorder:
    """A recorder of a service's conversations, which writes them to a folder or an fsspec URL.

        recorder = replay.Recorder("captures", sample=0.01)

        with recorder.capture(conversation_id, input=message):
            reply = agent(message)

    A capture is kept if its id is in the sample, if `keep` says so, or if its block raised.
    Secrets are removed and personal data is replaced before it is written, in a helper
    process. Once made, a recorder never raises, alters a response or waits for the store: faults
    are counted in `stats` and logged as warnings on the `replay` logger.

    The recorder reads no `pyproject.toml` and no `REPLAY_*` variable.

    Args:
        store: A folder, or a URL such as `s3://bucket/captures`, which needs the extra `stores`.
        sample: The share of ids to keep, from 0 to 1. Every process picks the same ids, so a
            conversation is kept whole.
        keep: A function of the trace, called before redaction and in a background thread. A
            true result keeps a capture that is not in the sample.
        personal: More personal data to replace with stand-ins: regexes, and functions that
            return the values found in a text.
        redact: More names of headers, query parameters and fields whose values are secret.
        redact_text: Regexes for secrets in any text.
        not_secret: Names and values that only look like secrets, and are stored as they are.
        model_urls: URLs of more endpoints to count as a model's.
        output_tools: Names of tools whose calls are the agent's answer, and not tool calls.
        max_capture_bytes: The traffic held for one capture. Past it, the capture keeps its
            beginning and is marked as cut short.
        max_queue_bytes: The traffic of ended captures that may wait for the store. Past it, new
            captures are dropped.

    Raises:
        ReplayError: An argument is wrong, or the store's package is not installed.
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
        not_secret: Sequence[str] = (),
        model_urls: Sequence[str] = (),
        output_tools: Sequence[str] = (),
        max_capture_bytes: int = 32 * 2**20,
        max_queue_bytes: int = 128 * 2**20,
    ) -> None:
        _check_arguments(store, sample, keep, personal)
        _check_sizes(max_capture_bytes=max_capture_bytes, max_queue_bytes=max_queue_bytes)
        options = {
            "redact": redact,
            "redact_text": redact_text,
            "not_secret": not_secret,
            "model_urls": model_urls,
            "output_tools": output_tools,
        }
        settings = Settings(**validate_settings(options, _WHERE))
        self._limit = min(max_capture_bytes, max_queue_bytes)
        self._counters = Counters()
        self._saver = Saver(
            stores.open_store(store), settings, sample, keep, tuple(personal), self._counters
        )
        self._queue = WriteQueue(self._saver.save, max_queue_bytes, self._counters)
        for module in _IMPORTED_BY_SAVING:
            import_module(module)
        install_process_hooks()
        routing.install()
        routing.follow_captures(routing.CaptureSource(context.current, context.hand_over))

    def capture(
        self,
        id: object,
        *,
        input: Any = None,
        tags: Mapping[str, Any] | Iterable[str] | None = None,
        personal: Mapping[str, Any] | None = None,
    ) -> "_Block":
        """Return a `with` or `async with` block that captures one turn of a conversation.

        The block's HTTP requests and `@replay.frozen` calls make one file, if the capture is kept.
        An exception from the block is noted and passes on. In a streaming endpoint, put the block
        inside the generator. Inside `replay.use` or a test's run, nothing is captured.

        Args:
            id: The conversation's id, taken as text. Turns with one id are sampled together,
                and `replay promote --id` joins them.
            input: What the user sent, which a promoted test passes to the agent. It is copied
                as JSON data on entry, dataclasses and pydantic models included.
            tags: A mapping or a list of names, for `replay find --tag`.
            personal: Values to replace with stand-ins wherever they stand, such as
                `{"name": user.name, "address": user.address}`. The parts of a name or an address
                are replaced too. If a value cannot be read as text, the capture is not written.
        """
        return _Block(self, id, input, tags, personal)

    def flush(self, timeout: float | None = 30) -> bool:
        """Wait until every capture that has ended is written, skipped or counted as failed.

        A response that is still arriving is not waited for, and its capture is cut short. The
        recorder flushes by itself, for up to 10 seconds, when the process exits. Call this before
        `os._exit`, or where the platform may freeze the process between requests.

        Args:
            timeout: The longest wait in seconds, or None for no limit.

        Returns:
            False if the time ran out, and otherwise True. `stats` tells whether writing failed.
        """
        return self._queue.flush(timeout)

    @property
    def stats(self) -> Stats:
        """The counts of captures and faults in this process so far, as an immutable snapshot."""
        return self._counters.stats()

    def _open(self, id: object, input: Any, tags: Any, personal: Any) -> Capture:
        """Start a capture, with copies of its input, tags and personal values."""
        capture = Capture(str(id), self._limit, self._counters)
        if personal is not None:
            capture.personal = list(snapshot_personal(personal))
        # A run takes every request, and a test must not write to production's store.
        capture.is_in_run = routing.has_open_run()
        try:
            copied = snapshot_tags(tags)
            if capture.reserve_metadata(sum(map(len, [*copied, *copied.values()])), "its tags are"):
                capture.tags = copied
        except Exception:
            capture.gaps["its tags could not be read"] = None
        try:
            copy = Snapshot(input)
            if capture.reserve_metadata(copy.size, "its input is"):
                capture.input = copy.value
        except TooLarge:
            capture.gaps["its input is too large"] = None
        except Exception:
            capture.gaps["its input could not be read"] = None
        return capture

    def _close(self, capture: Capture, error: BaseException | None) -> None:
        """Queue an ended capture, or discard it if it cannot be wanted."""
        if capture.pid != os.getpid():
            return
        capture.live.close(error)
        if isinstance(error, GeneratorExit):
            capture.gaps["its generator was closed before the end"] = None
        elif error is not None:
            capture.exception = snapshot_exception(error)
        if not capture.is_in_run and self._saver.may_keep(capture):
            self._queue.add(capture)
        else:
            capture.discard()
            self._counters.add("skipped")


class _Block:
    """The context manager that `Recorder.capture` returns. No fault of its own escapes it."""

    def __init__(
        self, recorder: Recorder, id: object, input: Any, tags: Any, personal: Any
    ) -> None:
        self._recorder = recorder
        self._arguments = (id, input, tags, personal)
        self._entered: list[tuple[Capture, context.Scope] | None] = []

    def __enter__(self) -> None:
        self._enter(sys._getframe(1))

    async def __aenter__(self) -> None:
        self._enter(sys._getframe(1))

    def _enter(self, caller: FrameType) -> None:
        try:
            capture = self._recorder._open(*self._arguments)
            self._entered.append((capture, context.Scope(capture, caller)))
        except ReplayError as error:
            self._entered.append(None)
            self._recorder._counters.add("failed", f"A capture was lost: {error}.")
        except Exception as error:
            self._entered.append(None)
            self._count_loss(error)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            if entered := self._entered.pop():
                capture, scope = entered
                scope.close()
                self._recorder._close(capture, error)
        except Exception as fault:
            self._count_loss(fault)

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.__exit__(kind, error, traceback)

    def _count_loss(self, error: Exception) -> None:
        self._recorder._counters.add("failed", f"A capture was lost to {error_location(error)}.")


def _check_arguments(store: Any, sample: Any, keep: Any, personal: Any) -> None:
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
    StandIns(personal, key=bytes(32))  # Raises for a pattern that is not valid.


def _check_sizes(**sizes: Any) -> None:
    for name, size in sizes.items():
        if type(size) is not int or size <= 0:
            raise ReplayError(
                f"{_WHERE}: {name} must be a positive whole number of bytes, such as 2**20 for "
                f"1 MiB, not {size!r}."
            )
