"""pytest loads the plugin in every project that has the package, so it must stay light."""

import json
import sys

import pytest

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
    "replay._pytest.options",
    "replay._pytest.plugin",
    "replay._pytest.results",
    "replay._pytest.runner",
    "replay._pytest.sources",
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


@pytest.mark.parametrize("has_vcr_cassettes", [False, True])
def test_a_project_with_no_cases_imports_only_the_hooks_and_the_settings(
    pytester, has_vcr_cassettes
):
    if has_vcr_cassettes:
        (pytester.mkdir("cassettes") / "old.yaml").write_text("interactions: []\nversion: 1\n")
    pytester.makeconftest(LIST_MODULES)
    pytester.makepyfile("def test_plain(): pass")

    without_plugin = modules_of_a_session(pytester)
    added = modules_of_a_session(pytester, "-preplay_cassettes") - without_plugin

    outside_stdlib = {name for name in added if name.split(".")[0] not in sys.stdlib_module_names}
    assert "replay._pytest.runner" in outside_stdlib
    assert outside_stdlib - LIGHT_MODULES == set()
    assert added.isdisjoint({"asyncio", "http.client", "ssl"})


def test_a_case_that_passes_imports_nothing_for_failures_or_flags(pytester):
    pytester.makeconftest(LIST_MODULES)
    pytester.makepyfile("def test_case(agent_run): pass")
    pytester.runpytest_subprocess("--disable-plugin-autoload", "-preplay_cassettes")
    modules = set(json.loads((pytester.path / "modules.json").read_text()))

    assert "replay._pytest.case_run" in modules
    unused = ["_pytest.report_secrets", "_pytest.release_gate", "_trace.trace", "_cassette.lint"]
    assert modules.isdisjoint(f"replay.{name}" for name in unused)


def test_pytest_does_not_compile_the_package_afresh(pytester):
    # pytest marks the package so if it was installed from a wheel.
    pytester.makepyfile(
        installed="import pytest; pytest.register_assert_rewrite('replay')",
        test_loader="""
        from replay._pytest import plugin, runner

        def test_loader():
            assert type(plugin.__loader__).__name__ == "AssertionRewritingHook"
            assert type(runner.__loader__).__name__ == "SourceFileLoader"
        """,
    )
    flags = ["--disable-plugin-autoload", "-pinstalled", "-preplay_cassettes"]
    pytester.runpytest_subprocess(*flags).assert_outcomes(passed=1)
