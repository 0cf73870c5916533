"""Spans, read from one record of an export: OTLP, Tempo, Jaeger, Langfuse or LangSmith.

Langfuse and LangSmith have fields where the others have attributes. Those fields become
OpenInference's attributes, so that all later code reads one vocabulary.
"""

import base64
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from replay._playback.imported.common_form import parsed
from replay._providers.fields import Object, obj, objs, present, seq, string

KIND = "openinference.span.kind"
_HEX = re.compile("[0-9a-fA-F]{1,32}")
_LANGSMITH_SESSIONS = ("session_id", "thread_id", "conversation_id")


class UnreadableError(Exception):
    """A record or a span cannot be imported. The message says why."""


@dataclass(frozen=True, slots=True)
class Span:
    """One timed operation of a trace. Times are seconds since the epoch."""

    source: str
    trace: str
    id: str
    parent: str = ""
    name: str = ""
    start: float = 0
    end: float = 0
    attributes: Object = field(default_factory=dict)
    # Each has a name and its fields.
    events: list[tuple[str, Object]] = field(default_factory=list)
    error: str | None = None
    # The instrumentation that made it.
    scope: str = ""
    # A log record, which only adds its event to the span with this id.
    is_log: bool = False


def read_record(record: Any) -> Iterator[Span]:
    """Yield the spans of one JSON object, or raise `UnreadableError`."""
    keys = obj(record).keys()
    if keys & {"resourceSpans", "resource_spans"}:
        yield from _otlp(_get(record, "resourceSpans"), "OTLP")
    elif "batches" in keys:
        yield from _otlp(record["batches"], "Tempo")
    elif "resourceSpans" in obj(obj(record).get("trace")):
        yield from _otlp(record["trace"]["resourceSpans"], "Tempo")
    elif keys & {"resourceLogs", "resource_logs"}:
        yield from _otlp_logs(_get(record, "resourceLogs"))
    elif "resourceSpans" in obj(obj(record).get("result")):  # Jaeger's API, version 3
        yield from _otlp(record["result"]["resourceSpans"], "Jaeger")
    elif {"traceID", "spans"} <= keys:
        yield from map(_jaeger_span, objs(record["spans"]))
    elif "observations" in keys:
        yield from _langfuse_trace(record)
    elif {"traceId", "type", "startTime"} <= keys:
        yield _langfuse_observation(record, "")
    elif "run_type" in keys:
        yield from _langsmith_run(record, "", "")
    else:
        raise UnreadableError("it is no record of OTLP, Jaeger, Tempo, Langfuse or LangSmith")


def _get(holder: Object, name: str) -> Any:
    """Read a field of OTLP, whose JSON may also have protobuf's own names."""
    if name in holder:
        return holder[name]
    return holder.get(re.sub("[A-Z]", r"_\g<0>", name).lower())


def _otlp(resources: Any, source: str) -> Iterator[Span]:
    for resource in objs(resources):
        scopes = _get(resource, "scopeSpans") or _get(resource, "instrumentationLibrarySpans")
        for scope in objs(scopes):
            library = obj(scope.get("scope") or _get(scope, "instrumentationLibrary"))
            for span in objs(scope.get("spans")):
                yield _otlp_span(span, source, string(library.get("name")))


def _otlp_span(span: Object, source: str, scope: str) -> Span:
    status = obj(span.get("status"))
    error = None
    if status.get("code") in (2, "STATUS_CODE_ERROR"):
        error = string(status.get("message"))
    attributes = _attributes(span.get("attributes"))
    if dropped := _get(span, "droppedAttributesCount"):
        attributes["otel.dropped_attributes_count"] = dropped
    events = objs(span.get("events"))
    return Span(
        source,
        trace=_needed(_id(_get(span, "traceId")), "a span has no traceId"),
        id=_needed(_id(_get(span, "spanId")), "a span has no spanId"),
        parent=_id(_get(span, "parentSpanId")),
        name=string(span.get("name")),
        start=int(_get(span, "startTimeUnixNano") or 0) / 1e9,
        end=int(_get(span, "endTimeUnixNano") or 0) / 1e9,
        attributes=attributes,
        events=[(string(each.get("name")), _attributes(each.get("attributes"))) for each in events],
        error=error,
        scope=scope,
    )


def _otlp_logs(resources: Any) -> Iterator[Span]:
    scopes = (scope for each in objs(resources) for scope in objs(_get(each, "scopeLogs")))
    for log in (log for scope in scopes for log in objs(_get(scope, "logRecords"))):
        fields = _attributes(log.get("attributes"))
        name = string(_get(log, "eventName") or fields.get("event.name"))
        if name.startswith("gen_ai."):
            event = (name, fields | obj(parsed(_any_value(log.get("body")))))
            trace = _needed(_id(_get(log, "traceId")), "a log record has no traceId")
            yield Span("OTLP", trace, _id(_get(log, "spanId")), events=[event], is_log=True)


def _attributes(pairs: Any) -> Object:
    return {string(pair.get("key")): _any_value(pair.get("value")) for pair in objs(pairs)}


def _any_value(value: Any) -> Any:
    kind, held = next(iter(present(value).items()), ("", None))
    if kind in ("arrayValue", "array_value"):
        return list(map(_any_value, seq(obj(held).get("values"))))
    if kind in ("kvlistValue", "kvlist_value"):
        return _attributes(obj(held).get("values"))
    if kind in ("intValue", "int_value"):
        return parsed(held)
    return held


