"""The experiment of `replay trial`: today's agent on one captured turn, compared with production.

A turn's outcome is a phrase that names tools and endpoints but no arguments or ids, such as
"now skip check_refund_status". Turns with the same phrase make one group of the report.
"""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace

from replay._captures import search
from replay._captures.capture import snapshot_exception
from replay._cassette import lint
from replay._cassette.cassette import Cassette
from replay._diff.behaviour import Finding, FindingKind
from replay._diff.compare import compare_cassettes
from replay._diff.endpoints import route_name
from replay._errors import ReplayError
from replay._experiments.edits import RecordedPrompts, Undoer
from replay._experiments.experiment import (
    LIVE_FROM_CHANGE,
    LIVE_MODEL,
    Observation,
    Outcome,
    Subject,
    Variation,
    model_calls,
)
from replay._experiments.trial_plan import Plan, exception_class, is_incomplete
from replay._experiments.trial_report import SAME, TriedTurn, Verdict, report
from replay._interaction import urls
from replay._interaction.json_body import to_text
from replay._interaction.messages import Request
from replay._playback.player import Decision, GoLive, Miss
from replay._playback.policy import LanePolicy
from replay._redaction.secrets import redactor_for
from replay._settings import Settings
from replay._text import shorten
from replay._trace.called_tools import calls_of
from replay._trace.steps import ToolCall, WorldRequest

__all__ = ["PARAMETER", "AgentRaised", "TrialTurn", "estimate", "investigate", "report"]

PARAMETER = "trial_turn"

# Each is worded to follow a count of turns. {} is a tool's name, or an endpoint.
_OF_CALLS: dict[FindingKind, str] = {
    "call_dropped": "now skip {}",
    "call_added": "now call {}",
    "arguments_changed": "now call {} with other arguments",
    "order_changed": "now call {} earlier",
    "turn_changed": "now call {} at another point",
    "now_parallel": "now call tools in parallel",
    "no_longer_parallel": "no longer call tools in parallel",
}
_OF_THE_REST: dict[FindingKind, str] = {
    "write_gained": "now send {}",
    "write_lost": "no longer send {}",
    "write_changed": "now send another {}",
    "answer_gained": "now give an answer",
    "answer_lost": "no longer give an answer",
    "output_tool_changed": "now answer through another tool",
    "unreadable": "have other model traffic, in a format that cannot be read",
}
# A turn that ended early might still have done all that it seems to have dropped.
_NEED_THE_END = {"call_dropped", "write_lost", "answer_lost", "output_tool_changed"}
_MOST_DETAILS = 6


@dataclass(frozen=True, slots=True)
class TrialTurn:
    """The parameter of a trial's test: one capture, by its path in the store."""

    path: str
    plan: Plan


class AgentRaised(Exception):
    """The agent itself raised its `__cause__`. Any other error is the test's or a fixture's."""


def estimate(cassette: Cassette, settings: Settings) -> int:
    """Return the model calls of a turn whose first request has changed."""
    return model_calls(cassette)


def investigate(subject: Subject) -> Iterator[Observation]:
    """Yield what became of the turn, and then its control's outcome if one was asked for."""
    turn: TrialTurn = subject.parameters[PARAMETER]
    capture = subject.cassette
    verdict = Verdict("left out", "cut short in production, and left out")
    went_live = False
    if not is_incomplete(capture):
        verdict, went_live = _try(subject, LIVE_FROM_CHANGE)
    called = calls_of(search.steps_of(capture, subject.settings))
    question = redactor_for(subject.settings).value(capture.origin.input) or ""
    if not isinstance(question, str):
        question = to_text(question)
    tried = TriedTurn(
        store=turn.plan.shown_store,
        path=turn.path,
        agent=turn.plan.agent,
        id=capture.origin.id,
        input=shorten(question, 200),
        called=list(dict.fromkeys(call.name for call in called)),
        verdict=verdict,
    )
    failure = None
    if verdict.status in ("changed", "error"):
        failure = "\n".join([verdict.outcome, *verdict.details])
    yield Observation(asdict(tried), failure)

    # A change that came with no live call is the code's doing, and the control would repeat it.
    if turn.plan.control and (verdict is SAME or (verdict.status == "changed" and went_live)):
        undoer = Undoer(RecordedPrompts(capture, subject.settings), lambda edit: True)
        # The control is live from where the trial was, so that it has as many chances to stray.
        control, _ = _try(subject, LIVE_FROM_CHANGE if went_live else LIVE_MODEL, undoer)
        yield Observation(asdict(control))


