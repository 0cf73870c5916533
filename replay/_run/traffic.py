"""Carries out a player's decisions for the adapters, and keeps the run's traffic and its misses."""

import inspect
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from replay import _errors
from replay._adapters.contract import Answer, Tap
from replay._cassette.cassette import Cassette
from replay._errors import Mismatch, ReplayError
from replay._interaction import Failure, Interaction, Request, Response, urls
from replay._playback import background, stubs
from replay._playback.decisions import Aside, Download, GoLive, Miss, Replay, UseStub
from replay._playback.misses import Misses, Voice
from replay._playback.player import Player
from replay._playback.settings import Mode, Settings
from replay._playback.takes import Stubbed
from replay._redaction import Redactor
from replay._run import answers, placeholders, routing
from replay._run.downloads import Downloads
from replay._run.exchange import Exchange, decoded
from replay._run.watching import Watcher
from replay._trace.trace import Use

__tracebackhide__ = True


class _ThreadMismatch(Mismatch, Exception):
    """For a bare thread, whose owner may wait for ever on one that a `BaseException` ended."""


class Traffic:
    passive = False

    def __init__(
        self,
        cassette: Cassette | None,
        settings: Settings,
        mode: Mode,
        voice: Voice,
        downloads: Downloads,
    ) -> None:
        self.name = voice.cassette
        self.redactor = Redactor(settings.redact, settings.redact_text)
        self.player = Player(cassette, settings, mode, self.hide)
        self.misses = Misses(self.player, voice, self.redactor)
        # What must fail the run even if the agent caught it, first cause first.
        self.problems: list[BaseException] = []
        self.watcher = Watcher(settings.allow_hosts, self.is_frozen, self.refuse)
        self.trace_uses: set[Use] = set()
        self.is_over = False
        self._downloads = downloads
        self._log: list[Interaction | Exchange | Stubbed] = []
        self._learned = 0
        self._lock = threading.RLock()
        self._thread = threading.current_thread()

    @property
    def is_frozen(self) -> bool:
        return self.player.mode != "all"

    def so_far(self) -> list[Interaction | Stubbed]:
        with self._lock:
            return [i.interaction() if isinstance(i, Exchange) else i for i in self._log]

    def interactions(self) -> list[Interaction]:
        return [i.interaction if isinstance(i, Stubbed) else i for i in self.so_far()]

    def live(self) -> list[Interaction]:
        with self._lock:
            return [item.interaction() for item in self._log if isinstance(item, Exchange)]

    def hide(self, text: str) -> str:
        with self._lock:
            self.learn()
            return self.redactor.text(text)

    def learn(self) -> None:
        """Put off until a secret might be shown, which a run that passes never does."""
        if self._learned < len(self._log):
            # The last one seen may still have been on its way.
            self.redactor.learn(self.interactions()[max(self._learned - 1, 0) :])
            self._learned = len(self._log)

    def begin(self, request: Request) -> Answer | Tap | None:
        outcome = self._decide(request)
        if not isinstance(outcome, UseStub):
            return outcome
        with self._handling(outcome) as returned:
            returned.append(answers.wait_for(answers.call_handler(outcome)))
        return self._stubbed(outcome, returned[-1])

    async def abegin(self, request: Request) -> Answer | Tap | None:
        outcome = self._decide(request)
        if not isinstance(outcome, UseStub):
            return outcome
        with self._handling(outcome) as returned:
            result = answers.call_handler(outcome)
            returned.append(await result if inspect.isawaitable(result) else result)
        return self._stubbed(outcome, returned[-1])

    def _decide(self, request: Request) -> Answer | Tap | UseStub | None:
        """A `UseStub` that comes back has a handler, which must be called outside the lock."""
        with self._lock:
            if self.is_over:
                return self._too_late(request)
            match self.player.decide(decoded(request)):
                case Replay(interaction):
                    self._log.append(interaction)
                    return answers.replayed(interaction, self._read_past_end)
                case GoLive(kept, lane):
                    self._check_key(request)
                    self._log.append(exchange := Exchange(kept, lane))
                    return exchange
                case UseStub(stub=stub) as use:
                    return use if stub.handler else self._stubbed(use, stub.outcome)
                case Aside(None):
                    self._check_key(request)
                    return None
                case Aside(response):
                    return Answer(response)
                case Download(may_go_live):
                    return self._download(request, may_go_live)
                case Miss() as miss:
                    self.learn()
                    number = 1 + sum(i.lane == "model" for i in self.interactions())
                    raise self.refuse(self.misses.explain(miss, number))

    def refuse(self, message: str) -> Mismatch:
        """The miss to raise. It is remembered, to be raised again when the run ends."""
        self.problems.append(miss := _errors.mismatch_class(message))
        in_bare_thread = (
            threading.current_thread() is not self._thread and not routing.has_context()
        )
        return _ThreadMismatch(message) if in_bare_thread else miss

    def fault(self, error: ReplayError) -> None:
        """Raises what the agent must not be able to hide, and remembers it like a miss."""
        self.problems.append(error)
        raise error from None

    def _too_late(self, request: Request) -> Answer:
        if background.kind_of(request) == "telemetry":
            return Answer(background.local_answer("telemetry"))
        raise self.refuse(
            f"{request.method} {self.hide(request.url)} was not sent: it comes from work that the "
            f"run of {self.name} started, and that run is over. Wait for the work inside the run."
        )

    def _check_key(self, request: Request) -> None:
        if error := placeholders.refusal(request):
            self.problems.append(error)
            raise error

    def _read_past_end(self, request: Request) -> None:
        with self._lock:
            self.learn()
            raise self.refuse(self.misses.read_past_end(request))

    def _download(self, request: Request, may_go_live: bool) -> Answer | Tap | None:
        if response := self._downloads.find(request):
            return Answer(response)
        if may_go_live:
            return self._downloads.fetch(request)
        host = urls.split(request.url).host
        if self.watcher.allows(host):
            return None
        raise self.refuse(
            f"A tokenizer tried to download its data from {self.hide(request.url)}, which is in no "
            "cassette. Record any test with an empty tokenizer cache (TIKTOKEN_CACHE_DIR= will "
            f'do) and commit cassettes/.downloads, or set allow_hosts=["{host}"].'
        )

    @contextmanager
    def _handling(self, use: UseStub) -> Iterator[list[Any]]:
        """Turns what the block appends into an outcome, which it appends in turn."""
        returned: list[Any] = []
        try:
            yield returned
            returned.append(use.stub.outcome_of(returned[0]))
        except Exception as error:
            try:
                returned.append(stubs.failure(error))
            except ReplayError:  # A fault in the test, which the agent must not hide.
                self.problems.append(error)
                raise error from error.__cause__

    def _stubbed(self, use: UseStub, outcome: Response | Failure) -> Answer:
        interaction = answers.from_outcome(use, outcome)
        with self._lock:
            self._log.append(Stubbed(interaction, use.shadowed))
        return Answer(interaction.response, interaction.error)
