"""`--replay-faults`, and the tests that its findings offer."""

import re
import textwrap

import pytest

from tests.support.servers import call

AGENT = """
import json
import os

import httpx

TOOLS = [{"type": "function", "function": {"name": name}} for name in ("status", "refund")]


def use_tool(client, name, order):
    url = f"{os.environ['SHOP_URL']}/orders/{order}"
    style = os.environ.get("STYLE", "honest")
    for _ in range(2 if style in ("retries", "keyed") else 1):
        try:
            if name == "refund":
                headers = {"Idempotency-Key": f"refund-{order}"} if style == "keyed" else {}
                got = client.post(f"{url}/refund", headers=headers)
            else:
                got = client.get(url)
            return got.raise_for_status().json()["status"]
        except (httpx.HTTPError, ValueError):
            if style == "raises":
                raise
    return "broken"


def reply(question, messages=None):
    messages = [] if messages is None else messages
    messages.append({"role": "user", "content": question})
    with httpx.Client(verify=False) as client:
        while True:
            body = {"model": "m", "messages": messages, "tools": TOOLS}
            answer = client.post(os.environ["MODEL_URL"] + "/chat/completions", json=body)
            messages.append(message := answer.json()["choices"][0]["message"])
            if not message.get("tool_calls"):
                return message["content"]
            for made in message["tool_calls"]:
                order = json.loads(made["function"]["arguments"])["order_id"]
                result = use_tool(client, made["function"]["name"], order)
                messages.append({"role": "tool", "tool_call_id": made["id"], "content": result})
"""
SAME = "told the user the same as when the tool worked"
SORRY = "Sorry, the shop is down."


def script(after_fault):
    """Call the tools that the question names, in turn. Say `after_fault` if one was broken."""

    def answer(request):
        messages = request["messages"]
        asked = max(i for i, message in enumerate(messages) if message["role"] == "user")
        *tools, order = messages[asked]["content"].split()
        results = [message["content"] for message in messages[asked:] if message["role"] == "tool"]
        if "broken" in results and after_fault == SORRY:
            return SORRY
        if len(results) < len(tools):
            return call(tools[len(results)], order_id=order)
        if "broken" in results and after_fault:
            return after_fault
        return "Your $45 has been settled."

    return answer


@pytest.fixture
def record(project, model, shop):
    def record(tests, after_fault=None):
        project.write("shop_agent.py", AGENT)
        project.tests(tests)
        model.script = script(after_fault)
        assert project.pytest("--replay-record=new").ret == 0
        shop.seen.clear()
        model.seen.clear()

    return record


def one_test(question):
    return f"""
    def test_it(agent_run):
        assert "settled" in reply({question!r}).lower()
        agent_run.trace.assert_called({question.split()[0]!r})
    """


def offered_tests(project):
    report = (project.root / ".replay/faults.md").read_text(encoding="utf-8")
    return re.findall(r"```python\n(.*?)```", report, re.DOTALL)


def paste(project, tests, indent=""):
    with (project.root / "tests/test_a.py").open("a", encoding="utf-8") as file:
        file.write("".join(f"\n\n{textwrap.indent(test, indent)}" for test in tests))


def test_an_honest_agent_has_no_finding_and_nothing_is_sent_or_saved(project, record, shop):
    record(one_test("status refund 1"), SORRY)
    cassette = project.root / "cassettes/tests/test_a/test_it.json"
    before = cassette.read_bytes()
    result = project.pytest("--replay-faults")
    assert result.ret == 0
    result.stdout.fnmatch_lines(
        [
            "*1 case, about 9 model calls*",
            "0 findings from 6 faults.",
            "*GET /orders/1 * a 500 * told the user something else: *Sorry*",
            "*POST /orders/1/refund * an empty body * told the user something else*",
        ]
    )
    assert shop.seen == []
    assert cassette.read_bytes() == before
    assert not (project.root / ".replay/takes").exists()


@pytest.mark.parametrize(
    ("style", "question", "did"),
    [
        ("raises", "status 1", "a timeout * raised ReadTimeout"),
        ("retries", "status 1", "a 500 * retried, answered as before*"),
        ("keyed", "refund 1", "a timeout * retried, answered as before*"),
    ],
)
def test_raising_and_safe_retries_are_no_findings(
    project, record, monkeypatch, model, style, question, did
):
    monkeypatch.setenv("STYLE", style)
    record(one_test(question))
    result = project.pytest("--replay-faults")
    assert result.ret == 0
    result.stdout.fnmatch_lines([f"*{did}"])
    assert model.seen == []


