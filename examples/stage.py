"""Where the demo plays: a copy of the example, in which commands are run, checked and quoted."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from contextlib import contextmanager
from pathlib import Path

from examples import backend, scripted_model

ROOT = Path(__file__).resolve().parent.parent
PYPROJECT = """\
[tool.pytest.ini_options]
pythonpath = ["."]
addopts = "-p replay_cassettes -q --tb=short"
"""
# Variables that would change what a command does or prints, or where it connects to.
UNWANTED = re.compile(
    r"(REPLAY|PYTEST|OPENAI)_.*|.*_PROXY|MODEL_URL|SHOP_URL|REFUND_PROMPT|FORCE_COLOR|PY_COLORS",
    re.IGNORECASE,
)


class Stage:
    def __init__(self, folder):
        self.folder = folder
        self.env = {key: value for key, value in os.environ.items() if not UNWANTED.fullmatch(key)}
        self.env |= {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTHONUTF8": "1", "COLUMNS": "100"}

    def say(self, text):
        print("", *(styled(f"# {line}", "36") for line in text.splitlines()), sep="\n")

    def run(self, command, *, exits=0, quote=()):
        """Print the part of the output that each regex of `quote` matches, and return it all."""
        print(styled(f"$ {command}", "1"), flush=True)
        program, *arguments = shlex.split(command)
        done = subprocess.run(
            [shutil.which(program, path=sysconfig.get_path("scripts")) or program, *arguments],
            cwd=self.folder,
            env=self.env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
        )
        if done.returncode != exits:
            stop(f"The command exited with {done.returncode}, not {exits}", done.stdout)
        for pattern in quote:
            found = re.search(f"^.*(?:{pattern}).*$", done.stdout, re.MULTILINE)
            if not found:
                stop(f"The command printed nothing like /{pattern}/", done.stdout)
            print(*(f"  {line}" for line in found[0].splitlines() if line), sep="\n")
        return done.stdout

    def edit(self, name, old, new):
        path = self.folder / name
        text = path.read_text(encoding="utf-8")
        if old not in text:
            stop(f"{name} does not hold {old!r}", text)
        path.write_text(text.replace(old, new, 1), encoding="utf-8")
        print(styled(f"edit {name}", "1"))
        before, after = old.splitlines(), new.splitlines()
        for line in before:
            if line not in after:
                print(styled(f"  - {line.strip()}", "31"))
        for line in after:
            if line not in before:
                print(styled(f"  + {line.strip()}", "32"))

    def live_model(self):
        return self._serving("MODEL_URL", scripted_model)

    def live_backend(self):
        return self._serving("SHOP_URL", backend)

    @contextmanager
    def _serving(self, variable, server):
        with server.serving() as url:
            self.env[variable] = url
            yield
            del self.env[variable]


@contextmanager
def act(title):
    """Each act starts from a fresh copy."""
    print(f"\n{styled(f'== {title} ==', '1;36')}")
    with tempfile.TemporaryDirectory(prefix="replay-demo-") as name:
        folder = Path(name)
        for part in ("examples", "cassettes/examples"):
            shutil.copytree(ROOT / part, folder / part, ignore=shutil.ignore_patterns("*.pyc"))
        (folder / "pyproject.toml").write_text(PYPROJECT, encoding="utf-8")
        yield Stage(folder)


def styled(text, code):
    return (
        f"\x1b[{code}m{text}\x1b[0m" if sys.stdout.isatty() and not os.getenv("NO_COLOR") else text
    )


def stop(reason, output):
    sys.exit(f"\nThe demo went wrong. {reason}:\n\n{output}")
