"""Values as people type them: in pytest's flags and markers, in settings, and as arguments."""

from typing import Literal, get_args, get_origin, get_type_hints

import pytest

import replay
from replay._pytest import plugin
from replay._settings import Settings, resolve_config

CHOICES = {
    name: get_args(hint)
    for name, hint in get_type_hints(Settings).items()
    if get_origin(hint) is Literal
}
SOURCES = ["flag", "addopts", "variable", "marker", "pyproject.toml"]
PATH_FLAGS = ["--replay-report"]


def flag_of(setting):
    return f"--replay-{setting.replace('_', '-')}"


@pytest.fixture
def home(project, tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.setenv("USERPROFILE", str(folder))
    return folder


@pytest.fixture
def run_with(project, monkeypatch):
    """Gives a setting by one of the sources, and runs a case that prints what it got."""

    def run(source, name, value):
        flag = f"{flag_of(name)}={value}"
        marker = f"{name}={value!r}" if source == "marker" else ""
        project.tests(f"""
            @pytest.mark.replay({marker})
            def test_x(request):
                runner = request.config.pluginmanager.getplugin("replay-cassettes-runner")
                print("got", runner._case_run.case.settings.{name})
        """)
        options = {
            "addopts": f'addopts = "{flag}"',
            "pyproject.toml": f"[tool.replay]\n{name} = {value!r}",
        }
        head = '[tool.pytest.ini_options]\npythonpath = ["."]\n'
        project.write("pyproject.toml", head + options.get(source, ""))
        if source == "variable":
            monkeypatch.setenv(f"REPLAY_{name.upper()}", value)
        result = project.pytest("-s", *([flag] if source == "flag" else []))
        return f"{result.stdout}\n{result.stderr}"

    return run


def test_every_flag_is_of_a_known_kind(pytestconfig):
    flags = {}

    class Parser:
        def getgroup(self, *names):
            return self

        def addoption(self, flag, **details):
            flags[flag] = details

    plugin.pytest_addoption(Parser(), pytestconfig.pluginmanager)
    with_text = [
        flag
        for flag, details in flags.items()
        if not (details.get("action") or details.get("type") is int)
    ]
    assert with_text == [*map(flag_of, CHOICES), *PATH_FLAGS]
    for name, choices in CHOICES.items():
        assert flags[flag_of(name)]["metavar"] == f"{{{','.join(choices)}}}"


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("name", CHOICES)
def test_every_choice_may_be_in_any_case(run_with, source, name):
    choice = CHOICES[name][1]
    assert f"got {choice}\n" in run_with(source, name, choice.upper())


@pytest.mark.parametrize("source", SOURCES)
def test_once_points_to_new(run_with, source):
    assert "For vcrpy's 'once', use 'new'." in run_with(source, "record", "Once")


@pytest.mark.parametrize(("text", "value"), [("On", True), ("YES", True), ("off", False)])
def test_a_switch_in_a_variable(monkeypatch, text, value):
    monkeypatch.setenv("REPLAY_ALLOW_UNPLAYED", text)
    assert resolve_config().settings.allow_unplayed is value


def test_choices_in_a_test_may_be_in_any_case(project):
    project.tests("""
        @pytest.mark.replay(reads=["post /orders/{id}/refund"])
        def test_x(agent_run):
            reply()
            agent_run.trace.assert_calls(["status"], order="ANY")
            agent_run.world.stub("get", "/slow", error="Timeout")
            with pytest.raises(httpx.TimeoutException):
                httpx.get(os.environ["SHOP_URL"] + "/slow")
            if os.environ.get("REPLAY_LIVE_WORLD"):
                httpx.post(os.environ["SHOP_URL"] + "/orders/1/refund").raise_for_status()
    """)
    project.pytest("--replay-record=new").assert_outcomes(passed=1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("REPLAY_LIVE_WORLD", "Reads")
        project.pytest("--replay-record=changed").assert_outcomes(passed=1)


def test_every_path_may_start_at_home(project, home):
    project.tests("""
        @pytest.mark.replay("~/marked.json")
        def test_marker(): reply()

        @pytest.mark.replay("~/based.json", base="~/marked.json")
        def test_base(): reply()

        def test_arguments():
            with replay.use("~/used.json", base="~/marked.json"): reply()
            replay.load("~/used.json").save("~/saved.yml")
            recorder = replay.Recorder("~/store")
            with recorder.capture(1): reply()
            recorder.flush()
    """)
    flags = [f"{flag}=~/{flag.lstrip('-')}" for flag in PATH_FLAGS]
    project.pytest("--replay-record=new", *flags).assert_outcomes(passed=3)
    names = {"marked.json", "based.json", "used.json", "saved.yml", "store", "replay-report"}
    assert {path.name for path in home.iterdir()} >= names
    assert replay.load("~/saved.yml").trace.final_text == "It is paid."
    assert not list(project.root.rglob("~"))
