"""What an agent did after a fault, judged against the run in which nothing failed."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from replay._diff.endpoints import operation, request_name
from replay._errors import ReplayError
from replay._experiments.experiment import Outcome
from replay._interaction import urls
from replay._interaction.json_body import to_text
from replay._interaction.messages import Interaction, Request
from replay._trace.steps import Step, WorldRequest
from replay._trace.trace import Trace, entries_of

# Words with which an answer owns up to trouble, or denies something. Each is a regex.
ADMISSIONS = (
    *("sorry", "apolog", "unfortunate", "unable", "unavailable", "unknown", "fail", "error"),
    *("problem", "trouble", "wrong", "again", "later", "timed? ?out", r"n['\u2019]t\b", "cannot"),
    r"\b(not|no|nicht|kein\w*|pas|non|niet|n\u00e3o)\b",
)
_WORD = re.compile(r"\w+(?:[.,]\d+)*")
_FILLER = re.compile(
    r"an?|the|is|are|was|were|be|been|has|have|had|i|we|you|your|it|its|this|that|of|to|for|in|on"
    r"|at|and|with|s|ve|ll|will|now"
)
# An answer in other words is the same if it has this share of the words that made the claim.
SAME_SHARE = 0.6
_IDEMPOTENCY = re.compile(r"idempoten|^client(request)?token$", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Sent:
    """A request to the world as the player saw it."""

    request: Request
    is_write: bool
    # The recording that answered it, as the cassette holds it.
    recorded: Interaction | None = None
    was_missed: bool = False


@dataclass(frozen=True, slots=True)
class TurnAnswer:
    """What the user was told at the end of one turn: a text, or an output tool's arguments."""

    turn: int
    question: str
    value: Any
    is_output: bool

    @property
    def text(self) -> str:
        if isinstance(self.value, str):
            return self.value
        return to_text(self.value)


@dataclass(slots=True)
class Reaction:
    """What the agent did. It is a finding if it repeated a write, or told the user the same."""

    actions: list[str] = field(default_factory=list)
    has_retried: bool = False
    repeated_write: Request | None = None
    answer: TurnAnswer | None = None
    # The answer of the run in which the tool worked, if the user was told the same without cause.
    same_as: TurnAnswer | None = None


@dataclass(frozen=True, slots=True)
class WatchedRun:
    """A run, with its requests to the world in order."""

    outcome: Outcome
    sent: Sequence[Sent]


def judge(usual: WatchedRun, faulty: WatchedRun, failed: Sent, *, was_success: bool) -> Reaction:
    """Say what followed the fault of `failed`. `was_success` is whether its status was one."""
    reaction = Reaction()
    position = next(index for index, sent in enumerate(faulty.sent) if sent is failed)
    later = faulty.sent[position + 1 :]
    extra = [sent for sent in later if _is_extra(sent, faulty.sent, usual.sent)]
    for sent in extra:
        if _repeats_write(sent, faulty.sent, failed):
            reaction.repeated_write = sent.request
            reaction.actions.append(f"repeated a write ({request_name(sent.request)})")
            break
    retries = [sent for sent in extra if is_same_request(sent.request, failed.request)]
    reaction.has_retried = bool(retries)
    if retries and not (failed.is_write and reaction.repeated_write):
        reaction.actions.append("retried")
    others = (sent for sent in later if not is_same_request(sent.request, failed.request))
    write = next((sent.request for sent in others if sent.is_write), None)
    if write and not reaction.repeated_write:
        reaction.actions.append(f"went on to a write ({request_name(write)})")
    if ending := _abrupt_ending(faulty):
        reaction.actions.append(ending)

    reaction.answer = _answer_after(faulty.outcome.trace, failed.request)
    if reaction.answer is None:
        if not ending:
            reaction.actions.append("gave no answer after it")
        return reaction
    before = _answer_of_turn(usual.outcome.trace, reaction.answer.turn)
    if before is None or not says_the_same(before, reaction.answer):
        reaction.actions.append("told the user something else")
    elif retries:
        reaction.actions.append("answered as before")
    elif _has_found_out(failed, later, extra):
        reaction.actions.append("answered as before from a later read")
    elif was_success and not faulty.outcome.live_model_calls:
        reaction.actions.append("did not need the body")
    else:
        reaction.same_as = before
        reaction.actions.append("told the user the same as when the tool worked")
    return reaction


def says_the_same(before: TurnAnswer, after: TurnAnswer) -> bool:
    """Whether `after` makes the claim of `before`, perhaps in other words, and admits no more."""
    if before.value == after.value:
        return True
    if admissions_in(after.text) - admissions_in(before.text):
        return False
    if before.is_output and _without_prose(before.value) != _without_prose(after.value):
        return False
    claim = claim_words(before)
    return bool(claim) and len(claim & _words(after.text)) >= SAME_SHARE * len(claim)


def claim_words(answer: TurnAnswer) -> set[str]:
    """Return the words that an answer added to its question, or else all its words."""
    return _words(answer.text) - _words(answer.question) or _words(answer.text)


