"""A script that stands in for a model. Usage: python -m examples.scripted_model [PORT]

It speaks OpenAI's chat completions at /v1, calls a tool for each question about an order, and
repeats the results. Like a model, it is swayed by its prompt:

- if no worked example looks a refund up, it invents the status in every fifth conversation;
- told to "be brief", it takes two questions in the opposite order.
"""

import itertools
import json
import re
import sys
from contextlib import contextmanager

from examples import json_server

TOOL_FOR = {"refund": "check_refund_status", "return": "check_return_policy"}
QUESTION = re.compile(r"(refund|return)\D*(\d+)")
INVENTS_ONE_IN = 5


class ScriptedModel:
    def __init__(self):
        self._temptations = itertools.count(1)

    def __call__(self, method, path, body):
        if (method, path) != ("POST", "/v1/chat/completions"):
            return 404, {"error": {"message": f"There is no {method} {path}."}}
        return 200, completion(body["messages"], self.next_message(body["messages"]))

    def next_message(self, messages):
        asked = max(i for i, message in enumerate(messages) if message["role"] == "user")
        questions = QUESTION.findall(messages[asked]["content"].lower())
        results = [message["content"] for message in messages[asked:] if message["role"] == "tool"]
        if "be brief" in messages[0]["content"].lower():
            questions.reverse()
        if len(results) >= len(questions):
            return {"content": " ".join(results) or "Hello! How can I help you today?"}
        topic, order_id = questions[len(results)]
        if topic == "refund" and not results and self.invents(messages[:asked]):
            return {"content": f"The refund for order {order_id} was paid on 25 May."}
        function = {"name": TOOL_FOR[topic], "arguments": json.dumps({"order_id": order_id})}
        call = {"id": f"call_{len(messages)}", "type": "function", "function": function}
        return {"content": None, "tool_calls": [call]}

    def invents(self, prompt):
        shown = [call["function"]["name"] for m in prompt for call in m.get("tool_calls") or []]
        return TOOL_FOR["refund"] not in shown and next(self._temptations) % INVENTS_ONE_IN == 0


def completion(messages, message):
    # About four characters make a token.
    read, written = len(json.dumps(messages)) // 4, len(json.dumps(message)) // 4
    choice = {
        "index": 0,
        "message": {"role": "assistant", **message},
        "finish_reason": "tool_calls" if "tool_calls" in message else "stop",
    }
    usage = {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
    return {
        "id": "chatcmpl-scripted",
        "object": "chat.completion",
        "created": 0,
        "model": "scripted",
        "choices": [choice],
        "usage": usage,
    }


@contextmanager
def serving():
    """`with serving() as url` runs the script on a free port. The URL ends in /v1."""
    with json_server.in_background(ScriptedModel()) as url:
        yield f"{url}/v1"


if __name__ == "__main__":
    json_server.until_interrupted(ScriptedModel(), int(sys.argv[1]) if sys.argv[1:] else 8080)
