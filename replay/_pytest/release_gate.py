"""The release gate: the checklist that `--replay-gate` holds a session to."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

from replay._cassette import files, paths
from replay._errors import ReplayError
from replay._interaction import urls
from replay._pytest.case_result import CaseResult
from replay._pytest.collection import CollectedTests, without_xdist_group
from replay._pytest.results import Results
from replay._pytest.sources import read_source
from replay._reports.suite import GateItem

_OUTCOME_PHRASES = {
    "xfailed": "is expected to fail",
    "skipped": "was skipped",
    "not run": "did not run",
}


def check(results: Results, collected: CollectedTests, root: Path) -> list[GateItem]:
    """Return the five items of the checklist, each with the tests or cassettes at fault."""
    cases = results.cases
    passing = [case for case in cases if results.passed(case.test)]
    return [
        _item("every case passes, and none is skipped", _not_passing(results, collected)),
        _item("every case checks the trace of tool calls", _unchecked(passing)),
        _item("there is a happy path, and a case that needs no tool", _missing_kinds(passing)),
        _item("every bug has a passing test", _open_bugs(results, collected, root)),
        _item("no case depends on anything live", _live(results), remarks=_unwatched(results)),
    ]


def coverage(cases: Sequence[CaseResult]) -> dict[str, int]:
    """Return each tool that was offered to the model, with the number of cases that call it."""
    offered = {name for case in cases for name in case.review.offered_tools}
    calls = Counter(name for case in cases for name in case.review.called_tools)
    return {name: calls[name] for name in sorted(offered)}


def _item(title: str, faults: Iterable[str], remarks: Iterable[str] = ()) -> GateItem:
    found = list(faults)
    return GateItem(title, not found, found, list(remarks))


def _not_passing(results: Results, collected: CollectedTests) -> Iterator[str]:
    ran = {case.test for case in results.cases}
    if not ran:
        yield "no case ran: a case uses agent_run or @pytest.mark.replay"
    deselected = set(collected.deselected)
    renamed = set(map(without_xdist_group, ran))
    for test in sorted(ran.union(collected.cases) - renamed):
        if test in deselected and test not in results.outcomes:
            yield f"{test}: was deselected"
        elif not results.passed(test):
            outcome = results.outcomes.get(test, "not run")
            yield f"{test}: {_OUTCOME_PHRASES.get(outcome, outcome)}"
    for collector in sorted(set(collected.unread_cases)):
        yield f"{collector}: was skipped or could not be collected"


def _unchecked(passing: Sequence[CaseResult]) -> Iterator[str]:
    for case in passing:
        uses: Collection[str] = case.review.trace_uses
        if "checked" in uses:
            continue
        if "warned" in uses:
            yield f"{case.test}: each of its assertions gave a warning, and so proves little"
        else:
            yield f"{case.test}: never looked at the tool calls"


def _missing_kinds(passing: Sequence[CaseResult]) -> Iterator[str]:
    if not any(case.review.called_tools and not case.review.bug for case in passing):
        yield "no happy path: a passing case that calls a tool and is not from a bug"
    if not any("proved no tools" in case.review.trace_uses for case in passing):
        yield "no passing case has assert_no_tools()"


def _open_bugs(results: Results, collected: CollectedTests, root: Path) -> Iterator[str]:
    """Yield the bugs whose tests do not pass, then the bugs' cassettes that have no test."""
    bugs = collected.bugs | {
        case.test: case.review.bug for case in results.cases if case.review.bug
    }
    renamed = set(map(without_xdist_group, results.outcomes))
    for test, bug in sorted(bugs.items()):
        if not results.passed(test) and test not in renamed:
            yield f"{test}: does not pass ({bug})"

    folder = root / paths.CASSETTES_FOLDER
    if not folder.is_dir():
        return
    tested: set[str | None] = set()
    for test, result in results.by_test.items():
        if results.passed(test) or test in bugs:
            tested.update([result.cassette, *result.other_cassettes])
    for path in sorted(files.find_cassettes([folder])):
        if str(path) not in tested:
            yield from _untested_bug(path)


def _untested_bug(path: Path) -> Iterator[str]:
    """Yield the fault of a cassette that no passing test uses, if the cassette is from a bug."""
    if path.suffix.lower() not in (".json", ".msgpack"):
        return
    # A search of the bytes spares loading most files. Without its NULs, UTF-16 reads as ASCII.
    data = read_source(path).replace(b"\0", b"")
    if b"production" not in data and b"bug" not in data:
        return
    name = paths.display_path(path)
    try:
        origin = files.load(path).origin
    except ReplayError:
        yield f"{name}: cannot be read, and may be from a bug"
        return
    if origin.bug or origin.source == "production":
        yield f"{name}: no passing test uses it ({origin.bug or 'production'})"


def _live(results: Results) -> Iterator[str]:
    for case in results.cases:
        hosts = set(case.review.marker_hosts).difference(case.escapes.allowed_hosts)
        yield from _may_reach(case.test, sorted(hosts))
    for test, source, escapes in results.escapes():
        culprit = _culprit(test, source)
        yield from _may_reach(culprit, escapes.allowed_hosts)
        if escapes.live:
            yield f"{culprit}: sent live {', '.join(escapes.live)}"


def _may_reach(culprit: str, hosts: Iterable[str]) -> Iterator[str]:
    if remote := [host for host in hosts if not urls.is_loopback(host)]:
        yield f"{culprit}: may reach {', '.join(remote)} (allow_hosts)"


def _unwatched(results: Results) -> Iterator[str]:
    for test, source, escapes in results.escapes():
        if escapes.unwatched:
            yield f"{_culprit(test, source)}: used {', '.join(escapes.unwatched)}, unrecorded"


def _culprit(test: str, source: str | None) -> str:
    return f"{test}, through {source}" if source else test
