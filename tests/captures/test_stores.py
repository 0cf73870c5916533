"""Folders, and fsspec's file systems other than object stores."""

import os
import shutil
import stat
from pathlib import Path

import pytest

import replay
from replay._captures import stores, writer
from tests.support.stored_captures import STORE, captures, counts, run_script


@pytest.fixture(params=["{}", "file://{}", "local://{}"])
def store(request, monkeypatch):
    monkeypatch.setattr(stores, "_SETTLING_SECONDS", 0)
    return request.param.format(STORE.absolute())


@pytest.fixture
def recorder(store):
    return replay.Recorder(store)


def save(recorder, id="one", **told):
    with recorder.capture(id, **told):
        pass
    assert recorder.flush()


def files():
    return [path for path in Path().rglob("*") if path.is_file()]


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX modes")
def test_files_are_private_whatever_the_umask(recorder):
    before = os.umask(0)
    try:
        save(recorder)
    finally:
        os.umask(before)
    assert [stat.S_IMODE(file.stat().st_mode) for file in files()] == [0o600] * 2  # With the key.


def test_a_capture_has_no_name_until_it_is_whole(monkeypatch):
    recorder, sync, visible = replay.Recorder(STORE), os.fsync, []

    def look(descriptor):
        if stat.S_ISREG(os.fstat(descriptor).st_mode):
            visible.append(list(STORE.rglob("*.msgpack")))
        sync(descriptor)

    monkeypatch.setattr(os, "fsync", look)
    save(recorder)
    assert visible == [[], []] and len(captures()) == 1


def test_an_interrupted_write_through_fsspec_leaves_nothing(monkeypatch):
    from fsspec.implementations.local import LocalFileSystem

    def half(self, path, data):
        Path(path).write_bytes(data[: len(data) // 2])
        if data:
            raise ConnectionError

    monkeypatch.setattr(stores, "_SETTLING_SECONDS", 0)
    recorder = replay.Recorder(f"local://{STORE.absolute()}")
    save(recorder)
    monkeypatch.setattr(LocalFileSystem, "pipe_file", half)
    save(recorder)
    assert counts(recorder) == {"written": 1, "failed": 1} and len(files()) == 2


def test_no_id_escapes_the_store_or_overwrites_another(recorder):
    ids = ["../up", str(Path("absolute").absolute()), "..\\up", "a/b", ".", "", "nul\0", "CON"]
    ids += ["x" * 5000, "line\nbreak", "\ud800", "世界", "*", "a::b", ".keys/key", "A", "a", "a"]
    for id in ids:
        save(recorder, id)
    assert [capture.origin.id for capture in captures()] == ids
    assert sorted(str(file.parent) for file in files()) == [
        *[str(STORE)] * len(ids),
        str(STORE / ".keys"),
    ]


def test_a_relative_store_stays_where_it_was(monkeypatch):
    recorder = replay.Recorder(STORE)
    os.mkdir("elsewhere")
    with monkeypatch.context() as patch:
        patch.chdir("elsewhere")
        save(recorder)
    assert len(captures()) == 1


def test_a_cleaned_out_store_gets_its_key_back(store, recorder, monkeypatch):
    monkeypatch.setattr(writer, "_SECONDS_TO_TRUST_A_KEY", 0)
    save(recorder, input="ann@mail.test")
    [before] = captures()
    shutil.rmtree(STORE)
    save(recorder)
    save(replay.Recorder(store), input="ann@mail.test")
    assert captures()[-1].origin.input == before.origin.input


@pytest.mark.parametrize(
    ("package", "advice"), [("fsspec", "replay-cassettes[stores]"), ("s3fs", "Install s3fs")]
)
def test_a_missing_package_is_one_line(package, advice):
    done = run_script(f"""
        import sys, replay
        sys.modules[{package!r}] = None
        replay.Recorder("captures")
        try:
            replay.Recorder("s3://bucket/captures")
        except replay.ReplayError as error:
            print(error)
    """)
    [line] = done.stdout.splitlines()
    assert "s3://bucket/captures" in line and advice in line
