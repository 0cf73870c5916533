"""MCP servers over stdio, through the real SDK and the frameworks that are built on it."""

import asyncio
import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import anyio
import pytest

import replay
from replay._adapters import hooks
from replay._adapters.mcp_address import address_of
from tests.support import stdio_shop
from tests.support.servers import Model, call

mcp = pytest.importorskip("mcp")

STATUS, REFUND = ("status", "1"), ("refund", "1")
ADDRESS = "stdio://stdio_shop.py"
DONE = {"jsonrpc": "2.0", "result": {"content": [{"type": "text", "text": "done"}]}}


def arguments(*more):
    return [stdio_shop.__file__, str(Path("server.log").absolute()), *more]


def shop(*more, **options):
    server = mcp.StdioServerParameters(command=sys.executable, args=arguments(*more))
    return mcp.Client(mcp.stdio_client(server, errlog=subprocess.DEVNULL), **options)


def server_log():
    """What the real server has done since the last look."""
    log = Path("server.log")
    lines = log.read_text().splitlines() if log.exists() else []
    log.unlink(missing_ok=True)
    return lines


async def ask(client, tool, order, **options):
    return (await client.call_tool(tool, {"order_id": order}, **options)).content[0].text


def use_tools(*calls, more=(), backend="asyncio", **options):
    async def work():
        async with shop(*more, **options) as client:
            return [await ask(client, *each) for each in calls]

    return anyio.run(work, backend=backend)


def twice(work):
    with replay.use("mcp.json", record="all"):
        live = work()
    assert "start" in server_log()
    with replay.use("mcp.json"):
        assert work() == live
    assert server_log() == []
    return live


def test_the_sdk_still_has_the_shape_that_the_adapter_hooks():
    from mcp.client import stdio

    with replay.use("mcp.json", record="all"):
        use_tools(STATUS)

    assert "mcp.client.stdio" not in hooks.broken_adapters
    [cell] = stdio.stdio_client.__closure__
    names = cell.cell_contents.__wrapped__.__code__
    assert {"server", "read_stream_writer", "write_stream"} <= {
        *names.co_varnames,
        *names.co_cellvars,
    }


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_a_replay_does_not_start_the_server(backend):
    answers = twice(lambda: use_tools(STATUS, REFUND, STATUS, backend=backend))

    assert answers == ["order 1 is paid", "order 1 is refunded", "order 1 is refunded"]


def test_parallel_calls_get_their_own_answers_and_progress():
    async def work():
        heard = []

        async def one(order):
            async def note(*_):
                heard.append(order)

            return await ask(client, "status", order, progress_callback=note)

        async with shop("sdk") as client:
            await client.list_tools()
            return await asyncio.gather(one("1"), one("2")), sorted(heard)

    assert twice(lambda: asyncio.run(work())) == (
        ["order 1 is paid", "order 2 is paid"],
        ["1", "2"],
    )


def test_a_notification_after_an_answer_is_replayed():
    async def work():
        heard = asyncio.Queue()
        async with shop(message_handler=heard.put) as client, asyncio.timeout(20):
            await ask(client, *REFUND)
            return (await heard.get()).method

    assert twice(lambda: asyncio.run(work())) == "notifications/tools/list_changed"


def confirm(action):
    async def answer(*_):
        return mcp.types.ElicitResult(action=action)

    return use_tools(("confirm", "1"), elicitation_callback=answer)


def test_a_request_from_the_server_is_asked_again_and_must_get_the_same_answer():
    assert twice(lambda: confirm("accept")) == ["accept"]

    with pytest.raises(replay.Mismatch, match="decline"), replay.use("mcp.json"):
        confirm("decline")
    with (
        pytest.raises(replay.ReplayError, match="has changed"),
        replay.use("mcp.json", record="changed", live_world="all"),
    ):
        confirm("decline")


@pytest.mark.parametrize("tool", ["crash", "hang"])
def test_a_call_that_got_no_answer_fails_again(tool):
    async def work():
        async with shop() as client:
            with pytest.raises(mcp.MCPError) as failed:
                await ask(client, tool, "1", read_timeout_seconds=0.2 if tool == "hang" else None)
        return str(failed.value)

    twice(lambda: asyncio.run(work()))


def test_a_server_that_cannot_start_fails_again():
    async def work():
        async with mcp.Client(mcp.StdioServerParameters(command="/no/such/shop"), mode="legacy"):
            pass

    for record in ("all", "none"):
        with replay.use("mcp.json", record=record), pytest.raises(ExceptionGroup) as failed:
            asyncio.run(work())
        assert failed.group_contains(FileNotFoundError)
    assert "/no/such" not in Path("mcp.json").read_text()
    with pytest.raises(FileNotFoundError):
        asyncio.run(work())


