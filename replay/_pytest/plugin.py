"""What pytest loads: the flags, the marker and the fixture.

pytest imports this in every project that has the package, so the rest waits until it is needed.
"""

from collections.abc import Generator
from typing import TYPE_CHECKING

import pytest

from replay._errors import ReplayError

if TYPE_CHECKING:
    from replay._engine.run import Run

# Such a pytest must still run the tests that are not cases.
_IS_TOO_OLD = int(pytest.__version__.partition(".")[0]) < 8


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("replay-cassettes", "recording and replaying agents").addoption
    add(
        "--replay-record",
        choices=("none", "new", "changed", "model", "all"),
        help="what is live. none (default): nothing; new: everything, where there is no cassette; "
        "changed: the model, from the first request that differs; model: the model; "
        "all: everything",
    )
    add(
        "--replay-live-world",
        choices=("none", "reads", "all"),
        help="with changed or model, which requests that the cassette lacks may reach the world",
    )
    add(
        "--replay-samples",
        type=int,
        metavar="N",
        help="run each case N times with a live model and a frozen world, and report its pass rate",
    )
    add("--replay-gate", action="store_true", help="replay only, and fail unless fit to release")
    add("--replay-prune", action="store_true", help="remove the cassettes that no test uses")
    add("--replay-report", metavar="OUT", help="write a report as one HTML page")


@pytest.hookimpl(hookwrapper=True)  # The spelling that every pytest knows.
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None, None, None]:
    from replay._pytest import options

    with options.dummy_keys_for_conftests(early_config):
        yield


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "replay(path=None, **settings): run this test against a cassette"
    )
    if _IS_TOO_OLD:
        config.pluginmanager.register(_Refusal())
        return

    from replay._pytest.collection import CollectionPlugin
    from replay._pytest.options import Options
    from replay._pytest.runner import RunnerPlugin
    from replay._pytest.summary import SummaryPlugin

    try:
        options = Options.read(config)
    except ReplayError as error:
        raise pytest.UsageError(str(error)) from None
    census = CollectionPlugin(config, options)
    config.pluginmanager.register(census, "replay-cassettes-census")
    config.pluginmanager.register(RunnerPlugin(config, options), "replay-cassettes-running")
    if not hasattr(config, "workerinput"):
        config.pluginmanager.register(
            SummaryPlugin(config, options, census), "replay-cassettes-summary"
        )


class _Refusal:
    """Without a run around it, a case would go live, and a flag would be ignored."""

    message = f"replay needs pytest 8 or later, and this is {pytest.__version__}."

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        given = vars(session.config.option)
        if any(given[f"replay_{flag}"] for flag in ("record", "samples", "gate", "report")):
            raise pytest.UsageError(self.message)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        from replay._pytest.collection import is_case

        if is_case(item):
            pytest.fail(self.message, pytrace=False)


@pytest.fixture
def agent_run(request: pytest.FixtureRequest) -> "Run":
    """This test's run against its cassette: `agent_run.trace` and `agent_run.world`."""
    running = request.config.pluginmanager.getplugin("replay-cassettes-running")
    assert running
    run: Run = running.run_of(request.node)
    return run
