"""Python workers: forks, and the children of `multiprocessing`.

A worker has this package, so it keeps the usual adapters, and only its handler is elsewhere: each
call of the `Handler` contract goes to the parent's engine, pickled. The worker sends live requests
itself. So frozen functions, transport errors and a client's own TLS settings work as in the parent.
"""

import pickle
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, cast

from replay._adapters import routing
from replay._adapters.children import LAUNCHERS
from replay._engine.cancellation import wait_to_be_cancelled
from replay._engine.handler import Answer, SocketTurn, Tap, live
from replay._errors import Mismatch, ReplayError
from replay._interaction.messages import Failure, Headers, Request
from replay._interaction.websocket import Message

if TYPE_CHECKING:
    from replay._proxy.children import Child

__tracebackhide__ = True


class WorkerMismatch(Mismatch, Exception):
    """A miss in a worker. A pool waits for ever for a worker that a `BaseException` has ended."""


@dataclass(frozen=True, slots=True)
class Ticket:
    """What a worker needs to join its parent's run."""

    port: int
    token: str
    name: str
    is_frozen: bool
    left_live: tuple[str, ...]
    is_left_alone: bool

    def join(self, is_forked: bool = False) -> None:
        """Give this process's requests to the parent's run, from now on."""
        run = _ParentsRun(self, is_guarded=is_forked and not self.is_left_alone)
        routing.enter(cast("routing.RunHandler", run), is_test=True)
        LAUNCHERS[run] = lambda: run

    @contextmanager
    def visit(self) -> Iterator[None]:
        """Do what `join` does, for the length of a block."""
        run = _ParentsRun(self, is_guarded=False)
        handler = cast("routing.RunHandler", run)
        token = routing.enter(handler, is_test=True)
        LAUNCHERS[run] = lambda: run
        try:
            yield
        finally:
            del LAUNCHERS[run]
            routing.leave(handler, token)
            run.hang_up()


class _ParentsRun:
    """The worker's handler, watcher and launcher, each of which asks the parent.

    A fork inherits the guard. A new interpreter has none, and its other connections stay its own.
    """

    passive = False

    def __init__(self, ticket: Ticket, *, is_guarded: bool) -> None:
        self.name = ticket.name
        self.is_frozen = ticket.is_frozen
        self.left_live = ticket.left_live
        self.watcher = self
        self._ticket = ticket
        self._is_guarded = is_guarded
        self._stream: Any = None
        self._lock = threading.RLock()

    def begin(self, request: Request, *, can_cancel: bool = False) -> Answer | Tap | None:
        if self._ticket.is_left_alone:
            return None
        begun: tuple[Answer, str, int] = self.ask("begin", request, can_cancel)
        answer, held, number = begun
        match held:
            case "tap":
                return _ParentsTap(self, number)
            case "socket":
                return answer._replace(socket=_ParentsSocket(self, number, request))
            case "at_end":
                return answer._replace(at_end=partial(self.ask, "call", number))
            case "on_tick":
                return answer._replace(on_tick=partial(self.ask, "call", number))
        return answer

    async def abegin(self, request: Request) -> Answer | Tap | None:
        outcome = self.begin(request, can_cancel=True)
        if isinstance(outcome, Answer) and outcome.on_tick and outcome.response is None:
            await wait_to_be_cancelled(outcome.on_tick)
        return outcome

    def refuse(self, message: str) -> BaseException:
        self.ask("refuse", message)
        return WorkerMismatch(message)

    def fault(self, error: ReplayError) -> None:
        self.ask("fault", str(error))

    def connection(self, *args: Any, **options: Any) -> None:
        if self._is_guarded or (options.get("deny_reason") and not self._ticket.is_left_alone):
            self.ask("tell_watcher", "connection", args, options)

    def child_process(self, *args: Any, **options: Any) -> None:
        self.ask("tell_watcher", "child_process", args, options)

    def child_may_bypass(self, *args: Any, **options: Any) -> None:
        self.ask("tell_watcher", "child_may_bypass", args, options)

    def live_traffic(self, *args: Any, **options: Any) -> None:
        self.ask("tell_watcher", "live_traffic", args, options)

    def admit_program(self, name: str, environment: dict[str, str]) -> dict[str, str] | None:
        if self._ticket.is_left_alone:
            return None
        return cast("dict[str, str] | None", self.ask("admit_program", name, environment))

    def admit_worker(self, name: str) -> Ticket:
        return self._ticket

    def hang_up(self) -> None:
        """Close the link to the parent. A later question opens another."""
        with self._lock, suppress(OSError):
            stream = self._stream
            self._stream = None
            if stream:
                stream.close()

    def ask(self, method: str, *args: Any) -> Any:
        """Call a method of the parent's `_Service`, and return or raise what it does."""
        with self._lock:
            if self._stream is None:
                with live(), socket.create_connection(("127.0.0.1", self._ticket.port)) as parent:
                    parent.settimeout(None)
                    parent.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    parent.sendall(f"REPLAY {self._ticket.token} worker\n".encode())
                    self._stream = parent.makefile("rwb")
            _send(self._stream, (method, args))
            result, error = pickle.load(self._stream)
        if error:
            raise error
        return result


