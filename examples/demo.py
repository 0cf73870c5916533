"""The workflows, with real commands. Run it with scripts/demo."""

from examples.stage import act

PREFACE = """\
Each command really runs, in a temporary copy of examples/, and its key lines of output follow it.
The cassettes of part 1 are a real model's (SmolLM2-135M), except that of test_two_questions.
In the other parts a script stands in for the model, so that no key and no network are needed."""
BUG = "cassettes/examples/invented_status.json"
CAUGHT = "AssertionError: check_refund_status was never called"


def replay_offline(stage):
    stage.say("No server runs and no key is set. A refund agent is tested from its cassettes.")
    stage.run("pytest examples --replay-gate", quote=["no live calls", "gate: passed", "6 passed"])

    stage.say("In one, a real model says that a rejected refund was paid. It never asked the shop.")
    stage.run(f"replay show {BUG}", quote=[r"user .*4821.*\n.*answer .*was paid", "0 tool calls"])

    stage.say("One assertion on the trace catches it, as test_invented_status_is_caught does.")
    check = f'replay.load("{BUG}").trace.assert_called("check_refund_status")'
    stage.run(f"python -c 'import replay; {check}'", exits=1, quote=[CAUGHT])


def bug_to_test(stage):
    stage.env["REFUND_PROMPT"] = "loose"
    stage.say(
        "Twenty conversations are captured by replay.Recorder, under a loose prompt.\n"
        "Scripted: the model skips the check in every fifth."
    )
    with stage.live_model(), stage.live_backend():
        stage.run("python -m examples.customers captures")
    stage.run("replay find captures --paths", quote=["16 .*check_refund_status", "4 .*no tool"])

    stage.say("A conversation that skipped the check becomes a test, which is red offline.")
    test = "tests/test_skipped_check.py"
    stage.run(
        "replay promote captures --id chat-5 --name skipped_check --bug SHOP-2"
        " --agent examples.agent:reply --expect-call check_refund_status",
        quote=["Wrote .*\nWrote "],
    )
    stage.run(f"cat {test}", quote=[r"(?s:@pytest.*\))"])
    stage.run(f"pytest {test}", exits=1, quote=[CAUGHT])

    stage.say("Fix the prompt, and try it on all twenty. The model is live; the world is frozen.")
    call = 'call = { tool = "check_refund_status", order_id = "2293" }'
    stage.edit("examples/prompts/loose.toml", 'order 2293?"', f'order 2293?"\n{call}')
    rerecord = f"pytest {test} --replay-record=changed"
    with stage.live_model():
        stage.run(
            "replay trial captures --agent examples.agent:reply",
            exits=1,
            quote=["0 live world calls", "16 the same; 4 now call check_refund_status"],
        )

        stage.say("Only the four that skipped the check have changed. Re-record the test.")
        stage.run(rerecord, exits=1, quote=["cannot answer GET", r"agent_run\.world\.stub"])

        stage.say("Production never made that request, so the test says what the shop answers.")
        stub = '"GET", "http://127.0.0.1/orders/4821/refund", json={"status": "rejected"}'
        stage.edit(test, "    reply(", f"    agent_run.world.stub({stub})\n    reply(")
        stage.run(rerecord, quote=["1 written", "1 passed"])

    stage.say("It stays green with every server stopped.")
    stage.run(f"pytest {test}", quote=["no live calls", "1 passed"])


def prompt_change(stage):
    stage.say(
        "An edit for tone. Re-recording asks only the model; the backend is not running.\n"
        "Scripted: told to be brief, the model takes two questions in the opposite order."
    )
    stage.edit("examples/prompts/fixed.toml", "Be thorough and formal.", "Be brief.")
    with stage.live_model():
        stage.run(
            "pytest examples --replay-record=changed",
            exits=1,
            quote=[
                "AssertionError: .* was called before",
                "0 live world calls",
                "1 failed, 5 passed",
            ],
        )

    stage.say("assert_order is red, so that cassette is as it was. The diff says what moved.")
    cassette = "cassettes/examples/test_refunds/test_two_questions.json"
    stage.run(
        f"replay diff {cassette} .replay/takes/{cassette}",
        exits=1,
        quote=["check_return_policy is now called before", r"Cause\n.*\n.*\n.*Be brief"],
    )


def bisect_edits(stage):
    stage.say("Several edits at once break a test. Bisecting undoes subsets of them in flight.")
    prompt = "examples/prompts/fixed.toml"
    stage.edit(prompt, "Be thorough and formal.", "Be brief.\nNever promise a date.")
    stage.edit("examples/agent.py", "temperature=0.8", "temperature=0.5")
    with stage.live_model():
        stage.run(
            "pytest examples/test_refunds.py::test_two_questions --replay-bisect",
            exits=1,
            quote=[
                r"test_two_questions: 1 of 3 edits .*\n.*\n.*\n.*\+ Be brief",
                r"today's prompt .*\n.*without the culprit",
                "It took",
            ],
        )


ACTS = {
    "1. Replay offline, and assert on the trace": replay_offline,
    "2. Turn a production bug into a test": bug_to_test,
    "3. Re-record after a prompt change": prompt_change,
    "4. Find the edit that broke a test": bisect_edits,
}


def main():
    print(PREFACE)
    for title, play in ACTS.items():
        with act(title) as stage:
            play(stage)


if __name__ == "__main__":
    main()
