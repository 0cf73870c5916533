"""`--replay-verify`: whether the real backend still answers reads as the cassettes say."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict

from replay._cassette.cassette import Cassette
from replay._experiments.experiment import OFFLINE, Observation, ObservedCase, Subject, Variation
from replay._experiments.live_reads import Check, LiveReads, Verdict
from replay._experiments.report import Block, Report, Section, Text, Tone
from replay._settings import Settings
from replay._text import plural

# From the worst to the best, each with its words in a heading and its tone.
_VERDICTS: dict[Verdict, tuple[str, Tone]] = {
    "drift": ("drifted", "bad"),
    "no answer": ("got no answer", "bad"),
    "not checked": ("not checked", "notice"),
    "same": ("as recorded", "good"),
}
_MOST_TESTS = 3


def estimate(cassette: Cassette, settings: Settings) -> int:
    """Return 0, since the model is replayed."""
    return 0


def investigate(subject: Subject) -> Iterator[Observation]:
    """Replay the case once, sending each of its reads to the backend as well."""
    reads = LiveReads(subject.cassette, subject.settings)
    outcome = subject.run(Variation(OFFLINE, reads.vary))
    failures = set()
    for check in reads.checks:
        failure = f"{check.endpoint}: {'; '.join(check.reasons)}."
        if _VERDICTS[check.verdict][1] == "bad" and failure not in failures:
            failures.add(failure)
            yield Observation(asdict(check), failure)
        else:
            yield Observation(asdict(check))
    if not outcome.passed:
        yield Observation({}, outcome.failure)


def report(cases: Sequence[ObservedCase]) -> Report:
    """Group the reads of all cases by endpoint, the worst first."""
    by_endpoint: dict[str, list[tuple[str, Check]]] = defaultdict(list)
    failed = []
    for case in cases:
        for observation in case.observations:
            if observation.facts:
                check = Check(**observation.facts)
                by_endpoint[check.endpoint].append((case.test, check))
            else:
                failed.append(case.test)
    sections = [_section(endpoint, by_endpoint[endpoint]) for endpoint in sorted(by_endpoint)]
    sections.sort(key=lambda section: ("bad", "notice", "good").index(section.tone))
    if failed:
        text = f"Reads after the failure were not checked: {_listed(failed)}"
        sections.append(Section(f"{plural(len(failed), 'case')} failed at replay", [Text(text)]))
    checks = [check for group in by_endpoint.values() for _, check in group]
    if not checks:
        return Report("No case replayed a read, so nothing was verified.", sections)
    totals = f"{plural(len(checks), 'read')} of {plural(len(by_endpoint), 'endpoint')}"
    return Report(f"{totals}: {_tally(checks)}.", sections)


def _section(endpoint: str, group: Sequence[tuple[str, Check]]) -> Section:
    tests_by_line: dict[str, list[str]] = defaultdict(list)
    for test, check in group:
        for reason in check.reasons:
            tests_by_line[f"{check.verdict}: {reason}"].append(test)
    blocks: list[Block] = [
        Text(f"{line} ({_listed(tests)})") for line, tests in tests_by_line.items()
    ]
    notes = dict.fromkeys(note for _, check in group for note in check.notes)
    blocks += [Text(f"note: {note}") for note in notes]
    checks = [check for _, check in group]
    verdicts = {check.verdict for check in checks}
    tone = next(tone for verdict, (_, tone) in _VERDICTS.items() if verdict in verdicts)
    return Section(f"{endpoint}: {_tally(checks)}", blocks, tone)


def _tally(checks: Sequence[Check]) -> str:
    counts = Counter(check.verdict for check in checks)
    found = (verdict for verdict in _VERDICTS if counts[verdict])
    return ", ".join(f"{counts[verdict]:,} {_VERDICTS[verdict][0]}" for verdict in found)


def _listed(tests: Sequence[str]) -> str:
    names = list(dict.fromkeys(tests))
    if len(names) > _MOST_TESTS:
        names[_MOST_TESTS:] = [f"and {len(names) - _MOST_TESTS:,} more"]
    return ", ".join(names)
