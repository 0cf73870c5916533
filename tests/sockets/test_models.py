"""The real SDKs of the three model protocols, against scripted servers."""

import asyncio
import base64
import json
import os
import random
import ssl
from pathlib import Path
from uuid import uuid4

import httpx
import openai
import pytest
from websockets.sync.client import connect

import replay
from tests.support.socket_servers import Realtime, encoded, gemini_live, noise, responses, use

SPEECH = noise(20_000)
SCHEMA = {"type": "object", "properties": {"id": {"type": "integer"}}}
TOOLS = [
    {"type": "function", "name": name, "parameters": SCHEMA} for name in ("get_order", "refund")
]


@pytest.fixture
def get_order(server):
    """A tool whose world is HTTP. It counts how often that is really reached."""
    client = httpx.Client(verify=False)

    def get_order(id):
        client.get(f"{server.url}/orders/{id}")
        return f"{id}:paid"

    with client:
        yield get_order


def chunks():
    size = random.randrange(500, 5000)
    return [SPEECH[at : at + size] for at in range(0, len(SPEECH), size)]


def openai_client(remote, kind=openai.OpenAI):
    http_client = (
        openai.DefaultHttpxClient if kind is openai.OpenAI else openai.DefaultAsyncHttpxClient
    )
    return kind(
        api_key="sk-test",
        websocket_base_url=f"{remote.url}/v1",
        http_client=http_client(verify=False),
    )


def realtime_agent(remote, get_order, instructions="Be brief.", text=None):
    with openai_client(remote).realtime.connect(model="gpt-realtime") as socket:
        assert socket.recv().type == "session.created"
        session = {"type": "realtime", "instructions": instructions, "tools": TOOLS}
        socket.session.update(session=session, event_id=uuid4().hex)
        if text:
            content = [{"type": "input_text", "text": text}]
            item = {"id": uuid4().hex, "type": "message", "role": "user", "content": content}
            socket.conversation.item.create(item=item)
        else:
            for chunk in chunks():
                socket.input_audio_buffer.append(audio=encoded(chunk), event_id=uuid4().hex)
            socket.input_audio_buffer.commit()
        socket.response.create()
        audio = b""
        for event in socket:
            if event.type == "response.output_audio.delta":
                audio += base64.b64decode(event.delta)
            if event.type != "response.done":
                continue
            output = event.response.output
            if output[0].type == "message":
                assert audio == b"".join(noise(48_000, seed) for seed in range(3))
                return output[0].content[0].transcript
            results = [(call.call_id, get_order(**json.loads(call.arguments))) for call in output]
            for id, result in random.sample(results, len(results)):
                item = {"type": "function_call_output", "call_id": id, "output": result}
                socket.conversation.item.create(item=item)
            socket.response.create()
    return None


def responses_agent(remote, get_order, instructions="Be brief."):
    async def talk():
        client = openai_client(remote, openai.AsyncOpenAI)
        request = {"model": "gpt-5", "instructions": instructions, "tools": TOOLS}
        async with client.responses.connect() as socket:
            question = {"role": "user", "content": "Where is order 7?"}
            await socket.response.create(input=[question], **request)
            async for event in socket:
                if event.type != "response.completed":
                    continue
                [item] = event.response.output
                if item.type == "message":
                    return item.content[0].text
                result = {"type": "function_call_output", "call_id": item.call_id}
                result["output"] = get_order(**json.loads(item.arguments))
                id = event.response.id
                await socket.response.create(input=[result], previous_response_id=id, **request)
        return None

    return asyncio.run(talk())


def gemini_agent(remote, get_order, instructions="Be brief."):
    genai = pytest.importorskip("google.genai")

    async def talk():
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_verify_locations(os.environ["SSL_CERT_FILE"])
        options = {"base_url": remote.url.replace("wss", "https")}
        options |= {"client_args": {"verify": context}, "async_client_args": {"ssl": context}}
        client = genai.Client(api_key="AIza-test", http_options=options)
        tools = [{"function_declarations": [{"name": tool["name"]} for tool in TOOLS]}]
        config = {"system_instruction": instructions, "tools": tools}
        said = ""
        async with client.aio.live.connect(model="gemini-live", config=config) as session:
            for chunk in chunks():
                await session.send_realtime_input(audio={"data": chunk, "mime_type": "audio/pcm"})
            await session.send_realtime_input(audio_stream_end=True)
            async for message in session.receive():
                if message.tool_call:
                    results = [
                        {"id": c.id, "name": c.name, "response": {"status": get_order(**c.args)}}
                        for c in message.tool_call.function_calls
                    ]
                    random.shuffle(results)
                    await session.send_tool_response(function_responses=results)
                elif message.server_content.output_transcription:
                    said += message.server_content.output_transcription.text
        return said

    return asyncio.run(talk())


