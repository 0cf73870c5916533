"""Each command that a message suggests is run by a shell, in the folder where pytest ran."""

import os
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import replay
from replay._cassette import files
from tests.support import commands

ODD_FILE = "tests/it's a [1]/test_a.py"
ODD_TESTS = """
class TestOdd:
    @pytest.mark.parametrize("n", [1, 2], ids=['it\\'s "a::b" [$HOME] \\xe9', "other"])
    def test_x(self, n, tmp_path, monkeypatch{fixture}):
        monkeypatch.chdir(tmp_path)
        with {block}:
            reply()
"""
BODIES = {
    "case": {"fixture": ", agent_run", "block": "open(os.devnull)"},
    "use": {"fixture": "", "block": "replay.use(f'{os.path.dirname(__file__)}/{n}.json')"},
}


@pytest.fixture
def shell(project, tmp_path_factory):
    """Runs a line with the `pytest` and `replay` of this Python, and no other plugin."""
    programs = tmp_path_factory.mktemp("bin")
    scripts = {
        "python": f'exec "{sys.executable}" "$@"',
        "pytest": f'exec "{sys.executable}" -P -c "import pytest; exit(pytest.main())" "$@"',
        "replay": f'exec "{sys.executable}" -P -m replay "$@"',
    }
    for name, line in scripts.items():
        (programs / name).write_text(f"#!/bin/sh\n{line}\n")
        (programs / name).chmod(0o755)
    environment = os.environ | {
        "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "PYTEST_ADDOPTS": "-preplay_cassettes",
    }
    environment.pop("PYTHONPATH", None)

    def run(line, folder=".", status=0):
        done = subprocess.run(
            ["sh", "-c", line],
            cwd=project.root / folder,
            env=environment,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout

    return run


def suggested(output, pattern=r"(?:python -m )?pytest .*--replay-record"):
    return re.search(rf"^E? +({pattern}.*)$", output, re.MULTILINE)[1]


def change_prompt(project):
    project.write("prompt.txt", "You help.\nBe brief.")


def mend_first_test(project, shell, line, folder):
    """Record two tests and make both stale. The first suggestion must mend just the first."""
    shell(f"{line} --replay-record=new", folder)
    change_prompt(project)
    assert "1 passed in" in shell(suggested(shell(line, folder, status=1)), folder)
    assert "1 failed, 1 passed in" in shell(line, folder, status=1)


@pytest.mark.parametrize("kind", BODIES)
@pytest.mark.parametrize(
    ("folder", "line"),
    [
        (".", "pytest"),
        ("tests", "pytest"),
        (os.path.dirname(ODD_FILE), "pytest ."),
        ("tests", "pytest -pxdist -n1"),
    ],
    ids=["root", "subfolder", "own folder", "xdist"],
)
def test_from_a_folder_of_the_project(project, shell, kind, folder, line):
    project.tests(ODD_TESTS.format(**BODIES[kind]), ODD_FILE)
    mend_first_test(project, shell, line, folder)


@pytest.mark.parametrize(
    ("kind", "folder", "line"),
    [
        ("use", ".", "pytest 'my app'"),
        ("use", "other", "pytest '../my app/tests'"),
        ("use", ".", "pytest 'my app' --rootdir=other"),
        ("case", ".", "pytest"),
        ("case", ".", "pytest 'my app' --rootdir='my app/tests'"),
        ("case", ".", "pytest 'my app' -c other/ci.ini"),
    ],
)
def test_with_a_rootdir_of_another_folder(project, shell, kind, folder, line):
    ini = f"[pytest]\npythonpath = '{project.root}'\n"
    project.write("my app/pytest.ini", ini)
    project.write("other/ci.ini", ini)
    project.tests(ODD_TESTS.format(**BODIES[kind]), "my app/tests/test_a.py")
    mend_first_test(project, shell, line, folder)


@pytest.mark.parametrize(
    "line", ["python -m pytest -m slow", "pytest -o pythonpath=. -mslow --import-mode=importlib"]
)
def test_what_imports_and_selects_the_test_is_repeated(project, shell, line):
    options = "[tool.pytest.ini_options]\naddopts = \"-m 'not slow'\"\nmarkers = ['slow']\n"
    project.write("pyproject.toml", options)
    project.tests("pytestmark = pytest.mark.slow\n" + ODD_TESTS.format(**BODIES["case"]))
    mend_first_test(project, shell, line, ".")


def test_a_wider_fixtures_block_is_recorded_with_all_of_its_tests(project, shell):
    project.tests("""
        @pytest.fixture(scope="module", autouse=True)
        def recorded():
            with replay.use("shared.json"): yield
        def test_a(): reply()
        def test_b(): reply("Hello")
    """)
    shell("pytest --replay-record=new", "tests")
    change_prompt(project)
    command = suggested(shell("pytest", "tests", status=1))
    assert command == "pytest test_a.py --replay-record=changed"
    shell(command, "tests")
    shell("pytest", "tests")


def test_a_take_is_accepted_from_a_subfolder(project, shell):
    project.tests(ODD_TESTS.format(**BODIES["case"]) + "        assert False\n", ODD_FILE)
    output = shell("pytest --replay-record=new -k HOME", "tests", status=1)
    shell(suggested(output, "replay accept"), "tests")
    [name] = project.cassettes()
    assert files.load(project.root / "cassettes" / name).trace.final_text == "It is paid."


@pytest.mark.parametrize("status", [0, 1], ids=["written", "kept"])
def test_the_whole_diff_is_shown_from_the_parent(project, shell, status):
    project.write("my app/pytest.ini", f"[pytest]\npythonpath = '{project.root}'\n")
    test = "def test_x(agent_run): reply()"
    project.tests(test, "my app/test_a.py")
    shell("pytest 'my app' --replay-record=new")
    commands.git("init", project.root / "my app")
    commands.commit(project.root / "my app")
    project.tests(f"{test}; assert not {status}", "my app/test_a.py")
    project.write("prompt.txt", "\n".join(f"Rule {number}." for number in range(200)))
    output = shell("pytest 'my app' --replay-record=changed", status=status)
    assert "Rule 0." in shell(re.search(r"see (replay diff .*)", output)[1])


def test_a_merge_conflict_is_mended_from_the_parent(project, shell):
    project.write("my app/pytest.ini", f"[pytest]\npythonpath = '{project.root}'\n")
    project.tests("def test_x(agent_run): reply()", "my app/test_a.py")
    shell("pytest 'my app' --replay-record=new")
    cassette = Path("my app/cassettes/test_a/test_x.json")
    text = cassette.read_text()
    cassette.write_text(f"<<<<<<< ours\n{text}=======\n{text}>>>>>>> theirs\n")
    shell(suggested(shell("pytest 'my app'", status=1)))
    shell("pytest 'my app'")


def test_the_test_of_a_fault_is_recorded_from_a_subfolder(project, shell):
    project.tests(ODD_TESTS.format(**BODIES["case"]), ODD_FILE)
    shell("pytest --replay-record=new -k other", "tests")
    shell("pytest --replay-faults -k other", "tests", status=1)
    report = (project.root / ".replay" / "faults.md").read_text()
    source = re.search(r"```python\n(.*?)```", report, re.DOTALL)[1]
    with open(project.root / ODD_FILE, "a", encoding="utf-8") as file:
        file.writelines(f"    {line}\n" for line in source.splitlines())
    # It fails until the agent is mended.
    assert "1 failed in" in shell(re.search(r"```sh\n(.*)", report)[1], "tests", status=1)


@pytest.mark.parametrize("folder", [".", "other"])
def test_a_promoted_test_is_run_from_where_it_was_promoted(project, shell, folder):
    project.write("pyproject.toml", "[tool.pytest.ini_options]\n")
    project.write("other/notes.txt", "")
    recorder = replay.Recorder(project.root / "it's a [store]")
    with recorder.capture(1, input="Where is order 1?"):
        runpy.run_path(str(project.root / "shop_agent.py"))["reply"]()
    recorder.flush()
    store = shlex.quote(str(project.root / "it's a [store]"))
    flags = "--id 1 --name x --agent shop_agent:reply --expect-call status"
    output = shell(f"replay promote {store} {flags}", folder)
    assert "1 passed in" in shell(output.splitlines()[-1], folder)


def test_replay_run_suggests_itself(project, shell):
    project.write("my [a]gent.py", "import shop_agent; shop_agent.reply()")
    line = """replay run "it's [1].json" -- python 'my [a]gent.py' 2>&1"""
    shell(suggested(shell(line, status=1), "replay run"))
    shell(line)