def test_the_server_starts_only_for_a_call_that_goes_live():
    twice(lambda: use_tools(STATUS))
    settings = {"record": "changed", "live_world": "reads", "reads": ["status"]}

    with replay.use("mcp.json", **settings):
        use_tools(STATUS, STATUS)
    assert server_log() == []
    with pytest.raises(replay.Mismatch, match="refund"), replay.use("mcp.json", **settings):
        use_tools(REFUND)
    assert server_log() == []
    with replay.use("mcp.json", **settings):
        answers = use_tools(STATUS, ("status", "2"))
    assert server_log() == ["start", "status 2"]

    with replay.use("mcp.json"):
        assert use_tools(STATUS, ("status", "2")) == answers


def test_the_stub_that_a_miss_prints_answers_the_call():
    twice(lambda: use_tools(STATUS, more=["--region", "eu"]))
    with pytest.raises(replay.Mismatch) as miss, replay.use("mcp.json"):
        use_tools(STATUS, REFUND, more=["--region", "eu"])
    [stub] = [line.strip() for line in str(miss.value).splitlines() if ".stub(" in line]

    with replay.use("mcp.json") as run:
        eval(stub.replace("{...}", repr(DONE["result"])), {"run": run})
        assert use_tools(STATUS, REFUND, more=["--region", "eu"]) == ["order 1 is paid", "done"]


def test_a_stub_needs_no_id_and_must_be_a_message():
    twice(lambda: use_tools(STATUS))

    with replay.use("mcp.json") as run:
        run.world.stub("POST", ADDRESS, when={"method": "tools/call"}, json=DONE)
        assert use_tools(STATUS) == ["done"]
    with pytest.raises(replay.ReplayError, match="no JSON-RPC"), replay.use("mcp.json") as run:
        run.world.stub("POST", ADDRESS, when={"method": "tools/call"}, text="done")
        use_tools(STATUS)


def test_the_clients_version_paths_and_keys_do_not_count_and_plain_arguments_do():
    def run(version, key, region):
        info = mcp.types.Implementation(name="agent", version=version)
        return use_tools(STATUS, more=["--api-key", key, "--region", region], client_info=info)

    twice(lambda: run("1", "swordfish", "eu"))

    stored = Path("mcp.json").read_text()
    assert not any(part in stored for part in ("swordfish", str(Path.cwd()), sys.executable))
    with replay.use("mcp.json"):
        run("2", "dummy", "eu")
    with pytest.raises(replay.Mismatch, match="arguments"), replay.use("mcp.json"):
        run("1", "swordfish", "us")


def test_two_servers_of_one_name_are_kept_apart():
    async def work(refunder):
        async with shop("/a") as first, shop("/b") as second:
            await first.list_tools()
            await second.list_tools()
            return await ask([first, second][refunder], *REFUND)

    twice(lambda: asyncio.run(work(0)))

    with pytest.raises(replay.Mismatch), replay.use("mcp.json"):
        asyncio.run(work(1))


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("/venv/bin/python3.13 -u /home/a/shop.py /tmp/x hunter2!", "shop.py"),
        ("python -m shop.server", "shop.server"),
        ("python3 -c pass", "python"),
        ("npx -y @scope/server-postgres@1.2 postgres://a:b@db/x", "server-postgres"),
        ("uv --directory /home/a/checkout run shop", "shop"),
        ("uvx --from git+https://key@host/x mcp-server-git==1.0", "mcp-server-git"),
        ("docker run -i --rm -e TOKEN=abc ghcr.io/org/github-mcp:v1", "github-mcp"),
        ("env TOKEN=abc node /srv/index.js /x", "index.js"),
        (r"C:\tools\shop.exe 8080", "shop"),
    ],
)
def test_an_address_is_the_servers_name_alone(line, name):
    command, *rest = line.split()

    assert address_of(command, rest) == f"stdio://{name}"


def test_a_cassette_recorded_without_children_leaves_the_server_live():
    with replay.use("mcp.json", record="all"):
        use_tools(STATUS)
    cassette = replay.load("mcp.json")
    origin = replace(cassette.origin, left_live=("children",))
    replace(cassette, interactions=[], origin=origin).save("mcp.json")
    server_log()

    with pytest.warns(replay.ReplayWarning), replay.use("mcp.json") as run:
        assert use_tools(STATUS) == ["order 1 is paid"]

    assert server_log() == ["start", "status 1"]
    assert not run.trace.requests


