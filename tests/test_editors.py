"""Editors and type checkers see the public names, their arguments and their docstrings."""

import inspect
from pathlib import Path

import pytest

import replay
from replay._settings import READERS, SettingArguments

ROOT = Path(__file__).resolve().parent.parent


def test_jedi_completes_the_public_names():
    jedi = pytest.importorskip("jedi")
    script = jedi.Script("import replay\nreplay.", project=jedi.Project(ROOT))
    names = [name.name for name in script.complete(2, 7) if not name.name.startswith("_")]
    assert sorted(names) == sorted(replay.__all__)


def test_mypy_rejects_a_misspelled_setting_and_a_wrong_value(monkeypatch):
    api = pytest.importorskip("mypy.api")
    monkeypatch.setenv("MYPYPATH", str(ROOT))
    Path("calls.py").write_text(
        "import re, replay\n"
        "replay.use('a.json', record='new', reads=['a'], ignore={'*/x': ['$.id']}, bug=7)\n"
        "replay.use('a.json', ignore_text=['a', re.compile('b')], redact_text=['c'])\n"
        "replay.use('a.json', recrod='new')\n"
        "replay.use('a.json', record='once')\n"
    )
    report, _, _ = api.run(["--follow-imports=silent", "--ignore-missing-imports", "calls.py"])
    errors = [line.split(":")[1] for line in report.splitlines() if ": error:" in line]
    assert errors == ["4", "5"], report


def test_every_setting_is_typed():
    assert SettingArguments.__annotations__.keys() == READERS.keys()


def test_every_public_name_and_method_has_a_docstring():
    with replay.use("c.json") as run:
        things = [type(run.world), *(getattr(replay, name) for name in replay.__all__)]
    members = [
        member.func if hasattr(member, "func") else member
        for thing in filter(inspect.isclass, things)
        for name, member in vars(thing).items()
        if not name.startswith("_")
        and (callable(member) or isinstance(member, property) or hasattr(member, "func"))
    ]
    assert [thing for thing in (*things, *members) if not thing.__doc__] == []
