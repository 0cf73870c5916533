"""Requests that their caller gives up on, which must replay so that it takes the same path."""

import asyncio
import json
import multiprocessing
import signal
import subprocess
import sys
import time
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from pathlib import Path

import aiohttp
import anyio
import httpx
import httpx2
import pytest

import replay
from replay._interaction.messages import Failure
from tests.support import commands, stdio_shop
from tests.support.http_clients import Httpx, Requests, Urllib
from tests.support.servers import Reply
from tests.support.stored_captures import PATIENCE, STORE, captures

CASSETTE = Path("cassette.json")
SSE = {"Content-Type": "text/event-stream"}
EVENTS = "data: x\n\n" * 40
GAVE_UP = "gave up"


def opening_with(module):
    @asynccontextmanager
    async def opened(url):
        async with module.AsyncClient(verify=False) as client, client.stream("GET", url) as got:
            yield got.aiter_bytes()

    return opened


@asynccontextmanager
async def with_aiohttp(url):
    async with aiohttp.ClientSession() as session, session.get(url) as response:
        yield response.content.iter_any()


@asynccontextmanager
async def with_lm15(url):
    from lm15 import transports

    request = transports.TransportRequest("GET", url)
    async with transports.StdlibAsyncTransport() as client, client.stream(request) as response:
        yield response


@asynccontextmanager
async def with_httpcore(url):
    import httpcore

    async with httpcore.AsyncConnectionPool() as pool, pool.stream("GET", url) as response:
        yield response.stream


with_httpx = opening_with(httpx)
CLIENTS = {
    "httpx": with_httpx,
    "httpx2": opening_with(httpx2),
    "aiohttp": with_aiohttp,
    "lm15": with_lm15,
    "httpcore": with_httpcore,
}
each_client = pytest.mark.parametrize("opened", CLIENTS.values(), ids=CLIENTS, indirect=True)


async def get(url, opened=with_httpx, pieces=None):
    pieces = [] if pieces is None else pieces
    async with opened(url) as body:
        async for piece in body:
            pieces.append(piece.decode())
    return "".join(pieces)


async def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        await anyio.sleep(0.005)


def errors():
    return [each.error and each.error.kind for each in replay.load(CASSETTE).interactions]


def edit_cancellations(**fields):
    document = json.loads(CASSETTE.read_text())
    for interaction in document["interactions"]:
        interaction.get("error", {}).update(fields)
    CASSETTE.write_text(json.dumps(document))


@pytest.fixture
def opened(request):
    """The test's client. A skip raised later, in a task, would leave the test waiting."""
    if request.param is with_lm15:
        pytest.importorskip("lm15.transports")
    return request.param


@pytest.fixture
def slow(server, stall):
    """A server that is silent at /slow, stops halfway at /half, and hangs once at /flaky."""

    def halfway():
        yield EVENTS
        stall.wait()

    def respond(seen):
        is_first = [each.path for each in server.seen].count(seen.path) == 1
        if seen.path == "/slow" or (seen.path == "/flaky" and is_first):
            stall.wait()
        if seen.path == "/half":
            return Reply(halfway(), headers=SSE)
        return "quick"

    server.respond = respond
    return server


@pytest.fixture
def impatient(monkeypatch):
    """Spares the suite the seconds that a replay waits for a cancellation that will not come."""
    monkeypatch.setattr(Failure, "patience", 0.05)


# Each of these gives up on `work` once `is_due()`, so that no test depends on the machine's speed.


async def by_timeout(work, is_due):
    async def expire():
        await until(is_due)
        timeout.reschedule(asyncio.get_running_loop().time() + 0.05)

    try:
        async with asyncio.timeout(None) as timeout:
            timer = asyncio.create_task(expire())
            return await work
    except TimeoutError:
        return GAVE_UP
    finally:
        timer.cancel()


async def by_wait_for(work, is_due):
    task = asyncio.create_task(work)
    await until(lambda: task.done() or is_due())
    with suppress(TimeoutError):
        return await asyncio.wait_for(task, 0.05)
    return GAVE_UP


async def by_cancel(work, is_due):
    task = asyncio.create_task(work)
    await until(lambda: task.done() or is_due())
    task.cancel()
    await asyncio.wait([task])
    return GAVE_UP if task.cancelled() else task.result()


async def by_sibling(work, is_due):
    async def fail():
        await until(is_due)
        raise KeyError

    with suppress(ExceptionGroup):
        async with asyncio.TaskGroup() as group:
            task = group.create_task(work)
            group.create_task(fail())
    return GAVE_UP if task.cancelled() else task.result()


