from pathlib import Path

import httpx
import pytest

import replay
from replay._settings import resolve_config


def settings(flags=None, **arguments):
    return resolve_config(arguments, "replay.use", flags=flags).settings


def test_a_flag_wins_then_the_environment_then_the_argument_then_the_project(monkeypatch):
    Path("pyproject.toml").write_text('[tool.replay]\nrecord = "new"')
    Path("deep").mkdir()
    monkeypatch.chdir("deep")
    assert settings().record == "new"
    assert settings(record="changed").record == "changed"
    monkeypatch.setenv("REPLAY_RECORD", "model")
    assert settings(record="changed").record == "model"
    flags = {"record": "all"}
    assert settings(flags, record="changed").record == "all"
    assert settings(flags, record="none").record == "none"


def test_redaction_adds_up_and_other_lists_are_replaced():
    Path("pyproject.toml").write_text('[tool.replay]\nredact = ["pin"]\nreads = ["a"]')
    given = settings(redact=["ssn"], reads=["b"])
    assert (given.redact, given.reads) == (("pin", "ssn"), ("b",))


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("clock", "True", True),
        ("allow_unplayed", "0", False),
        ("min_pass_rate", "0.5", 0.5),
        ("allow_hosts", "a.test, b.test", ("a.test", "b.test")),
        ("ignore", '["$.a"]', {"*": ("$.a",)}),
        ("ignore_text", r"\d{1,2}", {"*": (r"\d{1,2}",)}),
        ("hosts", '{"a": "b"}', {"a": "b"}),
        ("record", "", "none"),
    ],
)
def test_the_environment(monkeypatch, name, text, value):
    monkeypatch.setenv(f"REPLAY_{name.upper()}", text)
    assert getattr(settings(), name) == value


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"ignore_txt": []}, "unknown setting 'ignore_txt'. Did you mean 'ignore_text'?"),
        ({"record": "chnged"}, "Did you mean 'changed'?"),
        ({"ignore": "$.a"}, "must be a list, as in ['$.a']"),
        ({"ignore": ["a.b"]}, "not a JSON path such as '$.a.b'"),
        ({"redact_text": ["("]}, "not a valid regex"),
        ({"clock": "no"}, "true or false"),
        ({"min_pass_rate": 80}, "from 0 to 1"),
    ],
)
def test_a_bad_setting_says_what_is_wrong(arguments, message):
    with pytest.raises(replay.ReplayError) as error:
        replay.use("c.json", **arguments)
    assert message in str(error.value)


def test_errors_name_the_file_or_the_variable(monkeypatch):
    for text in ("[tool.replay]\nrecrod = 1", "[tool.replay", "tool.replay = 1"):
        Path("pyproject.toml").write_text(text)
        with pytest.raises(replay.ReplayError, match=r"pyproject\.toml"):
            settings()
    Path("pyproject.toml").unlink()
    monkeypatch.setenv("REPLAY_API_KEY", "another product's")
    assert settings().record == "none"
    monkeypatch.setenv("REPLAY_RECROD", "all")
    with pytest.raises(replay.ReplayError, match=r"REPLAY_RECROD.*'record'"):
        settings()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_that_windows_saved(encoding):
    Path("pyproject.toml").write_bytes('[tool.replay]\r\nredact = ["é"]\r\n'.encode(encoding))
    assert settings().redact == ("é",)


def test_a_mode_is_taken_in_any_case_and_vcrpys_points_to_ours():
    assert settings(record=" Changed", live_world="READS") == settings(
        record="changed", live_world="reads"
    )
    assert resolve_config({"record": "None"}, flags={"record": "all"}).settings.record == "none"
    with pytest.raises(replay.ReplayError, match="For vcrpy's 'once', use 'new'"):
        settings(record="once")


def test_a_cassettes_path_may_start_at_the_home_folder(monkeypatch, tmp_path, server):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    with replay.use("~/c.json", record="all"):
        httpx.get(server.url)
    assert (tmp_path / "home/c.json").exists()
