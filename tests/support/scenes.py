"""Cassettes written from a short script, for tests that need hundreds of variants."""

import json
from dataclasses import dataclass

from replay._cassette.cassette import Cassette
from replay._diff import compare
from replay._interaction.json_body import Json
from replay._interaction.messages import Interaction, Request, Response
from replay._settings import Settings, validate_settings

JSON = (("content-type", "application/json"),)
CHAT = "https://llm.test/v1/chat/completions"


@dataclass
class User:
    text: str


def http(method, path, body=None, *, status=200, headers=JSON):
    content = b"" if body is None else json.dumps(body).encode()
    request = Request(method, f"https://shop.test{path}", headers, content)
    return Interaction(request, Response(status, JSON, b"{}"))


def tool(name, **more):
    return {"type": "function", "function": {"name": name, **more}}


def traffic(*script, system="Be kind.", asks="Where is order 1?", result="ok", before=(), **fields):
    """An item is an answer's text, `servers.call(...)`, a `User`, or an interaction."""
    messages = [{"role": "system", "content": system}, *before, {"role": "user", "content": asks}]
    interactions = []
    for item in script:
        if isinstance(item, Interaction):
            interactions.append(item)
        elif isinstance(item, User):
            messages.append({"role": "user", "content": item.text})
        else:
            message = _message(item, len(messages))
            interactions.append(_step({"model": "m", "messages": [*messages], **fields}, message))
            messages.append(message)
            for made in message.get("tool_calls", ()):
                messages.append({"role": "tool", "tool_call_id": made["id"], "content": result})
    return interactions


def scene(*script, **options):
    return Cassette(traffic(*script, **options))


def compared(old, new, name="case.json", **settings):
    return compare.compare_cassettes(
        name, old, new, Settings(**validate_settings(settings, "the test"))
    )


def _message(item, number):
    if isinstance(item, str):
        return {"role": "assistant", "content": item}
    calls = [
        {"id": f"call_{number}_{index}", **tool(name, arguments=_arguments(args))}
        for index, (name, args) in enumerate(item)
    ]
    return {"role": "assistant", "content": None, "tool_calls": calls}


def _arguments(args):
    return args if isinstance(args, str) else json.dumps(args)


def _step(asked, message):
    usage = {"prompt_tokens": 10, "completion_tokens": 5}
    reply = {"choices": [{"index": 0, "message": message, "finish_reason": "stop"}], "usage": usage}
    return Interaction(
        Request("POST", CHAT, JSON, Json(asked, "spaced ascii")),
        Response(200, JSON, json.dumps(reply).encode()),
        lane="model",
    )
