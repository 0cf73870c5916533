"""Cassettes written as data, for traces too long or too many to record."""

import json
from dataclasses import replace

from replay._cassette.cassette import Cassette
from replay._cassette.view import view_of
from replay._diff import compare
from replay._interaction.json_body import Json
from replay._interaction.messages import Interaction, Request, Response
from replay._reports import html
from replay._settings import Settings

JSON = (("content-type", "application/json"),)
TOOLS = [{"type": "function", "function": {"name": name}} for name in ("status", "refund")]


def conversation(
    *turns, system="Be kind.", question="Where is order 1?", result="paid", reasoning=None
):
    """Turns are as for `servers.Model`. Each call goes to a shop, and `refund` writes."""
    messages = [{"role": "system", "content": system}, {"role": "user", "content": question}]
    for number, turn in enumerate(turns):
        calls = [] if isinstance(turn, str) else turn
        message = {"role": "assistant", "content": None if calls else turn}
        message["tool_calls"] = [
            {"id": f"c{number}-{at}", "function": {"name": name, "arguments": json.dumps(args)}}
            for at, (name, args) in enumerate(calls)
        ]
        asked = Json({"model": "m", "messages": list(messages), "tools": TOOLS})
        usage = {"prompt_tokens": 10, "completion_tokens": 5}
        said = {**message, "reasoning_content": reasoning} if reasoning else message
        answer = json.dumps({"choices": [{"message": said}], "usage": usage}).encode()
        request = Request("POST", "http://model.test/v1/chat/completions", JSON, asked)
        yield Interaction(request, Response(200, JSON, answer), lane="model")
        messages.append(message)
        for at, (name, args) in enumerate(calls):
            method = "POST" if name == "refund" else "GET"
            path = f"/orders/{args.get('order_id')}"
            yield exchange(json.dumps({"status": result}).encode(), method, path)
            messages.append({"role": "tool", "tool_call_id": f"c{number}-{at}", "content": result})
        if not calls:
            messages.append({"role": "user", "content": "And then?"})


def exchange(body, method="GET", path="/", headers=JSON):
    return Interaction(Request(method, f"http://shop.test{path}"), Response(200, headers, body))


def refused(step, message, status=429):
    """The request of `step`, answered with an error."""
    body = json.dumps({"error": {"message": message, "type": "refused"}}).encode()
    return replace(step, response=Response(status, JSON, body))


def compared(old, new, name="a.json"):
    old, new = (None if side is None else Cassette(list(side)) for side in (old, new))
    return compare.compare_cassettes(name, old, new, Settings())


def timeline_page(interactions, name="a.json"):
    return html.cassette_page(name, view_of(Cassette(list(interactions)), Settings()))
