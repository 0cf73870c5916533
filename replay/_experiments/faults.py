"""`--replay-faults`: fail each recorded world request in turn, and see what the agent does.

A first run with no fault shows what the agent usually does. Each later run fails one request
once, so that a retry gets the recording. The model is live from the first request that differs.
"""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from replay._cassette.cassette import Cassette
from replay._diff.endpoints import request_name
from replay._experiments.experiment import (
    LIVE_FROM_CHANGE,
    NotApplicable,
    Observation,
    ObservedCase,
    Subject,
    Variation,
)
from replay._experiments.fault_kinds import Fault, faults_for
from replay._experiments.fault_tests import Finding, write_test
from replay._experiments.reactions import Sent, WatchedRun, is_same_request, judge
from replay._experiments.report import Block, Code, Report, Section, Table, Text, Tone
from replay._interaction import urls
from replay._interaction.messages import Failure, Interaction, Request
from replay._matching import classify, mcp
from replay._matching.classify import Reads
from replay._playback.player import Decision, GoLive, Miss, Replay, UseStub
from replay._settings import Settings
from replay._text import plural, shorten


def estimate(cassette: Cassette, settings: Settings) -> int:
    """Count the model requests after each world request, once for each of its faults."""
    total = 0
    model_calls_after = 0
    for interaction in reversed(cassette.interactions):
        if not interaction.spare:
            model_calls_after += interaction.lane == "model"
            total += len(faults_for(interaction)) * model_calls_after
    return total


def investigate(subject: Subject) -> Iterator[Observation]:
    """Run the case as it is, and then once for each fault of each request."""
    if not any(map(faults_for, subject.cassette.interactions)):
        raise NotApplicable("its cassette has no world request to fail")
    watcher = _Watcher(subject.settings)
    usual = watcher.watch(subject)
    if not usual.outcome.passed:
        yield Observation({}, f"The test fails with no fault.\n\n{usual.outcome.failure}")
        return
    for position, sent in enumerate(usual.sent):
        if sent.recorded is None or watcher.phases[position] == "teardown":
            continue
        for fault in faults_for(sent.recorded):
            yield _try(subject, usual, position, fault, watcher.phases[position])


def _try(
    subject: Subject, usual: WatchedRun, position: int, fault: Fault, phase: str
) -> Observation:
    target = usual.sent[position]
    assert target.recorded
    twins = sum(sent.recorded == target.recorded for sent in usual.sent[:position])
    breaker = _Breaker(subject.settings, target.recorded, twins, fault)
    faulty = breaker.watch(subject)
    redact = faulty.outcome.redact
    name = request_name(target.request)
    same_name = [sent for sent in usual.sent if request_name(sent.request) == name]
    if len(same_name) > 1:
        name += f" #{[sent is target for sent in same_name].index(True) + 1}"
    facts: dict[str, Any] = {"request": name, "fault": fault.name}
    if breaker.failed is None:
        return Observation({**facts, "did": "did not make the request this time"})
    reaction = judge(usual, faulty, breaker.failed, was_success=fault.is_empty)
    facts["did"] = ", ".join(reaction.actions)
    facts["was_stopped"] = faulty.outcome.problem is not None
    if reaction.answer:
        facts["answer"] = shorten(redact(reaction.answer.text), 200)
    if not (reaction.repeated_write or reaction.same_as):
        return Observation(facts)
    finding = Finding(usual, position, name, fault, reaction, is_in_setup=phase == "setup")
    facts["test_name"], facts["test"] = write_test(subject, finding)
    facts["has_blank"] = finding.has_blank
    facts["command"] = subject.record_command(facts["test_name"])
    return Observation(facts, f"After {fault.name} from {name}, the agent {facts['did']}.")


class _Watcher:
    """A `vary` that notes each of the agent's requests to the world, and changes none."""

    def __init__(self, settings: Settings) -> None:
        self._reads = Reads(settings.reads, urls.Hosts(settings.hosts))
        self._sent: list[Sent] = []
        # For each request, "setup", "call" or "teardown".
        self.phases: list[str] = []

    def watch(self, subject: Subject) -> WatchedRun:
        return WatchedRun(subject.run(Variation(LIVE_FROM_CHANGE, self.vary)), self._sent)

    def vary(self, decision: Decision) -> Decision:
        match decision:
            case Replay(Interaction(request, lane="world"), recorded):
                self._note(request, recorded)
            case UseStub(request) | GoLive(request, "world"):
                self._note(request)
            case Miss(live) if live.lane == "world":
                self._note(live.request, was_missed=True)
        return decision

    def _note(
        self, request: Request, recorded: Interaction | None = None, *, was_missed: bool = False
    ) -> None:
        if classify.background_kind(request):
            return
        self._sent.append(Sent(request, not self._reads.includes(request), recorded, was_missed))
        # pytest documents this variable as the test's id, and then its phase in brackets.
        self.phases.append(os.environ.get("PYTEST_CURRENT_TEST", "").rpartition("(")[2][:-1])