class _ParentsTap:
    """A tap that is in the parent."""

    def __init__(self, run: _ParentsRun, number: int) -> None:
        self._run = run
        self._number = number

    def sent(self, chunk: bytes) -> None:
        """A run reads an upload before it is sent, so it has this already."""

    def head(self, status: int, headers: Headers, reason: str) -> None:
        self._tell("head", status, headers, reason)

    def chunk(self, data: bytes) -> None:
        self._tell("chunk", bytes(data))

    def end(self) -> None:
        self._tell("end")

    def fail(self, failure: Failure) -> None:
        self._tell("fail", failure)

    def _tell(self, event: str, *args: Any) -> None:
        with suppress(OSError, EOFError):  # The parent has ended, and no tap may raise.
            self._run.ask("tell_tap", self._number, event, args)


class _ParentsSocket:
    """A replayed WebSocket's peer, which is in the parent."""

    def __init__(self, run: _ParentsRun, number: int, request: Request) -> None:
        self.request = request
        self._run = run
        self._number = number

    def watch(self, settle: Callable[[], None]) -> None:
        """The parent waits for its worker, and that for the socket's closing."""

    def poll(self) -> SocketTurn:
        return cast("SocketTurn", self._ask("poll"))

    def from_client(self, message: Message) -> SocketTurn:
        return cast("SocketTurn", self._ask("from_client", message))

    def from_server(self, message: Message) -> SocketTurn:
        return cast("SocketTurn", self._ask("from_server", message))

    def patience(self) -> float | None:
        return cast("float | None", self._ask("patience"))

    def progress(self) -> int:
        return cast("int", self._ask("progress"))

    def is_run_waiting(self) -> bool:
        return bool(self._ask("is_run_waiting"))

    def is_run_open(self) -> bool:
        return bool(self._ask("is_run_open"))

    def stall(self) -> SocketTurn:
        return cast("SocketTurn", self._ask("stall"))

    def fail(self, reason: str) -> None:
        self._ask("fail", reason)

    def ended(self, is_clean: bool) -> None:
        self._ask("ended", is_clean)

    def _ask(self, method: str, *args: Any) -> Any:
        try:
            return self._run.ask("tell_tap", self._number, method, args)
        except EOFError as error:
            raise ConnectionResetError("The parent has ended.") from error


class _Service:
    """What one worker may ask of its parent."""

    def __init__(self, child: "Child", client_port: int) -> None:
        self._child = child
        self._client_port = client_port
        # The taps and the answers' functions that the worker knows by number.
        self._held: list[Any] = []

    def begin(self, request: Request, can_cancel: bool) -> tuple[Answer | None, str, int]:
        """Return the answer, with the name and the number of the part that stays here."""
        outcome = self._child.begin(request, self._client_port, can_cancel=can_cancel)
        if outcome is None:
            return None, "", 0
        if not isinstance(outcome, Answer):
            return None, "tap", self._hold(outcome)
        if outcome.socket:
            return outcome._replace(socket=None), "socket", self._hold(outcome.socket)
        if outcome.at_end:
            return outcome._replace(at_end=None), "at_end", self._hold(outcome.at_end)
        if outcome.on_tick:
            return outcome._replace(on_tick=None), "on_tick", self._hold(outcome.on_tick)
        return outcome, "", 0

    def call(self, number: int) -> None:
        self._held[number]()

    def tell_tap(self, number: int, event: str, args: tuple[Any, ...]) -> Any:
        return getattr(self._held[number], event)(*args)

    def refuse(self, message: str) -> None:
        self._child.engine.refuse(message)

    def fault(self, message: str) -> None:
        self._child.engine.fault(ReplayError(message))

    def tell_watcher(self, event: str, args: tuple[Any, ...], options: dict[str, Any]) -> None:
        if not self._child.run.backends.is_backend(self._client_port):
            getattr(self._child.engine.watcher, event)(*args, **options)

    def admit_program(self, name: str, environment: dict[str, str]) -> dict[str, str] | None:
        return self._child.call(partial(self._child.run.admit_program, name, environment))

    def _hold(self, value: Any) -> int:
        self._held.append(value)
        return len(self._held) - 1


def serve(client: socket.socket, child: "Child", client_port: int) -> None:
    """Answer a worker, which has shown its token, until it hangs up."""
    service = _Service(child, client_port)
    client.settimeout(None)
    try:
        with client.makefile("rwb") as stream, suppress(EOFError, pickle.UnpicklingError):
            while True:
                method, args = pickle.load(stream)
                _send(stream, _outcome(getattr(service, method), args))
    finally:
        child.run.backends.forget_connection(client_port)


def _outcome(method: Callable[..., Any], args: tuple[Any, ...]) -> tuple[Any, Exception | None]:
    """Return the method's result, or its error as a class that the worker can surely unpickle."""
    try:
        return method(*args), None
    except Mismatch as miss:
        return None, WorkerMismatch(str(miss))
    except ReplayError as error:
        return None, ReplayError(str(error))
    except BaseException as error:  # A stub's handler may raise anything, pytest's failures too.
        return None, ReplayError(f"{type(error).__name__}: {error}")


def _send(stream: Any, message: object) -> None:
    stream.write(pickle.dumps(message))
    stream.flush()
