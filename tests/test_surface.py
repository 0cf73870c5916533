"""The public surface. Whatever is listed here is kept for good: add a line, never remove one."""

import dataclasses
import inspect
import subprocess
import sys

import pytest

import replay
from replay._cli import main
from replay._settings import READERS, Settings

NAMES = [
    "Cassette",
    "Mismatch",
    "Recorder",
    "ReplayError",
    "ReplayWarning",
    "Run",
    "ToolCall",
    "Trace",
    "VcrPersister",
    "frozen",
    "load",
    "tool",
    "use",
]
SIGNATURES = {
    "use": "(path, **settings)",
    "load": "(path)",
    "frozen": "(function=Ellipsis, *, ignore=())",
    "tool": "(function=Ellipsis, *, name=None, ignore=())",
    "Cassette.save": "(self, path)",
    "Recorder": "(store, *, sample=1, keep=None, personal=(), redact=(), redact_text=(), "
    "not_secret=(), model_urls=(), output_tools=(), "
    "max_capture_bytes=33554432, max_queue_bytes=134217728)",
    "Recorder.capture": "(self, id, *, input=None, tags=None, personal=None)",
    "Recorder.flush": "(self, timeout=30)",
    "ToolCall": "(name, args, result, id, step)",
    "Trace.only": "(self, *, system=None, offering=None)",
    "Trace.turn": "(self, n)",
    "Trace.assert_called": "(self, name, args=None, *, result=None, times=None)",
    "Trace.assert_not_called": "(self, name, args=None)",
    "Trace.assert_no_tools": "(self)",
    "Trace.assert_requested": "(self, method, url, *, times=None)",
    "Trace.assert_order": "(self, *names, informed=False)",
    "Trace.assert_calls": "(self, expected, *, order='exact', extra=False)",
    "Trace.assert_grounded": "(self, claim, *, by, result=None)",
    "Trace.assert_within": "(self, *, steps=None, tool_calls=None, tokens=None)",
}
STUB = (
    "(method, url, *, json=..., text=None, status=200, headers=None, when=None, error=None, "
    "handler=None)"
)
FACTS = "final_text hosted_calls output replies requests steps tool_calls usage"
STATS = "written skipped dropped failed cut_short keep_errors unsupported uncaptured"
SETTINGS = {
    "record": "none",
    "live_world": "none",
    "reads": (),
    "clock": False,
    "min_pass_rate": 1,
    "ignore": {},
    "ignore_text": {},
    "match_headers": (),
    "hosts": {},
    "allow_unplayed": False,
    "allow_hosts": (),
    "redact": (),
    "redact_text": (),
    "output_tools": (),
    "model_urls": (),
    "agent": None,
    "bug": None,
    "allow_children": (),
    "from_turn": 1,
    "base": None,
    "not_secret": (),
}
FLAGS = [
    "--replay-record",
    "--replay-live-world",
    "--replay-samples",
    "--replay-bisect",
    "--replay-faults",
    "--replay-verify",
    "--replay-trial",
    "--replay-max-calls",
    "--replay-gate",
    "--replay-prune",
    "--replay-report",
]
COMMANDS = {
    "show": ["--json", "--textconv", "--html"],
    "diff": ["--base", "--markdown", "--json", "--html"],
    "accept": [],
    "import": [],
    "find": [
        "--id",
        "--since",
        "--tag",
        "--called",
        "--not-called",
        "--text",
        "--failed",
        "--paths",
        "--json",
    ],
    "promote": ["--name", "--id", "--bug", "--agent", "--expect-call", "--turn", "--replace"],
    "trial": [
        "--agent",
        "--id",
        "--since",
        "--tag",
        "--called",
        "--not-called",
        "--text",
        "--failed",
        "--limit",
        "--max-calls",
        "--control",
        "--json",
        "--html",
    ],
    "scrub": ["--replace"],
    "convert": ["--to"],
    "check": ["--max-age", "--max-size"],
    "run": ["--record"],
}


def signature(function):
    whole = inspect.signature(function)
    bare = [p.replace(annotation=p.empty) for p in whole.parameters.values()]
    return str(whole.replace(parameters=bare, return_annotation=whole.empty))


def public(thing):
    return {name for name in dir(thing) if not name.startswith("_")}


def test_names():
    assert replay.__all__ == NAMES
    assert {getattr(replay, name).__name__ for name in NAMES} == set(NAMES) == public(replay)


@pytest.mark.parametrize("name", SIGNATURES)
def test_signatures(name):
    thing = replay
    for part in name.split("."):
        thing = getattr(thing, part)
    assert signature(thing) == SIGNATURES[name]


def test_attributes():
    with replay.use("c.json") as run:
        methods = {name.removeprefix("Trace.") for name in SIGNATURES if name.startswith("Trace.")}
        assert public(run.trace) == {*methods, *FACTS.split()}
        assert public(run) == {"aside", "bind", "model", "trace", "world"}
        assert public(run.model) == {"stub"}
        assert signature(run.model.stub) == "(*, step, status=None, error=None)"
        assert public(run.world) == {"stub"}
        assert signature(run.world.stub) == STUB
    recorder = replay.Recorder("captures")
    assert public(recorder) == {"capture", "flush", "stats"}
    assert public(recorder.stats) == set(STATS.split())
    assert public(replay.Cassette()) >= {"interactions", "trace", "revision", "save"}


def test_errors():
    assert not issubclass(replay.Mismatch, Exception)
    assert issubclass(replay.ReplayError, Exception)
    assert issubclass(replay.ReplayWarning, UserWarning)


def test_settings_and_their_defaults():
    assert dataclasses.asdict(Settings()) == SETTINGS
    assert READERS.keys() == SETTINGS.keys()


def test_pytest_flags(pytestconfig):
    options = pytestconfig._parser.getgroup("replay-cassettes").options
    assert [name for option in options for name in option.names()] == FLAGS


def test_commands():
    def flags(name):
        parameters = main.group.get_command(None, name).params
        return [flag for each in parameters for flag in each.opts if flag.startswith("-")]

    assert {name: flags(name) for name in main.COMMANDS} == COMMANDS


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("", "httpx httpx2 urllib3 aiohttp urllib.request rich click msgpack yaml wrapt pytest"),
        ("replay.Recorder('captures')", "httpx httpx2 urllib3 aiohttp rich click jinja2 pytest"),
    ],
)
def test_imports_wait_until_they_are_needed(code, unwanted):
    program = f"import sys, replay\n{code}\nprint(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "replay" in imported
    assert set(unwanted.split()).isdisjoint(imported)
