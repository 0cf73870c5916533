"""Tool calls that a model writes as text: ReAct's actions, JSON actions and DSPy's fields.

The same lines may be an example or a quotation. They are a call only if the prompt teaches that
notation and names the tool, or if a later request brings their result (see `text_results`).
"""

import ast
import json
import re
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from replay._providers.base import Call
from replay._providers.fields import Object, obj, objs, string
from replay._regex import Regex

# The names under which agents in text give their answer.
ANSWERS = frozenset({"final", "final answer", "final_answer", "finish", "none"})
_DSPY_ANSWER = "submit"

_ACTION = Regex(
    r"\bAction[ \d*]{0,6}:\s{0,8}([^\n]{1,200}?)\s{1,40}\**Action[ \d]{0,4}Input[ \d*]{0,6}:\**"
)
_ANSWER = Regex(r"(?m)(?:^[ *]{0,8}|(Final ))Answer\**:")
_INPUT_END = Regex(r"\n\s{0,8}\**(?:Observation|Thought|Action|Final Answer|Answer)\b")
_JSON_ACTION = Regex(r"""\{\s*["'](?:action|action_input|name)["']\s*:""")
_JSON_KEYS = (("action", "action_input"), ("name", "arguments"))
_DSPY_FIELD = Regex(r"\[\[ ## (\w+) ## \]\]")
_SMOLAGENTS_ECHO = "Calling tools:\n"

# A prompt teaches a notation if it holds all the phrases of one row.
_LESSONS = (
    ("Action Input:", "Observation"),
    ('"action"', '"action_input"'),
    ("Action:", '"arguments":', "Observation:"),
    ("Your output fields are:", "`next_tool_name`"),
    ("Your output fields are:", "(ToolCalls)"),
)
# How such a prompt lists its tools, with commas between them.
_TOOL_LISTS = Regex(
    r"""
    (?:should\ be\ one\ of|only\ one\ name\ of)\ \[([^\]\n]+)\]  # LangChain, crewai
    | \(one\ of\ ([^)\n]+)\)\ if\ using\ a\ tool                 # llama-index
    | (?:"Final\ Answer"\ or|"action"\ field\ are:|Must\ be\ one\ of)\ ([^\n]+)  # LangChain's JSON
    | `next_tool_name`\ \(Literal\[([^\]\n]+)\]                  # DSPy's trajectories
    | The\ available\ tools\ are:\ ([^\n]+)                      # DSPy's lists of calls
    """,
    re.VERBOSE,
)
_CODE_TOOLS = "you only have access to these tools, behaving like regular python functions"


@dataclass(frozen=True, slots=True)
class Written:
    """What a text says in one of the notations.

    Attributes:
        calls: The calls that it writes out, among them any that only gives the answer.
        outputs: The arguments with which DSPy's `submit` gives the answer.
        answer_label: The label of an answer that comes before any call, or "".
        is_mixed: Whether a call stands beside an answer. Some frameworks run it, and others not.
        has_more: Whether further actions follow the first, which is all that frameworks run.
    """

    calls: tuple[Call, ...] = ()
    outputs: tuple[Any, ...] = ()
    answer_label: str = ""
    is_mixed: bool = False
    has_more: bool = False


@dataclass(frozen=True, slots=True)
class Instructions:
    """What a prompt's own words say about tools.

    Attributes:
        text: The system prompt and the first message.
        teaches_calls: Whether they tell the model to write its calls in a known notation.
        tools: The tools that they list, for that notation or for code.
    """

    text: str = ""
    teaches_calls: bool = False
    tools: tuple[str, ...] = ()

    def tool_calls(self, written: Written) -> tuple[Call, ...]:
        """Return those of the written calls that are not the answer."""
        calls = (c for c in written.calls if c.name in self.tools or c.name.lower() not in ANSWERS)
        return tuple(map(self._with_named_argument, calls))

    def asks_for(self, written: Written) -> bool:
        """Whether a framework with this prompt is sure to run what was written."""
        if not self.teaches_calls or written.is_mixed:
            return False
        return all(call.name in self.text for call in self.tool_calls(written))

    def accounts_for(self, written: Written) -> bool:
        """Whether a framework with this prompt runs nothing that `written` leaves out."""
        if written.answer_label:
            is_taught = written.answer_label == "Final Answer" or "Final Answer" not in self.text
            return self.teaches_calls and is_taught
        is_read = bool(written.calls or written.outputs) and not written.has_more
        return is_read and self.asks_for(written)

    def _with_named_argument(self, call: Call) -> Call:
        """LangChain gives plain text to a tool's only parameter, which its prompt names."""
        signature = rf"(?m)^{re.escape(call.name)}\((\w+)(?::[^,()\n]+)?\)"
        if isinstance(call.args, str) and (found := re.search(signature, self.text)):
            return replace(call, args={found[1]: call.args})
        return call


