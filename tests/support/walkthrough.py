"""A reader who follows a page of the manual, in the working folder. Usage: walkthrough.py PAGE

A `python` or `diff` block that opens with `# FILE` is written to that file or applied to it. Each
command of a `console` block is run, and must print the lines shown under it, where `...` stands for
any text. It must fail if they say "1 failed", and succeed otherwise. The section "Install" is left
to the caller, since it alone needs a network.
"""

import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

BLOCK = re.compile(r"^```(\w+)\n(?:# (\S+)\n)?(.*?)^```", re.MULTILINE | re.DOTALL)
INSTALL = re.compile(r"^## Install\n.*?(?=^## )", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
SECONDS_TO_START = 120


def missing_lines(shown, printed):
    def is_printed(line):
        return re.search(".*".join(map(re.escape, line.strip().split("..."))), printed)

    return [line for line in shown.splitlines() if not is_printed(line)]


def apply_diff(path, diff):
    lines = diff.splitlines(keepends=True)
    old = "".join(line[1:] for line in lines if line[0] != "+")
    new = "".join(line[1:] for line in lines if line[0] != "-")
    text = path.read_text(encoding="utf-8")
    assert text.count(old) == 1, f"{path} does not hold this exactly once:\n{old}"
    path.write_text(text.replace(old, new), encoding="utf-8")


class Terminal:
    """A shell's environment and background jobs, which last from one command to the next."""

    def __init__(self):
        path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
        self.environment = {**os.environ, "PATH": path}
        self.jobs = {}

    def type(self, command, shown):
        program, *arguments = shlex.split(command)
        if program == "export":
            self.environment.update(argument.split("=", 1) for argument in arguments)
        elif program == "cd":
            os.chdir(*arguments)
        elif program == "kill":
            self.kill([int(argument.removeprefix("%")) for argument in arguments])
        elif command.endswith("&"):
            self.start(command, shown)
        else:
            self.run(command, shown)

    def run(self, command, shown):
        done = subprocess.run(
            ["bash", "-ec", command], env=self.environment, capture_output=True, text=True
        )
        printed = done.stdout + done.stderr
        missing = missing_lines(shown, printed)
        assert not missing, f"{command} did not print {missing}, but:\n{printed}"
        assert done.returncode == int("1 failed" in shown), f"{command} printed:\n{printed}"

    def start(self, command, shown):
        deadline = time.monotonic() + SECONDS_TO_START
        with tempfile.NamedTemporaryFile() as log:
            words = shlex.split(command.removesuffix("&"))
            job = subprocess.Popen(words, env=self.environment, stdout=log, stderr=log)
            self.jobs[max(self.jobs, default=0) + 1] = job
            while missing_lines(shown, printed := Path(log.name).read_text(encoding="utf-8")):
                assert job.poll() is None, f"{command} ended:\n{printed}"
                assert time.monotonic() < deadline, f"{command} printed only:\n{printed}"
                time.sleep(0.05)

    def kill(self, numbers):
        for number in numbers:
            job = self.jobs.pop(number)
            job.terminate()
            job.wait()


def follow(page):
    """Do what the Markdown text `page` says, and return how many commands that took."""
    terminal = Terminal()
    commands = 0
    try:
        for language, file, body in BLOCK.findall(INSTALL.sub("", page)):
            if language == "console":
                for command, shown in COMMAND.findall(body):
                    terminal.type(command, shown)
                    commands += 1
            elif language == "diff":
                apply_diff(Path(file), body)
            elif file:
                Path(file).write_text(body, encoding="utf-8")
    finally:
        terminal.kill(list(terminal.jobs))
    assert commands, "The page has no commands."
    return commands


if __name__ == "__main__":
    count = follow(Path(sys.argv[1]).read_text(encoding="utf-8"))
    print(f"The {count} commands of {Path(sys.argv[1]).name} did what it says.")