async def by_scope(work, is_due):
    async def expire():
        await until(is_due)
        scope.deadline = anyio.current_time() + 0.05

    async with anyio.create_task_group() as group:
        with anyio.CancelScope() as scope:
            group.start_soon(expire)
            return await work
    return GAVE_UP


def has_asked(run, count=1):
    return lambda: len(run.trace.requests) >= count


def both_ways(work, backend="asyncio"):
    """Record `work(run)` and replay it. Return what it gives, which is the same both times."""
    with replay.use(CASSETTE, record="all") as run:
        live = anyio.run(work, run, backend=backend)
    with replay.use(CASSETTE, record="none") as replayed:
        assert anyio.run(work, replayed, backend=backend) == live
    assert str(replayed.trace) == str(run.trace) == str(replay.load(CASSETTE).trace)
    return live


def retrying(server, give_up=by_timeout, opened=with_httpx):
    async def work(run):
        url = f"{server.url}/flaky"
        first = await give_up(get(url, opened), lambda: server.seen and has_asked(run)())
        return first, await get(url, opened)

    return work


def reading_half(server, give_up=by_timeout, opened=with_httpx):
    async def work(_):
        pieces = []
        reading = get(f"{server.url}/half", opened, pieces)
        return await give_up(reading, lambda: "".join(pieces) == EVENTS), "".join(pieces)

    return work


WAYS = [
    *(pytest.param(by_timeout, each, "asyncio", id=name) for name, each in CLIENTS.items()),
    *((way, with_httpx, "asyncio") for way in (by_wait_for, by_cancel, by_sibling, by_scope)),
    (by_cancel, with_aiohttp, "asyncio"),
    (by_scope, CLIENTS["httpx2"], "trio"),
]


@pytest.mark.parametrize(("give_up", "opened", "backend"), WAYS, indirect=["opened"])
def test_before_the_head_and_then_a_retry(slow, give_up, opened, backend):
    assert both_ways(retrying(slow, give_up, opened), backend) == (GAVE_UP, "quick")
    assert errors() == ["cancelled", None]
    assert len(slow.seen) == 2


@pytest.mark.parametrize(("give_up", "opened", "backend"), WAYS, indirect=["opened"])
def test_in_the_middle_of_a_stream(slow, give_up, opened, backend):
    assert both_ways(reading_half(slow, give_up, opened), backend) == (GAVE_UP, EVENTS)
    assert errors() == ["cancelled"]
    assert "/half -> cancelled" in str(replay.load(CASSETTE).trace)


@each_client
def test_between_two_reads(slow, opened):
    async def read(busy):
        async with opened(f"{slow.url}/half") as body:
            pieces = aiter(body)
            busy.append(await anext(pieces))
            try:
                await anyio.sleep_forever()
            finally:
                if hasattr(pieces, "aclose"):
                    await pieces.aclose()

    async def work(_):
        busy = []
        return await by_cancel(read(busy), lambda: busy)

    assert both_ways(work) == GAVE_UP
    assert errors() == ["cancelled"]


def test_a_read_of_aiohttp_that_is_tried_again_is_no_cancellation(server, stall):
    def pausing():
        yield "one"
        stall.wait()
        yield "two"

    async def work(_):
        async with aiohttp.ClientSession() as session, session.get(server.url) as response:
            first = await response.content.readexactly(3)
            rest = b""
            with suppress(TimeoutError):
                rest = await asyncio.wait_for(response.content.read(), 0.05)
            stall.set()
            await until(response.content.is_eof)
            return first + rest + await response.content.read()

    server.respond = lambda _: Reply(pausing())
    assert both_ways(work) == b"onetwo"
    assert errors() == [None]


@each_client
@pytest.mark.parametrize("path", ["/slow", "/half"])
def test_a_caller_that_no_longer_cancels_gets_a_miss(slow, impatient, opened, path):
    pieces = []
    with replay.use(CASSETTE, record="all"):
        reading = get(slow.url + path, opened, pieces)
        asyncio.run(by_cancel(reading, lambda: pieces or (slow.seen and path == "/slow")))

    with (
        pytest.raises(replay.Mismatch, match=f"no longer cancels GET .*{path}") as miss,
        replay.use(CASSETTE),
        suppress(replay.Mismatch),
    ):
        asyncio.run(get(slow.url + path, opened))
        pytest.fail("It got an answer.")
    assert "--replay-record=all" in str(miss.value)


