"""Runs the command line, and makes the files and repositories that it works on."""

import os
import subprocess
import sys
from pathlib import Path

from click.testing import CliRunner

import replay
from replay._cassette import files
from replay._cli.main import group
from tests.support import agent


def run(*arguments):
    return CliRunner().invoke(group, list(map(str, arguments)), catch_exceptions=False)


def spawn(*arguments, stdout=subprocess.PIPE, **environment):
    """In a process of its own, for what depends on the real streams."""
    inherited = {name: value for name, value in os.environ.items() if "COLOR" not in name}
    command = [sys.executable, "-m", "replay", *arguments]
    env = inherited | {"TERM": "xterm"} | environment
    return subprocess.run(command, stdout=stdout, stderr=subprocess.PIPE, env=env, timeout=120)


def put(path, cassette):
    """As it is, with any secret that it holds."""
    files.write(cassette, path)
    return Path(path)


def record(path, model, shop, mode="all", **options):
    with replay.use(path, record=mode):
        agent.reply(model.base_url, shop.url, **options)
    return Path(path)


def git(*arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    own = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    command = ["git", *identity, *map(str, arguments)]
    done = subprocess.run(command, env=os.environ | own, capture_output=True, text=True, check=True)
    return done.stdout.strip()


def commit(folder="."):
    git("-C", folder, "add", ".")
    git("-C", folder, "commit", "-m", "Change")
