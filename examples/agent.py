"""A support agent that answers questions about refunds, with two tools that ask the shop.

MODEL_URL       an OpenAI-compatible endpoint (OPENAI_API_KEY is its key, if it needs one)
SHOP_URL        the backend
REFUND_PROMPT   a file in prompts/: "fixed", or "loose" for the one with the bug
"""

import json
import os
import tomllib
from pathlib import Path

import httpx
from openai import OpenAI

PROMPTS = Path(__file__).parent / "prompts"
MAX_STEPS = 4
HANDOVER = "Let me pass you to a colleague."


def check_refund_status(shop, order_id):
    """Look up the status of the refund for an order."""
    response = shop.get(f"/orders/{order_id}/refund")
    if response.is_client_error:
        return response.json()["error"]
    refund = response.raise_for_status().json()
    because = f" because {refund['reason']}" if "reason" in refund else ""
    return f"The refund for order {order_id} was {refund['status']}{because}."


def check_return_policy(shop, order_id):
    """Look up the return policy for an order."""
    response = shop.get(f"/orders/{order_id}/return-policy")
    if response.is_client_error:
        return response.json()["error"]
    policy = response.raise_for_status().json()
    return f"The return window for order {order_id} is {policy['days']} days."


FUNCTIONS = {function.__name__: function for function in (check_refund_status, check_return_policy)}
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": name,
            "description": function.__doc__,
            "parameters": {
                "type": "object",
                "properties": {"order_id": {"type": "string"}},
                "required": ["order_id"],
            },
        },
    }
    for name, function in FUNCTIONS.items()
]


def reply(message, history=()):
    """Answer the customer. `history` holds the conversation's earlier chat messages."""
    prompt = read_prompt(os.environ.get("REFUND_PROMPT", "fixed"))
    model = OpenAI(
        base_url=os.environ.get("MODEL_URL", "http://127.0.0.1:8080/v1"),
        api_key=os.environ.get("OPENAI_API_KEY") or "unused",
    )
    shop = httpx.Client(base_url=os.environ.get("SHOP_URL", "http://127.0.0.1:8081"))
    with model, shop:
        customer = shop.get("/customer").raise_for_status().json()
        messages = [*opening(prompt, customer), *history, {"role": "user", "content": message}]
        for _ in range(MAX_STEPS):
            completion = model.chat.completions.create(
                model=prompt["model"],
                messages=messages,
                tools=TOOLS,
                temperature=0.8,
                max_tokens=80,
            )
            answer = completion.choices[0].message
            if not answer.tool_calls:
                return answer.content
            messages.append(answer.model_dump(exclude_none=True))
            for call in answer.tool_calls:
                result = run_tool(shop, call.function.name, call.function.arguments)
                messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
    return HANDOVER


def run_tool(shop, name, arguments):
    try:
        function, order_id = FUNCTIONS[name], str(json.loads(arguments)["order_id"])
    except (KeyError, TypeError, ValueError):
        return "Call one of the tools that you were given, with an order_id."
    # The model wrote this text, and it goes into a URL.
    return function(shop, order_id) if order_id.isdecimal() else "An order_id is a number."


def read_prompt(name):
    return tomllib.loads((PROMPTS / f"{name}.toml").read_text(encoding="utf-8"))


def opening(prompt, customer):
    """The system prompt, then its worked examples as chat messages."""
    yield {"role": "system", "content": prompt["system"].format(language=customer["language"])}
    for number, example in enumerate(prompt["examples"], start=1):
        yield {"role": "user", "content": example["question"]}
        if call := example.get("call"):
            call_id, arguments = f"example_{number}", json.dumps({"order_id": call["order_id"]})
            function = {"name": call["tool"], "arguments": arguments}
            calls = [{"id": call_id, "type": "function", "function": function}]
            yield {"role": "assistant", "tool_calls": calls}
            yield {"role": "tool", "tool_call_id": call_id, "content": example["answer"]}
        yield {"role": "assistant", "content": example["answer"]}