def test_the_wait_is_two_seconds_more_than_twice_the_recorded_one(slow):
    import trio.testing

    async def wait():
        with pytest.raises(replay.Mismatch):
            await get(f"{slow.url}/flaky")
        waited.append(trio.current_time())

    waited = []
    both_ways(retrying(slow))
    edit_cancellations(waited_ms=4000)
    with pytest.raises(replay.Mismatch, match=r"after 10\.0 seconds"), replay.use(CASSETTE):
        trio.run(wait, clock=trio.testing.MockClock(autojump_threshold=0))
    assert waited == [pytest.approx(10, abs=0.1)]


def test_a_deadline_may_span_earlier_requests(slow):
    respond = slow.respond
    slow.respond = lambda seen: time.sleep(0.3) or respond(seen)

    async def work(run):
        await get(slow.url)
        return await by_cancel(get(f"{slow.url}/slow"), has_asked(run, 2))

    assert both_ways(work) == GAVE_UP
    assert replay.load(CASSETTE).interactions[1].error.waited_ms >= 300


@pytest.mark.parametrize("client", [Httpx, Requests, Urllib])
@pytest.mark.parametrize(("work", "path"), [(retrying, "/flaky"), (reading_half, "/half")])
def test_a_sync_client_gets_the_miss_at_once(slow, client, work, path):
    with replay.use(CASSETTE, record="all") as run:
        asyncio.run(work(slow)(run))
    with (
        pytest.raises(replay.Mismatch, match="cannot cancel"),
        replay.use(CASSETTE),
        client() as http,
    ):
        http.fetch(slow.url + path)


def test_a_cancelled_request_that_is_no_longer_made_is_unplayed(slow):
    async def work(run):
        await get(slow.url)
        await by_cancel(get(f"{slow.url}/slow"), has_asked(run, 2))

    both_ways(work)
    with pytest.raises(replay.Mismatch, match=r"(?s)unplayed.*/slow"), replay.use(CASSETTE):
        asyncio.run(get(slow.url))


def test_recording_again_changes_the_file_only_if_the_old_wait_is_too_short(slow, monkeypatch):
    def record():
        with replay.use(CASSETTE, record="all") as run:
            asyncio.run(by_timeout(get(f"{slow.url}/slow"), has_asked(run)))
        return CASSETTE.read_bytes()

    record()
    edit_cancellations(waited_ms=54321)
    edited = CASSETTE.read_bytes()
    assert record() == edited

    monkeypatch.setattr(Failure, "patience", 0.05)
    assert b"54321" not in record()


@pytest.mark.parametrize("opened", [with_httpx, with_aiohttp])
@pytest.mark.parametrize(("winner", "lost_to"), [(0, "previous"), (1, "another")])
def test_a_hedge_takes_the_same_path_whichever_wins(server, stall, opened, winner, lost_to):
    def respond(seen):
        number = next(index for index, each in enumerate(server.seen) if each is seen)
        while len(server.seen) < 2:
            time.sleep(0.005)
        if number == 1 - winner:
            stall.wait()
        return f"answer {number}"

    async def work(_):
        tasks = [asyncio.create_task(get(server.url, opened))]
        await until(lambda: server.seen)
        done, _ = await asyncio.wait(tasks, timeout=0.05)
        if not done:
            tasks.append(asyncio.create_task(get(server.url, opened)))
        [done], pending = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in pending:
            task.cancel()
        return len(tasks), done.result(), await get(server.url, opened)

    server.respond = respond
    assert both_ways(work) == (2, f"answer {winner}", "answer 2")
    assert replay.load(CASSETTE).interactions[1 - winner].error.lost_to == lost_to


def test_the_loser_of_a_race_may_be_cancelled_before_it_is_made(slow):
    async def race(is_loser_quick):
        async def loser():
            if not is_loser_quick:
                await anyio.sleep_forever()
            await get(f"{slow.url}/slow")

        task = asyncio.create_task(loser())
        await until(lambda: slow.seen)
        answer = await get(slow.url)
        task.cancel()
        return answer

    with replay.use(CASSETTE, record="all"):
        asyncio.run(race(True))
    with replay.use(CASSETTE) as run:
        assert asyncio.run(race(False)) == "quick"
    assert errors() == ["cancelled", None]
    assert run.trace == replay.load(CASSETTE).trace


