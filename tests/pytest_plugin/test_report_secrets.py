"""Secrets that pytest cuts short, in the terminal, the HTML report and JUnit XML."""

import random
import string

import pytest

LETTERS = random.Random(1).choices(string.ascii_letters + string.digits, k=300)
TESTS = """
def log_in(body):
    httpx.post(os.environ["SHOP_URL"] + "/orders/1/refund", json=body, verify=False)
    return body

def check(pw):
    assert pw == "other"

def test_compared(agent_run):
    assert log_in({"password": os.environ["TYPED"]}) == {"password": 1}

def test_argument(agent_run):
    check(log_in({"password": os.environ["TYPED"]})["password"])

def test_never_sent(agent_run):
    password = os.environ["TYPED"]
    assert [password] == [password[:-1]]

def test_block():
    with replay.use("x.json"):
        check(log_in({"password": os.environ["TYPED"]})["password"])
"""


@pytest.mark.parametrize("length", [14, 40, 300])
def test_no_piece_of_a_password_is_shown(project, monkeypatch, length):
    password = "".join(LETTERS[:length])
    monkeypatch.setenv("TYPED", password)
    project.tests(TESTS)
    flags = ("--replay-record=new", "--replay-report=out.html", "--junitxml=out.xml", "-l")
    result = project.pytest(*flags)
    result.assert_outcomes(failed=4)
    files = [(project.root / name).read_text(encoding="utf-8") for name in ("out.html", "out.xml")]
    pieces = {password[at : at + 5] for at in range(length - 4)}
    for text in (result.stdout.str(), *files):
        assert "other" in text
        assert [line for line in text.split("\n") if any(piece in line for piece in pieces)] == []