def _try(
    subject: Subject, policy: LanePolicy, undoer: Undoer | None = None
) -> tuple[Verdict, bool]:
    """Run the turn once. Return how it went, and whether the model was asked."""
    misses: list[Miss] = []

    def vary(decision: Decision) -> Decision:
        match decision:
            case Miss(live, "unanswered") if live.lane == "world":
                misses.append(decision)
            case GoLive() if misses:  # The turn is over, even if the agent caught the miss.
                return misses[0]
        return undoer.vary(decision) if undoer else decision

    outcome = subject.run(Variation(policy, vary))
    went_live = bool(outcome.live_model_calls)
    unknown = misses[0].live.request if misses else None
    obstacle = _obstacle(outcome, has_unknown_request=bool(unknown))
    if undoer and policy is LIVE_FROM_CHANGE and not undoer.has_undone:
        obstacle = "What has changed is not in the prompt, or the old one is another provider's."
    if obstacle:
        lines = outcome.redact(obstacle).strip().splitlines()[:_MOST_DETAILS]
        return Verdict("error", "could not be tried", [shorten(x, 300) for x in lines]), went_live
    return _judge(subject, outcome, unknown), went_live


def _obstacle(outcome: Outcome, *, has_unknown_request: bool) -> str | None:
    """Return why the run says nothing of the agent's behaviour, if that is so."""
    if has_unknown_request:
        return None
    if outcome.problem:
        return str(outcome.problem)
    if errors := lint.model_errors(outcome.live_model_calls[-1:]):
        return f"The model gave an error ({errors[0]})."
    if outcome.passed or isinstance(outcome.error, AgentRaised):
        return None
    if isinstance(outcome.error, ReplayError):
        return str(outcome.error)
    if outcome.error:
        return f"Outside the agent: {snapshot_exception(outcome.error)}"
    return outcome.failure


def _judge(subject: Subject, outcome: Outcome, unknown: Request | None) -> Verdict:
    """Compare a run with the capture. `unknown` is a request that production never made."""
    capture = subject.cassette
    today = Cassette(list(outcome.as_stored()), output_tools=capture.output_tools)
    comparison = compare_cassettes(subject.test, capture, today, subject.settings).comparison
    raised = None
    if isinstance(outcome.error, AgentRaised) and outcome.error.__cause__ and not unknown:
        raised = outcome.redact(snapshot_exception(outcome.error.__cause__))
    raises_anew = bool(raised) and exception_class(raised) != exception_class(
        capture.origin.exception
    )
    findings = list(comparison.behaviour)
    if unknown or raises_anew:
        findings = [finding for finding in findings if finding.kind not in _NEED_THE_END]

    phrases = _phrases(findings, _OF_CALLS) or _phrases(findings, _OF_THE_REST)
    details = [outcome.redact(str(finding)) for finding in findings[:_MOST_DETAILS]]
    if unknown and capture.origin.imported and not phrases:
        return Verdict("left out", "imported without tool traffic, and left out")
    if unknown:
        shown = replace(unknown, url=outcome.redact(unknown.url))
        phrases = phrases or [f"now make a new request, {shorten(route_name(shown), 100)}"]
        details += _about_unknown(shown, capture)
    elif raised and raises_anew:
        phrases.append(f"now raise {exception_class(raised)}")
        details.append(shorten(raised, 300))
    elif capture.origin.exception and not raised:
        phrases.append(f"no longer raise {exception_class(capture.origin.exception)}")
    if not phrases:
        return SAME
    return Verdict("changed", " and ".join(phrases), details)


def _phrases(findings: Sequence[Finding], wordings: dict[FindingKind, str]) -> list[str]:
    """Word the findings of these kinds, in an order that does not depend on the turn."""
    phrases = []
    for kind, wording in wordings.items():
        subjects = {_subject_of(finding) for finding in findings if finding.kind == kind}
        if subjects:
            phrases.append(wording.format(", ".join(sorted(subjects))))
    return phrases


def _subject_of(finding: Finding) -> str:
    match finding.about:
        case (ToolCall(name=name), *_):
            return shorten(name, 80)
        case (WorldRequest(interaction=interaction), *_):
            return shorten(route_name(interaction.request), 100)
    return ""


def _about_unknown(request: Request, capture: Cassette) -> Sequence[str]:
    name = shorten(f"{request.method} {request.url}", 200)
    lines = [f"{name} was not sent and ended the turn, since production never made that request"]
    host = urls.split(request.url).host
    for interaction in capture.interactions:
        recorded = interaction.request
        if interaction.lane != "world" or route_name(recorded) != route_name(request):
            continue
        theirs = urls.split(recorded.url).host
        if theirs != host:
            setting = f'hosts = {{ "{theirs}" = "{host}" }}'
            return [*lines, f"If these hosts are one service, set {setting} under [tool.replay]."]
    return lines