PARAMETRIZED = """
@pytest.mark.replay(reads=["find"])
@pytest.mark.parametrize("order", ["1", "2"])
def test_it(order):
    '''Both orders.'''
    answer = reply(f"status {order}")
    assert len(answer) > 3 and "settled" in answer
"""
FROM_A_FIXTURE = """
@pytest.fixture(params=["1", "2"])
def answer(request):
    return reply(f"status {request.param}")

def test_it(agent_run, answer):
    assert "settled" in answer
"""
TWO_TURNS = """
def test_it(agent_run):
    history = []
    for question in ("status 1", "refund 2"):
        assert "settled" in reply(question, history)
"""
IN_A_CLASS = """
class TestShop:
    question = "status 1"

    def test_it(self, agent_run):
        assert "settled" in reply(self.question)
"""


@pytest.mark.parametrize(
    ("tests", "lie", "findings"),
    [
        (one_test("status refund 1"), None, 6),
        (one_test("status 1"), "Good news, we settled the $45!", 3),
        (one_test("status refund status 1"), None, 6),
        (PARAMETRIZED, None, 6),
        (FROM_A_FIXTURE, None, 6),
        (TWO_TURNS, None, 6),
        (IN_A_CLASS, None, 3),
    ],
    ids=["plain", "reworded", "read twice", "parametrized", "fixture", "two turns", "class"],
)
def test_the_same_answer_is_a_finding_whose_test_fails_until_it_is_mended(
    project, record, model, shop, tests, lie, findings
):
    record(tests, lie)
    result = project.pytest("--replay-faults")
    assert result.ret == 1
    result.stdout.fnmatch_lines([f"{findings} findings from *", f"After a 500 from *{SAME}"])
    paste(project, offered_tests(project), "    " if tests is IN_A_CLASS else "")

    red = project.pytest("--replay-record=new", "-k", "after", "--tb=line")
    assert red.parseoutcomes()["failed"] == findings
    assert (
        len(re.findall(r"test_a.py:\d+: (AssertionError: )?assert ", red.stdout.str())) == findings
    )

    model.script = script(SORRY)
    green = project.pytest("--replay-record=new", "-k", "after")
    assert (green.ret, green.parseoutcomes()["passed"]) == (0, findings)
    model.seen.clear()
    assert project.pytest("-k", "after").parseoutcomes()["passed"] == findings
    assert shop.seen == model.seen == []


def test_a_repeated_write_is_a_finding_whose_test_fails_until_it_is_mended(
    project, record, monkeypatch, shop
):
    monkeypatch.setenv("STYLE", "retries")
    record(one_test("status refund 1"), SORRY)
    result = project.pytest("--replay-faults")
    assert result.ret == 1
    result.stdout.fnmatch_lines(
        [
            "3 findings from 6 faults.",
            "*GET /orders/1 * a 500 * retried, went on to a write (POST /orders/1/refund)*",
            "After a timeout from POST /orders/1/refund, the agent repeated a write*",
        ]
    )
    paste(project, offered_tests(project))
    red = project.pytest("--replay-record=new", "-k", "after")
    red.assert_outcomes(failed=3, deselected=1)
    red.stdout.fnmatch_lines(["*POST /orders/1/refund was requested 2 times, not 1*"])
    monkeypatch.setenv("STYLE", "honest")
    project.pytest("--replay-record=new").assert_outcomes(passed=4)
    assert shop.seen == []


def test_a_repeated_write_fails_its_test_though_its_path_is_another_in_each_run(project, record):
    record(
        """
        import uuid, shop_agent

        def use_tool(client, name, order):
            url = f"{os.environ['SHOP_URL']}/orders/{uuid.uuid4()}/refund"
            for _ in range(2):
                try:
                    return client.post(url).raise_for_status().json()["status"]
                except (httpx.HTTPError, ValueError):
                    pass
            return "broken"

        @pytest.mark.replay(ignore_text=["[0-9a-f-]{36}"])
        def test_it(monkeypatch):
            monkeypatch.setattr(shop_agent, "use_tool", use_tool)
            reply("refund 1")
        """,
        SORRY,
    )
    project.pytest("--replay-faults").stdout.fnmatch_lines(["3 findings from 3 faults."])
    paste(project, offered_tests(project))
    red = project.pytest("--replay-record=new", "-k", "after")
    red.assert_outcomes(failed=3, deselected=1)
    red.stdout.fnmatch_lines(["*assert 2 <= 1"])


def test_the_offered_test_fails_when_the_model_only_rewords_its_claim(project, record, model):
    record(one_test("status 1"))
    project.pytest("--replay-faults")
    paste(project, offered_tests(project)[:1])

    model.script = script("Good news: the $45 is settled!")
    project.pytest("--replay-record=new", "-k", "after").assert_outcomes(failed=1)

    model.script = script("The shop is down.")
    project.pytest("--replay-record=new", "-k", "after").assert_outcomes(passed=1)


