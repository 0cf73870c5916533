"""The history that a conversation's first request already had."""

from replay._trace.phrases import Phrases
from replay._trace.reading import Step
from replay._trace.turns import Message


def context_of(step: Step) -> tuple[Message, ...]:
    """All that comes before the user's last words. Nothing, for a step that continues another."""
    messages = step.messages if step.place.parent is None else ()
    end = len(messages)
    while end and messages[end - 1].is_input:
        end -= 1
    return messages[:end]


def recalled(message: Message) -> str:
    calls = (Phrases().call(call.name, call.args) for call in message.calls)
    parts = (message.text, *calls, *(result.text for result in message.results))
    return f"{'result' if message.results else message.role}: {' '.join(filter(None, parts))}"
