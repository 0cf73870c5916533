"""`--replay-bisect`: which of the edits to a case's prompts makes its test fail.

`edits.py` finds the edits and undoes them, and `search.py` chooses the runs. This module joins the
two to a case, and words the result.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field

from replay._cassette.cassette import Cassette
from replay._experiments.edits import Edit, RecordedPrompts, Undoer
from replay._experiments.experiment import (
    LIVE_FROM_CHANGE,
    LIVE_MODEL,
    Observation,
    ObservedCase,
    Outcome,
    Stopped,
    Subject,
    Variation,
    model_calls,
)
from replay._experiments.report import Block, Code, Report, Section, Table, Text, Tone
from replay._experiments.sampling import describe_rate
from replay._experiments.search import OLD, Kept, Search
from replay._matching.normalize import is_for_aws
from replay._playback.player import Decision, GoLive
from replay._settings import Settings
from replay._text import Change, plural, shorten

# About what one culprit takes among 30 edits, as scripts/measure-bisect shows.
_USUAL_RUNS = 100
_MOST_OUTAGES_IN_A_ROW = 3
_NOT_THE_PROMPT = (401, 403, 407, 408, 429)
_MOST_LINES = 6

# What each verdict says, and whether the test fails for it.
_VERDICTS: dict[str, tuple[str, Tone]] = {
    "found": ("{culprits} of {edits} {makes} the test fail", "bad"),
    "unchanged": ("the test passes, and its prompts are those of the cassette", "good"),
    "passes": ("the test passed every time with today's prompt, so re-record it", "good"),
    "no edits": (
        "the test fails, but its prompts, tools and parameters are those of the cassette, so "
        "look at the agent's code or at the test",
        "bad",
    ),
    "old fails": ("the old prompt fails too, so no edit can be blamed", "bad"),
    "no difference": (
        "the evidence is too weak: the test fails at times, but not clearly more often with "
        "today's prompt than with the old one",
        "bad",
    ),
    "unconfirmed": (
        "the evidence is too weak: today's prompt does worse, but fresh runs confirmed no culprit "
        "among {edits}",
        "bad",
    ),
    "stopped": ("stopped before the evidence was enough", "notice"),
    "outage": ("the model could not be asked, so nothing can be told", "bad"),
    "signed": (
        "its model requests are signed for AWS, so they cannot be changed in flight. A Bedrock "
        "API key needs no signature",
        "bad",
    ),
}


@dataclass(slots=True)
class Finding:
    """The result for one case, as JSON values. An edit is shown as its title and signed lines."""

    verdict: str
    edits: int = 0
    runs: int = 0
    calls: int = 0
    culprits: list[list[str]] = field(default_factory=list)
    """The lines that show each set of edits that breaks the test, the smallest set first."""
    smallest: int = 0
    suspects: list[str] = field(default_factory=list)
    rates: list[list[str]] = field(default_factory=list)
    """Rows of a prompt's name and its pass rate."""
    rest_passes: bool | None = None
    error: str = ""
    """How a run that bears out the verdict failed."""

    @property
    def sentence(self) -> str:
        makes = "makes" if self.smallest == 1 else "together make"
        words = _VERDICTS[self.verdict][0]
        return words.format(culprits=self.smallest, edits=plural(self.edits, "edit"), makes=makes)

    @property
    def tone(self) -> Tone:
        return _VERDICTS[self.verdict][1]


class _CannotTell(Exception):
    """The search cannot go on, for a reason that `verdict` names."""

    def __init__(self, verdict: str) -> None:
        self.verdict = verdict


class _Bisection:
    """The runs of one case, with the edits that they have met, numbered in that order."""

    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self._recorded = RecordedPrompts(subject.cassette, subject.settings)
        self._numbers: dict[Edit, int] = {}
        self._shown: list[list[str]] = []
        self._search = Search(self._passes, lambda: len(self._numbers))
        self._errors: dict[Kept | None, str] = {}
        self._last_error = ""
        self._is_signed = False
        self.runs = 0
        self._calls = 0

    def run(self) -> str:
        """Return the verdict. The first run calls no model unless a request has changed."""
        try:
            first = self._run_with_model(None, is_first=True)
            if not self._numbers:
                return "unchanged" if first.passed else "no edits"
            if self._is_signed:
                return "signed"
            return self._search.run()
        except _CannotTell as reason:
            return reason.verdict

    def finding(self, verdict: str) -> Finding:
        """Return all that is known, under `verdict`. A confirmed culprit outlasts a stop."""
        search = self._search
        culprits = sorted(search.culprits, key=len)
        found = Finding(verdict, len(self._numbers), self.runs, self._calls)
        found.suspects = self._lines(search.suspects)
        found.rates = self._rates(culprits)
        if culprits:
            found.verdict = "found"
            found.culprits = list(map(self._lines, culprits))
            found.smallest = len(culprits[0])
            found.rest_passes = search.rest_passes
            found.error = self._errors.get(culprits[0], "")
        elif verdict == "old fails":
            found.error = self._errors.get(OLD, "")
        elif found.tone == "bad":
            found.error = self._last_error
        return found

    def _passes(self, kept: Kept | None) -> bool:
        return self._run_with_model(kept).passed

    def _run_with_model(self, kept: Kept | None, *, is_first: bool = False) -> Outcome:
        """Run until a run says something of the prompt, which one that found no model does not."""
        for _ in range(_MOST_OUTAGES_IN_A_ROW):
            outcome = self._run(kept, is_first)
            outage = _outage(outcome)
            if outage is None:
                if not outcome.passed:
                    self._errors[kept] = self._last_error = _first_line(outcome)
                return outcome
            self._last_error = outage
        raise _CannotTell("outage")

    def _run(self, kept: Kept | None, is_first: bool) -> Outcome:
        def undoes(edit: Edit) -> bool:
            number = self._numbers.setdefault(edit, len(self._numbers))
            return kept is not None and number not in kept

        undoer = Undoer(self._recorded, undoes)

        def vary(decision: Decision) -> Decision:
            if isinstance(decision, GoLive) and decision.lane == "model":
                self._is_signed |= is_for_aws(decision.send_instead or decision.request)
            return undoer.vary(decision)

        outcome = self._subject.run(Variation(LIVE_FROM_CHANGE if is_first else LIVE_MODEL, vary))
        self.runs += 1
        self._calls += len(outcome.live_model_calls)
        for edit in list(self._numbers)[len(self._shown) :]:
            self._shown.append(_show(edit, outcome.redact))
        return outcome

    def _lines(self, edits: Kept) -> list[str]:
        return [line for number in sorted(edits) for line in self._shown[number]]

    def _rates(self, culprits: Sequence[Kept]) -> list[list[str]]:
        named: list[tuple[str, Kept | None]] = [("the old prompt", OLD)]
        for number, edits in enumerate(culprits, 1):
            name = "the culprit" if len(culprits) == 1 else f"culprit {number}"
            named.append((f"the old prompt with {name}", edits))
        if suspects := self._search.suspects:
            named.append(("the old prompt with the suspect", suspects))
        named.append(("today's prompt", None))
        if self._search.rest is not None:
            them = "the culprit" if len(culprits) == 1 else "the culprits"
            named.append((f"today's prompt without {them}", self._search.rest))
        tallies = self._search.tallies
        return [
            [name, describe_rate(tallies[kept].passed, tallies[kept].total)]
            for name, kept in named
            if tallies[kept].total
        ]