@lru_cache(maxsize=16)
def read_instructions(system: str, first_message: str) -> Instructions:
    """Read a prompt that offers no tool natively."""
    text = f"{system}\n{first_message}"
    if _CODE_TOOLS in system:
        functions = re.findall(r"(?m)^def (\w+)\(", system.partition(_CODE_TOOLS)[2])
        return Instructions(text, tools=tuple(name for name in functions if name not in ANSWERS))
    if not any(all(phrase in text for phrase in lesson) for lesson in _LESSONS):
        return Instructions(text)
    listed = _TOOL_LISTS.compiled.search(text)
    names = "".join(listed.groups("")).split(",") if listed else []
    tools = [name.strip(" `'\".") for name in names]
    if tools and "Your output fields are:" in text and tools[-1] in ("finish", _DSPY_ANSWER):
        tools.pop()
    return Instructions(text, True, tuple(filter(None, tools)))


@lru_cache(maxsize=256)
def read_written(text: str) -> Written:
    """Read a model's reply, or a framework's echo of it."""
    if written := _read_dspy(text):
        return written
    answer = _ANSWER.compiled.search(text)
    found = _find_action(text) or _find_json_action(text)
    label = ""
    if answer and (found is None or answer.start() < found[0]):
        label = f"{answer[1] or ''}Answer"
    if found is None:
        return Written(answer_label=label)
    call = found[1]
    is_mixed = bool(answer) and call.name.lower() not in ANSWERS
    has_more = len(_ACTION.compiled.findall(text)) > 1 or text.count('"action_input"') > 1
    return Written((call,), answer_label=label, is_mixed=is_mixed, has_more=has_more)


@lru_cache(maxsize=256)
def echoed_calls(text: str) -> tuple[Call, ...]:
    """Return the calls that a framework has written into the assistant's message of a history."""
    if _SMOLAGENTS_ECHO not in text:
        return read_written(text).calls
    listed = objs(_literal(text.rpartition(_SMOLAGENTS_ECHO)[2]))
    functions = (obj(item.get("function")) for item in listed)
    return tuple(Call(string(each.get("name")), each.get("arguments")) for each in functions)


def dspy_fields(text: str) -> dict[str, str]:
    """Return the text of each field in DSPy's chat format."""
    _, *parts = _DSPY_FIELD.compiled.split(text)
    return {name: value.strip() for name, value in zip(parts[::2], parts[1::2], strict=True)}


def read_object(text: str) -> Object | None:
    """Read the first object in `text`, written as JSON or as Python, or return `None`."""
    start = text.find("{")
    if start < 0:
        return None
    try:
        found = json.JSONDecoder(strict=False).raw_decode(text, start)[0]
    except (ValueError, RecursionError):
        found = _literal(text[start : text.rfind("}") + 1])
    return found if isinstance(found, dict) else None


def _literal(text: str) -> Any:
    try:
        return json.loads(json.dumps(ast.literal_eval(text)))
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return None


def _find_action(text: str) -> tuple[int, Call] | None:
    found = "Action" in text and _ACTION.compiled.search(text)
    if not found:
        return None
    given = text[found.end() :].strip()
    args: Any = None
    if given.startswith(("{", "`")):
        args = read_object(given)
    if args is None:
        given = _INPUT_END.compiled.split(f"\n{given}", maxsplit=1)[0]
        args = given.strip().removesuffix("```").strip().strip('"')
    return found.start(), Call(found[1].strip(" *`[]\"'"), args)


def _find_json_action(text: str) -> tuple[int, Call] | None:
    found = _JSON_ACTION.compiled.search(text)
    if found is None:
        return None
    action = read_object(text[found.start() :]) or {}
    for name, args in _JSON_KEYS:
        if string(action.get(name)) and args in action:
            return found.start(), Call(action[name], action[args])
    return None


def _read_dspy(text: str) -> Written | None:
    if "next_tool_name" not in text and "tool_calls" not in text:
        return None
    fields: Object = dspy_fields(text) or read_object(text) or {}
    if name := string(fields.get("next_tool_name")):
        return Written((Call(name.strip("`'\""), _parsed(fields.get("next_tool_args", {}))),))
    listed = _parsed(fields.get("tool_calls"))
    items = objs(obj(listed).get("tool_calls", listed))
    calls = [Call(item["name"], item.get("args", {})) for item in items if string(item.get("name"))]
    if not calls:
        return None
    outputs = tuple(call.args for call in calls if call.name == _DSPY_ANSWER)
    return Written(tuple(call for call in calls if call.name != _DSPY_ANSWER), outputs)


def _parsed(value: Any) -> Any:
    """Parse a field that should hold an object, or a list of them. Keep any other as it is."""
    if not isinstance(value, str):
        return value
    if value.startswith("["):
        return obj(read_object(f'{{"list": {value}}}')).get("list", value)
    found = read_object(value)
    return value if found is None else found
