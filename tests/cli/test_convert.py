import os
from dataclasses import replace
from pathlib import Path

import httpx
import pytest
import vcr

import replay
from replay._cassette.cassette import Origin
from replay._interaction.messages import Failure
from tests.support.commands import put, record, run
from tests.support.scenes import http, scene
from tests.support.servers import call


def tree(folder):
    paths = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


@pytest.fixture
def unusual():
    failed = replace(http("GET", "/b"), response=None, error=Failure("timeout"))
    cassette = scene("Привет.", replace(http("GET", "/a"), spare=True), failed)
    return put("a.json", replace(cassette, revision=3, origin=Origin(bug="SHOP-1")))


def test_our_encodings_lose_nothing(unusual):
    assert run("convert", unusual, "b.msgpack").stdout == "a.json -> b.msgpack\n"
    run("convert", "b.msgpack", "c.json")
    assert Path("c.json").read_bytes() == unusual.read_bytes()


def test_what_vcrpys_format_loses_is_said(unusual):
    said = run("convert", unusual, "a.yaml").stdout
    assert (
        "lacks: 1 spare, 1 transport error, the revision and the time of recording, the bug" in said
    )


def test_the_trace_survives_vcrpys_format(model, shop):
    model.script = [call("refund", order_id="1"), "Done."]
    run("convert", record("a.json", model, shop, stream=True), "b.yaml")
    run("convert", "b.yaml", "c.json")
    before, after = (replay.load(name).trace for name in ("a.json", "c.json"))
    assert (after.tool_calls, after.requests) == (before.tool_calls, before.requests)
    assert after.final_text == "Done."


def test_vcrpys_recording_is_redacted_on_the_way_in(server):
    secret = "Zq7Xw2" * 4
    with vcr.use_cassette("a.yaml"):
        httpx.get(f"{server.url}/a", params={"api_key": secret})
    before = Path("a.yaml").read_bytes()
    assert "the source still holds them" in run("convert", "a.yaml", "a.json").stdout
    assert secret not in Path("a.json").read_text()
    assert Path("a.yaml").read_bytes() == before
    with replay.use("a.json"):
        assert httpx.get(f"{server.url}/a", params={"api_key": secret}).json()["number"] == 1


@pytest.mark.parametrize(
    ("arguments", "written"),
    [(["out/"], "out/a.json"), (["out", "--to=msgpack"], "out/a.msgpack"), (["."], "a.json")],
)
def test_a_file_into_a_folder(arguments, written):
    assert run("convert", put("a.yaml", scene("Hi.")), *arguments).exit_code == 0
    assert replay.load(written).trace.final_text == "Hi."


def test_a_tree_keeps_its_shape_and_can_be_converted_again():
    put("in/a.v1.yaml", scene("One."))
    put("in/deep/b.yml.gz", scene("Two."))
    Path("in/config.yaml").write_text("a: 1")
    done = run("convert", "in", "in/out")
    assert "in/config.yaml is no cassette, and was passed over" in done.stdout
    assert done.stdout.endswith("2 cassettes converted, 1 passed over.\n")
    before = tree("in")
    assert sorted(tree("in/out")) == ["a.v1.json", "deep/b.json"]
    assert run("convert", "in", "in/out").exit_code == 0
    assert tree("in") == before


@pytest.mark.parametrize("arguments", [["in/a.yaml", "in/a.json"], ["in", "in"]])
def test_another_file_is_never_overwritten(arguments):
    put("in/a.yaml", scene("One."))
    put("in/a.json", scene("Two."))
    before = tree("in")
    done = run("convert", *arguments)
    assert (done.exit_code, "in/a.yaml" in done.stderr) == (2, True)
    assert tree("in") == before


def test_vcrpys_own_file_is_rewritten_only_if_it_is_named(server):
    with vcr.use_cassette("in/a.json", serializer="json"):
        httpx.get(server.url)
    before = tree("in")
    done = run("convert", "in", "in")
    assert (done.exit_code, "would replace vcrpy's own file" in done.stderr) == (2, True)
    assert tree("in") == before
    assert "(rewritten in place)" in run("convert", "in/a.json", "in/a.json").stdout


def test_a_damaged_file_does_not_stop_the_rest():
    put("in/b.yaml", scene("One."))
    Path("in/a.yaml").write_text("interactions:\n- request: [")
    done = run("convert", "in", "out")
    assert (done.exit_code, list(tree("out"))) == (2, ["b.json"])
    assert done.stdout.endswith("1 cassette converted, 1 failed.\n")


@pytest.mark.skipif(os.name != "posix", reason="file modes")
def test_a_private_file_stays_private():
    put("a.msgpack", scene("Hi.")).chmod(0o600)
    run("convert", "a.msgpack", "a.json")
    assert Path("a.json").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["in/a.yaml", "a.txt"], "a.txt is not a cassette's name"),
        (["in/a.yaml", "a.json", "--to=msgpack"], "--to says msgpack"),
        (["in", "a.json"], "in is a folder"),
        (["empty", "out"], "empty holds no cassette"),
        (["typo.yaml", "a.json"], "typo.yaml does not exist"),
        (["typo", "out"], "typo does not exist"),
    ],
)
def test_bad_arguments_write_nothing(arguments, words):
    put("in/a.yaml", scene("Hi."))
    Path("empty").mkdir()
    done = run("convert", *arguments)
    assert (done.exit_code, list(tree("."))) == (2, ["in/a.yaml"])
    assert words in done.stderr


@pytest.mark.parametrize(("to", "name"), [("YAML", "a.yaml"), ("yml", "a.yml"), ("Json", "a.json")])
def test_formats_and_suffixes_are_read_in_any_letter_case(to, name):
    put("old/a.JSON", scene("Hi."))
    run("convert", "old", "new", "--to", to)
    assert list(tree("new")) == [name]

    run("convert", "old/a.JSON", name.upper(), "--to", to)
    assert replay.load(name.upper()).trace.final_text == "Hi."
