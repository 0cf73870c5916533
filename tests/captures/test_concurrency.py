"""Each request lands in its own conversation's capture, or in none."""

import asyncio
import contextvars
import gc
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, asynccontextmanager, contextmanager
from itertools import zip_longest

import anyio
import httpx
import pytest

import replay
from tests.support.stored_captures import PATIENCE, STORE, captures, counts, paths, paths_by_id

IDS = [f"c{number}" for number in range(8)]


def expected(*steps, ids=IDS):
    return {id: [f"/{id}/{step}" for step in steps] for id in ids}


def in_a_thread(function, *args):
    thread = threading.Thread(target=function, args=args)
    thread.start()
    thread.join()


def test_each_threads_requests_go_to_its_own_capture(recorder, get):
    together = threading.Barrier(len(IDS), timeout=PATIENCE)

    def converse(id):
        with recorder.capture(id):
            for step in range(3):
                together.wait()
                get(f"/{id}/{step}")

    with ThreadPoolExecutor(len(IDS)) as pool:
        list(pool.map(converse, IDS))
    assert paths_by_id(recorder) == expected(0, 1, 2)


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_tasks_and_what_they_start(recorder, server, get, backend):
    async def converse(client, id):
        async with recorder.capture(id):
            await client.get(f"/{id}/own")
            async with anyio.create_task_group() as group:
                group.start_soon(client.get, f"/{id}/task")
            await anyio.to_thread.run_sync(get, f"/{id}/thread")
        await client.get("/outside")

    async def serve():
        client = httpx.AsyncClient(base_url=server.url, verify=False)
        async with client, anyio.create_task_group() as group:
            for id in IDS:
                group.start_soon(converse, client, id)

    anyio.run(serve, backend=backend)
    assert paths_by_id(recorder) == expected("own", "task", "thread")


def test_a_shared_pool_works_for_whoever_submitted(recorder, get):
    def converse(id):
        with recorder.capture(id):
            pool.submit(get, f"/{id}/submit").result()
            list(pool.map(get, [f"/{id}/map"]))
        pool.submit(get, "/outside").result()

    with ThreadPoolExecutor(2) as pool, ThreadPoolExecutor(len(IDS)) as users:
        list(users.map(converse, IDS))
    assert paths_by_id(recorder) == expected("submit", "map")


def test_a_bare_thread_is_counted_unless_it_is_given_the_context(recorder, get):
    with recorder.capture("one"):
        in_a_thread(get, "/bare")
        in_a_thread(contextvars.copy_context().run, get, "/given")
    assert paths_by_id(recorder) == {"one": ["/given"]}
    assert counts(recorder) == {"written": 1, "uncaptured": 1}


def test_work_that_outlives_its_block_joins_no_other(recorder, get, gate, caplog):
    with ThreadPoolExecutor(1) as pool:
        with recorder.capture("first"):
            late = pool.submit(lambda: gate.wait() and get("/late"))
        with recorder.capture("second"):
            gate.set()
            assert late.result().status_code == 200
    assert paths_by_id(recorder) == {"first": [], "second": []}
    assert recorder.stats.uncaptured == 1
    assert "after its capture's block had ended" in caplog.text


def test_traffic_outside_a_capture_is_not_wrapped(recorder, server):
    def stream_type():
        with httpx.HTTPTransport(verify=False) as transport:
            return type(transport.handle_request(httpx.Request("GET", server.url)).stream)

    with recorder.capture("one"):
        assert stream_type().__module__.startswith("replay")
    assert stream_type().__module__.startswith("httpx")
    assert len(captures(recorder)[0].interactions) == 1


def test_the_innermost_block_takes_a_request(recorder, get):
    other = replay.Recorder(STORE)
    with recorder.capture("outer"):
        get("/1")
        with other.capture("inner"):
            get("/2")
        get("/3")
    other.flush()
    assert paths_by_id(recorder) == {"outer": ["/1", "/3"], "inner": ["/2"]}


@pytest.fixture(params=["plain", "contextmanager", "ExitStack"])
def block(request, recorder):
    @contextmanager
    def wrapped(id):
        with recorder.capture(id):
            yield

    class Stacked(ExitStack):
        def __init__(self, id):
            super().__init__()
            self.id = id

        def __enter__(self):
            self.enter_context(recorder.capture(self.id))

    ways = {"plain": recorder.capture, "contextmanager": wrapped, "ExitStack": Stacked}
    return ways[request.param]


def test_generators_that_take_turns_in_one_thread(recorder, block, get):
    def converse(id):
        with block(id):
            yield get(f"/{id}/own")
            yield pool.submit(get, f"/{id}/pool").result()
            yield asyncio.run(asyncio.to_thread(get, f"/{id}/loop"))

    with ThreadPoolExecutor(1) as pool, recorder.capture("consumer"):
        for _ in zip_longest(*map(converse, IDS)):
            get("/between")
    assert paths_by_id(recorder) == {
        **expected("own", "pool", "loop"),
        "consumer": ["/between"] * 3,
    }


def test_a_generator_that_uses_a_loop_in_another_thread(recorder, get):
    async def fetch(path):
        get(path)

    def converse(id):
        with recorder.capture(id):
            yield
            yield asyncio.run_coroutine_threadsafe(fetch(f"/{id}/there"), loop).result()

    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    try:
        list(zip_longest(*map(converse, IDS)))
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
    assert paths_by_id(recorder) == expected("there")


@pytest.mark.parametrize("is_wrapped", [False, True])
def test_async_generators_that_take_turns_in_one_task(recorder, server, get, is_wrapped):
    @asynccontextmanager
    async def wrapped(id):
        async with recorder.capture(id):
            yield

    async def converse(client, id):
        async with (wrapped if is_wrapped else recorder.capture)(id):
            yield await client.get(f"/{id}/own")
            yield await asyncio.gather(client.get(f"/{id}/task"))
            async with anyio.create_task_group() as group:
                group.start_soon(client.get, f"/{id}/group")
            yield await asyncio.to_thread(get, f"/{id}/thread")
            yield await anyio.to_thread.run_sync(get, f"/{id}/anyio")

    async def serve():
        async with httpx.AsyncClient(base_url=server.url, verify=False) as client:
            streams = [converse(client, id) for id in IDS]
            for _ in range(5):
                for stream in streams:
                    await anext(stream, None)
                    await client.get("/between")

    asyncio.run(serve())
    assert paths_by_id(recorder) == expected("own", "task", "group", "thread", "anyio")


def test_a_forgotten_generator_ends_its_capture(recorder, get):
    def converse():
        with recorder.capture("one"):
            yield get("/first")
            yield get("/second")

    cycle = [converse()]
    cycle.append(cycle)
    next(cycle[0])
    del cycle
    gc.collect()
    get("/outside")

    [capture] = captures(recorder)
    assert (paths(capture), capture.origin.exception) == (["/first"], None)
    assert capture.origin.cut_short == "its generator was closed before the end"
