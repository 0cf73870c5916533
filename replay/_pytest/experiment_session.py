"""What `--replay-samples` and every experiment share across a session.

That is the estimate, the progress, the limit on model calls and the stop at Ctrl-C. The process
that has the terminal holds the one `SessionBudget`. xdist's workers reach it through an execnet
channel each, which works between machines too.
"""

import signal
import threading
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from functools import partial
from types import FrameType
from typing import Any

import pytest

from replay._experiments.budget import Budget, SessionBudget, StopReason
from replay._experiments.experiment import model_calls
from replay._pytest.case_run import case_for_experiment
from replay._pytest.options import Options

_CHANNEL = "replay_cassettes_budget"
_ANNOUNCES = "replay_cassettes_announces"


class _WorkerBudget:
    """The session's `Budget`, as one of xdist's workers reaches it."""

    def __init__(self, channel: Any) -> None:
        self._channel = channel
        self._is_interrupted = False
        self._lock = threading.Lock()

    def announce(self, cases: int, calls: int) -> None:
        self._ask("announce", cases, calls)

    def take_call(self) -> bool:
        return bool(self._ask("take_call"))

    def count_run(self, test: str) -> None:
        self._ask("count_run", test)

    def interrupt(self) -> None:
        self._is_interrupted = True

    def stop_reason(self) -> StopReason | None:
        reason: StopReason | None = self._ask("stop_reason")
        return "interrupt" if self._is_interrupted else reason

    def _ask(self, method: str, *arguments: object) -> Any:
        with self._lock:
            if self._is_interrupted:  # The answer to an interrupted question may still be waiting.
                self._channel.send(("interrupt", ()))
                return None
            self._channel.send((method, arguments))
            return self._channel.receive()


class ExperimentSession:
    """Hooks for a session that samples its cases or runs an experiment on them."""

    def __init__(self, config: pytest.Config, options: Options) -> None:
        self._config = config
        self._options = options
        self._own_budget = SessionBudget(options.experiment_flag, options.max_calls, self._say)
        self._announces = True
        if options.experiment and (command := options.experiment.command):
            self._own_budget = SessionBudget(command, options.max_calls, self._say, "--max-calls")
            self._announces = False
        self.budget: Budget = self._own_budget
        if worker_input := getattr(config, "workerinput", None):
            self.budget = _WorkerBudget(worker_input[_CHANNEL])
            self._announces = worker_input[_ANNOUNCES]
        self._is_in_run = False

    def stop_sentence(self) -> str | None:
        """Return what the summary says of an early end, or `None` if there was none."""
        return self._own_budget.stop_sentence()

    @contextmanager
    def interruptible(self) -> Iterator[None]:
        """Let Ctrl-C raise inside the block. Elsewhere it only keeps further runs from starting."""
        self._is_in_run = True
        try:
            yield
        finally:
            self._is_in_run = False

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        channel = node.gateway.newchannel()
        channel.setcallback(partial(self._answer, channel))
        node.workerinput[_CHANNEL] = channel
        # Every worker collects every case, so one estimate is enough.
        node.workerinput[_ANNOUNCES] = self._announces
        self._announces = False

    @pytest.hookimpl(wrapper=True)
    def pytest_collection_finish(self, session: pytest.Session) -> Generator[None, None, None]:
        is_worker = self.budget is not self._own_budget
        if is_worker:  # xdist's own hook lets the tests start.
            self._announce(session)
        yield
        if not is_worker:
            self._announce(session)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self) -> Generator[None, object, object]:
        is_main = threading.current_thread() is threading.main_thread()
        if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
            return (yield)
        signal.signal(signal.SIGINT, self._on_ctrl_c)
        try:
            return (yield)
        finally:
            signal.signal(signal.SIGINT, signal.default_int_handler)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self) -> None:
        if self.budget.stop_reason() == "interrupt":
            pytest.skip("stopped by Ctrl-C")

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._own_budget.stop_reason() == "interrupt":
            session.exitstatus = pytest.ExitCode.INTERRUPTED

    def _announce(self, session: pytest.Session) -> None:
        if not self._announces:
            return
        cases = calls = 0
        for item in session.items:
            case = case_for_experiment(item, self._options)
            if case is None:
                continue
            cases += 1
            if case.cassette is None:  # A sample needs no cassette, and asks at least once.
                calls += self._options.samples
            elif experiment := self._options.experiment:
                calls += experiment.load().estimate(case.cassette, case.settings)
            else:
                calls += self._options.samples * model_calls(case.cassette)
        self.budget.announce(cases, calls)

    def _answer(self, channel: Any, question: tuple[str, tuple[object, ...]]) -> None:
        method, arguments = question
        answer = getattr(self._own_budget, method)(*arguments)
        if method != "interrupt":
            channel.send(answer)

    def _on_ctrl_c(self, number: int, frame: FrameType | None) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A second one ends it all.
        self.budget.interrupt()
        if self._is_in_run:
            raise KeyboardInterrupt

    def _say(self, line: str) -> None:
        terminal = self._config.pluginmanager.getplugin("terminalreporter")
        if isinstance(terminal, pytest.TerminalReporter):
            terminal.ensure_newline()
            if self._config.get_terminal_writer().width_of_current_line:  # The dots of -q.
                terminal.write("\n")
            terminal.write_line(line)
            terminal.flush()
