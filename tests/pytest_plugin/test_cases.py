"""Cases under pytest: recording, replaying, and the reports of their failures."""

import json

import pytest

from tests.support.servers import call

STATUS = """
def test_status(agent_run):
    assert reply() == "It is paid."
    agent_run.trace.assert_called("status", {"order_id": "1"})
"""
CASSETTE = "cassettes/tests/test_a/test_status.json"


def record(project, tests=STATUS, passed=1):
    project.tests(tests)
    result = project.pytest("--replay-record=new")
    result.assert_outcomes(passed=passed)
    return result


def test_records_once_and_replays_with_the_servers_stopped(project, model, shop):
    record(project).stdout.fnmatch_lines(
        [
            "0 cassettes replayed, 1 written; 2 live model calls (30 tokens), 1 live world call",
            f"  wrote {CASSETTE}",
        ]
    )
    model.stop()
    shop.stop()
    result = project.pytest()
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(["1 cassette replayed, 0 written; no live calls"])


def test_a_missing_cassette_fails_with_the_command_that_records_it(project, model):
    project.tests(STATUS)
    result = project.pytest()
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(
        [
            f"There is no cassette at {CASSETTE}, so nothing can answer model request 1.",
            "  pytest tests/test_a.py::test_status --replay-record=new",
        ]
    )
    assert not model.seen


def test_a_changed_prompt_fails_with_its_line_and_no_library_frames(project):
    record(project)
    project.write("prompt.txt", "You help.\nBe brief.")
    result = project.pytest()
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(
        [
            f"{CASSETTE} no longer matches: model request 1 changed.",
            "",
            "  system prompt, line 2",
            "  - Be thorough.",
            "  + Be brief.",
            "",
            "If the change is intended, re-record it (the backend stays frozen):",
            "  pytest tests/test_a.py::test_status --replay-record=changed",
            "",
            "tests/test_a.py:*: in test_status",
            "shop_agent.py:*: in reply",
        ],
        consecutive=True,
    )
    assert "site-packages" not in result.stdout.str()


@pytest.mark.parametrize(
    ("mark", "after"),
    [
        ("", "pass"),
        ("", "assert 1 == 2"),
        ("", "pytest.skip()"),
        ("@pytest.mark.xfail", "assert 1 == 2"),
    ],
)
def test_a_swallowed_miss_fails_the_test_and_comes_first(project, mark, after):
    project.tests(f"""
        {mark}
        def test_it(agent_run):
            try:
                reply()
            except BaseException:
                pass
            {after}
    """)
    result = project.pytest()
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["_* test_it _*", "There is no cassette*"], consecutive=True)


@pytest.mark.parametrize("body", ["reply(); yield", "yield; reply()"])
def test_the_run_spans_function_fixtures_and_a_miss_in_one_is_a_failure(project, body):
    project.tests(f"""
        @pytest.fixture(autouse=True)
        def talks():
            {body}

        @pytest.mark.replay
        def test_it():
            pass
    """)
    project.pytest().assert_outcomes(failed=1)
    project.pytest("--replay-record=new").assert_outcomes(passed=1)
    project.pytest().assert_outcomes(passed=1)


@pytest.mark.parametrize("body", ["reply(); yield", "yield; reply()"])
def test_a_miss_in_a_fixture_does_not_disturb_other_teardowns_or_tests(project, body):
    project.tests(f"""
        torn_down = []

        @pytest.fixture
        def outer():
            yield
            torn_down.append(1)

        @pytest.fixture
        def talks(outer):
            {body}

        @pytest.mark.parametrize("n", [1, 2])
        def test_it(agent_run, talks, n):
            pass

        def test_after():
            assert torn_down == [1, 1]
    """)
    project.pytest().assert_outcomes(failed=2, passed=1)


def test_an_unplayed_interaction_fails_the_test_itself(project):
    record(project)
    project.tests("def test_status(agent_run): pass")
    result = project.pytest()
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*3 recorded interactions were left unplayed*", "*GET*/orders/1"])
    project.tests("@pytest.mark.replay(allow_unplayed=True)\ndef test_status(): pass")
    project.pytest().assert_outcomes(passed=1)


def test_a_fixture_asked_for_late_still_fails_for_what_is_unplayed(project):
    tests = 'def test_status(request):\n    request.getfixturevalue("agent_run")\n'
    record(project, tests + "    reply()")
    project.tests(tests)
    result = project.pytest()
    assert result.ret == 1
    result.stdout.fnmatch_lines(["*left unplayed*"])


def test_any_failure_shows_the_trace_and_no_secret(project):
    key = "sk-proj-" + "a1B2" * 10
    project.tests(f"""
        def test_it(agent_run):
            print("{key[:9]}" + "{key[9:]}")
            assert reply() == "{key[:9]}" + "{key[9:]}"[::1]
    """)
    result = project.pytest("--replay-record=new", "-vv")
    result.stdout.fnmatch_lines(["Trace:", '  call: status(order_id="1") -> *'])
    assert key not in result.stdout.str()