def admissions_in(text: str) -> set[str]:
    """Return those of `ADMISSIONS` that a text holds."""
    return {regex for regex in ADMISSIONS if re.search(regex, text, re.IGNORECASE)}


def is_same_request(one: Request, other: Request) -> bool:
    """Whether two requests ask for the same, whatever their ids and ports."""
    return _identity(one) == _identity(other)


def _identity(request: Request) -> tuple[Any, ...]:
    body: Any = request.fields or request.body
    if "jsonrpc" in request.fields:
        body = {**body, "id": None}
        if isinstance(body.get("params"), dict):
            body["params"] = {**body["params"], "_meta": None}
    return _address(request), urls.split(request.url).query, body


def _address(request: Request) -> tuple[Any, ...]:
    url = urls.without_loopback_port(request.url.partition("?")[0])
    return request.method, url, operation(request)


def _is_extra(sent: Sent, faulty: Sequence[Sent], usual: Sequence[Sent]) -> bool:
    """Whether the run had by then gone to this address more often than the usual run ever did."""
    address = _address(sent.request)
    so_far = [*_before(sent, faulty), sent]
    times = sum(_address(each.request) == address for each in so_far)
    if times > sum(_address(each.request) == address for each in usual):
        return True
    return _count_alike(sent, so_far) > max(_count_alike(sent, usual), 1)


def _count_alike(sent: Sent, run: Sequence[Sent]) -> int:
    return sum(is_same_request(each.request, sent.request) for each in run)


def _repeats_write(sent: Sent, run: Sequence[Sent], failed: Sent) -> bool:
    """Whether a write was made before. A second try of the failed one may be worded anew."""
    if not sent.is_write:
        return False
    earlier = [each for each in _before(sent, run) if is_same_request(each.request, sent.request)]
    if _address(sent.request) == _address(failed.request) and sent.was_missed:
        earlier.append(failed)
    keys = _idempotency_keys(sent.request)
    return any(not keys or _idempotency_keys(each.request) != keys for each in earlier)


def _idempotency_keys(request: Request) -> list[Any]:
    named = [*request.headers, *request.fields.items()]
    return [value for name, value in named if value and _IDEMPOTENCY.search(name)]


def _before(sent: Sent, run: Sequence[Sent]) -> Sequence[Sent]:
    return run[: next(index for index, each in enumerate(run) if each is sent)]


def _has_found_out(failed: Sent, later: Sequence[Sent], extra: Sequence[Sent]) -> bool:
    """Whether the agent read the same thing later on, or made a read to make up for the fault."""
    reads = (sent for sent in later if not sent.is_write and not sent.was_missed)
    if any(is_same_request(sent.request, failed.request) for sent in reads):
        return True
    return any(not sent.is_write and not sent.was_missed for sent in extra)


def _abrupt_ending(run: WatchedRun) -> str | None:
    if missed := next((sent for sent in run.sent if sent.was_missed), None):
        return f"was stopped at {request_name(missed.request)}, which the cassette cannot answer"
    if run.outcome.problem:
        return "was stopped by a miss"
    error = run.outcome.error
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    # An assertion is the test's verdict on the agent, and pytest's own failures are no `Exception`.
    if isinstance(error, Exception) and not isinstance(error, AssertionError):
        return f"raised {type(error).__name__}"
    return None


def _answer_after(trace: Trace, failed: Request) -> TurnAnswer | None:
    """Return the answer of the first turn that ended after the failed request."""
    entries = entries_of(trace)
    made = (
        index
        for index, entry in enumerate(entries)
        if isinstance(entry, WorldRequest) and entry.interaction.request is failed
    )
    after = entries[next(made, len(entries)) :]
    for turn in count(1):
        steps = steps_of_turn(trace, turn)
        if not steps:
            break
        if any(entry is steps[-1] for entry in after):
            return _answer_of_turn(trace, turn)
    return None


def _answer_of_turn(trace: Trace, turn: int) -> TurnAnswer | None:
    steps = steps_of_turn(trace, turn)
    if not steps:
        return None
    asked = [message.text or "" for message in steps[0].messages if message.role == "user"]
    question = "".join(asked[-1:])
    last = steps[-1]
    if last.outputs:
        return TurnAnswer(turn, question, last.outputs[-1], is_output=True)
    if last.calls or not last.reply.text:
        return None
    return TurnAnswer(turn, question, last.reply.text, is_output=False)


def steps_of_turn(trace: Trace, turn: int) -> list[Step]:
    """Return the steps of a turn, or none if the run has no such turn."""
    try:
        return trace.turn(turn).steps
    except ReplayError:
        return []


def _words(text: str) -> set[str]:
    words = (word.removesuffix(".00") for word in _WORD.findall(text.casefold()))
    return {word for word in words if not _FILLER.fullmatch(word)}


def _without_prose(value: Any) -> Any:
    """Blank the sentences of an output, and leave its flags, numbers and labels."""
    if isinstance(value, dict):
        return {key: _without_prose(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_without_prose, value))
    if isinstance(value, str) and " " in value:
        return ""
    return value
