"""pytest loads the plugin in every project that has the package, so it must stay light."""

import json
import sys

LIGHT_MODULES = {
    "replay",
    "replay._cassette",
    "replay._cassette.paths",
    "replay._errors",
    "replay._experiments",
    "replay._experiments.table",
    "replay._interaction",
    "replay._interaction.jsonpath",
    "replay._pytest",
    "replay._pytest.collection",
    "replay._pytest.dummy_keys",
    "replay._pytest.held_servers",
    "replay._pytest.options",
    "replay._pytest.plugin",
    "replay._pytest.results",
    "replay._pytest.runner",
    "replay._pytest.summary_plugin",
    "replay._pytest.surroundings",
    "replay._run",
    "replay._run.folders",
    "replay._run.host",
    "replay._settings",
}
LIST_MODULES = """
import json, pathlib, sys

def pytest_unconfigure():
    pathlib.Path("modules.json").write_text(json.dumps(list(sys.modules)))
"""


def modules_of_a_session(pytester, *flags):
    result = pytester.runpytest_subprocess("--disable-plugin-autoload", *flags)
    result.assert_outcomes(passed=1)
    result.stdout.no_fnmatch_line("*= replay =*")
    return set(json.loads((pytester.path / "modules.json").read_text()))


def test_a_project_with_no_cases_imports_only_the_hooks_and_the_settings(pytester):
    pytester.makeconftest(LIST_MODULES)
    pytester.makepyfile("def test_plain(): pass")

    without_plugin = modules_of_a_session(pytester)
    added = modules_of_a_session(pytester, "-preplay_cassettes") - without_plugin

    outside_stdlib = {name for name in added if name.split(".")[0] not in sys.stdlib_module_names}
    assert "replay._pytest.runner" in outside_stdlib
    assert outside_stdlib - LIGHT_MODULES == set()
    assert added.isdisjoint({"asyncio", "http.client", "ssl"})
