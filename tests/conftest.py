import importlib
import os
import pkgutil
import traceback

import pytest
from hypothesis import HealthCheck, settings

import replay
from tests.support import loopback_only
from tests.support.project import AGENT, Project, usual_script
from tests.support.servers import Model, Server, Shop

loopback_only.enforce()

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=100,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--all-installed",
        action="store_true",
        help="fail a test that would skip for want of a package or a program",
    )


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if call.excinfo and is_for_want_of_a_package(call.excinfo.value, item.config):
        report.outcome, report.longrepr = "failed", str(call.excinfo.value)
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    report = yield
    raised = getattr(getattr(report, "call", None), "excinfo", None)
    if raised and is_for_want_of_a_package(raised.value, collector.config):
        report.outcome, report.longrepr = "failed", str(raised.value)
    return report


def is_for_want_of_a_package(error, config):
    return (
        config.getoption("--all-installed", False)
        and isinstance(error, pytest.skip.Exception)
        and any(frame.name in ("importorskip", "program") for frame in stack_of(error))
    )


def stack_of(error):
    return traceback.extract_tb(error.__traceback__)


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    """Each test works in an empty folder, with no settings, keys or proxies from outside."""
    monkeypatch.chdir(tmp_path)
    for name in list(os.environ):
        if name.startswith("REPLAY_") or name.upper().endswith(("_API_KEY", "_PROXY")):
            monkeypatch.delenv(name)


@pytest.fixture(autouse=True)
def no_tools_of_other_tests(monkeypatch):
    """A function that is put under `replay.tool` on import counts as offered from then on."""
    monkeypatch.setattr("replay._trace.declared_tools._everywhere", set())


@pytest.fixture
def server():
    with Server() as running:
        yield running


@pytest.fixture
def model():
    with Model() as running:
        yield running


@pytest.fixture
def shop():
    with Shop() as running:
        yield running


@pytest.fixture(scope="session")
def everything_imported():
    """pytester forgets the modules that its runs import, but their hooks would stay."""
    for name in ("httpcore", "httpx", "httpx2", "time_machine"):
        importlib.import_module(name)
    for module in pkgutil.walk_packages(replay.__path__, "replay."):
        if not module.name.endswith("__main__"):
            importlib.import_module(module.name)


@pytest.fixture
def project(everything_imported, pytester, monkeypatch, model, shop):
    model.script = usual_script
    monkeypatch.setenv("MODEL_URL", model.base_url)
    monkeypatch.setenv("SHOP_URL", shop.url)
    project = Project(pytester)
    project.write("pyproject.toml", '[tool.pytest.ini_options]\npythonpath = ["."]\n')
    project.write("shop_agent.py", AGENT)
    project.write("prompt.txt", "You help.\nBe thorough.")
    return project
