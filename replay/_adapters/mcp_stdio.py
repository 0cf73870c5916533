"""The adapter for MCP over stdio, at the `mcp` SDK's `stdio_client`.

Each message from the client is a POST to the server's address. What the server sends until the next
answer is due, its notifications and its own requests included, is the response's stream of events.
A message is handled in the task that sends it, so it finds that task's run and a miss is raised
there.

The real server is started by the first message that goes live, and is first told the handshake
that was replayed. A session may outlast a run. Each later run is then shown the handshake and the
listings as upkeep, so that every cassette holds what its case needs in order to run alone.
"""

import asyncio
import gc
import inspect
import json
import math
from collections import deque
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import (
    AbstractAsyncContextManager,
    AsyncExitStack,
    asynccontextmanager,
    nullcontext,
    suppress,
)
from contextvars import Context, copy_context
from dataclasses import dataclass, field
from functools import partial, wraps
from itertools import count
from types import ModuleType
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

import anyio
from anyio.abc import TaskGroup, TaskStatus

from replay._adapters import mcp_address, mcp_openings, routing, translate
from replay._adapters.routing import CallHandler
from replay._engine.cancellation import CANCELLED, report_cancellation, running_trio, tick
from replay._engine.handler import Answer, Route, Tap, is_live, live
from replay._errors import Mismatch, ReplayError
from replay._interaction import streams
from replay._interaction.json_body import writer
from replay._interaction.messages import Failure, Request, Response, usual_phrase
from replay._matching import mcp

__tracebackhide__ = True

_Message = dict[str, Any]
_Connect = Callable[[], AbstractAsyncContextManager[tuple[Any, Any]]]

_JSON = (("content-type", "application/json"),)
_EVENTS = (("content-type", streams.SSE),)
_CLOSED = (anyio.ClosedResourceError, anyio.BrokenResourceError)
_SERVER_ENDED = Failure("broken", "The MCP server closed its output.")
_LISTEN = "subscriptions/listen"
# JSON-RPC's code for an internal error, and MCP's for a timeout.
_INTERNAL_ERROR = -32603
_TIMED_OUT = -32001
# What the engine answers to upkeep that the cassette lacks.
_NOT_RECORDED = 405

# asyncio holds its tasks only weakly.
_loose_tasks: set[object] = set()
_open_sessions: WeakSet["_Session"] = WeakSet()
# The command lines that each run or capture has used, by their address, in order.
_commands: WeakKeyDictionary[CallHandler, dict[str, list[Any]]] = WeakKeyDictionary()


def install(module: ModuleType, _: Route) -> None:
    """Hook `module`, which is `mcp.client.stdio`.

    Frameworks import `stdio_client` by name, maybe long before. So the name stays, and the
    generator inside `asynccontextmanager`'s wrapper is replaced.
    """
    [cell] = [
        cell
        for cell in module.stdio_client.__closure__
        if inspect.isasyncgenfunction(cell.cell_contents)
    ]
    original = cell.cell_contents
    connect = asynccontextmanager(original)
    read_message = _message_reader(module)

    @wraps(original)
    async def stdio_client(server: Any, *args: Any, **options: Any) -> AsyncIterator[Any]:
        to_client, from_server = anyio.create_memory_object_stream[Any](math.inf)
        session = _Session(server, to_client, read_message)
        process = _Process(partial(connect, server, *args, **options), session)
        with to_client, from_server:
            async with process.available():
                yield from_server, _Outbox(partial(session.send, process))

    for generator in filter(inspect.isasyncgen, gc.get_referrers(original)):
        if generator.ag_frame and "write_stream" in generator.ag_frame.f_locals:
            _adopt(generator.ag_frame.f_locals, read_message)
    cell.cell_contents = stdio_client


def _message_reader(module: ModuleType) -> Callable[[_Message], Any]:
    """Return a function that makes the SDK's object for a message, under version 1 or 2."""
    types = module.types
    adapter = getattr(types, "jsonrpc_message_adapter", None)
    validate = adapter.validate_python if adapter else types.JSONRPCMessage.model_validate
    return lambda message: module.SessionMessage(validate(message))


