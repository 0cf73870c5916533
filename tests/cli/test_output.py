"""What holds for every command: terminals, locales, damaged files and secrets."""

import json
import os
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest

from replay._cassette.cassette import Origin
from replay._cli.main import COMMANDS
from replay._diff import compare
from tests.support.commands import put, run, spawn
from tests.support.scenes import http, scene, tool
from tests.support.servers import call

KEY = "sk-proj-" + "Zq7Xw2" * 8
PASSWORD = "Zq7Xw2-correct-horse-battery"
COLOUR = re.compile(r"\x1b\[[\d;]*m")


def on_a_terminal(*arguments, **environment):
    ours, theirs = pytest.importorskip("pty").openpty()
    spawn(*arguments, stdout=theirs, **environment)
    os.close(theirs)
    written = b""
    with open(ours, "rb", buffering=0) as terminal, suppress(OSError):
        while chunk := terminal.read(4096):
            written += chunk
    return written.decode().replace("\r\n", "\n")


@pytest.mark.parametrize(
    "arguments", [["show", "b.json"], ["diff", "a.json", "b.json"], ["check", "."]]
)
def test_a_terminal_gets_the_same_text_in_colour(arguments):
    put("a.json", scene("Hi."))
    put("b.json", scene(call("a"), "[bold]:smile: \x1b[2J\x1b]0;title\x07\rgone " + "long " * 30))
    piped, coloured = spawn(*arguments).stdout.decode(), on_a_terminal(*arguments)
    assert piped.replace("\n", "").isprintable()
    assert coloured != piped
    assert COLOUR.sub("", coloured) == piped


def test_no_color_gives_a_terminal_plain_text():
    put("a.json", scene("Hi."))
    assert on_a_terminal("show", "a.json", NO_COLOR="1") == run("show", "a.json").stdout


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        (["show", "返金.json"], 0),
        (["show", "返金.json", "--json"], 0),
        (["diff", "a.json", "返金.json"], 1),
        (["diff", "a.json", "返金.json", "--markdown"], 1),
    ],
)
def test_a_locale_that_cannot_spell_the_text(arguments, code):
    put("a.json", scene("Hi."))
    put("返金.json", scene(call("a"), "Да \ud83d"))
    done = spawn(*arguments, LC_ALL="C", PYTHONUTF8="0", PYTHONCOERCECLOCALE="0")
    assert (done.returncode, done.stderr) == (code, b"")
    assert r"\u0414\u0430 \ud83d" in done.stdout.decode("ascii")


@pytest.mark.skipif(os.name != "posix", reason="pipes")
def test_a_reader_that_has_gone_is_no_traceback_and_no_success():
    reading, writing = os.pipe()
    os.close(reading)
    put("a.json", scene("Hi."))
    done = spawn("show", "a.json", stdout=writing)
    os.close(writing)
    assert (done.returncode, done.stderr) == (141, b"")


def test_json_is_json_whatever_the_numbers():
    put("a.json", scene([("pay", '{"amount": 1e999}')], "Done."))
    document = json.loads(run("show", "a.json", "--json").stdout, parse_constant=pytest.fail)
    assert document["tool_calls"][0]["name"] == "pay"


def test_a_fault_of_our_own_is_not_a_finding(monkeypatch):
    def fail(*_):
        raise KeyError(KEY)

    monkeypatch.setattr(compare, "compare_cassettes", fail)
    done = run("diff", put("a.json", scene("Hi.")), "a.json")
    assert done.exit_code == 2
    assert "KeyError" in done.stderr
    assert KEY not in done.stderr


def test_help_and_a_mistyped_command():
    assert all(f"\n  {name} " in run("--help").stdout for name in COMMANDS)
    done = run("dif")
    assert (done.exit_code, "Did you mean 'diff'?" in done.stderr) == (2, True)


def test_a_bad_setting_is_an_error():
    Path("pyproject.toml").write_text("[tool.replay]\nignor = []")
    done = run("show", put("a.json", scene("Hi.")))
    assert (done.exit_code, "Did you mean 'ignore'?" in done.stderr) == (2, True)


def every_command(path):
    good = put("good.json", scene(call("login", password="other"), "Hi."))
    take = Path(".replay/takes", f"taken{path.suffix}")
    take.parent.mkdir(parents=True)
    take.write_bytes(path.read_bytes())
    for form in ([], ["--json"]):
        yield run("show", path, *form)
    for form in ([], ["--json"], ["--markdown"]):
        yield run("diff", good, path, *form)
        yield run("diff", path, good, *form)
    yield run("convert", path, "converted.json")
    yield run("accept", take)


@pytest.mark.parametrize("suffix", [".json", ".msgpack", ".yaml"])
@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[:60], lambda data: b"\xff\xc1\0" + data, lambda _: b"{}"],
    ids=["empty", "cut short", "binary", "hollow"],
)
def test_a_damaged_file_is_named(suffix, damage):
    path = put(f"cassettes/bad{suffix}", scene("Hi."))
    path.write_bytes(damage(path.read_bytes()))
    found = run("check")
    assert (found.exit_code, found.stdout.startswith(f"{path}: cannot be loaded")) == (1, True)
    for done in every_command(path):
        assert (done.exit_code, done.stdout) == (2, "")
        assert f"{suffix} cannot be loaded" in done.stderr


@pytest.mark.parametrize("suffix", [".json", ".msgpack", ".yaml"])
def test_no_command_prints_or_copies_a_secret(suffix):
    # Wherever a line is cut, some key straddles the cut.
    keys = " ".join([KEY] * 30)
    cassette = scene(
        call("login", password=PASSWORD, note=keys),
        http("POST", f"/a?api_key={PASSWORD}", {"token": KEY}, headers=(("x-api-key", PASSWORD),)),
        f"Your password is {PASSWORD}. {keys}",
        **dict.fromkeys(("system", "asks", "result", "user"), keys),
        tools=[tool("login", description=keys)],
    )
    origin = Origin("production", input=PASSWORD, tags={"key": KEY}, exception=keys)
    path = put(f"leaky{suffix}", replace(cassette, origin=origin))
    for done in (run("check", path), *every_command(path)):
        assert done.exit_code in (0, 1)
        assert "Zq7" not in done.output
    assert run("show", path, "--html", "show.html").exit_code == 0
    assert run("diff", "good.json", path, "--html", "diff.html").exit_code == 1
    for copy in ("converted.json", f"taken{suffix}", "show.html", "diff.html"):
        assert b"Zq7" not in Path(copy).read_bytes()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.json", f'{{"format": "{KEY}", "interactions": []}}'),
        ("a.json", f'{{"format": 1, "interactions": [], "{KEY}": 1}}'),
        ("a.json", f'{{"format": 1, "interactions": [{{"request": "{KEY}"}}]}}'),
        ("a.json", f'{{"format": 1, "interactions": [{{"request": {{"api_key": {KEY}'),
        ("a.yaml", f"interactions:\n- request: {{password: {PASSWORD}: ["),
        ("a.yaml", f"interactions:\n- request: !{KEY} a"),
        ("a.yaml", f"interactions:\n- request: *{KEY}"),
    ],
)
def test_the_error_for_a_damaged_file_prints_no_secret(name, content):
    Path(name).write_text(content)
    for done in (run("check", name), *every_command(Path(name))):
        assert done.exit_code
        assert "Zq7" not in done.output
