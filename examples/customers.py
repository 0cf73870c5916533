"""Twenty customers ask about a refund, captured as in service.py but with no web server.

Usage: python -m examples.customers STORE
"""

import sys

import replay
from examples import agent

CONVERSATIONS = 20


def main(store):
    recorder = replay.Recorder(store)
    message = "What happened to my refund for order 4821?"
    for number in range(1, CONVERSATIONS + 1):
        with recorder.capture(f"chat-{number}", input=message):
            agent.reply(message)
    recorder.flush()


if __name__ == "__main__":
    main(*sys.argv[1:])