class _Breaker(_Watcher):
    """A `vary` that fails the request for one recording, after `twins` others like it."""

    def __init__(self, settings: Settings, target: Interaction, twins: int, fault: Fault) -> None:
        super().__init__(settings)
        self.failed: Sent | None = None
        self._target = target
        self._twins = twins
        self._fault = fault
        # The answer that the failed request would have had. The player counts it as played.
        self._withheld: Interaction | None = None

    def vary(self, decision: Decision) -> Decision:
        if isinstance(decision, Miss) and (retried := self._retry(decision.live.request)):
            decision = Replay(retried, self._target)
        decision = super().vary(decision)
        if self.failed or not isinstance(decision, Replay) or decision.recorded != self._target:
            return decision
        if self._twins:
            self._twins -= 1
            return decision
        self.failed = self._sent[-1]
        self._withheld = decision.interaction
        request = decision.interaction.request
        outcome = self._fault.outcome(request)
        if isinstance(outcome, Failure):
            return Replay(Interaction(request, None, outcome))
        return Replay(Interaction(request, outcome))

    def _retry(self, request: Request) -> Interaction | None:
        withheld = self._withheld
        if withheld is None or not is_same_request(request, withheld.request):
            return None
        assert withheld.response
        self._withheld = None
        response = mcp.with_live_ids(withheld.response, withheld.request, request)
        return replace(withheld, request=request, response=response)


def report(cases: Sequence[ObservedCase]) -> Report:
    """List what the agent did after each fault, and then each finding with its test."""
    tables = []
    findings = []
    tried = 0
    stopped = 0
    for case in cases:
        faults = [observation.facts for observation in case.observations if observation.facts]
        tried += len(faults)
        stopped += sum(facts.get("was_stopped", False) for facts in faults)
        findings += [_finding_section(case.test, facts) for facts in faults if "test" in facts]
        if faults or case.stopped:
            tables.append(_case_section(case, faults))
        elif case.observations:
            tables.append(Section(case.test, [Text("It fails with no fault, so none was tried.")]))
    headline = f"{plural(len(findings), 'finding')} from {plural(tried, 'fault')}."
    if stopped:
        headline += (
            f" A miss cut {plural(stopped, 'run')} short. To see the rest, stub what the agent "
            "asked for."
        )
    return Report(headline, [*tables, *findings])


def _case_section(case: ObservedCase, faults: Sequence[dict[str, Any]]) -> Section:
    blocks: list[Block] = []
    if faults:
        rows = [[facts["request"], facts["fault"], _reaction(facts)] for facts in faults]
        blocks.append(Table(["request", "got", "the agent"], rows))
    if case.stopped:
        blocks.append(Text("It was stopped with faults still to try."))
    tone: Tone = "good"
    if any("test" in facts for facts in faults):
        tone = "bad"
    elif case.stopped or any(facts.get("was_stopped") for facts in faults):
        tone = "notice"
    return Section(case.test, blocks, tone)


def _reaction(facts: dict[str, Any]) -> str:
    if "answer" in facts and "test" not in facts:
        return f'{facts["did"]}: "{shorten(facts["answer"], 60)}"'
    return str(facts["did"])


def _finding_section(test: str, facts: dict[str, Any]) -> Section:
    blocks: list[Block] = []
    if "answer" in facts:
        blocks.append(Text(f'It said: "{facts["answer"]}"'))
    file, separator, name = test.partition("::")
    scope = (file + separator + name.partition("[")[0]).rpartition("::")[0]
    until = "the agent is mended"
    if facts["has_blank"]:
        until = "you put an assertion on the output in place of its last statement"
    blocks += [
        Text(f"Paste this into {scope}. It fails until {until}."),
        Code(facts["test"].split("\n"), "python"),
        Text("Then record it, which sends nothing to the backend:"),
        Code([facts["command"]], "sh"),
    ]
    heading = f"After {facts['fault']} from {facts['request']}, the agent {facts['did']}"
    return Section(heading, blocks, "bad")
