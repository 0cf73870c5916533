"""The entry point that pytest loads: the flags, the marker and the fixture.

pytest loads the plugin in every project that has the package, so a project with no cases must pay
little for it. The modules that hold hooks (`collection`, `runner`, `results`) import
`case_run` and `summary`, and through them the rest of the package, only when there is work to do.
"""

import argparse
from collections.abc import Generator
from functools import partial
from typing import TYPE_CHECKING

import pytest

from replay._errors import ReplayError
from replay._experiments.table import EXPERIMENTS

if TYPE_CHECKING:
    from replay._engine.run import Run
    from replay._pytest.runner import RunnerPlugin

# An older pytest cannot load the other hooks, but must still run the tests that are not cases.
_IS_TOO_OLD = int(pytest.__version__.partition(".")[0]) < 8
# A stack, since pytest can run inside pytest.
_runners: list["RunnerPlugin"] = []


def pytest_addoption(parser: pytest.Parser, pluginmanager: pytest.PytestPluginManager) -> None:
    """Add the `--replay-*` flags."""
    _decline_assertion_rewriting(pluginmanager)
    add = parser.getgroup("replay-cassettes", "recording and replaying agents").addoption
    add(
        "--replay-record",
        type=partial(_read_setting, "record"),
        metavar="{none,new,changed,model,all}",
        help="what is live. none (default): nothing; new: everything, where there is no cassette; "
        "changed: the model, from the first request that differs; model: the model; "
        "all: everything",
    )
    add(
        "--replay-live-world",
        type=partial(_read_setting, "live_world"),
        metavar="{none,reads,all}",
        help="with changed or model, which requests that the cassette lacks may reach the world",
    )
    add(
        "--replay-samples",
        type=int,
        metavar="N",
        help="run each case N times with a live model and a frozen world, and report its pass rate",
    )
    for experiment in EXPERIMENTS:
        add(experiment.flag, action="store_true", help=experiment.help or argparse.SUPPRESS)
    add(
        "--replay-max-calls",
        type=int,
        metavar="N",
        help="stop an experiment or --replay-samples after N live model calls, and report so far",
    )
    add("--replay-gate", action="store_true", help="replay only, and fail unless fit to release")
    add("--replay-prune", action="store_true", help="remove the cassettes that no test uses")
    add("--replay-report", metavar="OUT", help="write a report as one HTML page")


def _read_setting(name: str, text: str) -> object:
    from replay._settings import READERS

    try:
        return READERS[name](text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _decline_assertion_rewriting(manager: pytest.PytestPluginManager) -> None:
    """Have the rest of the package imported from the bytecode that was installed with it.

    pytest compiles a plugin's whole package afresh, which takes over half a second wherever it has
    no cache, as in CI. `PYTEST_DONT_REWRITE` does not spare that, and there is no public way.
    """
    getattr(manager.rewrite_hook, "_must_rewrite", set()).discard("replay")


@pytest.hookimpl(hookwrapper=True)  # The spelling that every pytest knows.
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None, None, None]:
    """Set dummy API keys while the first conftest files are imported."""
    from replay._pytest import dummy_keys

    with dummy_keys.for_conftests(early_config):
        yield


def pytest_configure(config: pytest.Config) -> None:
    """Declare the marker, check the flags and register the other hooks."""
    config.addinivalue_line(
        "markers", "replay(path=None, **settings): run this test against a cassette"
    )
    if _IS_TOO_OLD:
        config.pluginmanager.register(_OldPytestPlugin())
        return

    from replay._pytest.collection import CollectionPlugin
    from replay._pytest.options import Options
    from replay._pytest.results import SummaryPlugin
    from replay._pytest.runner import RunnerPlugin

    try:
        options = Options.read(config)
    except ReplayError as error:
        raise pytest.UsageError(str(error)) from None
    collection = CollectionPlugin(config, options)
    config.pluginmanager.register(collection, "replay-cassettes-collection")
    experiments = None
    if options.experiment_flag:
        from replay._pytest.experiment_session import ExperimentSession

        experiments = ExperimentSession(config, options)
        config.pluginmanager.register(experiments, "replay-cassettes-experiments")
    runner = RunnerPlugin(config, options, experiments)
    config.pluginmanager.register(runner, "replay-cassettes-runner")
    _runners.append(runner)
    config.add_cleanup(partial(_runners.remove, runner))
    if config.option.replay_record:
        from replay._pytest.commands import accept_brackets

        accept_brackets(config)
    is_xdist_worker = hasattr(config, "workerinput")
    if not is_xdist_worker:
        summary = SummaryPlugin(options, collection, experiments)
        config.pluginmanager.register(summary, "replay-cassettes-summary")


@pytest.fixture
def agent_run() -> "Run":
    """This test's run against its cassette: `agent_run.trace` and `agent_run.world`."""
    # pytest builds `request` anew for each test, which costs more than the rest of the fixture.
    return _runners[-1].current_run()


class _OldPytestPlugin:
    """Hooks that refuse cases and flags under an old pytest, where a case would go live."""

    message = f"replay needs pytest 8 or later, and this is {pytest.__version__}."

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        arguments = vars(session.config.option)
        flags = ["record", "samples", "gate", "report", *(each.name for each in EXPERIMENTS)]
        if any(arguments[f"replay_{flag}"] for flag in flags):
            raise pytest.UsageError(self.message)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        from replay._pytest.collection import is_case

        if is_case(item):
            pytest.fail(self.message, pytrace=False)
