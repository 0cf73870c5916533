"""Small exports for the cases that the committed ones lack."""

import json


def span(id, attributes, *, parent="", trace="a" * 32, start=None, end=None, scope="app", **more):
    """One line of OTLP. `id` is a number, and by default also the second in which it began."""
    start = id if start is None else start
    end = start + 0.5 if end is None else end
    values = {k: v if isinstance(v, str) else json.dumps(v) for k, v in attributes.items()}
    body = {
        "traceId": trace,
        "spanId": f"{id:016x}",
        "parentSpanId": parent and f"{parent:016x}",
        "name": "work",
        "startTimeUnixNano": str(int((1.7e9 + start) * 1e9)),
        "endTimeUnixNano": str(int((1.7e9 + end) * 1e9)),
        "attributes": [{"key": k, "value": {"stringValue": v}} for k, v in values.items()],
        **more,
    }
    return {"resourceSpans": [{"scopeSpans": [{"scope": {"name": scope}, "spans": [body]}]}]}


def said(role, text):
    return {"role": role, "parts": [{"type": "text", "content": text}]}


def chat(messages, reply, **more):
    """The attributes of a model call, under the GenAI conventions."""
    return {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": "scripted",
        "gen_ai.input.messages": messages,
        "gen_ai.output.messages": [reply],
        **more,
    }


def asks(name, args, id="c1"):
    part = {"type": "tool_call", "id": id, "name": name, "arguments": args}
    return {"role": "assistant", "parts": [part]}


def conversation(*rounds, question="Hi", **more):
    """The spans of a tool loop. Each round is a tool's name, its arguments and its result."""
    messages = [said("user", question)]
    spans = []
    for number, (name, args, result) in enumerate(rounds, 1):
        reply = asks(name, args, f"c{number}")
        spans.append(span(number, chat(messages, reply, **more)))
        part = {"type": "tool_call_response", "id": f"c{number}", "response": result}
        messages = [*messages, reply, {"role": "tool", "parts": [part]}]
    return [*spans, span(len(rounds) + 1, chat(messages, said("assistant", "Done."), **more))]
