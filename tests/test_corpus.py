"""Cassettes from public projects give the trace that each provider's own SDK reads in them."""

import json
from functools import cache
from pathlib import Path

import pytest

import replay
from replay._providers import payloads, registry

CORPUS = Path(__file__).resolve().parents[2] / "shared" / "corpus"
if not CORPUS.is_dir():
    pytest.skip("the corpus of public cassettes is not in ../shared", allow_module_level=True)
EXPECTED = json.loads((CORPUS / "expected.json").read_bytes())

# The corpus counts each format's raw fields. These are what `usage` adds to them.
MORE_INPUT = {
    "anthropic": ("cache_creation_input_tokens", "cache_read_input_tokens"),
    "bedrock-converse": ("cacheReadInputTokens", "cacheWriteInputTokens"),
    "gemini": ("toolUsePromptTokenCount",),
}
MORE_OUTPUT = {"gemini": ("thoughtsTokenCount",)}


@cache
def original(name):
    return replay.load(CORPUS / name)


def turns(cassette):
    for interaction in cassette.interactions:
        if wire := registry.provider_of(interaction.request):
            yield wire.name, interaction.response


def reported_usage(response):
    usage = {}
    for payload in payloads.read_payloads(response)[0]:
        for holder in (payload, payload.get("message"), payload.get("metadata")):
            if isinstance(holder, dict):
                usage |= holder.get("usage") or holder.get("usageMetadata") or {}
    return usage


def tokens_left_out(cassette):
    more_input = more_output = 0
    for wire, response in turns(cassette):
        usage = reported_usage(response)
        more_input += sum(usage.get(name) or 0 for name in MORE_INPUT.get(wire, ()))
        more_output += sum(usage.get(name) or 0 for name in MORE_OUTPUT.get(wire, ()))
        if wire == "openai-chat" and usage.get("total_tokens"):  # Some leave reasoning out.
            more_output += (
                usage["total_tokens"] - usage["prompt_tokens"] - usage["completion_tokens"]
            )
    return more_input, more_output


@pytest.mark.parametrize("suffix", ["", ".json", ".msgpack", ".yaml"])
@pytest.mark.parametrize("name", EXPECTED, ids=lambda name: name.removeprefix("cassettes/"))
def test_trace_is_as_expected(name, suffix):
    expected, cassette = EXPECTED[name], original(name)
    if suffix:
        cassette.save(f"converted{suffix}")
        cassette = replay.load(f"converted{suffix}")
    trace = cassette.trace
    more_input, more_output = tokens_left_out(original(name))

    assert len(cassette.interactions) == expected["interactions"]
    assert sorted({wire for wire, _ in turns(cassette)}) == expected["wire"]
    assert [{"name": c.name, "args": c.args} for c in trace.tool_calls] == expected["tool_calls"]
    assert trace.final_text == expected["final_text"]
    assert trace.usage.input_tokens == (expected["input_tokens"] or 0) + more_input
    assert trace.usage.output_tokens == (expected["output_tokens"] or 0) + more_output
    assert all(step.reply.finished and not step.reply.error for step in trace.steps)