def test_a_write_that_lost_a_race_must_still_be_made(slow):
    async def race():
        async with httpx.AsyncClient(verify=False) as client:
            task = asyncio.create_task(client.post(f"{slow.url}/slow"))
            await until(lambda: slow.seen)
            await asyncio.sleep(0.01)
            await get(slow.url)
            task.cancel()
            await asyncio.wait([task])

    both_ways(lambda _: race())
    assert replay.load(CASSETTE).interactions[0].error.lost_to == "another"
    with pytest.raises(replay.Mismatch, match=r"(?s)unplayed.*POST"), replay.use(CASSETTE):
        asyncio.run(get(slow.url))


@pytest.mark.parametrize(("is_cancelled", "stored"), [(True, [None, "cancelled"]), (False, [None])])
def test_a_run_that_ends_with_a_request_in_flight(slow, is_cancelled, stored):
    async def work():
        async with replay.use(CASSETTE, record="all"):
            await get(slow.url)
            task = asyncio.create_task(get(f"{slow.url}/slow"))
            await until(lambda: len(slow.seen) == 2)
            if is_cancelled:
                task.cancel()  # The task hears of it only after the run.
        task.cancel()
        await asyncio.wait([task])

    asyncio.run(work())
    assert errors() == stored


def test_ctrl_c_is_no_cancellation(slow):
    async def work():
        await get(slow.url)
        task = asyncio.create_task(get(f"{slow.url}/slow"))
        await until(lambda: len(slow.seen) == 2)
        signal.raise_signal(signal.SIGINT)
        await task

    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt), replay.use(CASSETTE, record="all"):
            asyncio.run(work())
    finally:
        signal.signal(signal.SIGINT, usual)
    [take] = Path().rglob("*.json")
    assert take != CASSETTE
    assert [each.error for each in replay.load(take).interactions] == [None]


def test_ctrl_c_in_a_nursery_is_no_cancellation(slow):
    async def work():
        await get(slow.url)
        async with anyio.create_task_group() as group:
            group.start_soon(get, f"{slow.url}/slow")
            await until(lambda: len(slow.seen) == 2)
            raise KeyboardInterrupt

    with pytest.raises(BaseExceptionGroup), replay.use(CASSETTE, record="all"):
        anyio.run(work, backend="trio")
    [take] = Path().rglob("*.json")
    assert [each.error for each in replay.load(take).interactions] == [None]


@pytest.mark.parametrize("give_up", [by_timeout, by_scope])
def test_a_request_that_the_run_sends_in_the_clients_place(slow, give_up):
    """A re-recording does so, where it has to fill in a variable or a replayed history."""
    work = retrying(slow, give_up)
    with replay.use(CASSETTE, record="all") as run:
        run._engine.vary = lambda live: replace(live, send_instead=live.request)
        assert anyio.run(work, run) == (GAVE_UP, "quick")
    with replay.use(CASSETTE) as run:
        assert anyio.run(work, run) == (GAVE_UP, "quick")


@replay.frozen
async def look_up(order):
    look_up.calls += 1
    if look_up.calls == 1:
        await anyio.sleep_forever()
    return f"{order} is paid"


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_a_frozen_function(backend, monkeypatch):
    async def work(run):
        return await by_scope(look_up("1"), has_asked(run)), await look_up("1")

    look_up.calls = 0
    assert both_ways(work, backend) == (GAVE_UP, "1 is paid")
    assert look_up.calls == 2

    monkeypatch.setattr(Failure, "patience", 0.05)
    with pytest.raises(replay.Mismatch, match="no longer cancels"), replay.use(CASSETTE):
        anyio.run(look_up, "1", backend=backend)


def mcp_shop():
    mcp = pytest.importorskip("mcp")
    arguments = [stdio_shop.__file__, str(Path("server.log").absolute())]
    server = mcp.StdioServerParameters(command=sys.executable, args=arguments)
    return mcp.Client(mcp.stdio_client(server, errlog=subprocess.DEVNULL))


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_a_call_of_mcp_over_stdio(backend, monkeypatch):
    async def work(run):
        async with mcp_shop() as client:
            hanging = client.call_tool("hang", {"order_id": "1"})
            first = await by_scope(hanging, lambda: "hang" in str(run.trace))
            return first, (await client.call_tool("status", {"order_id": "1"})).content[0].text

    async def wait_on():
        async with mcp_shop() as client:
            with pytest.raises(Exception, match="no longer cancels"):
                await client.call_tool("hang", {"order_id": "1"})

    assert both_ways(work, backend) == (GAVE_UP, "order 1 is paid")
    assert "(tools/call hang) -> cancelled" in str(replay.load(CASSETTE).trace)

    monkeypatch.setattr(Failure, "patience", 0.05)
    with pytest.raises(replay.Mismatch, match="no longer cancels"), replay.use(CASSETTE):
        anyio.run(wait_on, backend=backend)


