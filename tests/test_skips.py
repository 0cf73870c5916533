"""With --all-installed, as in CI, a missing package fails a test instead of skipping it."""

from pathlib import Path

import pytest

CONFTEST = Path(__file__).with_name("conftest.py").read_text(encoding="utf-8")
ROOT = Path(__file__).resolve().parent.parent


@pytest.mark.parametrize(
    ("flags", "outcomes"),
    [([], {"skipped": 4}), (["--all-installed"], {"failed": 2, "errors": 1, "skipped": 1})],
)
def test_only_a_skip_for_want_of_a_package_or_program_fails(pytester, flags, outcomes):
    pytester.makeini(f"[pytest]\npythonpath = {ROOT.as_posix()}")
    pytester.makeconftest(CONFTEST)
    pytester.makepyfile(
        test_module="import pytest; pytest.importorskip('not_installed')",
        test_functions="""
            import pytest
            from tests.support.programs import program

            def test_package(): pytest.importorskip("not_installed")
            def test_program(): program("not-installed")
            def test_other_reason(): pytest.skip("another reason")
        """,
    )
    options = ["--disable-plugin-autoload", "--continue-on-collection-errors", *flags]
    pytester.runpytest_subprocess(*options).assert_outcomes(**outcomes)
