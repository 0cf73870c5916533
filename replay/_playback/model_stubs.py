"""Model stubs: failures of single model requests, written in the test."""

from collections.abc import Iterable
from dataclasses import dataclass

from replay._errors import ReplayError
from replay._interaction.messages import Failure, Interaction, Request, Response, usual_phrase
from replay._playback import stubs
from replay._providers import registry
from replay._providers.conventions import without_backoff
from replay._text import plural


@dataclass(frozen=True, slots=True)
class ModelStub:
    """One call of `run.model.stub`: the step whose request fails, and how."""

    step: int
    outcome: Response | Failure


def error_response(status: int) -> Response:
    """Build a model's error, with the fields that each provider's SDK looks for."""
    if not isinstance(status, int) or not 400 <= status <= 599:
        raise ReplayError(f"A model stub's status must be from 400 to 599, not {status!r}.")
    message = usual_phrase(status) or "Error"
    error = {"type": "api_error", "code": int(status), "message": message}
    body = {"type": "error", "error": error, "message": message}
    return without_backoff(stubs.response(status, None, value=body))


class ModelStubs:
    """The model stubs of one run that have yet to fail a request, oldest first."""

    def __init__(self) -> None:
        self.waiting: list[ModelStub] = []

    def take(self, request: Request, traffic: Iterable[Interaction]) -> Interaction | None:
        """Return this request of the model lane as failed, if a stub waits for its step."""
        if registry.format_of(request) is None:
            return None
        step = _count_steps(traffic) + 1
        stub = next((stub for stub in self.waiting if stub.step == step), None)
        if stub is None:
            return None
        self.waiting.remove(stub)
        if isinstance(stub.outcome, Failure):
            return Interaction(request, None, stub.outcome, "model")
        return Interaction(request, stub.outcome, None, "model")

    def unused_error(self, traffic: Iterable[Interaction]) -> ReplayError:
        """Return the error for a run that ended while a stub was waiting."""
        return ReplayError(
            f"model.stub(step={self.waiting[0].step}) failed no request, so the test did not see "
            f"that failure. The run had {plural(_count_steps(traffic), 'step')}, and a stub must "
            "be in place before its step is asked for."
        )


def _count_steps(traffic: Iterable[Interaction]) -> int:
    """Count the steps so far, with the requests that are still on their way."""
    from replay._trace.steps import FailedStep, Step, is_in_trace, read_entries

    return sum(
        isinstance(entry, Step) or (isinstance(entry, FailedStep) and entry.is_under_way)
        for entry in read_entries(filter(is_in_trace, traffic))
    )
