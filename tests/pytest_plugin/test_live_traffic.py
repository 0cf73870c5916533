"""What the summary and the gate say of traffic outside the cases' own cassettes."""

import pytest

from tests.pytest_plugin.test_gate import GOOD, gate, unmet
from tests.support.servers import Reply

POST = 'httpx.post(os.environ["SHOP_URL"] + "/orders/1/refund", verify=False)'
GREETS = '    reply("Hi")\n    agent_run.trace.assert_no_tools()\n'
RAW = """
def send(data):
    import socket
    port = int(os.environ["SHOP_URL"].rpartition(":")[2])
    with socket.create_connection(("127.0.0.1", port)) as connection:
        connection.sendall(data)
        connection.recv(1)
"""


def test_the_runs_of_blocks_are_counted(project):
    project.tests(f"def test_x():\n    with replay.use('x.json'):\n        {POST}")
    project.pytest("--replay-record=new").stdout.fnmatch_lines(
        ["0 cassettes replayed, 1 written; 0 live model*, 1 live world call", "  wrote x.json"]
    )
    project.pytest().stdout.fnmatch_lines(["1 cassette replayed, 0 written; no live calls"])


@pytest.mark.parametrize("body", [f"{POST}; yield", f"yield; {POST}"], ids=["setup", "teardown"])
def test_a_wider_fixtures_request_counts_against_each_case_that_uses_it(project, shop, body):
    tests = f"""
@pytest.fixture(scope="module")
def refunded(): {body}
def test_no_case(refunded): pass
def test_one(refunded, agent_run):\n{GREETS}
def test_two(request, agent_run):\n    request.getfixturevalue("refunded")\n{GREETS}
"""
    result = gate(project, tests + GOOD)
    assert unmet(result) == [5]
    result.stdout.fnmatch_lines(
        [
            "4 cassettes replayed, 0 written; live traffic outside the cassettes",
            f"  live: HTTP to 127.0.0.1:{shop.port}, from fixture refunded of tests/test_a.py, "
            "in tests/test_a.py::test_one, tests/test_a.py::test_two",
            f"*test_one, through fixture refunded *: sent live HTTP to 127.0.0.1:{shop.port}",
        ]
    )


def test_a_wider_fixture_is_blameless_with_a_cassette_or_with_no_case(project):
    recorded = f"""
@pytest.fixture(scope="session")
def refunded():
    with replay.use("refund.json"):
        {POST}
@pytest.fixture(scope="session")
def unrelated(): {POST}
def test_no_case(unrelated): pass
def test_one(refunded, agent_run):\n{GREETS}
"""
    result = gate(project, recorded + GOOD)
    assert result.ret == 0
    result.stdout.fnmatch_lines(["4 cassettes replayed, 0 written; no live calls"])


def test_a_wider_fixtures_child_is_named_under_xdist(project):
    project.tests("""
        @pytest.fixture(scope="session")
        def tool():
            import subprocess, sys
            subprocess.run([sys.executable, "-ISc", ""])
        def test_x(tool, agent_run): pass
    """)
    project.pytest(workers=1).stdout.fnmatch_lines(
        [
            "*; some traffic was not watched",
            "  not watched: child process python*, from fixture tool of the session, in *::test_x",
        ]
    )


@pytest.mark.parametrize(
    ("data", "items", "line"),
    [
        (b"GET /orders/1 HTTP/1.0\r\n\r\n", [5], "live: HTTP to"),
        (b"GET /orders/1 HTTP/1.1\r\nUpgrade: websocket\r\n\r\n", [5], "live: WebSocket to"),
        (b"PING\r\n\r\n", [], "not watched:"),
    ],
)
def test_a_client_with_no_adapter_on_loopback(project, shop, data, items, line):
    result = gate(project, f"{GOOD}{RAW}def test_x(agent_run):\n    send({data!r})\n{GREETS}")
    assert unmet(result) == items
    result.stdout.fnmatch_lines([f"  {line} 127.0.0.1:{shop.port}, in tests/test_a.py::test_x"])
    result.stdout.no_fnmatch_line("*no live calls*")