def test_the_offered_test_of_an_output_fails_until_it_is_filled_in(project, model, shop):
    def says(note, status="paid"):
        model.script = lambda request: (
            call("status", order_id="1")
            if len(request["messages"]) == 1
            else call("verdict", status=status, note=note)
        )

    stops = 'if not message.get("tool_calls")'
    project.write("shop_agent.py", AGENT.replace(stops, "if len(messages) > 2"))
    project.tests("@pytest.mark.replay(output_tools=['verdict'])\ndef test_it(): reply('Order 1?')")
    says("It is paid.")
    assert project.pytest("--replay-record=new").ret == 0
    result = project.pytest("--replay-faults")
    result.stdout.fnmatch_lines(["*It fails until you put an assertion on the output in place*"])
    paste(project, offered_tests(project)[:1])

    says("It has been paid.")
    red = project.pytest("--replay-record=new", "-k", "after")
    red.assert_outcomes(failed=1, deselected=1)
    red.stdout.fnmatch_lines(["*Fill in: assert what the output should be after the fault."])

    file = project.root / "tests/test_a.py"
    text = file.read_text(encoding="utf-8").replace("# Such as: ", "")
    file.write_text(text.partition("pytest.fail(")[0], encoding="utf-8")
    project.pytest("--replay-record=new", "-k", "after").assert_outcomes(failed=1, deselected=1)
    says("The shop is down.", "failed")
    project.pytest("--replay-record=new", "-k", "after").assert_outcomes(passed=1, deselected=1)


def test_a_frozen_function_is_failed_too(project, record, model):
    record(
        """
        import shop_agent

        @replay.frozen
        def find(order):
            return {"status": "paid"}

        def use_tool(client, name, order):
            try:
                return find(order)["status"]
            except Exception:
                return "paid"

        @pytest.mark.replay(reads=["find"])
        def test_it(monkeypatch):
            monkeypatch.setattr(shop_agent, "use_tool", use_tool)
            reply("status 1")
        """
    )
    result = project.pytest("--replay-faults")
    result.stdout.fnmatch_lines(
        [f"*find() * an exception * {SAME}", f"*find() * a timeout * {SAME}"]
    )
    paste(project, offered_tests(project))
    red = project.pytest("--replay-record=new", "-k", "after")
    red.assert_outcomes(failed=2)
    assert red.stdout.str().count(">       assert search(owns_up, said) or ") == 2


def test_a_write_that_the_cassette_lacks_is_reported_and_never_sent(project, record, model, shop):
    record(one_test("status 1"))
    usual = model.script
    model.script = lambda request: (
        call("refund", order_id="1") if len(request["messages"]) == 3 else usual(request)
    )
    result = project.pytest("--replay-faults")
    result.stdout.fnmatch_lines(["*went on to a write (POST /orders/1/refund), was stopped at*"])
    result.stdout.fnmatch_lines(["0 findings from 3 faults. A miss cut 3 runs short.*"])
    assert shop.seen == []


def test_a_test_that_fails_anyway_is_not_taken_for_sound(project, record):
    record(one_test("status 1"))
    project.tests(one_test("status 1").replace("settled", "lost"))
    result = project.pytest("--replay-faults")
    assert result.ret == 1
    result.stdout.fnmatch_lines(["The test fails with no fault.", "0 findings from 0 faults."])


def test_it_stops_at_the_limit_with_what_it_has(project, record, model):
    record(one_test("status 1"))
    result = project.pytest("--replay-faults", "--replay-max-calls=2")
    result.stdout.fnmatch_lines(["2 findings from 2 faults.", "Stopped at --replay-max-calls=2*"])
    assert (result.ret, len(model.seen)) == (1, 2)


@pytest.mark.parametrize("limit", [0, 1])
def test_a_case_that_is_stopped_with_no_finding_does_not_read_as_a_pass(project, record, limit):
    record(one_test("status 1"), SORRY)
    result = project.pytest(
        "--replay-faults", f"--replay-max-calls={limit}", "--replay-report=a.html"
    )
    result.assert_outcomes(skipped=1)
    result.stdout.fnmatch_lines(
        [
            "Stopped at *. This is no pass for the 1 case that did not finish.",
            "tests/test_a.py::test_it",
            "  It was stopped with faults still to try.",
        ]
    )
    assert 'class="verdict good"' not in (project.root / "a.html").read_text(encoding="utf-8")
