"""One tool in a process of its own, since their patches would collide. Jobs come on stdin."""

import gc
import json
import resource
import ssl
import sys
import time
import tracemalloc
import warnings
from contextlib import nullcontext
from pathlib import Path

import httpx2

from benchmark import workloads

TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # Made once: it costs more than a short replay.


def cassette(tool, path, mode, ignore=()):
    if tool == "replay":
        import replay

        return replay.use(path, record=mode, ignore=ignore)
    if tool == "vcrpy":
        import vcr

        return vcr.use_cassette(path, record_mode=mode, match_on=["method", "uri", "body"])
    if tool.startswith("cassetter"):
        import cassetter

        return cassetter.use_cassette(path, record_mode=mode, match_on=["method", "uri", "body"])
    return nullcontext()


def client(url, *, mock=False):
    transport = workloads.mock_transport() if mock else None
    return httpx2.Client(base_url=url, transport=transport, verify=TLS, trust_env=False)


def play(tool, url, path, mode, workload, size, ignore=(), **options):
    is_mocked = tool == "floor" and mode == "none"
    with cassette(tool, path, mode, ignore), client(url, mock=is_mocked) as c:
        return workloads.drive(workload, c, size, **options)


def miss(tool, url, path, size, workload="agent"):
    """The last turn differs, so the whole cassette is played before the message is made."""
    import replay

    try:
        play(tool, url, path, "none", workload, size, last_word="Changed")
    except replay.Mismatch as error:
        return "Changed" in str(error)
    return False


def diff(tool, url, old, new):
    import replay
    from replay._diff import compare
    from replay._reports.diff import diff_lines
    from replay._settings import Settings

    return len(
        diff_lines([compare.compare_cassettes("c", replay.load(old), replay.load(new), Settings())])
    )


def capture(tool, url, store, sample, size):
    """The CPU time of the thread that serves the request. The writer's is off its path."""
    import replay

    recorder = replay.Recorder(store, sample=sample) if store else None
    with client(url) as live:
        workloads.drive("gets", live, 1)
        start = time.thread_time()
        with recorder.capture("conversation", input="Hello") if recorder else nullcontext():
            workloads.drive("agent", live, size)
        spent = time.thread_time() - start
    if recorder:
        recorder.flush()
    return spent


def save_capture(tool, url, store, workload, size):
    """The path of a capture of the workload, which has stand-ins for its personal data."""
    import replay

    recorder = replay.Recorder(store)
    with client(url) as live, recorder.capture("conversation"):
        workloads.drive(workload, live, size)
    recorder.flush(120)
    [path] = Path(store).glob("*.msgpack")
    return str(path)


def main(tool, url):
    warnings.simplefilter("ignore")
    jobs = {job.__name__: job for job in (play, miss, diff, capture, save_capture)}
    for line in sys.stdin:
        name, traced, options = json.loads(line)
        gc.collect()
        if traced:
            tracemalloc.start()
        start = time.process_time()
        value = jobs[name](tool, url, **options)
        seconds, peak = time.process_time() - start, tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        rss = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        rss *= 1 if sys.platform == "darwin" else 1024
        print(
            json.dumps({"value": value, "seconds": seconds, "peak": peak, "rss": rss}), flush=True
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
