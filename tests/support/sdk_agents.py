"""The agent as a hand-written loop on each provider's SDK. Each returns its final text."""

import json

import httpx2

from tests.support.agent_job import NAMES, NO_CERTIFICATES, QUESTION, SCHEMA


def openai_client(url, **options):
    from openai import OpenAI

    http = httpx2.Client(verify=NO_CERTIFICATES)
    return OpenAI(base_url=url, api_key="test", http_client=http, **options)


def async_openai_client(url):
    from openai import AsyncOpenAI

    http = httpx2.AsyncClient(verify=NO_CERTIFICATES)
    return AsyncOpenAI(base_url=url, api_key="test", http_client=http)


def gemini_client(url, **options):
    from google import genai

    http = {
        "base_url": url,
        "client_args": {"verify": NO_CERTIFICATES},
        "async_client_args": {"verify": NO_CERTIFICATES, "ssl": NO_CERTIFICATES},
    }
    return genai.Client(**(options or {"api_key": "test", "vertexai": False}), http_options=http)


def aws_client(service, url, **config):
    import boto3
    from botocore.config import Config

    keys = {"aws_access_key_id": "test", "aws_secret_access_key": "test"}
    return boto3.client(
        service, endpoint_url=url, config=Config(region_name="us-east-1", **config), **keys
    )


def openai_chat(job):
    tools = [{"type": "function", "function": {"name": n, "parameters": SCHEMA}} for n in NAMES]
    messages = [{"role": "system", "content": job.system}, {"role": "user", "content": QUESTION}]
    request = {"model": "scripted", "messages": messages, "tools": tools}
    with openai_client(job.model_url) as client:
        while True:
            if job.stream:
                with client.chat.completions.stream(**request) as events:
                    message = events.get_final_completion().choices[0].message
            else:
                message = client.chat.completions.create(**request).choices[0].message
            if not (calls := message.tool_calls):
                return message.content
            results = job.results(
                (c.function.name, json.loads(c.function.arguments)) for c in calls
            )
            messages.append(message.model_dump(exclude_none=True))
            messages += [
                {"role": "tool", "tool_call_id": call.id, "content": result}
                for call, result in zip(calls, results, strict=True)
            ]


def openai_responses(job, *, conversation=None):
    """The provider keeps the history, under `previous_response_id` or else in `conversation`."""
    tools = [{"type": "function", "name": name, "parameters": SCHEMA} for name in NAMES]
    request = {"model": "scripted", "instructions": job.system, "tools": tools, "input": QUESTION}
    request |= {"conversation": conversation} if conversation else {}
    with openai_client(job.model_url) as client:
        while True:
            response = client.responses.create(**request, stream=job.stream)
            response = list(response)[-1].response if job.stream else response
            if not (calls := [item for item in response.output if item.type == "function_call"]):
                return response.output_text
            results = job.results((call.name, json.loads(call.arguments)) for call in calls)
            request |= {} if conversation else {"previous_response_id": response.id}
            request["input"] = [
                {"type": "function_call_output", "call_id": call.call_id, "output": result}
                for call, result in zip(calls, results, strict=True)
            ]


def anthropic_messages(job):
    from anthropic import Anthropic

    messages = [{"role": "user", "content": QUESTION}]
    request = {"model": "scripted", "max_tokens": 100, "system": job.system, "messages": messages}
    request["tools"] = [{"name": name, "input_schema": SCHEMA} for name in NAMES]
    http = httpx2.Client(verify=NO_CERTIFICATES)
    with Anthropic(base_url=job.model_url, api_key="test", http_client=http) as client:
        while True:
            if job.stream:
                with client.messages.stream(**request) as events:
                    content = events.get_final_message().content
            else:
                content = client.messages.create(**request).content
            if not (calls := [block for block in content if block.type == "tool_use"]):
                return content[0].text
            results = job.results((call.name, call.input) for call in calls)
            blocks = [
                {"type": "tool_result", "tool_use_id": call.id, "content": result}
                for call, result in zip(calls, results, strict=True)
            ]
            messages += [
                {"role": "assistant", "content": content},
                {"role": "user", "content": blocks},
            ]


def _gemini_request(job):
    declarations = [{"name": name, "parameters_json_schema": SCHEMA} for name in NAMES]
    config = {"system_instruction": job.system, "tools": [{"function_declarations": declarations}]}
    contents = [{"role": "user", "parts": [{"text": QUESTION}]}]
    return {"model": "scripted", "contents": contents, "config": config}


def _gemini_turn(chunks):
    parts = [part for chunk in chunks for part in chunk.parts]
    calls = [(p.function_call.name, p.function_call.args) for p in parts if p.function_call]
    return parts, calls


def _gemini_sequel(parts, calls, results):
    answers = [
        {"function_response": {"name": name, "response": {"output": result}}}
        for (name, _), result in zip(calls, results, strict=True)
    ]
    return [{"role": "model", "parts": parts}, {"role": "user", "parts": answers}]


def gemini(job, **credentials):
    request = _gemini_request(job)
    with gemini_client(job.model_url, **credentials) as client:
        while True:
            if job.stream:
                parts, calls = _gemini_turn(client.models.generate_content_stream(**request))
            else:
                parts, calls = _gemini_turn([client.models.generate_content(**request)])
            if not calls:
                return "".join(part.text for part in parts)
            request["contents"] += _gemini_sequel(parts, calls, job.results(calls))


async def gemini_async(job):
    request, owner = _gemini_request(job), gemini_client(job.model_url)
    assert owner._api_client._use_aiohttp()
    async with owner.aio as client:
        while True:
            if job.stream:
                chunks = [c async for c in await client.models.generate_content_stream(**request)]
            else:
                chunks = [await client.models.generate_content(**request)]
            parts, calls = _gemini_turn(chunks)
            if not calls:
                return "".join(part.text for part in parts)
            request["contents"] += _gemini_sequel(parts, calls, await job.async_results(calls))


def _converse_content(events):
    starts, texts = {}, {}
    for event in events:
        if start := event.get("contentBlockStart"):
            starts[start["contentBlockIndex"]] = start["start"]["toolUse"]
        elif piece := event.get("contentBlockDelta"):
            index, delta = piece["contentBlockIndex"], piece["delta"]
            texts[index] = texts.get(index, "") + (delta.get("text") or delta["toolUse"]["input"])
    return [
        {"toolUse": {**starts[i], "input": json.loads(text)}} if i in starts else {"text": text}
        for i, text in texts.items()
    ]


def bedrock_converse(job):
    client = aws_client("bedrock-runtime", job.model_url)
    tools = [{"toolSpec": {"name": name, "inputSchema": {"json": SCHEMA}}} for name in NAMES]
    messages = [{"role": "user", "content": [{"text": QUESTION}]}]
    request = {"modelId": "amazon.scripted-v1:0", "system": [{"text": job.system}]}
    request |= {"messages": messages, "toolConfig": {"tools": tools}}
    while True:
        if job.stream:
            content = _converse_content(client.converse_stream(**request)["stream"])
        else:
            content = client.converse(**request)["output"]["message"]["content"]
        if not (calls := [block["toolUse"] for block in content if "toolUse" in block]):
            return content[0]["text"]
        results = job.results((call["name"], call["input"]) for call in calls)
        blocks = [
            {"toolResult": {"toolUseId": call["toolUseId"], "content": [{"text": result}]}}
            for call, result in zip(calls, results, strict=True)
        ]
        messages += [{"role": "assistant", "content": content}, {"role": "user", "content": blocks}]