def test_each_capture_of_a_long_lived_session_replays_alone():
    recorder = replay.Recorder("captures", keep=lambda _: True)

    async def one(client, order):
        with recorder.capture(f"order-{order}"):
            await ask(client, "status", order)

    async def serve():
        async with shop() as client:
            await one(client, "1")
            await asyncio.gather(one(client, "2"), one(client, "3"))

    asyncio.run(serve())
    recorder.flush()
    server_log()

    by_id = {replay.load(path).origin.id: path for path in Path("captures").rglob("*.msgpack")}
    for order in "123":
        path = by_id[f"order-{order}"]
        with replay.use(path):
            assert use_tools(("status", order)) == [f"order {order} is paid"]
    assert server_log() == []


def test_a_session_from_before_the_first_run_is_taken_over():
    script = f"""
import asyncio, sys, mcp, replay
async def main():
    server = mcp.StdioServerParameters(command=sys.executable, args={arguments()!r})
    async with mcp.Client(server) as client:
        for record in ("all", "none"):
            with replay.use("mcp.json", record=record):
                print((await client.call_tool("status", {{"order_id": "1"}})).content[0].text)
asyncio.run(main())
"""
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)

    assert printed.splitlines() == ["order 1 is paid"] * 2
    assert server_log() == ["start", "status 1"]


HELD = """
import subprocess, sys, mcp, pytest, pytest_asyncio, asyncio
pytestmark = pytest.mark.asyncio(loop_scope="module")

@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def shop():
    opened, stop = asyncio.Queue(), asyncio.Event()
    async def hold():
        server = mcp.StdioServerParameters(command=sys.executable, args=ARGUMENTS)
        async with mcp.Client(mcp.stdio_client(server, errlog=subprocess.DEVNULL)) as client:
            await opened.put(client)
            await stop.wait()
    task = asyncio.create_task(hold())
    yield await opened.get()
    stop.set()
    await task

@pytest.mark.parametrize("order", "12")
async def test_status(shop, agent_run, order):
    result = await shop.call_tool("status", {"order_id": order})
    assert result.content[0].text == f"order {order} is paid"
    assert [sent.json()["method"] for sent in agent_run.trace.requests] == ["tools/call"]
"""


def test_a_server_held_by_a_wider_fixture_replays_in_any_order_and_alone(pytester):
    pytester.makeini("[pytest]\nasyncio_default_fixture_loop_scope = module")
    pytester.makepyfile(test_held=HELD.replace("ARGUMENTS", repr(arguments())))
    first, second = (f"test_held.py::test_status[{order}]" for order in "12")

    pytester.runpytest("--replay-record=new").assert_outcomes(passed=2)
    assert server_log() == ["start", "status 1", "status 2"]

    for tests in ([first, second], [second, first], [second], [second, "--replay-record=changed"]):
        result = pytester.runpytest(*tests)
        result.assert_outcomes(passed=sum("::" in each for each in tests))
    assert server_log() == []


async def with_openai_agents(client):
    from agents import Agent, OpenAIChatCompletionsModel, RunConfig, Runner
    from agents.mcp import MCPServerStdio

    command = {"command": sys.executable, "args": arguments()}
    async with MCPServerStdio(command, client_session_timeout_seconds=60) as server:
        model = OpenAIChatCompletionsModel("scripted", client)
        agent = Agent(name="clerk", model=model, mcp_servers=[server])
        done = await Runner.run(agent, "Order 1?", run_config=RunConfig(tracing_disabled=True))
    return done.final_output


async def with_pydantic_ai(client):
    from fastmcp.client.transports import StdioTransport
    from pydantic_ai import Agent
    from pydantic_ai.mcp import MCPToolset
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    transport = StdioTransport(sys.executable, arguments(), keep_alive=False, log_file=Path("err"))
    model = OpenAIChatModel("scripted", provider=OpenAIProvider(openai_client=client))
    return (await Agent(model, toolsets=[MCPToolset(transport)]).run("Order 1?")).output


@pytest.mark.parametrize(
    ("package", "agent"), [("agents", with_openai_agents), ("pydantic_ai", with_pydantic_ai)]
)
def test_a_framework_replays_without_the_server(package, agent):
    pytest.importorskip(package)
    from tests.support.sdk_agents import async_openai_client

    def script(request):
        last = request["messages"][-1]
        if last["role"] == "tool":
            return json.dumps(last["content"])
        return call("status", order_id="1")

    async def work():
        async with async_openai_client(model.base_url) as client:
            return await agent(client)

    with Model(script) as model:
        assert "order 1 is paid" in twice(lambda: asyncio.run(work()))
        with replay.use("mcp.json", record="model") as run:
            asyncio.run(work())

    run.trace.assert_called("status", {"order_id": "1"})
    assert server_log() == []
