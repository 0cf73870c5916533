"""`base=`, which starts a case from another's recording."""

import httpx
import pytest

import replay

USUAL = """
@pytest.mark.replay(bug="SHOP-1")
def test_usual():
    reply()
"""
DOWN = """
@pytest.mark.replay(base={base!r})
def test_down(agent_run):
    agent_run.world.stub("GET", "/orders/1", status=500, text="down")
    reply()
"""
OWN = "cassettes/tests/test_a/test_down.json"


@pytest.fixture
def recorded(project, model, shop):
    project.tests(USUAL)
    project.pytest("--replay-record=new")
    shop.seen.clear()
    model.seen.clear()
    return project


@pytest.mark.parametrize(
    ("base", "record", "model_calls"),
    [
        ("test_usual", "new", 1),
        ("cassettes/tests/test_a/test_usual.json", "changed", 1),
        ("tests/test_a.py::test_usual", "model", 2),
        ("test_usual", "all", 2),
    ],
)
def test_the_first_recording_needs_no_backend_and_then_no_base(
    recorded, model, shop, base, record, model_calls
):
    usual = recorded.root / "cassettes/tests/test_a/test_usual.json"
    before = usual.read_bytes()
    recorded.tests(USUAL + DOWN.format(base=base))
    assert recorded.pytest("tests/test_a.py::test_down", f"--replay-record={record}").ret == 0
    assert (shop.seen, len(model.seen)) == ([], model_calls)
    assert usual.read_bytes() == before
    own = replay.load(recorded.root / OWN)
    assert (own.revision, own.origin.bug) == (1, None)
    usual.unlink()
    assert recorded.pytest("tests/test_a.py::test_down").ret == 0


def test_before_it_is_recorded_it_replays_the_base_and_writes_nothing(recorded):
    retry = """
@pytest.mark.replay(base="test_usual")
def test_same():
    reply()
"""
    recorded.tests(USUAL + DOWN.format(base="test_usual") + retry)
    result = recorded.pytest()
    result.assert_outcomes(passed=2, failed=1)
    result.stdout.fnmatch_lines(["*test_usual.json (the base of this case) no longer matches*"])
    assert recorded.cassettes() == ["tests/test_a/test_usual.json"]


def test_a_name_finds_a_method_its_own_parameters_and_a_path_in_a_marker(project, shop):
    project.tests(
        """
        @pytest.mark.parametrize("question", ["order", "an order"])
        class TestShop:
            @pytest.mark.replay
            def test_usual(self, question):
                reply(question)

            @pytest.mark.replay(base="test_usual")
            def test_again(self, question):
                reply(question)

        @pytest.mark.replay("elsewhere.json")
        def test_moved():
            reply()

        @pytest.mark.replay(base="test_moved")
        def test_after_moved():
            reply()
        """
    )
    project.pytest("--replay-record=new").assert_outcomes(passed=6)
    assert len(shop.seen) == 3


@pytest.mark.parametrize(
    ("base", "message"),
    [
        ("test_usuall", "*neither a test in that file nor*Did you mean 'test_usual'?"),
        ("gone.json", "*starts from gone.json, which does not exist*"),
        ("test_down", "*the case's own cassette*"),
    ],
)
def test_a_bad_base_fails_and_sends_nothing(recorded, model, shop, base, message):
    recorded.tests(USUAL + DOWN.format(base=base))
    result = recorded.pytest("--replay-record=new")
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines([message])
    assert shop.seen == model.seen == []


def test_a_file_that_is_only_a_base_is_not_pruned(recorded):
    recorded.tests(DOWN.format(base="cassettes/tests/test_a/test_usual.json"))
    recorded.pytest("--replay-record=new")
    assert recorded.pytest("--replay-prune").ret == 0
    assert len(recorded.cassettes()) == 2


def test_a_block_takes_a_path(shop, tmp_path):
    with replay.use("usual.json", record="new"):
        httpx.get(f"{shop.url}/orders/1")
    with replay.use("other.json", record="new", base=tmp_path / "usual.json"):
        httpx.get(f"{shop.url}/orders/1")
    assert len(shop.seen) == len(replay.load("other.json").interactions) == 1
