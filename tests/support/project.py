"""A scratch project with one agent, whose tests each test here writes and runs."""

import textwrap

from tests.support.servers import call

AGENT = """
import json
import os
from pathlib import Path

import httpx

TOOLS = [{"type": "function", "function": {"name": name}} for name in ("status", "refund")]


def reply(question="Where is order 1?"):
    system = Path(__file__).with_name("prompt.txt").read_text()
    messages = [{"role": "system", "content": system}, {"role": "user", "content": question}]
    with httpx.Client(verify=False) as client:
        while True:
            body = {"model": "m", "messages": messages, "tools": TOOLS}
            answer = client.post(os.environ["MODEL_URL"] + "/chat/completions", json=body)
            messages.append(message := answer.json()["choices"][0]["message"])
            if not message.get("tool_calls"):
                return message["content"]
            for made in message["tool_calls"]:
                order = json.loads(made["function"]["arguments"])["order_id"]
                url = f"{os.environ['SHOP_URL']}/orders/{order}"
                is_refund = made["function"]["name"] == "refund"
                got = client.post(f"{url}/refund") if is_refund else client.get(url)
                messages.append({"role": "tool", "tool_call_id": made["id"], "content": got.text})
"""


def usual_script(request):
    """Answer as a model that looks up an order when asked about one, and otherwise greets."""
    last = request["messages"][-1]
    if last["role"] == "tool":
        return "It is paid."
    return call("status", order_id="1") if "order" in last["content"] else "Hello!"


class Project:
    """A pytester folder, with short ways to write its files and run its tests."""

    def __init__(self, pytester):
        self._pytester = pytester
        self.root = pytester.path

    def write(self, name, text):
        """Write a file of the project, dedented."""
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text), encoding="utf-8")

    def tests(self, text, name="tests/test_a.py"):
        """Write a test file, below the imports that its tests need."""
        header = "import os, httpx, pytest, replay\nfrom shop_agent import reply\n"
        self.write(name, header + textwrap.dedent(text))

    def pytest(self, *args, plugins=(), first=(), subprocess=False, workers=0):
        """Run pytest with only the named plugins, which saves most of the time.

        Those in `first` are loaded before ours. With `workers`, the tests run under xdist.
        """
        if workers:
            return self.pytest(*args, f"-n{workers}", plugins=[*plugins, "xdist"], subprocess=True)
        run = self._pytester.runpytest_subprocess if subprocess else self._pytester.runpytest
        loaded = [f"-p{name}" for name in (*first, "replay_cassettes", *plugins)]
        return run("--disable-plugin-autoload", *loaded, *args)

    def cassettes(self):
        """Return the names of the files in the cassettes folder."""
        folder = self.root / "cassettes"
        return sorted(p.relative_to(folder).as_posix() for p in folder.rglob("*") if p.is_file())