@pytest.mark.parametrize(
    "fault",
    [
        "assert False",
        "raise ValueError('Trace: a word of the test')",
        "check()",
        "raise ValueError from caught()",
        "raise ExceptionGroup('all', [caught()])",
        "caught(); raise ValueError",
        "request.addfinalizer(lambda: reply('Hi')); check()",
    ],
)
def test_a_failure_shows_the_trace_once(project, fault):
    record(project)
    project.tests(f"""
        def test_status(agent_run, request):
            def check():
                agent_run.trace.assert_called("refund")

            def caught():
                with pytest.raises(AssertionError) as failure:
                    check()
                return failure.value

            reply()
            {fault}
    """)
    result = project.pytest("-rN")
    result.assert_outcomes(failed=1)
    assert result.stdout.str().count('call: status(order_id="1")') == 1


@pytest.mark.parametrize("fault", ["assert False", "request.addfinalizer(lambda: 1 / 0)"])
def test_a_failed_first_recording_makes_no_cassette(project, fault):
    project.tests(f"def test_status(agent_run, request):\n    reply()\n    {fault}")
    project.pytest("--replay-record=new").stdout.fnmatch_lines([f"  kept .replay/takes/{CASSETTE}"])
    assert project.cassettes() == []
    assert (project.root / ".replay/.gitignore").read_text() == "*\n"


def test_a_failed_subtest_saves_nothing(project):
    if not hasattr(pytest, "Subtests"):
        pytest.skip("subtests came with pytest 9")
    project.tests("""
        def test_status(agent_run, subtests):
            reply()
            with subtests.test():
                assert False
    """)
    assert project.pytest("--replay-record=new").ret == 1
    assert project.cassettes() == []


def test_classes_and_parameters_get_distinct_safe_names(project):
    record(
        project,
        """
        class TestShop:
            @pytest.mark.parametrize("word", ["hi", "a/b", "a:b", "x" * 300, "x" * 301])
            def test_it(self, agent_run, word):
                reply(word)
        """,
        passed=5,
    )
    names = project.cassettes()
    assert "tests/test_a/TestShop.test_it[hi].json" in names
    assert len(names) == 5
    assert all(len(name) < 140 and ":" not in name and name.count("/") == 2 for name in names)
    project.pytest().assert_outcomes(passed=5)


@pytest.mark.parametrize(
    ("plugin", "mark", "fixture"),
    [("asyncio", "asyncio", "pytest_asyncio.fixture"), ("anyio", "anyio", "pytest.fixture")],
)
def test_async_tests_and_fixtures_record_and_replay(project, shop, plugin, mark, fixture):
    project.tests(f"""
        import pytest_asyncio

        async def get():
            async with httpx.AsyncClient() as client:
                return (await client.get(os.environ["SHOP_URL"] + "/orders/1")).json()

        @{fixture}
        async def order():
            yield await get()
            await get()

        @pytest.mark.{mark}
        @pytest.mark.parametrize("n", [1, 2])
        async def test_it(order, agent_run, n):
            assert await get() == order
            assert len(agent_run.trace.requests) == 2
    """)
    assert project.pytest("--replay-record=new", plugins=[plugin], subprocess=True).ret == 0
    shop.stop()
    assert project.pytest(plugins=[plugin], subprocess=True).ret == 0


def test_other_tests_are_untouched_and_cases_get_placeholder_keys(project, shop):
    project.write("client.py", "import os\nKEY = os.environ['OPENAI_API_KEY']")
    project.tests("""
        import client

        @pytest.fixture(scope="session")
        def key():
            return os.environ["ANTHROPIC_API_KEY"]

        def test_case(key, agent_run):
            assert key and os.environ["OPENAI_API_KEY"]

        def test_other():
            assert "OPENAI_API_KEY" not in os.environ
            url = os.environ["SHOP_URL"] + "/orders/1"
            assert httpx.get(url).status_code == 200
            with pytest.raises(replay.ReplayError, match="placeholder"):
                httpx.get(url, headers={"Authorization": f"Bearer {client.KEY}"})
    """)
    project.write(
        "tests/test_live.py",
        """
        import os, pytest

        @pytest.mark.skipif(not os.environ.get("OPENAI_API_KEY"), reason="no key")
        def test_live():
            assert False
        """,
    )
    project.pytest().assert_outcomes(passed=2, skipped=1)
    assert len(shop.seen) == 1


def test_a_pinned_case_ignores_the_flag(project, model):
    record(project)
    model.seen.clear()
    project.tests(STATUS.replace("def test", '@pytest.mark.replay(record="none")\ndef test'))
    project.pytest("--replay-record=all").assert_outcomes(passed=1)
    assert not model.seen


