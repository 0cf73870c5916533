"""The docs' examples run, and what they name exists."""

import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from replay._settings import READERS, validate_settings
from tests.test_surface import COMMANDS, FLAGS

ROOT = Path(__file__).resolve().parent.parent
PAGES = [ROOT / "README.md", ROOT / "examples/README.md", *sorted((ROOT / "docs").glob("*.md"))]


def text(page):
    return page.read_text(encoding="utf-8")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text(page), re.MULTILINE | re.DOTALL)


def each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda p: p.relative_to(ROOT).as_posix())


@each([page for page in PAGES if blocks(page, "python")])
def test_python_examples_run_as_the_examples_own_tests(page, tmp_path):
    for part in ("examples", "cassettes"):
        shutil.copytree(ROOT / part, tmp_path / part, ignore=shutil.ignore_patterns("node_modules"))
    (tmp_path / "pytest.ini").touch()  # Or a file above it would decide the rootdir.
    code = "\n\n".join(blocks(page, "python"))
    if "def test_" not in code:
        code += "\n\ndef test_the_examples_above_ran():\n    pass\n"
    (tmp_path / "examples/test_refunds.py").write_text(code, encoding="utf-8")
    command = [sys.executable, "-m", "pytest", "-q", "examples/test_refunds.py"]
    plugins = ["--disable-plugin-autoload", "-preplay_cassettes"]
    done = subprocess.run([*command, *plugins], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@each([page for page in PAGES if blocks(page, "toml")])
def test_settings_in_examples_are_valid(page):
    for block in blocks(page, "toml"):
        table = tomllib.loads(block).get("tool", {}).get("replay", {})
        assert validate_settings(table, page.name).keys() == table.keys()


@each(PAGES)
def test_flags_and_commands_exist(page):
    assert set(re.findall(r"--replay-[a-z-]+[a-z]", text(page))) <= set(FLAGS)
    for command, rest in re.findall(r"(?:\$ |`)replay ([a-z]+)([^`|\n]*)", text(page)):
        assert set(re.findall(r"--[a-z-]+", rest)) <= {*COMMANDS[command], "--help"}


@each(PAGES)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text(page)):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", text(target), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_every_setting_flag_and_page_is_documented():
    reference = text(ROOT / "docs/settings.md")
    assert [name for name in [*READERS, *FLAGS] if f"| `{name}" not in reference] == []
    manual = "".join(map(text, PAGES))
    assert [flag for flags in COMMANDS.values() for flag in flags if flag not in manual] == []
    assert [p.name for p in PAGES[2:] if f"docs/{p.name}" not in text(PAGES[0])] == []
