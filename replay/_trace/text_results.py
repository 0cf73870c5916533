"""Tools' results that a framework sends back as text, rewritten as the results that they are.

Some frameworks add messages to the history. Others keep a scratchpad: one message that grows.
"""

from collections.abc import Sequence
from dataclasses import replace

from replay._interaction.json_body import to_text
from replay._providers.base import Call, Message, Result
from replay._providers.fields import objs
from replay._regex import Regex
from replay._trace.text_calls import dspy_fields, read_object, read_written

# smolagents joins the user's next words to the last observation.
NEW_TASK = "\nNew task:\n"

_OBSERVATION = Regex(r"\s*Observation ?\d*:")
_SMOLAGENTS_ERROR = Regex(r"(?s)\s*(?:Call id: \S+\n)?(Error:\n.*)\nNow let's retry:")
_TOOL_RESPONSE = Regex(r"(?s)TOOL RESPONSE: ?\n-+\n(.*)\n\nUSER'S INPUT\n")
_CREWAI_REMINDER = "\nYou ONLY have access to the following tools"
_LANGCHAIN_PREAMBLE = "This was your previous work (but I haven't seen any of it!"
_LAST_DSPY_STEP = "[[ ## thought_"


def with_results(
    messages: Sequence[Message], reply_text: str, calls: Sequence[Call]
) -> tuple[Message, ...] | None:
    """Rewrite a request's new messages as if `calls` were native, if they hold results as text."""
    for index, message in enumerate(messages):
        if message.calls or any(result.id for result in message.results):
            return None
        if texts := _results_in(message, reply_text, len(calls)):
            before = (_as_echo(earlier, calls) for earlier in messages[:index])
            return *before, _as_results(message, texts, calls), *messages[index + 1 :]
    return None


def may_be_scratchpad(text: str) -> bool:
    """Rule most messages out before they are compared with earlier ones."""
    return any(sign in text for sign in ("\nObservation", "\nError:\n", _LAST_DSPY_STEP))


def scratchpad_result(earlier: str, reply_text: str, now: str) -> str | None:
    """Return the result by which the message `earlier` has grown into `now`, after that reply."""
    if now.startswith(earlier) and (error := _SMOLAGENTS_ERROR.compiled.match(now, len(earlier))):
        return error[1]
    said = reply_text.strip()
    start = now.rfind(said)
    if not said or start < 0:
        return None
    observed = _OBSERVATION.compiled.match(now, start + len(said))
    if observed is None or not _has_grown(earlier, now, start, observed.end()):
        return None
    result = now[observed.end() :]
    return result.rsplit("\nThought:", 1)[0].strip()


def trajectory_result(earlier: str, reply_text: str, now: str) -> str | None:
    """Return the last observation in DSPy's trajectory `now`, if it answers that reply."""
    start = now.rfind(_LAST_DSPY_STEP)
    if start < 0 or not _has_grown(earlier, now, start, start + len(_LAST_DSPY_STEP)):
        return None
    step = dspy_fields(now[start:].rsplit("\n\nRespond with ", 1)[0])
    fields = {name.rpartition("_")[0]: value for name, value in step.items()}
    if [call.name for call in read_written(reply_text).calls] != [fields.get("tool_name")]:
        return None
    return fields.get("observation")


def _has_grown(earlier: str, now: str, start: int, end: int) -> bool:
    """Whether `now` is `earlier` as far as `start`, and what follows up to `end` is new."""
    head = now[:start].partition(_LANGCHAIN_PREAMBLE)[0].rstrip()
    return earlier.startswith(head) and not earlier.startswith(now[:end])


def _results_in(message: Message, reply_text: str, count: int) -> list[str]:
    text = message.text or "".join(result.text for result in message.results)
    if message.role == "assistant":
        # crewai appends the result to the reply, whose own "Observation:" would be made up.
        added = text.strip().removeprefix(reply_text.strip())
        _, found, result = added.partition("\nObservation:")
        return [result.partition(_CREWAI_REMINDER)[0].strip()] if found else []
    if observed := _OBSERVATION.compiled.match(text):
        return _divided(text[observed.end() :].partition(NEW_TASK)[0].strip(), count)
    if found_text := _SMOLAGENTS_ERROR.compiled.match(text) or _TOOL_RESPONSE.compiled.match(text):
        return [found_text[1]] * count
    listed = read_object(dspy_fields(text).get("tool_call_results", "")) or {}
    values = (item.get("value") for item in objs(listed.get("tool_call_results")))
    return [value if isinstance(value, str) else to_text(value) for value in values]


def _divided(observation: str, count: int) -> list[str]:
    """Give each call its line of an observation, or all of it where the lines do not add up."""
    lines = observation.split("\n")
    if len(lines) == count:
        return lines
    return [observation] * count


def _as_echo(message: Message, calls: Sequence[Call]) -> Message:
    if message.role != "assistant":
        return message
    return replace(message, calls=tuple(calls))


def _as_results(message: Message, texts: Sequence[str], calls: Sequence[Call]) -> Message:
    ids = [call.id for call in calls]
    # smolagents sorts its observations by the ids of their calls.
    if all(ids):
        ids.sort(key=str)
    results = tuple(Result(text, id) for text, id in zip(texts, ids, strict=False))
    if message.role == "assistant":
        return replace(message, calls=tuple(calls), results=results)
    if NEW_TASK in message.text:
        return Message("user", NEW_TASK + message.text.partition(NEW_TASK)[2], results=results)
    return Message("tool", results=results)
