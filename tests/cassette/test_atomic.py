"""Whatever happens to a write, the file is the old cassette or the new one, whole."""

import errno
import os
import stat
import subprocess
import sys
from itertools import count
from pathlib import Path

import httpx
import pytest

import replay
from replay import Cassette, ReplayError
from replay._cassette import files
from tests.support.cassette_traffic import get

FILE = Path("case.json")
OLD, NEW = (Cassette([get("/a", letter * 200_000)]) for letter in (b"o", b"n"))

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals, limits and modes")

KILLED_AT_A_LINE = """
import os, signal, sys
from replay._cassette import files

left, data = int(sys.argv[1]), open("new.json", "rb").read()

def count_down(frame, event, _):
    global left
    if frame.f_code.co_filename == files.__file__:
        if (left := left - 1) < 0:
            os.kill(os.getpid(), signal.SIGKILL)
        return count_down

sys.settrace(count_down)
files.write_atomically("case.json", data)
"""
# The kernel stops the write part of the way through, as it does on a full disk.
WITH_LITTLE_ROOM = """
import resource, replay
resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
replay.load("new.json").save("case.json")
"""
# Modes do not hold root back.
WITHOUT_PRIVILEGE = """
import os, replay
from replay._cassette import files

data = files.dumps(replay.load("new.json"), "case.json")
os.path.realpath = os.fspath  # The folders above the test's are closed to other users.
if os.geteuid() == 0:
    try:
        os.seteuid(65534)
    except OSError:  # A Linux user namespace that maps only root, who can give up all capabilities.
        from ctypes import CDLL, c_uint32
        assert CDLL(None).capset((c_uint32 * 2)(0x20080522, 0), (c_uint32 * 6)()) == 0
files.write_atomically("case.json", data)
"""
OVER_AND_OVER = """
import sys, replay
cassette = replay.load(sys.argv[1])
for _ in range(40):
    cassette.save("case.json")
"""


@pytest.fixture(autouse=True)
def old_and_new(scratch_folder):
    files.write(OLD, FILE)
    files.write(NEW, "new.json")


def python(script, *arguments):
    command = [sys.executable, "-c", script, *arguments]
    return subprocess.run(command, capture_output=True, text=True)


def assert_untouched():
    assert replay.load(FILE) == OLD
    assert sorted(os.listdir()) == ["case.json", "new.json"]


@posix
def test_a_kill_at_any_line():
    found = []
    for lines in count():
        files.write(OLD, FILE)
        done = python(KILLED_AT_A_LINE, str(lines))
        found.append([OLD, NEW].index(replay.load(FILE)))
        if done.returncode != -9:
            break
    assert done.returncode == 0, done.stderr
    assert found == sorted(found)
    assert set(found[:-1]) == {0, 1}
    assert files.find_cassettes(["."]) == [FILE, Path("new.json")]  # Leftovers pass for none.


@posix
def test_a_write_that_runs_out_of_room():
    assert "case.json could not be written: File too large" in python(WITH_LITTLE_ROOM).stderr
    assert_untouched()


@pytest.mark.parametrize("call", ["open", "fsync", "replace"])
def test_a_full_disk_fails_the_run(call, server, monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    with (
        monkeypatch.context() as patch,
        pytest.raises(ReplayError, match=r"case\.json could not be written: No space left"),
        replay.use(FILE, record="all"),
    ):
        httpx.get(server.url)
        patch.setattr(os, call, full)
    assert_untouched()


def test_an_interrupt_leaves_nothing_behind(monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    monkeypatch.setattr(os, "fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        NEW.save(FILE)
    assert_untouched()


@posix
def test_a_read_only_folder(tmp_path):
    tmp_path.chmod(0o555)
    try:
        done = python(WITHOUT_PRIVILEGE)
    finally:
        tmp_path.chmod(0o700)
    assert "case.json could not be written: Permission denied" in done.stderr
    assert_untouched()


def test_two_writers_and_a_reader():
    files.write(OLD, "old.json")
    command = [sys.executable, "-c", OVER_AND_OVER]
    with (
        subprocess.Popen([*command, "old.json"]) as one,
        subprocess.Popen([*command, "new.json"]) as other,
    ):
        while one.poll() is None or other.poll() is None:
            assert replay.load(FILE) in (OLD, NEW)
    assert (one.returncode, other.returncode) == (0, 0)
    assert sorted(os.listdir()) == ["case.json", "new.json", "old.json"]


def test_the_content_is_on_disk_before_the_name_is(monkeypatch):
    calls = []
    monkeypatch.setattr(os, "fsync", lambda _: calls.append(replay.load(FILE)))
    NEW.save(FILE)
    assert calls == ([OLD, NEW] if os.name == "posix" else [OLD])


@posix
def test_a_link_and_a_mode_are_kept():
    FILE.chmod(0o640)
    Path("link.json").symlink_to(FILE)
    NEW.save("link.json")
    assert (replay.load(FILE), stat.S_IMODE(FILE.stat().st_mode)) == (NEW, 0o640)


def test_a_file_in_the_way_of_a_folder():
    with pytest.raises(ReplayError, match=r"could not be written: .*is not a folder"):
        NEW.save("case.json/inner.json")
    assert_untouched()


def test_a_path_under_the_home_folder_is_saved_where_it_is_loaded_from(tmp_path, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path / "home"))
    OLD.save("~/case.json")
    assert replay.load("~/case.json").interactions == OLD.interactions
    assert files.read_file(Path("~/case.json")) == (tmp_path / "home/case.json").read_bytes()
