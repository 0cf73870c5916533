"""`replay scrub`: what it replaces, what it refuses, and that the result replays."""

from pathlib import Path

import pytest

import replay
from replay._redaction.replacements import ReplacementRules, parse_replacements
from replay._redaction.rewriter import Rewriter
from tests.support import agent
from tests.support.commands import run
from tests.support.stored_captures import STORE, captures

REPLACE = ("--replace", "Ngozi Okafor=Test User")


def replaced(text, *typed):
    return Rewriter(ReplacementRules(parse_replacements(typed))).text(text)


@pytest.fixture
def ask(model, shop):
    model.script = lambda _: "Hello Ngozi Okafor! Anything else, Ngozi?"
    options = {"system": "Be kind to the User.", "stream": True}
    return lambda name: agent.reply(model.base_url, shop.url, f"I am {name}.", **options)


@pytest.fixture
def file(ask):
    with replay.use("case.json", record="all"):
        ask("Ngozi Okafor")
    return Path("case.json")


def test_a_cassette_loses_the_name_and_still_replays(file, ask, model):
    done = run("scrub", file, *REPLACE)

    assert (done.exit_code, done.stdout) == (0, "Rewrote case.json\n1 of 1 file changed.\n")
    assert "Ngozi" not in file.read_text() and "Okafor" not in file.read_text()
    model.stop()
    with replay.use(file):
        assert ask("Test User") == "Hello Test User! Anything else, Test?"
    with replay.use(file):  # A test that still holds the real name.
        ask("Ngozi Okafor")


def test_a_captures_summary_is_scrubbed_and_it_stays_private(ask):
    recorder = replay.Recorder(STORE)
    block = recorder.capture("ngozi-okafor", input="I am Ngozi Okafor.", tags={"who": "Okafor"})
    with pytest.raises(ValueError), block:
        ask("Ngozi Okafor")
        raise ValueError("No Ngozi here")
    assert recorder.flush()
    [file] = STORE.glob("*.msgpack")
    mode = file.stat().st_mode

    assert run("scrub", STORE, *REPLACE).exit_code == 0

    [capture] = captures()
    origin = capture.origin
    assert (origin.id, origin.input, origin.tags) == (
        "test-user",
        "I am Test User.",
        {"who": "User"},
    )
    assert origin.exception == "ValueError: No Test here"
    assert capture.trace.final_text == "Hello Test User! Anything else, Test?"
    assert file.stat().st_mode == mode


def test_a_value_that_is_not_there_is_named_and_changes_nothing(file):
    before = file.read_bytes()
    done = run("scrub", file, "--replace", "Ngozy=Test")
    assert "'Ngozy' was not found" in done.stderr and file.read_bytes() == before


def test_one_damaged_file_leaves_all_as_they_were(file):
    before = file.read_bytes()
    Path("cut.json").write_bytes(before[:100])
    done = run("scrub", file, "cut.json", *REPLACE)
    assert done.exit_code == 2 and "cut.json" in done.stderr
    assert file.read_bytes() == before


@pytest.mark.parametrize(
    "typed",
    [
        *("Ann Lee=Test User", " Ann  Lee = Test User ", "ann lee=test user", "ANN LEE=Test User"),
        *("'Ann Lee=Test User'", '"Ann Lee"="Test User"', "\u201cAnn Lee=Test User\u201d"),
        *("Ann\u00a0Lee=Test User", "Ann Lee => Test User", "Lee, Ann=User, Test"),
    ],
)
def test_a_replacement_as_people_type_it(typed):
    text = "Ann Lee, ANN LEE, /u/ann-lee?q=Ann%20Lee, Ms Lee's Annual plan"
    expected = "Test User, TEST USER, /u/test-user?q=Test%20User, Ms User's Annual plan"
    assert replaced(text, typed) == expected


@pytest.mark.parametrize(
    ("typed", "text", "expected"),
    [
        (["Ann Marie Lee=Jo"], "Ann Marie Lee, or Ann", "Jo, or Jo"),
        (["Will Lee=Test User"], "Will you help Will?", "Will you help Test?"),
        (["Real Name=Test User"], '{"name": "Real Name"}', '{"name": "Test User"}'),
        (["Ann=Jo"], "\x1b[1;32mAnn\x1b[0m", "\x1b[1;32mJo\x1b[0m"),
        (["Ann=Bob", "Bob=Ann"], "Ann pays Bob", "Bob pays Ann"),
        (["ann@corp.io=a.b@example.com"], "ann@corp.io, corp", "a.b@example.com, corp"),
        (["+1 415 555 0132=+1 202 555 0100"], "+14155550132", "+12025550100"),
        (["4 Elm Rd, Ely=1 Main St, Town"], "At 4 Elm Rd.", "At 1 Main St."),
        (["a\\=1=b\\=2"], "a=1", "b=2"),
    ],
)
def test_values_of_other_shapes(typed, text, expected):
    assert replaced(text, *typed) == expected


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ([], "Say what to replace"),
        (["Ann Lee"], "has no ="),
        (["Ann=Jo,Bob=Al"], "more than one ="),
        (["Ann="], "both sides"),
        (["Jos\udce9=Jo"], "locale's encoding"),
        (["Ann=ann"], "same words"),
        (["Ann=Jo", "ann=Al"], "two replacements"),
        (['Ann=J"o'], "double quote"),
    ],
)
def test_an_unclear_replacement_is_refused(typed, message):
    done = run("scrub", "case.json", *(f"--replace={each}" for each in typed))
    assert done.exit_code == 2 and message in done.stderr
