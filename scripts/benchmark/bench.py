"""What every table needs: the server, a scratch folder, and a worker for each tool."""

import json
import select
import subprocess
import sys
from types import SimpleNamespace

from benchmark import server

SUFFIXES = {"replay": ".json", "vcrpy": ".yaml", "cassetter": ".yaml", "cassetter TOML": ".toml"}


class NoResult(Exception):
    """A peer ran past the cap, or failed. `Bench.excuses` says which."""


class Bench:
    def __init__(self, folder, *, rounds, cap, peers):
        self.folder, self.rounds, self.cap = folder, rounds, cap
        self.tools = list(SUFFIXES) if peers else ["replay"]
        self.server = server.start()
        self.excuses = {}
        self._workers = {}

    def path(self, tool, name):
        return self.folder / f"{tool}-{name}{SUFFIXES.get(tool, '')}"

    def run(self, tool, job, *, traced=False, **options):
        if tool not in self._workers:
            self._workers[tool] = subprocess.Popen(
                [sys.executable, "-m", "benchmark.worker", tool, self.server.url],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            )
        worker = self._workers[tool]
        print(json.dumps([job, traced, options], default=str), file=worker.stdin, flush=True)
        is_peer = tool not in ("replay", "floor")
        in_time = select.select([worker.stdout], [], [], self.cap if is_peer else None)[0]
        if in_time and (line := worker.stdout.readline()):
            return SimpleNamespace(**json.loads(line))
        self.stop(tool)
        if not is_peer:
            raise SystemExit(f"{tool} failed")
        doing = "record" if options.get("mode") == "all" else "replay"
        self.excuses[tool] = f"{'fails' if in_time else f'over {self.cap} s'} to {doing}"
        raise NoResult

    def record(self, tool, workload, size, *, name=None, **options):
        path = self.path(tool, name or f"{workload}-{size}")
        path.unlink(missing_ok=True)
        return self.run(
            tool, "play", path=path, mode="all", workload=workload, size=size, **options
        )

    def replay(self, tool, workload, size, expected, **options):
        """It counts only if the recorded data came back and the server saw nothing."""
        seen, path = self.server.seen, self.path(tool, f"{workload}-{size}")
        done = self.run(
            tool, "play", path=path, mode="none", workload=workload, size=size, **options
        )
        if done.value != expected or self.server.seen != seen:
            raise SystemExit(f"{tool} did not replay {workload} faithfully")
        return done

    def stop(self, *tools):
        for tool in tools or list(self._workers):
            if worker := self._workers.pop(tool, None):
                worker.kill()
                worker.communicate()


def table(head, rows):
    print(f"\n| {' | '.join(head)} |\n|{'---|' * len(head)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)