AGENTS = {
    "realtime": (Realtime, realtime_agent, "Where is order 7?", "7:paid"),
    "responses": (responses, responses_agent, "Where is order 7?", "7:paid"),
    "gemini": (gemini_live, gemini_agent, "Where are 7 and 8?", "7:paid 8:paid"),
}


@pytest.fixture(params=AGENTS)
def case(request):
    remote = request.getfixturevalue("secure_remote" if request.param == "gemini" else "remote")
    remote.handler, *rest = AGENTS[request.param]
    return remote, *rest


def test_a_socket_gives_steps_calls_results_transcripts_and_usage(case, get_order):
    remote, agent, question, answer = case
    with use() as live:
        assert agent(remote, get_order) == f"[Be brief.] {answer}"
    with use() as run:
        assert agent(remote, get_order) == f"[Be brief.] {answer}"

    assert remote.visits == 1
    assert live.trace == run.trace == replay.load("c.json").trace
    trace = run.trace
    first, second = trace.steps
    assert (first.system, first.messages[0].text) == ("Be brief.", question)
    assert second.conversation == 1
    assert second.reply.text == f"[Be brief.] {answer}"
    assert (second.reply.usage.input_tokens, second.reply.usage.output_tokens) == (30, 7)
    assert trace.tool_calls[0].args == {"id": 7}
    assert "7:paid" in trace.tool_calls[0].result
    trace.assert_called("get_order")
    trace.assert_not_called("refund")
    with pytest.raises(AssertionError):
        trace.assert_not_called("get_order")
    assert str(trace).index("/orders/7") < str(trace).index("[Be brief.]")


def test_an_edit_to_the_instructions_makes_only_the_socket_live(case, get_order, server):
    remote, agent, _, answer = case
    with use():
        agent(remote, get_order)
    recorded = Path("c.json").read_bytes()
    world_requests = len(server.seen)

    with use(record="changed"):
        agent(remote, get_order)
    assert (remote.visits, Path("c.json").read_bytes()) == (1, recorded)

    said = r"(?s)- Be brief.\n  \+ Be kind.*record=changed"
    with pytest.raises(replay.Mismatch, match=said), use():
        agent(remote, get_order, "Be kind.")

    for record in ("changed", "none"):
        with use(record=record) as run:
            assert agent(remote, get_order, "Be kind.") == f"[Be kind.] {answer}"
        assert [step.system for step in run.trace.steps] == ["Be kind."] * 2
    assert (remote.visits, len(server.seen)) == (2, world_requests)


def test_a_change_after_the_model_has_spoken_needs_a_live_model(case, get_order):
    remote, agent, _, _ = case
    with use():
        agent(remote, get_order)

    def reworded(id):
        return get_order(id).upper()

    with pytest.raises(replay.Mismatch, match="record=model"), use(record="changed"):
        agent(remote, reworded)
    for record in ("model", "none"):
        with use(record=record):
            assert "7:PAID" in agent(remote, reworded)
    assert remote.visits == 2


def test_the_advice_for_an_edited_handoff_works(remote):
    remote.handler = Realtime

    def hand_off(instructions):
        with openai_client(remote).realtime.connect(model="gpt-realtime") as socket:
            for each in ("Triage.", instructions):
                socket.session.update(session={"type": "realtime", "instructions": each})
                content = [{"type": "input_text", "text": "Hi."}]
                item = {"type": "message", "role": "user", "content": content}
                socket.conversation.item.create(item=item)
                socket.response.create()
                done = next(event for event in socket if event.type == "response.done")
        return done.response.output[0].content[0].transcript

    with use():
        hand_off("Billing.")
    with pytest.raises(replay.Mismatch, match="record=model"), use(record="changed"):
        hand_off("Refunds.")
    assert remote.visits == 1

    for record in ("model", "none"):
        with use(record=record):
            assert hand_off("Refunds.") == "[Refunds.] Hello."
    assert remote.visits == 2


def test_a_hundred_replays_of_two_sockets_at_once_give_one_trace(remote, get_order):
    remote.handler = Realtime
    questions = ["Where are 1 and 2 and 3?", "Where is 4?"]

    async def talk():
        order = random.sample(questions, 2)
        jobs = (asyncio.to_thread(realtime_agent, remote, get_order, text=text) for text in order)
        return sorted(await asyncio.gather(*jobs))

    for _ in range(101):
        with use() as run:
            answers = asyncio.run(talk())
        assert answers == ["[Be brief.] 1:paid 2:paid 3:paid", "[Be brief.] 4:paid"]
        results = sorted(call.result for call in run.trace.tool_calls)
        assert results == ["1:paid", "2:paid", "3:paid", "4:paid"]
    assert remote.visits == 2


