"""The outcomes of a trial's turns, grouped, as a report and as JSON."""

import hashlib
import os
import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, get_args

from replay._experiments.experiment import ObservedCase
from replay._experiments.report import Block, Code, Report, Section, Table, Text, Tone
from replay._text import plural, shorten

Status = Literal["same", "changed", "error", "left out"]

_TONES: dict[Status, Tone] = {
    "same": "good",
    "changed": "bad",
    "error": "bad",
    "left out": "notice",
}
_MOST_IN_HEADLINE = 6
_LONGEST_STEM = 50


@dataclass(frozen=True, slots=True)
class Verdict:
    """How one run of a turn compares with production."""

    status: Status
    outcome: str
    """The phrase that follows a count of such turns."""
    details: Sequence[str] = ()

    @property
    def is_comparison(self) -> bool:
        """Whether the run told anything of the agent's behaviour."""
        return self.status in ("same", "changed")


SAME = Verdict("same", "the same")


@dataclass(frozen=True, slots=True)
class TriedTurn:
    """A capture, with what came of trying it."""

    store: str
    path: str
    agent: str
    id: str | None
    input: str
    called: Sequence[str]
    """The tools that production called."""
    verdict: Verdict
    control: Verdict | None = None

    @property
    def file(self) -> str:
        """The capture's file or URL, as a command takes it."""
        file = f"{self.store.rstrip('/')}/{self.path}"
        if file.startswith("-"):
            return os.path.join(os.curdir, file)
        return file

    def promote_command(self) -> str:
        """Return the command that makes a test of this turn, which asserts production's calls."""
        words = re.findall(r"[a-z0-9]+", self.verdict.outcome.lower().removeprefix("now "))
        stem = "_".join(words)[:_LONGEST_STEM].rstrip("_")
        mark = hashlib.sha256(os.fsencode(self.path)).hexdigest()[:6]
        command = ["replay", "promote", self.file, "--name", f"{stem}_{mark}"]
        command += ["--agent", self.agent]
        for tool in self.called:
            command += ["--expect-call", tool]
        return shlex.join(command)


def report(cases: Sequence[ObservedCase]) -> Report:
    """Return the groups of outcomes, each with an example and the command that promotes it."""
    turns = _turns(cases)
    groups = _groups(turns)
    counts = [_heading(group) for group in groups[:_MOST_IN_HEADLINE]]
    if rest := sum(map(len, groups[_MOST_IN_HEADLINE:])):
        counts.append(f"{rest:,} in other groups")
    if unreached := len(cases) - len(turns):
        counts.append(f"{unreached:,} not tried")
    headline = f"trial of {plural(len(cases), 'capture')}: {'; '.join(counts) or 'none was tried'}"
    sections = list(map(_section, groups))
    if any(turn.control for turn in turns):
        sections.append(_control_section(turns))
    return Report(headline, sections)


def document(cases: Sequence[ObservedCase]) -> dict[str, Any]:
    """Return what `report` says, with every capture's file, for a program."""
    turns = _turns(cases)
    statuses = Counter(turn.verdict.status for turn in turns)
    control = None
    if controls := [turn.control for turn in turns if turn.control]:
        control = {
            "same": sum(each.status == "same" for each in controls),
            "changed": sum(each.status == "changed" for each in controls),
            "outcomes": dict(Counter(each.outcome for each in controls).most_common()),
        }
    return {
        "behaviour_changed": bool(statuses["changed"]),
        "same": statuses["same"],
        "changed": statuses["changed"],
        "errors": statuses["error"],
        "groups": list(map(_group_document, _groups(turns))),
        "control": control,
    }


def _turns(cases: Sequence[ObservedCase]) -> list[TriedTurn]:
    turns = []
    for case in (case for case in cases if case.observations):
        facts, *control = (observation.facts for observation in case.observations)
        turn = TriedTurn(**{**facts, "verdict": Verdict(**facts["verdict"])})
        if control:
            turn = replace(turn, control=Verdict(**control[0]))
        turns.append(turn)
    return turns


def _groups(turns: Sequence[TriedTurn]) -> list[list[TriedTurn]]:
    """Group the turns: the same ones first, then changes by size. An example leads each group."""
    groups: dict[tuple[str, ...], list[TriedTurn]] = defaultdict(list)
    # The best example is a turn that the old prompt still gets right.
    for turn in sorted(
        turns, key=lambda turn: not (turn.control and turn.control.status == "same")
    ):
        verdict = turn.verdict
        cause = verdict.details[:1] if verdict.status == "error" else ()
        groups[verdict.outcome, *cause].append(turn)

    def rank(group: list[TriedTurn]) -> tuple[int, int]:
        return get_args(Status).index(group[0].verdict.status), -len(group)

    return sorted(groups.values(), key=rank)


def _heading(group: Sequence[TriedTurn]) -> str:
    return f"{len(group):,} {group[0].verdict.outcome}"


def _section(group: Sequence[TriedTurn]) -> Section:
    example = group[0]
    verdict = example.verdict
    name = shorten(example.id or example.path, 80)
    blocks: list[Block] = [Text(f"For example {name}: {example.input}".removesuffix(": "))]
    if verdict.details:
        blocks.append(Code(verdict.details))
    if verdict.is_comparison:
        blocks += [Text("To make it a test:"), Code([example.promote_command()], "sh")]
    else:
        blocks += [Text("To read it:"), Code([shlex.join(["replay", "show", example.file])], "sh")]
    return Section(_heading(group), blocks, _TONES[verdict.status])


def _control_section(turns: Sequence[TriedTurn]) -> Section:
    """Set the outcomes of the two prompts side by side, over the turns that both were tried on."""
    controlled = [(turn.verdict, turn.control) for turn in turns if turn.control]
    pairs = [(new, old) for new, old in controlled if old.is_comparison]
    with_new = Counter(new.outcome for new, _ in pairs)
    with_old = Counter(old.outcome for _, old in pairs)
    noise = len(pairs) - with_old[SAME.outcome]
    changed = len(pairs) - with_new[SAME.outcome]
    heading = (
        f"control: with the old prompt asked again, {noise:,} of {len(pairs):,} differ from "
        f"production, against {changed:,} with today's"
    )
    rows = [
        [outcome, f"{with_new[outcome]:,}", f"{with_old[outcome]:,}"]
        for outcome, _ in (with_new + with_old).most_common()
    ]
    blocks: list[Block] = [
        Table(["outcome", "today's prompt", "old prompt"], rows),
        Text("What the old prompt changes too is the model's own noise, or comes from the code."),
    ]
    if not pairs:
        heading = "control: the old prompt could not be asked again"
        blocks = []
    if failed := [old for _, old in controlled if not old.is_comparison]:
        blocks.append(Text(f"{plural(len(failed), 'control')} could not be tried. For example:"))
        blocks.append(Code(failed[0].details or [failed[0].outcome]))
    return Section(heading, blocks)


def _group_document(group: Sequence[TriedTurn]) -> dict[str, Any]:
    example = group[0]
    return {
        "outcome": example.verdict.outcome,
        "status": example.verdict.status,
        "count": len(group),
        "example": {
            "file": example.file,
            "id": example.id,
            "input": example.input,
            "details": list(example.verdict.details),
        },
        "promote": example.promote_command(),
        "files": sorted(turn.file for turn in group),
    }
