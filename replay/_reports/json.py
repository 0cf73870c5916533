"""Timelines and diffs as JSON, for programs."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from replay._cassette.cassette import CassetteView
from replay._diff.compare import CassetteDiff
from replay._reports import diff
from replay._trace.steps import ToolCall, WorldRequest
from replay._trace.timeline import TimelineEvent
from replay._trace.trace import events_of

Document = dict[str, Any]


def cassette_document(name: str, view: CassetteView) -> Document:
    steps, origin = view.trace.steps, view.origin
    times = {"recorded_at": origin.recorded_at, "checked_at": origin.checked_at}
    told = ("source", "id", "input", "bug", "exception", "cut_short")
    return {
        "file": name,
        "revision": view.revision,
        "origin": {name: getattr(origin, name) for name in told}
        | {name: time and time.isoformat() for name, time in times.items()}
        | {"tags": dict(origin.tags)},
        "tool_calls": [_call(call) for step in steps for call in step.calls],
        "hosted_calls": [_call(call) for step in steps for call in step.hosted_calls],
        "final_text": _final_text(view),
        "output": next((step.outputs[-1] for step in reversed(steps) if step.outputs), None),
        "usage": asdict(view.trace.usage),
        "requests": list(map(_request, view.trace.requests)),
        "spares": view.spares,
        "timeline": list(map(_moment, events_of(view.trace))),
    }


def diffs_document(diffs: Sequence[CassetteDiff]) -> Document:
    return {
        "behaviour_changed": any(each.behaviour_changed for each in diffs),
        "cassettes": list(map(_diff, diffs)),
        "causes": [asdict(c) | {"cassettes": names} for c, names in diff.shared_causes(diffs)],
    }


def _diff(each: CassetteDiff) -> Document:
    comparison = each.comparison
    return {
        "name": each.name,
        "status": each.status,
        "behaviour_changed": each.behaviour_changed,
        "behaviour": [{"kind": found.kind, "text": str(found)} for found in comparison.behaviour],
        "answers": [{"old": old, "new": new} for old, new in comparison.answers],
        "old": each.old and _side(each.old),
        "new": each.new and _side(each.new),
    }


def _side(view: CassetteView) -> Document:
    return {
        "tool_calls": [_call(call) for step in view.trace.steps for call in step.calls],
        "final_text": _final_text(view),
        "usage": asdict(view.trace.usage),
    }


def _final_text(view: CassetteView) -> str | None:
    return next((step.reply.text for step in reversed(view.trace.steps)), None)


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


def _moment(moment: TimelineEvent) -> Document:
    document: Document = {"kind": moment.kind}
    if moment.step:
        document |= {"conversation": moment.step.conversation, "step": moment.step.number}
    if moment.request:
        return document | _request(moment.request)
    if call := moment.call:
        payload = {"result": call.result} if moment.kind == "result" else {"args": call.args}
        return document | {"name": call.name, "id": call.id} | payload
    return document | ({"messages": moment.earlier} if moment.earlier else {"text": moment.text})