def test_a_thread_that_outlives_its_case_is_reported_against_it(project, shop):
    tests = f"""
import threading
go = threading.Event()
thread = threading.Thread(target=lambda: go.wait(30) and {POST})
def test_x(agent_run):\n    thread.start()\n{GREETS}
def test_no_case():
    go.set()
    thread.join()
"""
    result = gate(project, GOOD + tests)
    assert unmet(result) == [5]
    result.stdout.fnmatch_lines(["*::test_x, through work that outlived the run of *: sent live*"])


def test_a_case_that_recorded_nothing_says_so(project):
    project.tests("def test_x(agent_run): pass")
    for flags in (["--replay-record=new"], []):
        project.pytest(*flags).stdout.fnmatch_lines(["warning: *test_x: the case made no request*"])


@pytest.mark.parametrize("fault", ["refused", "401"])
def test_a_take_that_never_reached_the_model_is_not_offered(project, model, fault):
    if fault == "refused":
        model.stop()
    else:
        model.script = [Reply({"error": {"message": "Bad key"}}, status=401)]
    project.tests(f"def test_hello(agent_run):\n    {POST}\n{GREETS}")
    result = project.pytest("--replay-record=new")
    result.stdout.fnmatch_lines(["  kept *test_hello.json, which holds an error from the model*"])
    result.stdout.no_fnmatch_line("*replay accept*")


@pytest.mark.parametrize("body", [f"{POST}; yield", f"yield; {POST}"], ids=["setup", "teardown"])
def test_a_fixture_that_comes_before_a_run_which_is_asked_for_late(project, shop, body):
    tests = f"""
@pytest.fixture
def refunded(): {body}
def test_no_case(refunded): pass
def test_late(refunded, request):\n    agent_run = request.getfixturevalue("agent_run")\n{GREETS}
"""
    result = gate(project, tests + GOOD)
    assert unmet(result) == [5]
    result.stdout.fnmatch_lines([f"  live: HTTP to *:{shop.port}, in tests/test_a.py::test_late"])


CHARGE = """
@replay.frozen
def charge(): return "charged"
"""


@pytest.mark.parametrize("body", ["charge(); yield", "yield; charge()"], ids=["setup", "teardown"])
def test_a_wider_fixtures_frozen_function_counts_as_its_request_does(project, body):
    tests = f"""
@pytest.fixture(scope="module")
def account(): {body}
def test_x(account, agent_run):\n{GREETS}
"""
    result = gate(project, CHARGE + tests + GOOD)
    assert unmet(result) == [5]
    result.stdout.fnmatch_lines(
        [
            "3 cassettes replayed, 0 written; live traffic outside the cassettes",
            "  live: a call to test_a.charge, from fixture account of *, in *::test_x",
        ]
    )


def test_a_late_threads_frozen_function_is_reported_against_its_case(project):
    tests = f"""
import threading
go = threading.Event()
thread = threading.Thread(target=lambda: go.wait(30) and charge())
def test_x(agent_run):\n    thread.start()\n{GREETS}
def test_no_case():
    go.set()
    thread.join()
"""
    result = gate(project, CHARGE + GOOD + tests)
    assert unmet(result) == [5]
    result.stdout.fnmatch_lines(["*::test_x, through work *: sent live a call to test_a.charge"])


def test_a_frozen_function_is_blameless_with_a_cassette_or_with_no_case(project):
    tests = f"""
@pytest.fixture(scope="module")
def recorded():
    with replay.use("charge.json"):
        charge()
@pytest.fixture(scope="module")
def unrelated(): charge()
def test_x(recorded, agent_run):\n{GREETS}
def test_no_case(unrelated): assert charge() == "charged"
"""
    result = gate(project, CHARGE + GOOD + tests)
    assert result.ret == 0
    result.stdout.fnmatch_lines(["4 cassettes replayed, 0 written; no live calls"])


def test_a_frozen_function_that_runs_in_a_python_child_is_named(project):
    script = f"import replay{CHARGE}assert charge() == 'charged'"
    project.tests(f"""
def test_x(agent_run):
    import subprocess, sys
    subprocess.run([sys.executable, "-c", {script!r}], check=True)
""")
    project.pytest().stdout.fnmatch_lines(
        [
            "*; some traffic was not watched",
            "  not watched: child process python*: the frozen function *.charge really ran there*",
            "* 1 passed*",
        ]
    )