def _adopt(variables: dict[str, Any], read_message: Callable[[_Message], Any]) -> None:
    """Take over a session that was opened before the hook, given the SDK's local variables."""
    to_client = variables["read_stream_writer"]
    to_server = variables["write_stream"]
    to_client._state.max_buffer_size = math.inf
    session = _Session(variables["server"], to_client, read_message)
    session.opened_in = None
    process = _Process(None, session, to_server.send)

    async def receive(item: Any) -> None:
        session.receive(item)

    to_client.send = receive
    to_server.send = partial(session.send, process)


class _Outbox:
    """The stream that the client writes its messages to."""

    def __init__(self, send: Callable[[Any], Any]) -> None:
        self._send = send
        self._is_closed = False

    async def send(self, item: Any) -> None:
        if self._is_closed:
            raise anyio.ClosedResourceError
        await anyio.lowlevel.checkpoint()
        await self._send(item)

    def close(self) -> None:
        self._is_closed = True

    async def aclose(self) -> None:
        self.close()

    async def __aenter__(self) -> "_Outbox":
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()


class _Process:
    """The real server, which the SDK's own `stdio_client` starts when it is first needed."""

    def __init__(
        self, connect: _Connect | None, session: "_Session", send: Callable[..., Any] | None = None
    ) -> None:
        self.send = send
        self._connect = connect
        self._session = session
        self._tasks: TaskGroup | None = None
        self._reading: anyio.CancelScope | None = None

    @asynccontextmanager
    async def available(self) -> AsyncIterator[None]:
        """Allow the server to start inside the block, and start it now if nothing may replay."""
        error = None
        async with anyio.create_task_group() as self._tasks:
            if not self._session.may_replay():
                error = await self.start(is_recorded=False)
            try:
                if error is None:
                    yield
            finally:
                self._tasks = None
                self._session.client_left()
                if self._reading:
                    self._reading.cancel()
        if error:  # Out here it is in no exception group.
            raise error

    async def start(self, *, is_recorded: bool) -> Exception | None:
        """Start the server, or return why it cannot be started."""
        if self._tasks is None:
            raise anyio.ClosedResourceError
        error: Exception | None = await self._tasks.start(self._serve, is_recorded)
        return error

    def start_soon(self, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Run `work` beside the session. One that was opened before the hook has no task group."""
        if self._tasks:
            self._tasks.start_soon(work)
        elif trio := running_trio():
            trio.lowlevel.spawn_system_task(work)
        else:
            task = asyncio.create_task(work())
            _loose_tasks.add(task)
            task.add_done_callback(_loose_tasks.discard)

    async def _serve(self, is_recorded: bool, task_status: TaskStatus[Exception | None]) -> None:
        assert self._connect
        async with AsyncExitStack() as stack:
            try:
                # The server's own traffic is no part of a recording, so it gets no proxy.
                with live() if is_recorded or self._session.is_for_runs else nullcontext():
                    from_server, to_server = await stack.enter_async_context(self._connect())
            except Exception as error:
                task_status.started(error)
                return
            self.send = to_server.send
            with anyio.CancelScope() as self._reading, suppress(*_CLOSED):
                task_status.started(None)
                async for item in from_server:
                    self._session.receive(item)
                self._session.server_ended()


@dataclass(slots=True, eq=False)
class _Exchange:
    """One message from the client, and what has come back for it."""

    message: _Message
    item: Any  # The SDK's object for the message.
    handler: CallHandler | None
    context: Context = field(default_factory=copy_context)
    tap: Tap | None = None
    is_live: bool = False
    answer: _Message | None = None
    # The replayed messages that are still to come, and the error after them.
    rest: deque[Any] = field(default_factory=deque)
    error: Failure | None = None
    # Set for a message that only the real server still lacks, when it has answered.
    repeated: anyio.Event | None = None

    @property
    def method(self) -> str:
        return str(self.message.get("method", ""))

    @property
    def awaits_answer(self) -> bool:
        return "method" in self.message and "id" in self.message

    def head(self) -> None:
        """Begin the response. As over HTTP, a message that has no answer gets 202."""
        if self.tap:
            status = 200 if self.awaits_answer else 202
            self.tap.head(status, _EVENTS, usual_phrase(status))
            if not self.awaits_answer:
                self.tap.end()

    def give_up(self) -> None:
        """Note that the client waits no longer. A subscription has no other way to end."""
        if self.tap and self.method != _LISTEN:
            self.tap.fail(CANCELLED)

    def heard(self, message: _Message) -> None:
        """Add a message from the server to the response, which an answer ends."""
        if self.tap:
            self.tap.chunk(b"data: %b\n\n" % writer("")(message))
            if "method" not in message:
                self.tap.end()


class _Session:
    """One client's conversation with one server, which may be replayed, live or some of each."""

    def __init__(
        self, server: Any, to_client: Any, read_message: Callable[[_Message], Any]
    ) -> None:
        self._command = [server.command, *server.args, server.cwd, server.env]
        self._program = mcp_address.program_name(server.command)
        self._address = mcp_address.address_of(server.command, server.args)
        self._to_client = to_client
        self._read_message = read_message
        self.opened_in = _current_handler()
        self.is_for_runs = self.opened_in is None and mcp_openings.are_expected()
        taken = {other._place for other in _open_sessions if other._is_beside(self._address)}
        self._place: int = next(place for place in count(1) if place not in taken)
        _open_sessions.add(self)
        # The handshake and the latest listings, and which of them each run has been shown.
        self._upkeep: dict[str, _Exchange] = {}
        self._shown: WeakKeyDictionary[CallHandler, set[str]] = WeakKeyDictionary()
        # The live requests that await their answers, and the last live message of any kind.
        self._pending: list[_Exchange] = []
        self._last: _Exchange | None = None
        # The server's requests that await the client's answer, by id, with their exchanges.
        self._asked: dict[Any, _Exchange] = {}
        # The ids of the replayed requests that the client has yet to cancel again.
        self._to_cancel: set[Any] = set()
        self._turn = anyio.Semaphore(1)

    def may_replay(self) -> bool:
        """Whether the session opens where a cassette may stand in for the server."""
        handler = self.opened_in
        if handler is None:
            return self.is_for_runs
        return not handler.passive and not translate.is_left_live(handler, "children")

    async def send(self, process: _Process, item: Any) -> None:
        """Replay, record or pass on one message from the client."""
        message = _to_data(item)
        if "method" not in message:
            await self._answer_server(process, _Exchange(message, item, None))
            return
        exchange = _Exchange(message, item, _current_handler())
        if exchange.method == "notifications/cancelled":
            self._forget(message.get("params", {}).get("requestId"))
        outcome = await self._begin(exchange)
        if isinstance(outcome, Answer):
            self._replay(exchange, outcome)
            if outcome.on_tick and exchange.awaits_answer:
                self._to_cancel.add(message["id"])
                process.start_soon(partial(self._expect_cancellation, exchange, outcome.on_tick))
        else:
            exchange.tap = outcome
            await self._go_live(process, exchange)
        if _is_upkeep(exchange):
            self._upkeep[_upkeep_key(message)] = exchange

    def receive(self, item: Any) -> None:
        """Record and pass on one message from the real server, or its error in parsing one."""
        if isinstance(item, Exception):
            self._deliver(item)
            return
        message = _to_data(item)
        exchange = self._exchange_of(message)
        if exchange and "method" not in message:
            self._pending.remove(exchange)
            if exchange.repeated:  # The client has had this answer.
                exchange.repeated.set()
                return
            exchange.answer = message
        elif exchange and "id" in message:
            self._asked[message["id"]] = exchange
        if exchange:
            exchange.heard(message)
        self._deliver(item)

    def server_ended(self) -> None:
        """Fail the requests that the real server left unanswered, and tell the client."""
        for exchange in self._pending:
            if exchange.tap:
                exchange.tap.fail(_SERVER_ENDED)
            if exchange.repeated:
                exchange.repeated.set()
        self._pending.clear()
        self._to_client.close()

    def client_left(self) -> None:
        """Give up on what is unanswered. A client need not say when it cancels a request."""
        for exchange in self._pending:
            exchange.give_up()
        self._to_cancel.clear()

    async def _expect_cancellation(self, call: _Exchange, on_tick: Callable[[], None]) -> None:
        """Fail a call that was cancelled when it was recorded, if the client waits on instead."""
        id = call.message["id"]
        try:
            while id in self._to_cancel:
                on_tick()
                await tick()
        except (Mismatch, ReplayError) as miss:  # The run reports it at its end.
            failure = {**_error_message(_INTERNAL_ERROR, str(miss)), "id": id}
            self._deliver(self._read_message(failure))

    def _is_beside(self, address: str) -> bool:
        return self._address == address and not self._to_client._closed

    async def _begin(self, exchange: _Exchange) -> Answer | Tap | None:
        handler = exchange.handler
        message = exchange.message
        if handler is None:
            if is_live() or not _is_upkeep(exchange):
                return None
            response = mcp_openings.find(self._request(None, message, is_upkeep=True))
            return Answer(response) if response else None
        if translate.is_left_live(handler, "children"):
            return None
        await self._show_upkeep(handler, exchange)
        if exchange.method in mcp.LISTING_METHODS and handler is not self.opened_in:
            outcome = await handler.abegin(self._request(handler, message, is_upkeep=True))
            if not _is_unrecorded(outcome):
                return outcome
        return await handler.abegin(self._request(handler, message))

    async def _show_upkeep(self, handler: CallHandler, exchange: _Exchange) -> None:
        """Give a run what the session did before it, which its case will do when it runs alone."""
        shown = self._shown.setdefault(handler, set())
        if _is_upkeep(exchange):
            shown.add(_upkeep_key(exchange.message))
        for key, earlier in list(self._upkeep.items()):
            # A run that begins with listings may yet ask for this one itself.
            is_early = _is_upkeep(exchange) and earlier.method in mcp.LISTING_METHODS
            if key in shown or is_early or (earlier.awaits_answer and not earlier.answer):
                continue
            shown.add(key)
            outcome = await handler.abegin(self._request(handler, earlier.message, is_upkeep=True))
            if not isinstance(outcome, Answer):
                copy = _Exchange(earlier.message, None, handler, tap=outcome)
                copy.head()
                if earlier.answer:
                    copy.heard(earlier.answer)

    def _request(
        self, handler: CallHandler | None, message: _Message, *, is_upkeep: bool = False
    ) -> Request:
        url = self._address
        if handler is not None:
            commands = _commands.setdefault(handler, {}).setdefault(url, [])
            if self._command not in commands:
                commands.append(self._command)
            url = mcp_address.numbered(url, commands.index(self._command) + 1)
        marks = [(mcp.UPKEEP_HEADER, str(self._place))] if is_upkeep else []
        return Request("POST", url, (*_JSON, *marks), writer("")(message))

    async def _answer_server(self, process: _Process, reply: _Exchange) -> None:
        """Handle the client's answer to a request from the server, in the run that was asked."""
        asked = self._asked.pop(reply.message.get("id"), None)
        if asked and not asked.is_live:
            self._check_replayed_answer(asked, reply)
            return
        if asked and asked.handler and asked.tap:
            request = self._request(asked.handler, reply.message)
            outcome = asked.context.run(asked.handler.begin, request)
            if not isinstance(outcome, Answer):
                reply.tap = outcome
                reply.head()
        if process.send:
            await process.send(reply.item)

    def _check_replayed_answer(self, asked: _Exchange, reply: _Exchange) -> None:
        """Go on with a replayed call, if the client has answered the server as it did then."""
        handler = asked.handler
        changed = (
            f"The client's answer to a request from {self._address} has changed, and the call "
            'that it belongs to is replayed. Re-record it with record="all".'
        )
        try:
            if handler:
                outcome = asked.context.run(handler.begin, self._request(handler, reply.message))
                if not isinstance(outcome, Answer):
                    handler.fault(ReplayError(changed))
        except BaseException:  # The SDK may only log this, and leave the call waiting.
            asked.rest = deque([_error_message(_INTERNAL_ERROR, changed)])
            raise
        finally:
            self._continue(asked)

    def _replay(self, exchange: _Exchange, answer: Answer) -> None:
        error = answer.error
        if error and error.kind == "refused":
            raise OSError(*translate.os_arguments(error.message))
        if answer.response:
            exchange.rest.extend(_messages_of(answer.response))
        if error and error.kind.endswith("timeout"):
            exchange.rest.append(_error_message(_TIMED_OUT, error.message))
        else:
            exchange.error = error
        self._continue(exchange)

    def _continue(self, exchange: _Exchange) -> None:
        """Deliver replayed messages, as far as a request that the client has to answer first."""
        while exchange.rest:
            message = exchange.rest.popleft()
            if isinstance(message, dict) and "method" not in message:
                if not exchange.awaits_answer:
                    continue
                message = exchange.answer = {**message, "id": exchange.message["id"]}
            self._deliver(self._to_item(exchange, message))
            if "method" in message and "id" in message:
                self._asked[message["id"]] = exchange
                if exchange.rest or exchange.error:
                    return
        if exchange.error:
            self._to_client.close()

    def _to_item(self, exchange: _Exchange, message: Any) -> Any:
        try:
            return self._read_message(message)
        except ValueError:
            error = ReplayError(
                f"What the cassette or a stub holds for {exchange.method} of {self._address} is no "
                'JSON-RPC message, such as {"jsonrpc": "2.0", "result": {...}}.'
            )
            if exchange.handler:
                exchange.handler.fault(error)
            raise error from None

    async def _go_live(self, process: _Process, exchange: _Exchange) -> None:
        handler = exchange.handler
        if exchange.tap is None and not (handler and handler.passive):
            translate.report_live("MCP", self._program)
        if exchange.method == "notifications/cancelled" and process.send is None:
            exchange.head()  # The request was replayed.
            return
        try:
            async with self._turn:
                if process.send is None:
                    await self._start(process, exchange)
        except BaseException as error:
            if exchange.tap:
                report_cancellation(exchange.tap.fail, error)
            raise
        exchange.head()
        await self._write(process, exchange)

    async def _start(self, process: _Process, exchange: _Exchange) -> None:
        """Start the real server, and tell it the handshake that was replayed."""
        if error := await process.start(is_recorded=exchange.tap is not None):
            if exchange.tap:
                exchange.tap.fail(_start_failure(error, self._program))
            raise error
        for earlier in list(self._upkeep.values()):
            if earlier.method in mcp.SETUP_METHODS and (
                earlier.answer or not earlier.awaits_answer
            ):
                again = _Exchange(earlier.message, earlier.item, None, repeated=anyio.Event())
                await self._write(process, again)
                if again.repeated and again in self._pending:
                    await again.repeated.wait()

    async def _write(self, process: _Process, exchange: _Exchange) -> None:
        assert process.send
        exchange.is_live = True
        self._last = exchange
        if exchange.awaits_answer:
            self._pending.append(exchange)
        try:
            await process.send(exchange.item)
        except _CLOSED:
            self.server_ended()
            raise

    def _forget(self, id: Any) -> None:
        """End the request that the client has cancelled, whether it is live or replayed."""
        self._to_cancel.discard(id)
        for exchange in self._pending:
            if exchange.message["id"] == id:
                exchange.give_up()
        self._pending = [each for each in self._pending if each.message["id"] != id]

    def _exchange_of(self, message: _Message) -> _Exchange | None:
        """Return the exchange that a message from the server belongs to.

        Over stdio, a log line or a request names no call. It goes with the latest one.
        """
        for exchange in self._pending:
            if mcp.is_about(message, exchange.message):
                return exchange
        if "method" not in message:
            return None
        calls = (each for each in reversed(self._pending) if each.method != _LISTEN)
        return next(calls, self._last)

    def _deliver(self, item: Any) -> None:
        with suppress(*_CLOSED):  # The client has left.
            self._to_client.send_nowait(item)


def _current_handler() -> CallHandler | None:
    if is_live():
        return None
    return routing.current_run() or routing.current_capture()


def _to_data(item: Any) -> _Message:
    message: _Message = json.loads(item.message.model_dump_json(by_alias=True, exclude_unset=True))
    return message


def _is_upkeep(exchange: _Exchange) -> bool:
    return exchange.method in mcp.SETUP_METHODS or exchange.method in mcp.LISTING_METHODS


def _upkeep_key(message: _Message) -> str:
    return json.dumps(mcp.without_per_request_fields(message), sort_keys=True)


def _is_unrecorded(outcome: Answer | Tap | None) -> bool:
    response = outcome.response if isinstance(outcome, Answer) else None
    return response is not None and response.status == _NOT_RECORDED


def _start_failure(error: Exception, program: str) -> Failure:
    """Return the failure of a server that did not start, without the path in its message."""
    if isinstance(error, OSError) and error.errno:
        error = OSError(error.errno, error.strerror, program)
    return Failure("refused", str(error), type(error).__name__)


def _messages_of(response: Response) -> list[Any]:
    if response.status >= 400:  # Only a stub has such a status.
        return [_error_message(_INTERNAL_ERROR, response.text or response.phrase)]
    return mcp.messages_in(response)


def _error_message(code: int, text: str) -> _Message:
    return {"jsonrpc": "2.0", "error": {"code": code, "message": text}}
