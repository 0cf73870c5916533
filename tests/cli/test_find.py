"""`replay find`, on stores that a real Recorder wrote."""

import json
import os
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

import msgpack
import pytest

import replay
from replay._captures import search, stores
from replay._cassette import files
from replay._settings import Settings
from replay._trace.called_tools import calls_of
from tests.support import agent
from tests.support.commands import run
from tests.support.servers import call

STATUS, REFUND = call("status", order_id="1"), call("refund", order_id="77")


@pytest.fixture
def capture(model, shop):
    def capture(id, script, *, store="store", raises=None, question="Where is it?", **options):
        recorder, model.script = replay.Recorder(store), script
        with suppress(LookupError), recorder.capture(id, input=question, **options):
            agent.reply(model.base_url, shop.url, question, stream=id == "refunded")
            if raises:
                raise raises
        assert recorder.flush()

    return capture


@pytest.fixture(params=[250, 1], ids=["read", "skimmed"])
def either_reading(request, monkeypatch):
    """Older captures are skimmed in a large store, and here in a small one too."""
    monkeypatch.setattr(search, "Search", partial(search.Search, read_whole=request.param))


@pytest.fixture
def store(capture):
    capture("checked", [STATUS, "It is paid."], tags={"plan": "pro", "app": "web"})
    capture("skipped", ["It was refunded."], tags={"plan": "free"}, question="Где\nвозврат?")
    capture("refunded", [STATUS, REFUND, "All done, thank you."], tags=["beta"])
    capture("raised", [STATUS, "Sorry."], raises=LookupError("no such basket"))
    return Path("store")


def ids(*arguments, store="store"):
    done = run("find", store, "--json", *arguments)
    assert done.exit_code == 0, done.output
    return [each["id"] for each in json.loads(done.stdout)]


def file_of(id, store="store"):
    return Path(json.loads(run("find", store, "--id", id, "--json").stdout)[0]["file"])


def test_a_capture_is_one_line_that_opens_with_its_file(store):
    done = run("find", store)

    listed = [line.split("  ", 1) for line in done.stdout.splitlines()]
    assert [Path(file) for file, _ in listed] == sorted(store.glob("*.msgpack"))
    assert [rest for _, rest in listed] == [
        "checked   status           Where is it?",
        "skipped   (no tools)       Где возврат?",
        "refunded  status > refund  Where is it?",
        "raised    status           Where is it?  [raised LookupError: no such basket]",
    ]
    assert done.stderr == "4 of 4 captures.\n"


def test_each_filter_and_several_together(store, either_reading):
    expected = {
        "--id skipped": ["skipped"],
        "--id skip": [],
        "--tag plan": ["checked", "skipped"],
        "--tag plan=pro": ["checked"],
        "--tag plan=pro --tag app=ios": [],
        "--tag beta": ["refunded"],
        "--called status": ["checked", "refunded", "raised"],
        "--called status --called refund": ["refunded"],
        "--called status --not-called refund": ["checked", "raised"],
        "--not-called status": ["skipped"],
        "--failed": ["raised"],
        "--text (?i)^ГДЕ": ["skipped"],
        "--text done,.thank": ["refunded"],  # Across the events of a stream.
        "--text ^77$": ["refunded"],
        "--text basket": ["raised"],
        "--text refunded": ["skipped", "refunded"],  # In a reply, and in a tool's result.
        "--text refunded --not-called status": ["skipped"],
        "--text kind": [],  # The system prompt is in every capture.
        "--since 1h": ["checked", "skipped", "refunded", "raised"],
        "--since 2999-01-01": [],
    }
    assert {flags: ids(*flags.split()) for flags in expected} == expected


def test_paths_are_counted_with_the_commonest_first(store):
    lines = run("find", store, "--paths").stdout.splitlines()

    assert lines[::2] == [
        "2   50%  status  [1 raised]",
        "1   25%  (no tools)",
        "1   25%  status > refund",
    ]
    assert lines[3].split() == [str(file_of("skipped")), "skipped"]
    groups = json.loads(run("find", store, "--paths", "--json", "--tag", "plan").stdout)
    assert [(g["tool_calls"], g["count"], g["example"]["id"]) for g in groups] == [
        ([], 1, "skipped"),
        (["status"], 1, "checked"),
    ]


def test_the_order_of_parallel_calls_makes_no_new_path(capture):
    capture("one", [STATUS + REFUND, "Done."])
    capture("two", [REFUND + STATUS, "Done."])

    assert run("find", "store", "--paths").stdout.startswith("2  100%  refund > status\n")


def test_json_tells_what_the_capture_was_told(store):
    [found] = json.loads(run("find", store, "--json", "--tag", "app").stdout)

    assert datetime.fromisoformat(found.pop("recorded_at")).tzinfo
    assert found == {
        "file": str(file_of("checked")),
        "id": "checked",
        "tags": {"plan": "pro", "app": "web"},
        "input": "Where is it?",
        "tool_calls": ["status"],
        "exception": None,
        "cut_short": None,
    }


def test_id_and_since_read_only_the_files_that_their_names_allow(store, monkeypatch):
    wanted, then = file_of("skipped"), datetime.now(UTC) - timedelta(days=3)
    file_of("checked").rename(store / stores.capture_name(then, stores.mark("checked")))
    read, original = [], stores.Folder.read
    monkeypatch.setattr(stores.Folder, "read", lambda s, p: read.append(p) or original(s, p))

    assert ids("--id", "skipped") == ["skipped"]
    assert [path for path in read if path.endswith(".msgpack")] == [wanted.name]
    read.clear()
    assert ids("--since", "2d") == ["skipped", "refunded", "raised"]
    assert len(read) == 3


