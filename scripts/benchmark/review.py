"""What a one-sentence prompt edit costs a reviewer: the diff, the summary, and a merge.

The sizes do not depend on the machine. To measure another version of replay, put its checkout first
on PYTHONPATH.
"""

import os
import random
import shutil
import subprocess
import sys
import threading
from http.server import ThreadingHTTPServer

from benchmark import review_suite
from benchmark.bench import table


class Project:
    """A git repository with the suite, and the server that it records from."""

    def __init__(self, folder):
        self.folder = folder
        self.server = ThreadingHTTPServer(("127.0.0.1", 0), review_suite.Handler)
        self.server.random = random.Random(0)
        self.server.writes = 0
        threading.Thread(target=self.server.serve_forever, daemon=True).start()
        folder.mkdir()
        shutil.copy(review_suite.__file__, folder / "test_support.py")
        (folder / "pytest.ini").touch()
        (folder / ".gitignore").write_text("__pycache__\n")
        self.git("init", "-b", "main")

    def run(self, *command, exit_code=0):
        environment = os.environ | {
            "URL": f"http://127.0.0.1:{self.server.server_address[1]}",
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "GIT_CONFIG_GLOBAL": os.devnull,
        }
        done = subprocess.run(command, cwd=self.folder, env=environment, capture_output=True)
        if exit_code not in (None, done.returncode):
            raise SystemExit((done.stdout + done.stderr).decode())
        return done.stdout

    def git(self, *arguments, **options):
        identity = ("-c", "user.name=bench", "-c", "user.email=bench@example.com")
        return self.run("git", *identity, *arguments, **options)

    def pytest(self, mode, **options):
        flags = ("-q", "-preplay_cassettes", f"--replay-record={mode}")
        return self.run(sys.executable, "-m", "pytest", *flags, **options)

    def record(self, mode, edits):
        lines = [edits.get(number, line) for number, line in enumerate(review_suite.PROMPT)]
        (self.folder / "prompt.txt").write_text("\n".join(lines))
        return self.pytest(mode)

    def commit(self):
        self.git("add", ".")
        self.git("commit", "-m", "Record")


def measure(bench):
    project = Project(bench.folder / "review")
    try:
        table([f"{review_suite.CASES} streaming cases, one sentence edited", ""], rows(project))
    finally:
        project.server.shutdown()


def rows(project):
    project.record("new", {})
    project.commit()
    project.git("branch", "other")
    printed = project.record("changed", {1: "Be brief."})
    diff = project.git("diff")
    yield ["`git diff`", f"{len(diff.splitlines()):,} lines, {len(diff) / 1000:,.0f} kB"]
    closing = printed.partition(b"= replay =")[2].splitlines()[:-1]
    yield ["pytest's closing summary", f"{len(closing):,} lines"]
    for arguments in (["diff"], ["diff", "--markdown"]):
        summary = project.run(sys.executable, "-m", "replay", *arguments)
        yield [f"`replay {' '.join(arguments)}`", f"{len(summary.splitlines()):,} lines"]

    project.commit()
    project.git("switch", "other")
    project.record("changed", {15: "Never promise a date."})
    project.commit()
    project.git("merge", "main", exit_code=1)
    conflicts = len(project.git("diff", "--name-only", "--diff-filter=U").splitlines())
    writes = project.server.writes
    project.pytest("changed", exit_code=None)
    mended = project.pytest("none", exit_code=None).splitlines()[-1].decode().partition(" in ")[0]
    yield [
        f"a merge with {conflicts} conflicts, after `--replay-record=changed`",
        f"{mended}; {project.server.writes - writes} writes sent",
    ]
