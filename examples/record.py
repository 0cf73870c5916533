"""Record the example's cassettes, with the backend running and any OpenAI-compatible model.

A model does not pass every time, so each case gets several tries. A failed try changes no cassette.
"""

import argparse
import os
import subprocess
import sys
from contextlib import nullcontext

import replay
from examples import agent, backend, scripted_model

CASES = ["refund_status", "unknown_order", "someone_elses_refund", "two_questions", "greeting"]
BUG = "invented_status"
TRIES = 10


def record_case(name):
    test = f"examples/test_refunds.py::test_{name}"
    status = subprocess.call([sys.executable, "-m", "pytest", "-q", test, "--replay-record=all"])
    return status == 0


def record_bug():
    """The bug's test pins its cassette against every flag, so pytest cannot record it."""
    os.environ["REFUND_PROMPT"] = "loose"
    try:
        with replay.use(f"cassettes/examples/{BUG}.json", record="all", bug="SHOP-1") as run:
            answer = agent.reply("What happened to my refund for order 4821?")
            run.trace.assert_no_tools()
            assert "was paid" in answer, f"The model did not invent a payment: {answer}"
    except AssertionError as error:
        print(error)
        return False
    finally:
        del os.environ["REFUND_PROMPT"]
    return True


def record(name):
    for attempt in range(1, TRIES + 1):
        if record_bug() if name == BUG else record_case(name):
            return f"{name}: recorded at try {attempt}"
    sys.exit(f"{name}: not recorded. All {TRIES} tries failed, and its cassette is as it was.")


def main():
    parser = argparse.ArgumentParser(prog="scripts/record", description=__doc__)
    parser.add_argument("endpoint", help='a URL such as http://127.0.0.1:8080/v1, or "scripted"')
    parser.add_argument("case", nargs="*", help=f"{', '.join(CASES)} (the default), or {BUG}")
    args = parser.parse_args()
    if args.endpoint != "scripted" and not args.endpoint.startswith(("http://", "https://")):
        parser.error(f'the endpoint is a URL or "scripted", not {args.endpoint!r}')
    if unknown := set(args.case) - {*CASES, BUG}:
        parser.error(f"no case is named {min(unknown)!r}. There are {', '.join([*CASES, BUG])}")
    model = scripted_model.serving() if args.endpoint == "scripted" else nullcontext(args.endpoint)
    with model as model_url, backend.serving() as shop_url:
        os.environ.update(MODEL_URL=model_url, SHOP_URL=shop_url)
        for name in args.case or CASES:
            print(record(name), flush=True)


if __name__ == "__main__":
    main()