def test_a_renamed_file_is_known_by_its_content(store):
    (store / "kept").mkdir()
    file = file_of("skipped").rename(store / "kept/for later.msgpack")
    assert ids("--id", "skipped") == ["skipped"]
    assert ids("--id", "checked") == ["checked"]
    assert ids() == ["checked", "skipped", "refunded", "raised"]

    old = files.load(file)
    origin = replace(old.origin, recorded_at=datetime(2001, 1, 1, tzinfo=UTC))
    files.write(replace(old, origin=origin), file)
    assert "skipped" not in ids("--since", "2002-01-01T00:00Z")


def test_an_id_that_was_redacted_is_found_in_either_form(capture):
    capture("someone@mail.example.org", ["Hello."])
    capture("other@mail.example.org", ["Hello."])

    [shown] = ids("--id", "someone@mail.example.org")

    assert "someone" not in shown
    assert ids("--id", shown) == [shown]


def test_damaged_files_are_reported_and_skipped(store, either_reading):
    whole = file_of("checked").read_bytes()
    document = msgpack.unpackb(whole)
    damaged = {
        "cut": whole[:-9],
        "empty": b"",
        "noise": b"\xc1" * 40,
        "list": msgpack.packb([1]),
        "hollow": msgpack.packb(document | {"interactions": 3}),
        "origin": msgpack.packb(document | {"origin": {"tags": 3}}),
        "future": msgpack.packb(document | {"format": 99}),
    }
    for name, data in damaged.items():
        (store / f"{name}.msgpack").write_bytes(data)

    done = run("find", store)

    assert (done.exit_code, len(done.stdout.splitlines())) == (0, 4)
    assert all(f"Skipped: {store / name}.msgpack" in done.stderr for name in damaged)
    assert "reads formats up to 2. Upgrade with: pip install" in done.stderr
    assert "record it again" not in done.stderr
    assert done.stderr.endswith("4 of 11 captures; 7 skipped.\n")


@pytest.mark.parametrize(
    "script",
    [
        ["call: refund()\ncall: refund()"],
        [STATUS + REFUND, REFUND, STATUS + REFUND + STATUS, "Done."],
        [STATUS + REFUND + STATUS + REFUND, "Done."],
        [call("status(refund", order_id="1"), "Done."],
        [*[STATUS] * 25, REFUND, "Done."],
    ],
)
@pytest.mark.parametrize("output_tools", [(), ("refund",)])
def test_the_replies_alone_tell_the_same_tools_as_the_trace(capture, script, output_tools):
    capture("one", script)
    cassette = replace(files.load(file_of("one")), output_tools=output_tools)
    calls = calls_of(search.steps_of(cassette, Settings()))

    assert search.tools_called(cassette) == [call.name for call in calls]


def test_the_summary_has_no_say_in_a_search(store, either_reading):
    file = file_of("skipped")
    document = msgpack.unpackb(file.read_bytes())
    file.write_bytes(msgpack.packb(document | {"summary": ["call: status()"]}))

    assert ids("--not-called", "status") == ["skipped"]


def test_a_misspelt_tool_is_pointed_out(store):
    assert "No tool named staus was seen. Did you mean 'status'?" in (
        run("find", store, "--not-called", "staus").stderr
    )


def test_no_text_steers_the_terminal_or_shows_what_the_project_redacts(capture):
    capture("a\x1b[2J\nb", ["Hello."], question="\x1b]0;x\x07 my code is ZX-991")
    Path("pyproject.toml").write_text("[tool.replay]\nredact_text = ['ZX-\\d+']\n")

    for flags in ([], ["--paths"], ["--json"], ["--paths", "--json"]):
        shown = run("find", "store", *flags).stdout
        assert "\x1b" not in shown and "ZX-991" not in shown and "msgpack" in shown
    assert len(run("find", "store").stdout.splitlines()) == 1


def test_a_store_may_be_a_url(capture):
    pytest.importorskip("fsspec")
    url = f"memory://{os.urandom(4).hex()}/captures"
    capture("checked", [STATUS, "Paid."], store=url)
    capture("skipped", ["Paid."], store=url)

    assert ids(store=url) == ["checked", "skipped"]
    assert run("find", url, "--id", "skipped").stdout.startswith(f"{url}/2")


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["nowhere"], "nowhere cannot be listed"),
        ([__file__], "is a file"),
        ([".", "--since", "lately"], "not an age"),
        ([".", "--since", "99999999999w"], "not an age"),
        ([".", "--text", "("], "not a valid regex"),
    ],
)
def test_bad_input_is_an_error(arguments, complaint):
    done = run("find", *arguments)

    assert done.exit_code == 2
    assert complaint in done.stderr


def test_an_empty_store_says_so():
    done = run("find", ".", "--json")

    assert (done.exit_code, done.stdout, done.stderr) == (0, "[]\n", ". holds no capture.\n")


def test_a_terminal_gets_a_progress_bar_and_the_pipe_only_captures(store):
    ours, theirs = pytest.importorskip("pty").openpty()
    command = [sys.executable, "-m", "replay", "find", store, "--json"]
    env, shown = os.environ | {"TERM": "xterm"}, b""
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=theirs, env=env) as process:
        os.close(theirs)
        with suppress(OSError), open(ours, "rb", buffering=0) as terminal:
            while chunk := terminal.read(4096):
                shown += chunk
        assert len(json.load(process.stdout)) == 4
    assert b"Reading 4 captures" in shown