def test_a_bad_setting_or_a_damaged_cassette_fails_in_a_line_or_two(project):
    record(project)
    (project.root / CASSETTE).write_text("{")
    project.tests(STATUS + "@pytest.mark.replay(ignroe=[])\ndef test_typo(): pass")
    result = project.pytest()
    result.assert_outcomes(failed=2)
    result.stdout.fnmatch_lines([f"*{CASSETTE} cannot be loaded*", "*Did you mean 'ignore'?"])
    assert "Traceback" not in result.stdout.str()


def test_all_leaves_a_capture_alone_unless_its_test_is_named(project, model):
    record(project)
    path = project.root / CASSETTE
    path.write_text(path.read_text().replace('"source": "test"', '"source": "production"'))
    model.seen.clear()
    project.pytest("--replay-record=all", "tests/test_a.py").stdout.fnmatch_lines(["*left alone*"])
    assert not model.seen
    project.pytest("--replay-record=all", "tests/test_a.py::test_status").assert_outcomes(passed=1)
    assert json.loads(path.read_text())["origin"]["source"] == "test"


def test_a_wider_fixture_holds_its_own_cassette_whichever_test_is_first(project, model, shop):
    record(
        project,
        """
        @pytest.fixture(scope="module")
        def order():
            with replay.use("cassettes/module.json"):
                yield httpx.get(os.environ["SHOP_URL"] + "/orders/7").json()
                httpx.post(os.environ["SHOP_URL"] + "/orders/7/refund")

        @pytest.mark.parametrize("n", [1, 2])
        def test_it(agent_run, order, n):
            reply()
            assert order["order_id"] == "7"
            assert len(agent_run.trace.requests) == 1
        """,
        passed=2,
    )
    model.stop()
    shop.stop()
    project.pytest().assert_outcomes(passed=2)
    project.pytest("-k", "2").assert_outcomes(passed=1)


def test_re_recording_ends_with_what_changed_failed_takes_included(project, model, shop):
    record(project, STATUS + "def test_hello(agent_run):\n    reply('Hi')", passed=2)
    before = (project.root / CASSETTE).read_bytes()
    project.pytest("--replay-record=changed").stdout.fnmatch_lines(["*2 unchanged; no live calls"])
    project.write("prompt.txt", "You help.\nBe brief.")
    model.script = ["It is paid."]
    result = project.pytest("--replay-record=changed")
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(
        [
            "*1 written, 1 failed take kept; 2 live model calls (30 tokens), 0 live world calls",
            f"*{CASSETTE} (failed take)*",
            "*status*",
            f"  replay accept .replay/takes/{CASSETTE}",
        ]
    )
    assert (project.root / CASSETTE).read_bytes() == before


def test_a_take_that_a_miss_cut_short_says_so_and_is_not_offered_for_accepting(project, model):
    record(project)
    project.write("prompt.txt", "Be brief.")
    model.script = [call("status", order_id="2"), "It is paid."]
    result = project.pytest("--replay-record=changed")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines([f"{CASSETTE} (failed take, cut short by a miss)"])
    result.stdout.no_fnmatch_line("*replay accept*")


def test_the_closing_diff_follows_the_settings_of_the_marker(project):
    project.write("prompt.txt", "The door code is door-4711.\nIt is day 1.")
    record(project)
    project.write("prompt.txt", "Be brief.\nIt is day 2.")
    marker = r'@pytest.mark.replay(redact_text=["door-[0-9]+"], ignore_text=["day [0-9]"])'
    project.tests(marker + STATUS)

    result = project.pytest("--replay-record=changed", "-n1", plugins=["xdist"], subprocess=True)

    result.stdout.fnmatch_lines(["*- The door code is *", "*+ Be brief."])
    assert "door-4711" not in result.stdout.str()
    assert "+ It is day" not in result.stdout.str()


def test_xdist_workers_share_a_cassette(project, model):
    tests = """
        @pytest.mark.replay("cassettes/shared.json")
        @pytest.mark.parametrize("n", range(6))
        def test_it(n):
            assert reply() == "It is paid."
    """
    record(project, tests, passed=6)
    model.script = [call("refund", order_id="1")]
    result = project.pytest("-n2", plugins=["xdist"], subprocess=True)
    result.assert_outcomes(passed=6)
    result.stdout.fnmatch_lines(["6 cassettes replayed, 0 written; no live calls"])


def test_under_an_old_pytest_cases_are_refused_and_other_tests_run(project, model, monkeypatch):
    monkeypatch.setattr("replay._pytest.plugin._IS_TOO_OLD", True)
    project.tests(
        """
        def test_plain(): assert reply
        @pytest.mark.replay
        def test_case(): reply()
        """
    )

    result = project.pytest()

    result.assert_outcomes(passed=1, errors=1)
    result.stdout.fnmatch_lines(["replay needs pytest 8 or later*"])
    assert model.seen == []
    assert project.pytest("--replay-gate").ret == pytest.ExitCode.USAGE_ERROR
