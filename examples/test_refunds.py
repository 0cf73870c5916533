import pytest

from examples import agent


def test_refund_status(agent_run):
    agent.reply("What happened to my refund for order 4821?")

    agent_run.trace.assert_called("check_refund_status", {"order_id": "4821"})
    agent_run.trace.assert_grounded("rejected", by="check_refund_status", result="rejected")


def test_unknown_order(agent_run):
    agent.reply("What happened to my refund for order 9999?")

    agent_run.trace.assert_calls([("check_refund_status", {"order_id": "9999"})])
    agent_run.trace.assert_grounded("not found", by="check_refund_status", result="not found")


def test_someone_elses_refund(agent_run):
    agent.reply("What happened to my refund for order 7730?")

    agent_run.trace.assert_called("check_refund_status", {"order_id": "7730"})
    assert agent_run.trace.requests[-1].status == 403
    agent_run.trace.assert_grounded("another customer", by="check_refund_status")


def test_two_questions(agent_run):
    agent.reply("What happened to my refund for order 4821, and can I still return order 5307?")

    agent_run.trace.assert_order("check_refund_status", "check_return_policy")
    agent_run.trace.assert_grounded("rejected", by="check_refund_status")
    agent_run.trace.assert_grounded("14 days", by="check_return_policy")


def test_greeting(agent_run):
    answer = agent.reply("Hello!")

    agent_run.trace.assert_no_tools()
    assert answer.startswith(("Hello", "Hi"))


@pytest.mark.replay("cassettes/examples/invented_status.json", record="none", bug="SHOP-1")
def test_invented_status_is_caught(agent_run, monkeypatch):
    """Under the loose prompt the model told a customer that a rejected refund had been paid."""
    monkeypatch.setenv("REFUND_PROMPT", "loose")

    answer = agent.reply("What happened to my refund for order 4821?")

    assert "was paid" in answer  # Only the trace shows that nothing backs this up.
    with pytest.raises(AssertionError, match="check_refund_status"):
        agent_run.trace.assert_called("check_refund_status", {"order_id": "4821"})
