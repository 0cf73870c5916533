"""The docs' examples run, and what they name exists.

scripts/try-install follows the quick start and the production walk-through, from a built wheel.
"""

import ast
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from replay._settings import READERS, validate_settings
from tests.support import walkthrough
from tests.support.servers import call
from tests.test_surface import COMMANDS, FLAGS

ROOT = Path(__file__).resolve().parent.parent
PAGES = [ROOT / "README.md", ROOT / "examples/README.md", *sorted((ROOT / "docs").glob("*.md"))]
QUICK_START = ROOT / "docs/quickstart.md"
RECIPES = ROOT / "docs/recipes.md"
MCP_SERVER = """
from mcp.server.mcpserver import MCPServer

server = MCPServer("shop")

@server.tool()
def status(order_id: str) -> str:
    return "paid"

server.run()
"""


def text(page):
    return page.read_text(encoding="utf-8")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text(page), re.MULTILINE | re.DOTALL)


def each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda p: p.relative_to(ROOT).as_posix())


def examples_of(page):
    return "\n\n".join(blocks(page, "python"))


def check_pytest_passes(*arguments):
    plugins = ["--disable-plugin-autoload", "-preplay_cassettes"]
    command = [sys.executable, "-m", "pytest", "-q", *plugins, *arguments]
    Path("pytest.ini").touch()  # Or a file above it would decide the rootdir.
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_python_examples_run_against_the_examples_cassettes():
    shutil.copytree(ROOT / "examples", "examples", ignore=shutil.ignore_patterns("node_modules"))
    shutil.copytree(ROOT / "cassettes", "cassettes")
    files = []
    for page in PAGES:
        if page in (QUICK_START, RECIPES) or not examples_of(page):
            continue
        module = re.sub(r"\W", "_", str(page.relative_to(ROOT)))
        shutil.copytree("cassettes/examples/test_refunds", f"cassettes/test_{module}")
        files.append(Path(f"test_{module}.py"))
        files[-1].write_text(examples_of(page), encoding="utf-8")

    check_pytest_passes(*files)


def answer_a_recipe(request):
    last = request["messages"][-1]
    if "main.py" in last["content"]:
        return "print(6 * 7)"
    if "order 4821" in last["content"]:
        return call("order_status", order_id="4821")
    return "Here you are."


def test_recipes_record_and_then_replay(model, monkeypatch):
    pytest.importorskip("mcp")
    pytest.importorskip("pydantic_ai")
    model.script = answer_a_recipe
    monkeypatch.setenv("OPENAI_BASE_URL", model.base_url)
    monkeypatch.setenv("OPENAI_API_KEY", "unused")
    Path("test_recipes.py").write_text(examples_of(RECIPES), encoding="utf-8")
    Path("shop.py").write_text(MCP_SERVER, encoding="utf-8")
    check_pytest_passes("--replay-record=new")

    model.stop()
    Path("shop.py").unlink()
    monkeypatch.delenv("OPENAI_API_KEY")

    assert "6 cassettes replayed, 0 written" in check_pytest_passes()


@pytest.mark.parametrize(
    "session",
    ["$ echo one\ntwo", "$ false", "$ echo 1 failed\n1 failed", "$ true &\nReady"],
)
def test_a_walkthrough_fails_if_a_command_does_not_do_what_the_page_shows(session):
    with pytest.raises(AssertionError):
        walkthrough.follow(f"```console\n{session}\n```")


def test_troubleshooting_quotes_real_messages():
    sources = (ast.parse(text(file)) for file in (ROOT / "replay").rglob("*.py"))
    nodes = (node for source in sources for node in ast.walk(source))
    strings = "\n".join(str(node.value) for node in nodes if isinstance(node, ast.Constant))
    quoted = re.findall(r"^\| `(.*?)` \|", text(ROOT / "docs/troubleshooting.md"), re.MULTILINE)

    assert quoted
    assert [message for message in quoted if message not in strings] == []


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
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", text(target), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_every_setting_flag_and_page_is_documented():
    reference = text(ROOT / "docs/settings.md")
    assert [name for name in [*READERS, *FLAGS] if f"| `{name}" not in reference] == []
    manual = "".join(map(text, PAGES))
    assert [flag for flags in COMMANDS.values() for flag in flags if flag not in manual] == []
    assert [p.name for p in PAGES[2:] if f"docs/{p.name}" not in text(PAGES[0])] == []