def run_voice_agent(remote, text, delays, instructions="Be brief."):
    """Run openai-agents, whose tool takes `delays[id]` seconds. It interrupts a story."""
    agents = pytest.importorskip("agents")
    from agents.realtime import RealtimeAgent, RealtimeRunner

    @agents.function_tool
    async def get_order(id: int) -> str:
        await asyncio.sleep(delays[id])
        return f"{id}:paid"

    async def talk():
        runner = RealtimeRunner(RealtimeAgent("shop", instructions=instructions, tools=[get_order]))
        config = {"api_key": "sk-test", "url": f"{remote.url}/v1/realtime?model=gpt-realtime"}
        wanted = " ".join(f"{id}:paid" for id in delays) or "Hello."
        said = ""
        sounds = 0
        async with await runner.run(model_config=config) as session:
            await session.send_message(text)
            async for event in session:
                if event.type == "raw_model_event" and event.data.type == "transcript_delta":
                    said = event.data.delta
                sounds += event.type == "audio"
                if event.type == "audio" and sounds == 3 and "story" in text:
                    await asyncio.sleep(random.uniform(0.005, 0.05))
                    await session.interrupt()
                if event.type == "agent_end" and wanted in said:
                    return said
        return None

    return asyncio.run(talk())


@pytest.mark.parametrize("recorded", [(0, 0), (0, 0.2)], ids=["together", "apart"])
def test_the_parallel_tools_of_openai_agents_may_end_in_any_order(remote, recorded):
    remote.handler = Realtime
    for first, second in (recorded, (0, 0), (0.1, 0), (0, 0.1)):
        with use() as run:
            said = run_voice_agent(remote, "Where are 1 and 2?", {1: first, 2: second})
        assert said == "[Be brief.] 1:paid 2:paid"
        assert [call.result for call in run.trace.tool_calls] == ["1:paid", "2:paid"]
    assert remote.visits == 1

    with use(record="changed"):
        said = run_voice_agent(remote, "Where are 1 and 2?", {1: 0, 2: 0}, "Be kind.")
    assert said == "[Be kind.] 1:paid 2:paid"


def test_an_interruption_replays_wherever_the_playback_stood(remote):
    remote.handler = Realtime
    for _ in range(3):
        with use() as run:
            run_voice_agent(remote, "Tell me a story.", {})

    assert remote.visits == 1
    assert "audio_end_ms" in Path("c.json").read_text()
    assert run.trace.steps[0].reply.text == "[Be brief.] Hello."


@pytest.mark.parametrize("record", ["changed", "model"])
def test_a_live_model_is_offered_no_hosted_mcp_tool_while_the_world_is_frozen(remote, record):
    heard = []
    remote.handler = heard.extend
    url = f"{remote.url}/v1/realtime?model=m"
    with use(), connect(url):
        pass

    tools = [{"type": "mcp", "server_label": "shop", "server_url": "http://127.0.0.1:1"}]
    refusal = pytest.raises(replay.Mismatch, match="hosted MCP")
    with refusal, use(record=record), connect(url) as socket:
        socket.send(json.dumps({"type": "session.update", "session": {"tools": tools}}))
    assert heard == []


def test_a_model_at_an_unknown_address_is_read_once_it_is_named(remote):
    remote.handler = responses
    request = {"type": "response.create", "model": "m", "input": [{"role": "user", "content": "?"}]}

    def ask():
        with connect(f"{remote.url}/llm") as socket:
            socket.send(json.dumps(request))
            socket.recv()
            socket.recv()

    with use() as run:
        ask()
    assert not run.trace.steps

    with use(model_urls=[f"{remote.url}/llm"]) as run:
        ask()
    run.trace.assert_called("get_order")


class ListeningRealtime(Realtime):
    """A session whose server takes a question from the audio, while the microphone stays on."""

    heard = 0

    def input_audio_buffer_append(self, event):
        before = self.heard
        self.heard += len(base64.b64decode(event["audio"]))
        if before < 5000 <= self.heard:
            self.input_audio_buffer_commit(event)
            self.response_create(event)


def test_a_tools_result_may_come_anywhere_in_the_microphones_stream(remote):
    remote.handler = ListeningRealtime

    def talk(sent_before_result):
        with connect(f"{remote.url}/v1/realtime?model=m") as socket:

            def send(kind, **fields):
                socket.send(json.dumps({"type": kind, **fields}))

            def reply():
                events = map(json.loads, socket)
                return next(e for e in events if e["type"] == "response.done")["response"]["output"]

            send("input_audio_buffer.append", audio=encoded(SPEECH[:6000]))
            [call] = reply()
            send("input_audio_buffer.append", audio=encoded(SPEECH[6000:sent_before_result]))
            item = {"type": "function_call_output", "call_id": call["call_id"], "output": "paid"}
            send("conversation.item.create", item=item)
            send("response.create")
            send("input_audio_buffer.append", audio=encoded(SPEECH[sent_before_result:]))
            return reply()[0]["content"][0]["transcript"]

    for sent_before_result in (12_000, 7000, 19_000):
        with use():
            assert talk(sent_before_result) == "[] paid"
    assert remote.visits == 1