def estimate(cassette: Cassette, settings: Settings) -> int:
    """Return about how many model calls a case takes, if an edit has broken it."""
    return _USUAL_RUNS * model_calls(cassette)


def investigate(subject: Subject) -> Iterator[Observation]:
    """Yield the one finding of a case, which is partial if the session stops."""
    bisection = _Bisection(subject)
    try:
        verdict = bisection.run()
    except Stopped:
        if bisection.runs:
            yield _observe(bisection.finding("stopped"))
        raise
    yield _observe(bisection.finding(verdict))


def report(cases: Sequence[ObservedCase]) -> Report:
    """Word each case's finding. Those whose prompts are unchanged are only counted."""
    if not cases:
        return Report(
            "bisect: no case took part. It needs a test with agent_run or @pytest.mark.replay that "
            "has a cassette, and is neither pinned nor marked xfail."
        )
    findings = [(case.test, Finding(**seen.facts)) for case in cases for seen in case.observations]
    sections = [
        Section(f"{test}: {finding.sentence}", list(_blocks(finding)), finding.tone)
        for test, finding in findings
        if finding.verdict != "unchanged"
    ]
    found = sum(finding.verdict == "found" for _, finding in findings)
    headline = f"bisect: a culprit found in {found} of {plural(len(cases), 'case')}"
    if unchanged := len(findings) - len(sections):
        headline += f"; {unchanged} passed with no prompt changed"
    return Report(headline, sections)


def _observe(finding: Finding) -> Observation:
    facts = asdict(finding)
    if finding.tone != "bad":
        return Observation(facts)
    lines = [f"--replay-bisect: {finding.sentence}.", *next(iter(finding.culprits), [])]
    return Observation(facts, "\n".join(lines))


def _blocks(finding: Finding) -> Iterator[Block]:
    for number, lines in enumerate(finding.culprits, 1):
        if number > 1:
            yield Text(f"Culprit {number} also makes it fail, without any other:")
        yield Code(lines, "diff")
    if finding.suspects:
        yield Text("The suspect, which is not confirmed:")
        yield Code(finding.suspects, "diff")
    if finding.rates:
        yield Text("Pass rates:")
        yield Table(["the model was sent", "runs"], finding.rates)
    if finding.culprits and finding.rest_passes is False:
        yield Text("Undoing this is not enough: today's other edits make the test fail as well.")
    elif finding.culprits and finding.rest_passes is None:
        yield Text("The runs do not show whether undoing this is enough.")
    if finding.error:
        yield Text(f"A run failed with: {finding.error}")
    yield Text(f"It took {plural(finding.runs, 'run')} and {plural(finding.calls, 'model call')}.")


def _show(edit: Edit, redact: Callable[[str], str]) -> list[str]:
    change = Change(0, tuple(map(redact, edit.removed)), tuple(map(redact, edit.added)))
    return [shorten(redact(edit.title), 160), *change.shown(_MOST_LINES)]


def _outage(outcome: Outcome) -> str | None:
    """Describe the failure of a run whose last model call failed for want of a server or a key."""
    calls = outcome.live_model_calls
    if outcome.passed or not calls:
        return None
    response = calls[-1].response
    if response is None:
        return "a model request that got no response"
    if response.status in _NOT_THE_PROMPT or response.status >= 500:
        return f"status {response.status} from the model"
    return None


def _first_line(outcome: Outcome) -> str:
    error = outcome.problem or outcome.error
    text = outcome.failure or ""
    if error:
        text = outcome.redact(f"{type(error).__name__}: {error}")
    return shorten(text.strip().partition("\n")[0], 200)
