"""Run by scripts/try-install where only the required dependencies are installed."""

import importlib.util
import subprocess
import sys
import sysconfig
from pathlib import Path

import httpx
from servers import Model

import replay

ANSWER = "Gr\u00fc\u00dfe, \u4e16\u754c"


def ask(url):
    body = {"model": "m", "messages": [{"role": "user", "content": ANSWER}]}
    return httpx.post(f"{url}/chat/completions", json=body).json()["choices"][0]["message"]


def command(*arguments):
    program = Path(sysconfig.get_path("scripts"), "replay")
    return subprocess.run([program, *arguments], capture_output=True, check=True).stdout


assert Path(replay.__file__).is_relative_to(sys.prefix)
assert Path(replay.__file__).with_name("py.typed").exists()
assert not any(map(importlib.util.find_spec, ["pytest", "fsspec", "time_machine"]))

with Model([ANSWER]) as model:
    with replay.use("a.json", record="new"):
        ask(model.base_url)
    recorder = replay.Recorder("captures")
    with recorder.capture("one", input=ANSWER):
        ask(model.base_url)
    recorder.flush()

command("convert", "a.json", "b.msgpack")
command("convert", "b.msgpack", "c.yaml")
for name in ("a.json", "b.msgpack", "c.yaml"):
    with replay.use(name) as run:
        assert ask(model.base_url)["content"] == run.trace.final_text == ANSWER
assert b"Gr" in command("show", "a.json")
assert b"one" in command("find", "captures")
command("check", "a.json")
command("show", "a.json", "--html", "a.html")
assert ANSWER in Path("a.html").read_text(encoding="utf-8")

for extra, needs_it in {
    "clock": lambda: replay.use("a.json", clock=True).__enter__(),
    "stores": lambda: replay.Recorder("memory://captures"),
}.items():
    try:
        needs_it()
    except replay.ReplayError as error:
        assert f"replay-cassettes[{extra}]" in str(error) and "\n" not in str(error)
    else:
        raise AssertionError(f"worked without the extra {extra}")
print("A bare installation records and replays.")
