"""Time and memory at ten times the usual size, beside the growth of the job itself."""

from statistics import median

from benchmark.bench import table

# The usual size of each workload that is recorded beforehand.
SIZES = {
    "gets": 1000,
    "searches": 1000,
    "stream": 2000,
    "conversations": 1000,
    "lines": 2000,
    "image": 1_000_000,
}


def measure(bench):
    def floor(workload, mode="none", **options):
        return lambda size, **how: bench.run(
            "floor", "play", path="", mode=mode, workload=workload, size=size, **options, **how
        )

    def replay(workload, **options):
        def run(size, **how):
            expected = floor(workload, **options)(size).value
            return bench.replay("replay", workload, size, expected, **options, **how)

        return run

    def record(size, **how):
        return bench.record("replay", "agent", size, **how)

    def miss(workload):
        def run(size, **how):
            file = captures.get((workload, size)) or path(workload, size)
            done = bench.run("replay", "miss", path=file, size=size, workload=workload, **how)
            assert done.value, "the miss did not show the change"
            return done

        return run

    def diff(size, **how):
        return bench.run("replay", "diff", old=path("agent", size), new=path("other", size), **how)

    def path(name, size):
        return bench.path("replay", f"{name}-{size}")

    for size in (50, 500):
        bench.record("replay", "agent", size, name=f"other-{size}", last_word="Changed")
    for workload, size in SIZES.items():
        bench.record("replay", workload, size)
        bench.record("replay", workload, size * 10)
    captures = {}
    for size in (100, 1000):
        store = bench.folder / f"customers-{size}"
        saved = bench.run("replay", "save_capture", store=store, workload="customers", size=size)
        captures["customers", size] = saved.value
    cases = [
        ("record, 50 to 500 turns", 50, record, floor("agent", "all")),
        ("replay, 50 to 500 turns", 50, replay("agent"), floor("agent")),
        ("a miss in the last turn", 50, miss("agent"), floor("agent")),
        ("diff", 50, diff, None),
        ("1,000 to 10,000 GETs", 1000, replay("gets"), floor("gets")),
        (
            "1,000 to 10,000 POSTs to one path, in reverse",
            1000,
            replay("searches", backwards=True),
            floor("searches"),
        ),
        (
            "the same with an `ignore` rule",
            1000,
            replay("searches", backwards=True, ignore=["$.nonce"]),
            floor("searches"),
        ),
        (
            "1,000 to 10,000 conversations, in reverse",
            1000,
            replay("conversations", backwards=True),
            floor("conversations"),
        ),
        ("2,000 to 20,000 events", 2000, replay("stream"), floor("stream")),
        ("a miss after 100 to 1,000 stand-ins", 100, miss("customers"), None),
        ("a miss in every other of 2,000 to 20,000 lines", 2000, miss("lines"), None),
        ("a miss on an image of 1 to 10 MB", 1_000_000, miss("image"), None),
    ]
    head = [
        "at ten times the size",
        "the job grows",
        "time grows",
        "memory grows",
        "the larger takes",
    ]
    table(head, (row(*case, min(bench.rounds, 5)) for case in cases))


def row(name, size, ours, floor, rounds):
    def growth(run):
        pairs = [(run(size).seconds, run(size * 10).seconds) for _ in range(rounds)]
        return median(large / small for small, large in pairs), median(large for _, large in pairs)

    # Each request repeats the history, so an agent's job grows faster than its turns.
    job = max(growth(floor)[0], 10) if floor else 10
    time, seconds = growth(ours)
    memory = ours(size * 10, traced=True).peak / ours(size, traced=True).peak
    return [name, f"{job:.0f}×", f"{time:.0f}×", f"{memory:.0f}×", f"{seconds:.2f} s"]
