"""Pass rates under `--replay-samples`, and their arithmetic."""

from itertools import count

import pytest

import replay
from replay._experiments.sampling import Samples, count_samples, typical_take
from tests.support.servers import call

TESTS = """
@pytest.fixture
def fresh():
    return []

class TestIt:
    @pytest.mark.replay({settings})
    def test_status(self, agent_run, fresh):
        fresh.append(1)
        assert fresh == [1] and not hasattr(self, "seen")
        self.seen = True
        reply()
        agent_run.trace.assert_called("status")

@pytest.mark.replay(record="none")
def test_pinned():
    pass
"""
CASSETTE = "cassettes/tests/test_a/TestIt.test_status.json"


@pytest.fixture
def flaky(project, model, shop):
    """A recorded case, and a model that from now on skips the tool every third time."""
    project.tests(TESTS.format(settings=""))
    project.pytest("--replay-record=new").assert_outcomes(passed=2)
    shop.stop()
    takes = count()

    def script(request):
        if request["messages"][-1]["role"] == "tool":
            return "Paid, I see."
        return "Paid, I guess." if next(takes) % 3 == 2 else call("status", order_id="1")

    model.script = script
    return project


@pytest.mark.parametrize("workers", [0, 2])
def test_prints_the_rate_and_the_paths_and_keeps_a_failing_take(flaky, workers):
    before = (flaky.root / CASSETTE).read_bytes()
    result = flaky.pytest("--replay-samples=9", workers=workers)
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(
        [
            "*test_status: 6/9 passed (95% interval 35% to 88%), below min_pass_rate=1",
            "    6 x status  (6 passed)",
            "    3 x (no tool calls)  (0 passed)",
        ]
    )
    result.stdout.fnmatch_lines(["*15 live model calls*0 live world calls"])
    assert (flaky.root / CASSETTE).read_bytes() == before
    assert replay.load(flaky.root / ".replay/takes" / CASSETTE).trace.final_text == "Paid, I guess."


@pytest.mark.parametrize(
    ("rate", "flags", "answer"),
    [
        (0.6, [], "It is paid."),
        (0.6, ["--replay-record=changed"], "Paid, I see."),
        (0.7, ["--replay-record=model"], "It is paid."),
    ],
)
def test_saves_only_when_asked_to_and_the_rate_holds(flaky, rate, flags, answer):
    flaky.tests(TESTS.format(settings=f"min_pass_rate={rate}"))
    assert flaky.pytest("--replay-samples=3", *flags).ret == (rate > 2 / 3)
    assert replay.load(flaky.root / CASSETTE).trace.final_text == answer


@pytest.mark.parametrize(
    "flags",
    [
        ["--replay-samples=0"],
        ["--replay-samples=2", "--replay-record=all"],
        ["--replay-samples=2", "--replay-gate"],
    ],
)
def test_flags_that_contradict_each_other_are_refused(project, flags):
    assert project.pytest(*flags).ret == pytest.ExitCode.USAGE_ERROR


@pytest.mark.parametrize(("passed", "total"), [(0, 10), (10, 10), (81, 263), (1, 29)])
def test_the_interval_is_where_the_score_test_is_on_its_edge(passed, total):
    low, high = Samples(passed, total, 1, []).interval
    rate = passed / total
    assert low <= rate + 1e-12 and rate <= high + 1e-12 and low < high
    for edge in (low, high):
        assert (rate - edge) ** 2 == pytest.approx(1.96**2 * edge * (1 - edge) / total, abs=1e-5)


def test_takes_are_counted_by_path_with_the_commonest_first():
    status = ("status",)
    samples = count_samples([status, ()], [(), ()], min_pass_rate=0.5)
    assert samples == Samples(2, 4, 0.5, [((), 3, 1), (status, 1, 1)])
    assert samples.holds
    assert not count_samples([status], [(), ()], min_pass_rate=0.5).holds


def test_the_typical_take_is_the_first_on_the_commonest_path():
    assert typical_take([("refund",), ("status",), (), ("status",)]) == 1
    assert typical_take([("refund",), ("status",)]) == 0


def test_a_rate_of_zero_passes_a_case_whose_samples_all_fail(flaky, model):
    model.script = lambda request: "Paid, I guess."
    flaky.tests(TESTS.format(settings="min_pass_rate=0"))
    flaky.pytest("--replay-samples=2", "--replay-record=model").assert_outcomes(passed=2)
    assert replay.load(flaky.root / CASSETTE).trace.final_text == "It is paid."


@pytest.mark.parametrize("flags", [["-q"], []])
def test_progress_has_lines_of_its_own(project, monkeypatch, flags):
    monkeypatch.setattr("replay._experiments.budget._SECONDS_BETWEEN_LINES", 0)
    project.tests("def test_a(agent_run): reply('Hi')\ndef test_b(agent_run): reply('Hi')")
    lines = project.pytest("--replay-samples=1", *flags).outlines
    starts = [line.partition(":")[0] for line in lines if "so far" in line]
    assert starts == ["--replay-samples"] * 2


@pytest.mark.parametrize("flag", ["--replay-samples=2", "--replay-faults"])
def test_a_pinned_case_never_goes_live_however_it_spells_its_mode(project, model, flag):
    project.tests("def test_it(agent_run): reply()")
    project.pytest("--replay-record=new").assert_outcomes(passed=1)
    project.tests("@pytest.mark.replay(record='None')\ndef test_it(): reply()")
    model.seen.clear()
    project.pytest(flag).assert_outcomes(passed=1)
    assert model.seen == []
