"""When re-recording, a read waits for the writes before it, and not for those beside it."""

import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from pathlib import Path

import httpx
import pytest

import replay


def in_threads(server, jobs, order):
    """Start the jobs together, and have them make their requests in this order."""
    turns = [threading.Event() for _ in range(len(jobs) + 1)]

    def work(number):
        turns[order.index(number)].wait(30)
        try:
            httpx.request(jobs[number][0], server.url + jobs[number][1])
        finally:
            turns[order.index(number) + 1].set()

    with ThreadPoolExecutor(len(jobs)) as pool:
        futures = [pool.submit(copy_context().run, work, n) for n in range(len(jobs))]
        turns[0].set()
        for future in futures:
            future.result()


def in_tasks(server, jobs, order):
    async def main():
        turns = [asyncio.Event() for _ in range(len(jobs) + 1)]

        async def work(number):
            await turns[order.index(number)].wait()
            await client.request(jobs[number][0], server.url + jobs[number][1])
            turns[order.index(number) + 1].set()

        async with httpx.AsyncClient() as client:
            turns[0].set()
            await asyncio.gather(*map(work, range(len(jobs))))

    asyncio.run(main())


parallel = pytest.mark.parametrize("together", [in_threads, in_tasks])
READ, WRITE, OTHER_WRITE = ("GET", "/weather"), ("POST", "/tickets"), ("POST", "/notes")


@parallel
@pytest.mark.parametrize("recorded", [[0, 1], [1, 0]])
def test_a_write_does_not_gate_a_read_beside_it(server, together, recorded):
    with replay.use("c.json", record="all"):
        together(server, [READ, WRITE], recorded)
    stored = json.loads(Path("c.json").read_bytes())["interactions"]
    assert sorted(each["branch"] for each in stored) == ["1.1", "1.2"]
    with replay.use("c.json", record="changed") as run:
        together(server, [READ, WRITE], recorded[::-1])
    assert len(run.trace.requests) == len(server.seen) == 2


@parallel
def test_a_later_read_takes_parallel_writes_in_either_order_but_needs_both(server, together):
    with replay.use("c.json", record="all"):
        together(server, [WRITE, OTHER_WRITE], [0, 1])
        httpx.get(server.url + "/all")
    with replay.use("c.json", record="changed"):
        together(server, [WRITE, OTHER_WRITE], [1, 0])
        httpx.get(server.url + "/all")
    with pytest.raises(replay.Mismatch, match="after other writes"):  # noqa: SIM117
        with replay.use("c.json", record="changed"):
            together(server, [OTHER_WRITE], [0])
            httpx.get(server.url + "/all")


@parallel
def test_jobs_that_run_one_after_the_other_keep_their_order(server, together):
    with replay.use("c.json", record="all"):
        together(server, [WRITE], [0])
        together(server, [READ], [0])
    assert "branch" not in Path("c.json").read_text()
    with pytest.raises(replay.Mismatch), replay.use("c.json", record="changed"):
        together(server, [READ], [0])


@parallel
def test_traffic_aside_is_replayed_but_is_not_in_the_trace(server, together):
    for mode in ("all", "none"):
        with replay.use("c.json", record=mode) as run:
            httpx.get(server.url + "/agent")
            with run.aside():
                httpx.get(server.url + "/judge")
                together(server, [READ, WRITE], [0, 1])
            httpx.get(server.url + "/agent")
        assert [request.url for request in run.trace.requests] == [server.url + "/agent"] * 2
    assert len(server.seen) == len(replay.load("c.json").interactions) == 5
    assert replay.load("c.json").trace == run.trace


def test_an_aside_hides_neither_other_work_nor_work_that_outlives_it(server):
    async def main():
        inside, after = asyncio.Event(), asyncio.Event()

        async def get(path, event):
            await event.wait()
            await client.get(server.url + path)

        async with httpx.AsyncClient() as client:
            agent = asyncio.create_task(get("/agent", inside))
            with run.aside():
                late = asyncio.create_task(get("/late", after))
                inside.set()
                await agent
            after.set()
            await late

    with replay.use("c.json", record="all") as run:
        asyncio.run(main())
    assert len(run.trace.requests) == 2


def test_putting_traffic_aside_updates_the_cassette(server):
    with replay.use("c.json", record="all"):
        httpx.get(server.url + "/judge")
    with replay.use("c.json", record="changed") as run, run.aside():
        httpx.get(server.url + "/judge")
    assert replay.load("c.json").trace.requests == []
