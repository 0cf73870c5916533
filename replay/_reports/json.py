"""What `replay show --json` and `replay diff --json` print."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from replay._cassette.cassette import Origin
from replay._cassette.last_run import SuiteStatus
from replay._cassette.view import CassetteView
from replay._diff.causes import Cause
from replay._diff.compare import CassetteDiff
from replay._diff.grouping import shared_causes
from replay._reports.event_details import full_text, reasoning_of, timing_of
from replay._trace.steps import ToolCall, WorldRequest
from replay._trace.timeline import TimelineEvent
from replay._trace.trace import Trace, events_of

Document = dict[str, Any]


def cassette_document(name: str, view: CassetteView) -> Document:
    """Describe a cassette: its origin, the facts of its trace, and its timeline."""
    trace = view.trace
    return {
        "file": name,
        "revision": view.revision,
        "origin": _origin(view.origin),
        "tool_calls": list(map(_call, trace.tool_calls)),
        "hosted_calls": list(map(_call, trace.hosted_calls)),
        "final_text": trace.final_text,
        "output": trace.output,
        "usage": asdict(trace.usage),
        "requests": list(map(_request, trace.requests)),
        "spares": view.spares,
        "timeline": list(map(_event, events_of(trace))),
    }


def diffs_document(diffs: Sequence[CassetteDiff], status: SuiteStatus | None = None) -> Document:
    """Describe how each cassette changed, the causes that they share, and how the tests stand."""
    document = {
        "behaviour_changed": any(cassette.behaviour_changed for cassette in diffs),
        "cassettes": list(map(_diff, diffs)),
        "causes": [_cause(cause, names) for cause, names in shared_causes(diffs)],
    }
    if status:
        document["tests"] = {
            "known_to_pass": not (status.failed or status.doubt),
            "failed": [{"test": each.test, "stale": each.is_stale} for each in status.failed],
        }
    return document


def _cause(cause: Cause, cassettes: list[str]) -> Document:
    fields = ("kind", "subject", "removed", "added", "line")
    return {name: getattr(cause, name) for name in fields} | {"cassettes": cassettes}


def _diff(cassette: CassetteDiff) -> Document:
    comparison = cassette.comparison
    return {
        "name": cassette.name,
        "status": cassette.status,
        "behaviour_changed": cassette.behaviour_changed,
        "behaviour": [{"kind": found.kind, "text": str(found)} for found in comparison.behaviour],
        "answers": [{"old": old, "new": new} for old, new in comparison.answers],
        "old": cassette.old and _side(cassette.old.trace),
        "new": cassette.new and _side(cassette.new.trace),
    }


def _origin(origin: Origin) -> Document:
    return {
        "source": origin.source,
        "id": origin.id,
        "input": origin.input,
        "bug": origin.bug,
        "exception": origin.exception,
        "cut_short": origin.cut_short,
        "recorded_at": origin.recorded_at and origin.recorded_at.isoformat(),
        "checked_at": origin.checked_at and origin.checked_at.isoformat(),
        "tags": dict(origin.tags),
    }


def _side(trace: Trace) -> Document:
    return {
        "tool_calls": list(map(_call, trace.tool_calls)),
        "final_text": trace.final_text,
        "usage": asdict(trace.usage),
    }


def _call(call: ToolCall) -> Document:
    return {name: getattr(call, name) for name in ("name", "args", "result", "id", "step")}


def _request(request: WorldRequest) -> Document:
    interaction = request.interaction
    return {
        "method": request.method,
        "url": request.url,
        "body": interaction.request.text,
        "status": request.status,
        "error": interaction.error and interaction.error.kind,
    }


def _event(event: TimelineEvent) -> Document:
    document: Document = {"kind": event.kind}
    if event.step:
        document |= {"conversation": event.step.conversation, "step": event.step.number}
    if reasoning := reasoning_of(event):
        document["reasoning"] = reasoning
    if timing := timing_of(event):
        document["duration_ms"] = timing.duration_ms
    if event.request:
        return document | _request(event.request)
    if event.call:
        document |= {"name": event.call.name, "id": event.call.id}
        if event.kind == "result":
            return document | {"result": event.call.result}
        return document | {"args": event.call.args}
    if event.kind == "context":
        return document | {"messages": event.earlier}
    return document | {"text": full_text(event)}
