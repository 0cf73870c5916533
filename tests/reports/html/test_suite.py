import pytest

from replay._experiments.sampling import Samples
from replay._reports.html import suite_page
from replay._reports.suite import CaseReport, GateItem, SuiteReport

KEY = "sk-proj-" + "aB3dE6gH9jK2" * 4
PASSED = CaseReport("test_a", "passed")


@pytest.fixture
def report(project):
    def run(*arguments):
        project.pytest("--replay-report=out.html", *arguments, subprocess=True)
        return (project.root / "out.html").read_text(encoding="utf-8")

    run.project = project
    return run


def test_the_gate_names_faults_and_failed_cases_come_first_and_open(visit, report):
    report.project.tests("""
        def test_good(agent_run):
            reply()
            agent_run.trace.assert_called("status")

        def test_wrong(agent_run):
            assert ["a", "b"] == ["a", "c"]

        @pytest.mark.skip
        def test_left(agent_run): ...

        def test_plain():
            raise KeyError("no such order")
    """)
    report.project.pytest("--replay-record=new", subprocess=True)
    page = visit(report("--replay-gate", "--color=yes", "-vv"))

    assert page.locator("h1.bad").inner_text() == "Gate failed: 2 of 5 items not met"
    assert "test_left: was skipped" in page.locator("#gate").inner_text()
    figures = page.locator("#coverage .figure").all_inner_texts()
    assert figures == ["1 of 3 cases", "offered, never called"]
    outcomes = page.locator("#cases summary > .pill").all_inner_texts()
    assert outcomes == ["failed", "skipped", "passed"]
    assert page.locator(".failure").is_visible()
    assert "x1b" not in page.locator("main").inner_text()
    assert page.locator("main > *").first.get_attribute("id") == "failures"
    wrong, plain = page.locator("#failures li > .message").all_inner_texts()
    assert wrong.startswith("AssertionError: assert ['a', 'b'] == ['a', 'c']")
    assert plain == "KeyError: 'no such order'"


def test_no_secret_reaches_the_page(report):
    report.project.write("prompt.txt", "The door code is door-4711.")
    report.project.tests(f"""
        def test_prompt(agent_run):
            reply("Is {KEY} my key?")

        @pytest.fixture(scope="module")
        def client():
            raise ValueError("{KEY} was refused")

        @pytest.mark.parametrize("key", ["{KEY}"])
        def test_named(client, agent_run, key): ...
    """)
    report.project.pytest("--replay-record=new", subprocess=True)
    with (report.project.root / "pyproject.toml").open("a") as file:
        file.write("[tool.replay]\nredact_text = ['door-\\d+']\n")
    report.project.write("prompt.txt", "Be brief.")

    for text in (report("--replay-record=changed"), report("--replay-gate")):
        assert "was refused" in text
        assert KEY[-16:] not in text
        assert "door-4711" not in text


def test_a_test_that_is_no_case_loses_its_secrets_too(report):
    report.project.tests("""
        def test_cut():
            assert {"password": "hunter2-Xy81Zq81aa"} == {}

        def test_unnamed():
            password = "".join(reversed("bb18qZ47wK-esroh"))
            assert password == "other"
    """)
    text = report()
    assert "2 failures" in text
    assert "Xy81Zq81aa" not in text
    assert "Kw74Zq81bb" not in text


def test_a_run_that_fails_outside_its_cases_is_not_green(report):
    report.project.tests("""
        def test_case(agent_run): ...
        def test_plain(): assert False
    """)
    text = report("--replay-record=new")
    assert "verdict notice" in text
    assert "test_plain" in text


@pytest.mark.parametrize(
    ("other", "words"),
    [
        ("import nothing_by_this_name", "not collected"),
        ("def test_b(): pytest.exit('')", "stopped"),
    ],
)
def test_a_run_that_is_not_whole_is_not_green(report, other, words):
    report.project.tests("def test_case(agent_run): ...")
    report.project.tests(other, "tests/test_b.py")
    text = report("--replay-record=new", "--continue-on-collection-errors")
    assert "verdict notice" in text
    assert words in text


def test_a_page_made_from_a_folder_below_holds_no_absolute_path(project, monkeypatch):
    project.write("pytest.ini", "[pytest]\npythonpath = .")
    project.tests("def test_a(agent_run): reply()\ndef test_b(agent_run): reply()")
    project.pytest("--replay-record=new").assert_outcomes(passed=2)
    project.write("prompt.txt", "Be brief.")
    project.tests(
        "@pytest.mark.replay(record='changed')\ndef test_a(): reply()\n"
        "def test_b(agent_run): reply()"
    )
    monkeypatch.chdir("tests")
    project.pytest("--replay-report=out.html").assert_outcomes(passed=1, failed=1)
    page = (project.root / "tests/out.html").read_text(encoding="utf-8")
    assert "test_a.json" in page and "test_b.json" in page
    assert str(project.root) not in page


def test_the_page_never_takes_a_cassette_s_place(report):
    report.project.tests("def test_case(agent_run): reply()")
    report.project.write("a.json", "kept")
    result = report.project.pytest("--replay-record=new", "--replay-report=a.json", subprocess=True)
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    assert "a.json ends as a cassette does" in result.stderr.str()
    assert (report.project.root / "a.json").read_text() == "kept"


@pytest.mark.parametrize(
    ("suite", "tone", "heading"),
    [
        (SuiteReport(), "notice", "No case ran"),
        (SuiteReport([PASSED]), "good", "1 of 1 case passed"),
        (SuiteReport([PASSED, CaseReport("b", "xfailed")]), "notice", "1 of 2 cases passed"),
        (SuiteReport([PASSED, CaseReport("b", "failed")]), "bad", "1 of 2 cases passed"),
        (SuiteReport([PASSED], [GateItem("all", True)]), "good", "Gate passed"),
    ],
)
def test_the_heading_of_the_page(suite, tone, heading):
    assert f'<h1 class="verdict {tone}">{heading}</h1>' in suite_page(suite, [])


def test_charts_are_drawn_to_scale(visit):
    samples = Samples(8, 10, 0.9, [(("status", "refund"), 8, 8), ((), 2, 0)])
    cases = [CaseReport("test_b", "failed", samples=samples), *[PASSED] * 3]
    page = visit(suite_page(SuiteReport(cases, coverage={"status": 3}), []))

    def span(chart, shape):
        track, box = (page.locator(f"{chart} {it}").bounding_box() for it in (".track", shape))
        return [(box["x"] + at - track["x"]) / track["width"] for at in (0, box["width"])]

    assert span(".bar", ".fill") == pytest.approx([0, 0.75], abs=0.002)
    # Wilson's interval for 8 of 10.
    assert span(".rate", ".interval") == pytest.approx([0.490, 0.943], abs=0.002)
    assert sum(span(".rate", "circle")) / 2 == pytest.approx(0.8, abs=0.002)
    assert sum(span(".rate", "line")) / 2 == pytest.approx(0.9, abs=0.002)
    figure = page.locator("#rates .figure").inner_text()
    assert figure == "8/10 passed, 95% interval 49% to 94%, below min_pass_rate=0.9"
