"""httpx's bodies: a replayed one, and a live one that is watched as it passes."""

import sys
from collections.abc import AsyncIterator, Callable, Iterator
from types import ModuleType
from typing import Any

from replay._adapters.translation import EVENTS_PER_TURN

__tracebackhide__ = True


class Replayed:
    def __init__(self, chunks: Iterator[bytes], error: Exception | None) -> None:
        self._chunks, self._error = chunks, error

    def __iter__(self) -> Iterator[bytes]:
        yield from self._chunks
        if self._error:
            raise self._error

    async def __aiter__(self) -> AsyncIterator[bytes]:
        for number, chunk in enumerate(self, 1):
            yield chunk
            if number % EVENTS_PER_TURN == 0:
                await next_turn()


class Tapped:
    """A live stream, passed on as it is."""

    def __init__(
        self,
        stream: Any,
        on_chunk: Callable[[bytes], None],
        on_end: Callable[[], None],
        on_error: Callable[[Exception], None],
    ) -> None:
        self._stream = stream
        self._on_chunk, self._on_end, self._on_error = on_chunk, on_end, on_error

    def __iter__(self) -> Iterator[bytes]:
        try:
            for chunk in self._stream:
                self._on_chunk(chunk)
                yield chunk
        except Exception as error:
            self._on_error(error)
            raise
        self._on_end()

    async def __aiter__(self) -> AsyncIterator[bytes]:
        chunks = aiter(self._stream)
        try:
            async for chunk in chunks:
                self._on_chunk(chunk)
                yield chunk
        except Exception as error:
            self._on_error(error)
            raise
        finally:
            # trio warns of a generator that is left to the garbage collector.
            if hasattr(chunks, "aclose"):
                await chunks.aclose()
        self._on_end()

    def close(self) -> None:
        self._stream.close()

    async def aclose(self) -> None:
        await self._stream.aclose()


async def next_turn() -> None:
    trio = sys.modules.get("trio")
    if trio is not None and _is_running(trio):
        await trio.lowlevel.checkpoint()
    else:
        import asyncio

        await asyncio.sleep(0)


def _is_running(trio: ModuleType) -> bool:
    try:
        trio.lowlevel.current_task()
    except RuntimeError:
        return False
    return True
