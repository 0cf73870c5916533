"""The checklist for promoting a prompt."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from replay._cassette import files, paths
from replay._errors import ReplayError
from replay._interaction import urls
from replay._pytest import options
from replay._pytest.collection import CollectedTests
from replay._pytest.results import CaseResult, Results
from replay._reports.suite import GateItem

_OUTCOMES = {"xfailed": "is expected to fail", "skipped": "was skipped", "not run": "did not run"}


def check(results: Results, census: CollectedTests, root: Path) -> list[GateItem]:
    cases = results.cases
    passing = [case for case in cases if results.passed(case.test)]
    unchecked = [
        f"{case.test}: never looked at the tool calls"
        for case in passing
        if "checked" not in case.uses
    ]
    live = [
        f"{case.test}: may reach {', '.join(hosts)} (allow_hosts)"
        for case in cases
        if (hosts := [host for host in case.live_hosts if not urls.is_loopback(host)])
    ]
    unseen = [
        f"{case.test}: used {', '.join(case.unseen)}, unrecorded" for case in cases if case.unseen
    ]
    return [
        _item("every case passes, and none is skipped", list(_not_passing(results, census))),
        _item("every case checks the trace of tool calls", unchecked),
        _item(
            "there is a happy path, and a case that needs no tool", list(_missing_kinds(passing))
        ),
        _item("every bug has a passing test", list(_open_bugs(results, census, root))),
        _item("no case depends on anything live", live, unseen),
    ]


def coverage(cases: Sequence[CaseResult]) -> dict[str, int]:
    calls = Counter(name for case in cases for name in case.called)
    return {name: calls[name] for name in sorted({name for case in cases for name in case.offered})}


def _item(title: str, faults: list[str], remarks: Sequence[str] = ()) -> GateItem:
    return GateItem(title, not faults, faults, remarks)


def _not_passing(results: Results, census: CollectedTests) -> Iterator[str]:
    ran = {case.test for case in results.cases}
    if not ran:
        yield "no case ran: a case uses agent_run or @pytest.mark.replay"
    deselected = set(census.deselected)
    renamed = {test.rpartition("@")[0] for test in ran}
    for test in sorted(ran.union(census.cases) - renamed):
        if not results.passed(test):
            outcome = results.outcomes.get(
                test, "was deselected" if test in deselected else "not run"
            )
            yield f"{test}: {_OUTCOMES.get(outcome, outcome)}"
    for collector in sorted(set(census.unread_cases)):
        yield f"{collector}: was skipped or could not be collected"


def _missing_kinds(passing: Sequence[CaseResult]) -> Iterator[str]:
    if not any(case.called and not case.bug for case in passing):
        yield "no happy path: a passing case that calls a tool and is not from a bug"
    if not any("proved no tools" in case.uses for case in passing):
        yield "no passing case has assert_no_tools()"


def _open_bugs(results: Results, census: CollectedTests, root: Path) -> Iterator[str]:
    marked = census.bugs | {case.test: case.bug for case in results.cases if case.bug}
    renamed = {test.rpartition("@")[0] for test in results.outcomes}
    for test, bug in sorted(marked.items()):
        if not results.passed(test) and test not in renamed:
            yield f"{test}: does not pass ({bug})"
    tested = {
        cassette
        for test, facts in results.facts.items()
        if results.passed(test) or test in marked
        for cassette in (facts.cassette, *facts.other_cassettes)
    }
    folder = root / paths.CASSETTES_FOLDER
    for path in sorted(files.find_cassettes([folder])) if folder.is_dir() else ():
        if str(path) not in tested and (fault := _untested(path)):
            yield f"{paths.display_path(path)}: {fault}"


def _untested(path: Path) -> str | None:
    data = options.read_source(path).replace(b"\0", b"")
    if path.suffix not in (".json", ".msgpack") or not (b"production" in data or b"bug" in data):
        return None
    try:
        origin = files.load(path).origin
    except ReplayError:
        return "cannot be read, and may be from a bug"
    if origin.bug or origin.source == "production":
        return f"no passing test uses it ({origin.bug or 'production'})"
    return None