def _id(value: Any) -> str:
    """Return an id in hexadecimal. Tempo's API writes base64, and Jaeger drops leading zeros."""
    text = string(value)
    if len(text) in (12, 24) and text.endswith("="):
        with suppress(ValueError):
            text = base64.b64decode(text, validate=True).hex()
    if not _HEX.fullmatch(text):
        return text
    return text.lower().zfill(16 if len(text) <= 16 else 32)


def _needed(id: str, complaint: str) -> str:
    if not id:
        raise UnreadableError(complaint)
    return id


def _jaeger_span(span: Object) -> Span:
    def pairs(tags: Any) -> Object:
        return {string(tag.get("key")): tag.get("value") for tag in objs(tags)}

    tags = pairs(span.get("tags"))
    logs = [pairs(log.get("fields")) for log in objs(span.get("logs"))]
    parents = [each.get("spanID") for each in objs(span.get("references"))]
    error = None
    if tags.get("error") is True or tags.get("otel.status_code") == "ERROR":
        error = string(tags.get("otel.status_description"))
    start = int(span.get("startTime") or 0)
    return Span(
        "Jaeger",
        trace=_needed(_id(span.get("traceID")), "a span has no traceID"),
        id=_needed(_id(span.get("spanID")), "a span has no spanID"),
        parent=_id(next(iter(parents), span.get("parentSpanID"))),
        name=string(span.get("operationName")),
        start=start / 1e6,
        end=(start + int(span.get("duration") or 0)) / 1e6,
        attributes=tags,
        events=[(string(log.get("event")), log) for log in logs],
        error=error,
        scope=string(tags.get("otel.scope.name")),
    )


def _seconds(time: Any) -> float:
    if not time:
        return 0
    if isinstance(time, int | float):
        return time / 1000
    when = datetime.fromisoformat(time)
    return when.replace(tzinfo=when.tzinfo or UTC).timestamp()


def _langfuse_trace(trace: Object) -> Iterator[Span]:
    id = _needed(string(trace.get("id")), "the trace has no id")
    if any(isinstance(each, str) for each in seq(trace["observations"])):
        raise UnreadableError(
            "it lists only the ids of its observations. Fetch each trace by its id, or export "
            "the observations"
        )
    attributes = {
        "session.id": trace.get("sessionId"),
        "input.value": trace.get("input"),
        "tag.tags": trace.get("tags"),
    }
    start = _seconds(trace.get("timestamp"))
    name = string(trace.get("name"))
    yield Span("Langfuse", id, f"trace {id}", "", name, start, start, present(attributes))
    for observation in objs(trace["observations"]):
        yield _langfuse_observation(observation, id)


def _langfuse_observation(observation: Object, trace: str) -> Span:
    trace = trace or _needed(string(observation.get("traceId")), "it has no traceId")
    metadata = obj(parsed(observation.get("metadata")))
    attributes = {
        "langfuse.observation.type": string(observation.get("type")).lower(),
        "langfuse.observation.model.parameters": observation.get("modelParameters"),
        "langfuse.observation.usage_details": observation.get("usageDetails")
        or observation.get("usage"),
        "llm.model_name": observation.get("model") or observation.get("providedModelName"),
        "session.id": observation.get("sessionId"),
        "input.value": observation.get("input"),
        "output.value": observation.get("output"),
    }
    error = None
    if observation.get("level") == "ERROR":
        error = string(observation.get("statusMessage"))
    return Span(
        "Langfuse",
        trace,
        id=_needed(string(observation.get("id")), "an observation has no id"),
        parent=string(observation.get("parentObservationId")) or f"trace {trace}",
        name=string(observation.get("name")),
        start=_seconds(observation.get("startTime")),
        end=_seconds(observation.get("endTime")),
        attributes=obj(parsed(metadata.get("attributes"))) | present(attributes),
        error=error,
        scope=string(obj(metadata.get("scope")).get("name")),
    )


def _langsmith_run(run: Object, trace: str, parent: str) -> Iterator[Span]:
    id = _needed(string(run.get("id")), "a run has no id")
    parent = string(run.get("parent_run_id")) or parent
    trace = string(run.get("trace_id")) or trace or parent or id
    extra = obj(run.get("extra"))
    metadata = obj(extra.get("metadata") or run.get("metadata"))
    # The run's own `session_id` is its project's.
    sessions = (metadata[key] for key in _LANGSMITH_SESSIONS if metadata.get(key))
    attributes = {
        KIND: string(run.get("run_type")).upper(),
        "session.id": next(sessions, None),
        "input.value": run.get("inputs") or None,
        "output.value": run.get("outputs") or None,
        "llm.invocation_parameters": extra.get("invocation_params"),
        "llm.model_name": metadata.get("ls_model_name"),
        "llm.token_count.prompt": run.get("prompt_tokens"),
        "llm.token_count.completion": run.get("completion_tokens"),
        "usage_metadata": metadata.get("usage_metadata"),
        "gen_ai.tool.call.id": extra.get("tool_call_id"),
        "tag.tags": run.get("tags"),
    }
    yield Span(
        "LangSmith",
        trace,
        id,
        parent,
        name=string(run.get("name")),
        start=_seconds(run.get("start_time")),
        end=_seconds(run.get("end_time")),
        attributes=present(attributes),
        error=string(run.get("error")) or None,
    )
    for child in objs(run.get("child_runs")):
        yield from _langsmith_run(child, trace, id)
