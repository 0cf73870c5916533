"""The answer that a recording gives: whole, failed, abandoned halfway, or cancelled."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from replay._engine.cancellation import LiveTraffic, Patience, tick
from replay._engine.handler import Answer, decode_request
from replay._interaction import streams
from replay._interaction.messages import Failure, Interaction, Request, Response
from replay._playback.player import Replay
from replay._playback.recordings import Recordings
from replay._providers import registry
from replay._providers.conventions import without_backoff

if TYPE_CHECKING:
    from replay._playback.misses import MissExplainer

__tracebackhide__ = True

# Raises a miss, whose message the given function takes from the run's explainer.
Refuse = Callable[[Callable[["MissExplainer"], str]], None]


class Held(NamedTuple):
    """The answer that won a race, and the index of the next recording, which lost it."""

    answer: Answer
    loser: int


class RecordedAnswers:
    """The maker of one run's answers from its recordings."""

    def __init__(self, recordings: Recordings, live: LiveTraffic, refuse: Refuse) -> None:
        self._recordings = recordings
        self._live = live
        self._refuse = refuse
        self._losers = recordings.losers()

    def answer(self, interaction: Interaction) -> Answer:
        """Return the answer that has the outcome of `interaction`."""
        response = interaction.response
        error = interaction.error
        if error and error.kind == "cancelled":
            return self._cancelled(interaction, error)
        if response is None:
            return Answer(None, error)
        if interaction.lane == "model" and response.status >= 400:
            response = without_backoff(response)
        if response.abandoned and not _may_end_early(interaction.request, response):
            return Answer(response, at_end=partial(self._refuse_reading_on, interaction.request))
        return Answer(response, error)

    def answer_or_hold(self, replay: Replay) -> Answer | Held:
        """Return the answer, to be held back if it overtook the request that was made next."""
        answer = self.answer(replay.interaction)
        if self._losers and id(replay.recorded) in self._losers:
            return Held(answer, self._losers[id(replay.recorded)])
        return answer

    async def release(self, held: Held) -> Answer:
        """Return a held answer, once the caller has had time to make the request that lost."""
        cancellation = self._recordings.interactions[held.loser].cancellation
        assert cancellation
        patience = Patience(cancellation, self._live)
        while not (self._recordings.played[held.loser] or patience.is_used_up()):
            await tick()
        return held.answer

    def without_waiting(self, request: Request, cancelled: Answer) -> Answer:
        """Answer a sync caller, which cannot cancel, as far as the recording goes."""
        refuse = partial(self._refuse_waiting, decode_request(request), None)
        if cancelled.response is None:
            refuse()
        return Answer(cancelled.response, at_end=refuse)

    def _cancelled(self, interaction: Interaction, cancellation: Failure) -> Answer:
        patience = Patience(cancellation, self._live)

        def on_tick() -> None:
            if patience.is_used_up():
                self._refuse_waiting(interaction.request, cancellation.patience)

        response = interaction.response and replace(interaction.response, abandoned=True)
        return Answer(response, on_tick=on_tick)

    def _refuse_reading_on(self, request: Request) -> None:
        self._refuse(lambda explainer: explainer.read_past_end(request))

    def _refuse_waiting(self, request: Request, seconds: float | None) -> None:
        self._refuse(lambda explainer: explainer.not_cancelled(request, seconds))


def _may_end_early(request: Request, response: Response) -> bool:
    """Whether an abandoned body can end where it does without passing for the whole."""
    if provider := registry.provider_of(request):
        return provider.read_reply(response).finished  # SDKs stop reading at the closing event.
    return response.media_type in streams.STREAMS  # The world's streams may be endless.
