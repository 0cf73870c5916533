"""The processes of one run: admitting them, and putting their requests to the run's engine."""

import os
import re
import secrets
from collections.abc import Callable, Collection
from contextlib import suppress
from contextvars import Context, copy_context
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TypeVar

from replay._adapters import branches, bypasses
from replay._engine.engine import Engine
from replay._engine.handler import Answer, Tap
from replay._errors import Mismatch, ReplayError
from replay._interaction.messages import Request
from replay._proxy import environment, server
from replay._proxy.backends import CLIENT_PORT, Backends
from replay._proxy.workers import Ticket

__tracebackhide__ = True

_Result = TypeVar("_Result")

# The programs whose usual HTTP clients are all known to reach the proxy, and two that have
# none, which Python runs to learn about the system.
_FOLLOWS_THE_PROXY = re.compile(r"(python[\d.]*|node|nodejs|curl|git|uname|ldconfig)(\.exe)?")


class Children:
    """The launcher of one run."""

    def __init__(
        self, engine: Engine, allowed: Collection[str], warn: Callable[[str], None]
    ) -> None:
        self.warn = warn
        self.name = engine.name
        # `None` once the run is over, so that a child that lives on holds no traffic in memory.
        self.engine: Engine | None = engine
        self.backends = Backends()
        # What to do at the run's end for each exchange whose outcome is still open.
        self.at_close: set[Callable[[], object]] = set()
        self._allowed = allowed
        self._children: list[Child] = []
        self._logs: dict[Path, str] = {}  # With the name of the program that writes each.
        self._pid = os.getpid()
        engine.on_live = self.backends.note_call

    def admit_program(self, name: str, own: dict[str, str]) -> dict[str, str] | None:
        """Return the environment that leads the program `name` to the proxy."""
        if self._report_program(name):
            return None
        proxy = server.running()
        child = self._add(name, proxy, environment.network_settings(own))
        self._logs[environment.program_log(proxy.authority, child.token)] = name
        return environment.for_child(own, proxy.port, child.token, proxy.authority, self._allowed)

    def admit_worker(self, name: str) -> Ticket | None:
        """Return the ticket with which a Python worker joins the run."""
        assert self.engine
        is_left_alone = self._leaves_alone(name)
        if is_left_alone and "children" in self.engine.left_live:
            return None
        proxy = server.running()
        child = self._add(name, proxy, {})
        return Ticket(
            port=proxy.port,
            token=child.token,
            name=self.name,
            is_frozen=self.engine.is_frozen,
            left_live=tuple(self.engine.left_live),
            is_left_alone=is_left_alone,
        )

    def close(self) -> None:
        """End the run for its children. One that lives on has its requests refused."""
        if os.getpid() != self._pid:  # A forked child has left the run's block.
            return
        for finish in list(self.at_close):
            finish()
        for log in filter(Path.exists, self._logs):
            for line in set(log.read_text(errors="replace").splitlines()):
                self._report_logged(self._logs[log], line.split("\t"))
            log.unlink()
        self.engine = None
        self.warn = lambda _: None
        self.backends.forget_traffic()
        for child in self._children:
            child.context = Context()

    def _report_logged(self, child: str, words: list[str]) -> None:
        """Tell the run of one line in the log of the program `child`."""
        assert self.engine
        report = self.engine.watcher.child_may_bypass
        match words:
            case ["connect", address]:
                report(child, f"its connection to {address} did not go through the proxy")
            case ["call", function]:
                report(child, f"the frozen function {function} really ran there")
            case ["start", name, *options]:
                is_left_alone = self._report_program(name)
                if not is_left_alone and (reason := bypasses.in_arguments(name, options)):
                    report(name, reason)

    def _report_program(self, name: str) -> bool:
        """Tell the run what may go unseen of the program, and return whether it is left alone."""
        if self._leaves_alone(name):
            return True
        if self.engine and not _FOLLOWS_THE_PROXY.fullmatch(name):
            self.engine.watcher.child_may_bypass(name, "it could bypass the proxy")
        return False

    def _leaves_alone(self, name: str) -> bool:
        """Report the child to the run, and return whether its traffic stays as it is."""
        if self.engine is None:  # The child of a worker that outlived the run is refused as it is.
            return False
        watcher = self.engine.watcher
        if any(fnmatchcase(name, os.path.basename(allowed)) for allowed in self._allowed):
            watcher.child_process(name, "in allow_children")
            return True
        if "children" in self.engine.left_live:
            watcher.child_process(name)
            return True
        return False

    def _add(self, name: str, proxy: server.Proxy, network: environment.NetworkSettings) -> "Child":
        child = Child(name, self, network)
        self._children.append(child)
        proxy.children[child.token] = child
        return child


class Child:
    """A process that a run started, together with the processes that it starts in turn."""

    def __init__(self, name: str, run: Children, network: environment.NetworkSettings) -> None:
        self.name = name
        self.run = run
        # The proxy and the roots that the child would have used by itself.
        self.network = network
        self.token = secrets.token_hex(16)
        # The context that started the child, which says whether it is aside.
        self.context = copy_context()
        self._strand = branches.Strand(branches.current_strand().branch)

    @property
    def engine(self) -> Engine:
        """The run's engine. Raises a miss if the run is over."""
        engine = self.run.engine
        if engine is None:
            raise Mismatch(
                f"The request was not sent: the run of {self.run.name} started {self.name}, and "
                "that run is over. Wait for the process inside the run, or start it outside."
            )
        return engine

    def begin(
        self, request: Request, client_port: int, *, can_cancel: bool = False
    ) -> Answer | Tap | None:
        """Do what `Handler.begin` does, for the process that connected from `client_port`."""
        backends = self.run.backends
        if backends.is_backend(client_port) and not request.is_function_call:
            if engine := self.run.engine:
                engine.watcher.child_may_bypass(self.name, "a backend, whose own calls were live")
            return None

        def begin() -> Answer | Tap | None:
            CLIENT_PORT.set(client_port)
            return self.engine.begin(request, can_cancel=can_cancel)

        outcome = self.call(begin)
        backends.note_outcome(client_port, outcome)
        return outcome

    def call(self, work: Callable[[], _Result]) -> _Result:
        """Do `work` as the code that started the child would."""
        result: _Result = self.context.copy().run(branches.run_in, self._strand, work)
        return result

    def remember(self, error: BaseException) -> None:
        """Fail the run for an error that can be raised to no one, unless it is failing already."""
        engine = self.run.engine
        if engine and engine.problem(finished=False) is None:
            with suppress(ReplayError):
                engine.fault(ReplayError(f"A request of {self.name} raised {error!r}."))

    def check_tunnel(self, host: str, port: int, why: str, *, is_websocket: bool) -> None:
        """Report a connection that cannot be recorded. Raise a miss if the run refuses it."""
        caller = f"the child process {self.name}"
        why += f' (allow_children=["{self.name}"] would leave the program alone)'
        watcher = self.engine.watcher
        watcher.connection(host, port, caller, lookup=False, deny_reason=why)
        if is_websocket:
            watcher.live_traffic("WebSocket", f"{host}:{port}")

    def fail(self, what: str) -> str:
        """Fail the run because of `what` the child did, and return the message."""
        message = (
            f"{self.run.name}: the child process {self.name} {what}. To leave its traffic live "
            f'and unrecorded, set allow_children=["{self.name}"].'
        )
        with suppress(ReplayError, Mismatch):  # The run raises it again at its end.
            self.engine.fault(ReplayError(message))
        return message
