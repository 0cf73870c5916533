"""Prints the peak memory of `replay trial` on stores of several sizes, as docs/trial.md has it.

Usage: python -m scripts.measure_trial [CAPTURES...]

The prompt has changed, so every turn asks a scripted model on loopback. Each capture holds a tool
result of 50 kB, so that any that stayed in memory would show.
"""

import json
import os
import subprocess
import sys
import tempfile
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from examples import json_server, scripted_model
from replay._captures import stores
from replay._cassette import files

AGENT = """
import os

import httpx

client = httpx.Client(base_url=os.environ["URL"], trust_env=False)


def reply(question):
    system = {"role": "system", "content": os.environ["PROMPT"]}
    messages = [system, {"role": "user", "content": question}]
    while True:
        answer = client.post("/v1/chat/completions", json={"model": "m", "messages": messages})
        messages.append(message := answer.json()["choices"][0]["message"])
        if not message.get("tool_calls"):
            return
        result = client.get("/orders/1").text
        messages.append({"role": "tool", "tool_call_id": "call_1", "content": result})
"""
CAPTURE = """
import agent, replay
recorder = replay.Recorder("first")
with recorder.capture("chat", input="My order?"):
    agent.reply("My order?")
recorder.flush()
"""


def respond(method, path, body):
    if method == "GET":
        return 200, {"notes": ("parcel" * 16 + " ") * 515}
    message = {"content": "It is on its way."}
    if body["messages"][-1]["role"] == "user":
        function = {"name": "status", "arguments": "{}"}
        message = {"tool_calls": [{"id": "call_1", "type": "function", "function": function}]}
    return 200, scripted_model.completion([], message)


def measure(project, count, environment):
    """Return the peak of the larger of the command's two processes in MB, and their CPU seconds."""
    [first] = map(files.load, (project / "first").glob("*.msgpack"))
    store = project / f"store-{count}"
    for number in range(count):
        id = f"chat-{number}"
        name = stores.capture_name(datetime.now(UTC), stores.mark(id))
        files.write(replace(first, origin=replace(first.origin, id=id)), store / name)
    command = [sys.executable, "-m", "replay", "trial", store, "--agent=agent:reply", "--json"]
    command += ["--", "--disable-plugin-autoload", "-preplay_cassettes"]
    with subprocess.Popen(command, cwd=project, env=environment, stdout=subprocess.PIPE) as trial:
        document = json.load(trial.stdout)
        *_, usage = os.wait4(trial.pid, 0)
    if (document["same"], document["model_calls"]) != (count, 2 * count):
        raise SystemExit(f"The trial went wrong: {document}")
    return usage.ru_maxrss / 1024, usage.ru_utime + usage.ru_stime  # Linux counts in kB.


def main(counts):
    with tempfile.TemporaryDirectory() as name, json_server.in_background(respond) as url:
        project = Path(name)
        (project / "pyproject.toml").touch()
        (project / "agent.py").write_text(AGENT)
        environment = os.environ | {"URL": url, "PROMPT": "Be thorough."}
        subprocess.run([sys.executable, "-c", CAPTURE], cwd=project, env=environment, check=True)
        for count in counts:
            peak, seconds = measure(project, count, environment | {"PROMPT": "Be brief."})
            print(
                f"{count:,} captures: {peak:.0f} MB at the peak, {seconds:.0f} s of CPU", flush=True
            )


if __name__ == "__main__":
    main([int(count) for count in sys.argv[1:]] or [200, 2000])