def give_up_in_a_worker(url, seconds):
    async def work():
        async with httpx.AsyncClient(verify=False) as client:
            await client.get(url)
            with anyio.move_on_after(seconds):
                return (await client.get(f"{url}/slow")).text
        return GAVE_UP

    return asyncio.run(work())


def test_a_worker_process(slow, monkeypatch):
    def work(seconds):
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            return pool.apply(give_up_in_a_worker, (slow.url, seconds))

    with replay.use(CASSETTE, record="all"):
        assert work(0.5) == GAVE_UP
    with replay.use(CASSETTE):
        assert work(0.5) == GAVE_UP

    monkeypatch.setattr(Failure, "patience", 0.05)
    with pytest.raises(replay.Mismatch, match="no longer cancels"), replay.use(CASSETTE):
        work(None)


@pytest.fixture
def slow_model(model, stall):
    """A model that is silent at first, then stops in the middle of its reply, and then answers."""
    respond = model.respond

    def halfway(events):
        yield next(events)
        yield next(events)
        stall.wait()

    def respond_slowly(seen):
        if len(model.seen) == 1:
            stall.wait()
        reply = respond(seen)
        return replace(reply, body=halfway(reply.body)) if len(model.seen) == 2 else reply

    model.script = ["It is paid."]
    model.respond = respond_slowly
    return model


async def chat(model):
    import openai

    async def ask(words):
        question = [{"role": "user", "content": "Where is 4821?"}]
        stream = await client.chat.completions.create(model="m", messages=question, stream=True)
        async for chunk in stream:
            words += filter(None, [chunk.choices[0].delta.content])
        return "".join(words)

    async def note(_):
        sent.append(True)

    sent = []
    heard = []
    http = openai.DefaultAsyncHttpxClient(verify=False, event_hooks={"request": [note]})
    async with openai.AsyncOpenAI(base_url=model.base_url, api_key="k", http_client=http) as client:
        first = await by_timeout(ask([]), lambda: sent and model.seen)
        second = await by_timeout(ask(heard), lambda: heard)
        return first, second, heard, await ask([])


CHAT = (GAVE_UP, GAVE_UP, ["It is"], "It is paid.")


def test_an_sdk_that_tries_a_model_three_times(slow_model):
    assert both_ways(lambda _: chat(slow_model)) == CHAT

    trace = replay.load(CASSETTE).trace
    assert [step.reply.text for step in trace.steps] == ["It is", "It is paid."]
    with pytest.warns(replay.ReplayWarning, match="never offered"):
        trace.assert_not_called("refund")  # All that the agent got has been read.
    recorded = CASSETTE.read_bytes()
    with replay.use(CASSETTE, record="changed"):
        assert asyncio.run(chat(slow_model)) == CHAT
    assert len(slow_model.seen) == 3
    assert CASSETTE.read_bytes() == recorded


def test_what_the_commands_say_of_it(slow_model):
    with replay.use(CASSETTE, record="all"):
        asyncio.run(chat(slow_model))

    shown = commands.run("show", CASSETTE).output
    assert "cancelled\n" in shown and "cancelled before the reply ended" in shown
    assert commands.run("check", CASSETTE).exit_code == 0
    assert "2 cancelled requests" in commands.run("convert", CASSETTE, "vcr.yaml").output
    assert [step.reply.text for step in replay.load("vcr.yaml").trace.steps] == ["It is paid."]


def test_a_capture_is_whole_and_replays(slow_model):
    async def work():
        look_up.calls = 0
        looking = asyncio.create_task(look_up("1"))
        said = await chat(slow_model)
        looking.cancel()  # The task hears of it only after the block.
        return said

    async def serve():
        async with recorder.capture("one"):
            return await work()

    recorder = replay.Recorder(STORE)
    assert asyncio.run(serve()) == CHAT
    [capture] = captures(recorder)
    assert capture.origin.cut_short is None
    assert sum(each.cancellation is not None for each in capture.interactions) == 3

    capture.save(CASSETTE)
    with replay.use(CASSETTE):
        assert asyncio.run(work()) == CHAT
    assert look_up.calls == 0
