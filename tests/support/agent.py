"""A small agent on the real openai SDK, for the `Model` and `Shop` of `tests.support.servers`."""

import json

import httpx
from openai import OpenAI

TOOLS = [
    {
        "type": "function",
        "function": {
            "name": name,
            "parameters": {"type": "object", "properties": {"order_id": {"type": "string"}}},
        },
    }
    for name in ("status", "refund")
]


def reply(model_url, shop_url, question="Where is order 1?", *, system="Be kind.", stream=False):
    """Runs the tool loop and returns the final text."""
    messages = [{"role": "system", "content": system}, {"role": "user", "content": question}]
    with (
        OpenAI(base_url=model_url, api_key="test", max_retries=0) as client,
        httpx.Client(base_url=shop_url, verify=False) as shop,
    ):
        while True:
            request = {"model": "scripted", "messages": messages, "tools": TOOLS}
            if stream:
                with client.chat.completions.stream(**request) as events:
                    message = events.get_final_completion().choices[0].message
            else:
                message = client.chat.completions.create(**request).choices[0].message
            if not message.tool_calls:
                return message.content
            calls = [
                {
                    "id": call.id,
                    "type": "function",
                    "function": {"name": call.function.name, "arguments": call.function.arguments},
                }
                for call in message.tool_calls
            ]
            messages.append({"role": "assistant", "content": message.content, "tool_calls": calls})
            for call in message.tool_calls:
                order = f"/orders/{json.loads(call.function.arguments)['order_id']}"
                is_refund = call.function.name == "refund"
                response = shop.post(f"{order}/refund") if is_refund else shop.get(order)
                messages.append({"role": "tool", "tool_call_id": call.id, "content": response.text})
