"""The tool results of an imported cassette, as answers to frozen functions and to MCP calls.

No source keeps a tool's own traffic. What it keeps is the call that the model made and the text
that the model was then sent, so those are matched by the tool's name and arguments.
"""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from typing import Any
from urllib.parse import unquote_plus

from replay._interaction.json_body import to_text
from replay._interaction.messages import Interaction, Request, Response
from replay._matching.classify import Reads
from replay._playback.imported import RESULT_TYPE
from replay._playback.imported.common_form import parsed
from replay._playback.imported.reply_writers import json_response
from replay._providers.base import Call
from replay._providers.fields import Object, obj, objs, present, seq, string
from replay._trace.trace import Trace

_NO_SUCH_METHOD = -32601
_WORD = re.compile(r"[^\W_]+")


@dataclass(eq=False, slots=True)
class ToolResult:
    """A recorded call of a tool with its result. `step` is the reply that made the call."""

    name: str
    args: Object
    text: str
    step: int
    is_used: bool = False


class ToolResults:
    """The results of one run's cassette. `fill` gives a text's variables their values."""

    def __init__(
        self,
        interactions: Sequence[Interaction],
        reads: Reads,
        named_reads: Collection[str],
        fill: Callable[[str], str],
    ) -> None:
        self.all = list(_results_in(interactions))
        self._reads = reads
        self._read_tools = {name.rpartition(".")[2] for name in named_reads}
        self._fill = fill
        self._has_other_write = False

    def take(self, request: Request, asked: Sequence[Call], *, by_state: bool) -> ToolResult | None:
        """Return the result that answers a call, and mark it as used.

        `asked` are the model's latest calls. With `by_state`, a read is answered any number of
        times, but only after the same writes.
        """
        found = self._matching(request, asked)
        if by_state and self._reads.includes(request):
            found = sorted(filter(self._is_current, found), key=lambda result: result.is_used)
        else:
            found = [result for result in found if not result.is_used]
        if not found:
            return None
        found[0].is_used = True
        return found[0]

    def note_other_write(self) -> None:
        """Note a write that no result answered, after which no recorded read is known to hold."""
        self._has_other_write = True

    def likeliest(self, request: Request, asked: Sequence[Call]) -> ToolResult | None:
        """Guess which of the model's latest calls another request serves, and return its result."""
        words = set(_words(unquote_plus(f"{request.url.split('/', 3)[-1]} {request.text}")))

        def likeness(result: ToolResult) -> tuple[float, int]:
            values = _words(to_text(list(result.args.values())))
            share = sum(word in words for word in values) / (len(values) or 1)
            return share, len(words.intersection(_words(result.name)))

        calls = [(call.name, call.args) for call in asked]
        found = (each for each in self.all if (each.name, self._arguments(each)) in calls)
        return max(found, key=likeness, default=None)

    def _matching(self, request: Request, asked: Sequence[Call]) -> list[ToolResult]:
        """Return the results of calls with the request's name and arguments, used or not."""
        name, given = called(request)
        named = {result: self._arguments(result) for result in self.all if result.name == name}
        if request.is_function_call:
            # A function is given its defaults too. The model's own call tells which are not those.
            known = [obj(call.args) for call in asked if call.name == name]
            fitting = [args for args in known if _fits(args, given)]
            fitting = fitting or [args for args in named.values() if _fits(args, given)]
            if not fitting:
                return []
            given = max(fitting, key=len)
        return [result for result, args in named.items() if _same(args, given)]

    def _arguments(self, result: ToolResult) -> Object:
        return obj(parsed(self._fill(to_text(result.args))))

    def _is_current(self, read: ToolResult) -> bool:
        """Whether the writes of this run are those that came before the read."""
        writes = (each for each in self.all if each.name not in {read.name, *self._read_tools})
        same = (
            each.step == read.step or each.is_used == (each.step < read.step) for each in writes
        )
        return not self._has_other_write and all(same)


def _results_in(interactions: Sequence[Interaction]) -> Iterator[ToolResult]:
    """Yield each call's result: the one that the model was sent, or else the tool's own."""
    own = [each for each in interactions if each.request.is_tool_call]
    for call in Trace(interactions, redact=str).tool_calls:
        text = call.result
        for each in own:
            is_same = (each.request.function_name, each.request.fields) == (call.name, call.args)
            if text is None and is_same and each.response and each.response.body:
                text = as_text(each.response.json())
        if text is not None:
            yield ToolResult(call.name, obj(call.args), text, call.step)


def as_text(result: Any) -> str:
    """Return a result as a model is sent it."""
    return result if isinstance(result, str) else to_text(result)


def called(request: Request) -> tuple[str | None, Object]:
    """Return the tool that a request calls by name, if it does, and the arguments."""
    if request.is_function_call:
        return request.function_name.rpartition(".")[2], request.fields
    if request.method == "POST" and request.fields.get("method") == "tools/call":
        params = obj(request.fields.get("params"))
        return string(params.get("name")), obj(params.get("arguments"))
    return None, {}


def result_response(request: Request, text: str) -> Response:
    """Return a result as the answer to a frozen function's call or to an MCP call."""
    if request.is_function_call:
        headers = (("content-type", f"{RESULT_TYPE}; charset=utf-8"),)
        return Response(200, headers, text.encode(errors="replace"))
    value = parsed(text)
    # Some clients send the model the whole result, or its blocks, as JSON.
    blocks = objs(obj(value).get("content")) or objs(seq(value) or [value])
    result: Object = {"content": [{"type": "text", "text": text}], "isError": False}
    if blocks and all(block.get("type") == "text" and "text" in block for block in blocks):
        result["content"] = blocks
        if "content" in obj(value):
            result |= present(value)
    elif isinstance(value, dict):
        result["structuredContent"] = value
    return _rpc_answer(request, result={**result, "resultType": "complete"})


def session_response(request: Request, tools: Sequence[Object]) -> Response | None:
    """Answer what an MCP client asks before it calls a tool, as a server with these tools."""
    fields = request.fields
    method = string(fields.get("method"))
    if request.method != "POST" or "jsonrpc" not in fields:
        return None
    if method.startswith("notifications/"):
        return Response(202)
    if method == "server/discover":  # The client then shakes hands, which every version can.
        return _rpc_answer(request, error={"code": _NO_SUCH_METHOD, "message": "Method not found"})
    if method == "initialize":
        version = obj(fields.get("params")).get("protocolVersion")
        server = {"capabilities": {"tools": {}}, "serverInfo": {"name": "imported", "version": "1"}}
        return _rpc_answer(request, result={"protocolVersion": version, **server})
    if method == "tools/list":
        listing = {"tools": list(map(_listed, tools)), "resultType": "complete"}
        return _rpc_answer(request, result={**listing, "ttlMs": 0, "cacheScope": "private"})
    if method in ("ping", "logging/setLevel"):
        return _rpc_answer(request, result={})
    return None


def _listed(tool: Object) -> Object:
    schema = tool.get("parameters") or {"type": "object"}
    return present(
        {"name": tool["name"], "description": tool.get("description"), "inputSchema": schema}
    )


def _rpc_answer(request: Request, **outcome: Object) -> Response:
    return json_response({"jsonrpc": "2.0", "id": request.fields.get("id"), **outcome})


def _words(text: str) -> list[str]:
    return _WORD.findall(text.lower())


def _fits(args: Object, given: Object) -> bool:
    """Whether a function was given a call's arguments, one by one or all in one object."""
    nested = {key: item for value in given.values() for key, item in obj(value).items()}
    return all(_same(value, (nested | given).get(name)) for name, value in args.items())


def _same(recorded: Any, given: Any) -> bool:
    """Whether an argument is the model's, allowing for a framework's conversion to its type."""
    if isinstance(given, dict) and (tags := [key for key in given if key.startswith("$")]):
        fields = {key: value for key, value in given.items() if key != tags[0]}
        if isinstance(recorded, dict):  # A model or a dataclass, with its defaults
            return all(_same(value, fields.get(key)) for key, value in recorded.items())
        if tags == ["$decimal"]:
            return _number(recorded) == _number(given["$decimal"])
        return any(_same(recorded, value) for value in given.values())
    if isinstance(recorded, dict) and isinstance(given, dict):
        return all(
            _same(recorded.get(key), given.get(key)) for key in recorded.keys() | given.keys()
        )
    if isinstance(recorded, list) and isinstance(given, list):
        return len(recorded) == len(given) and all(map(_same, recorded, given))
    if type(given) in (int, float):
        return _number(recorded) == _number(given)
    return type(recorded) is type(given) and recorded == given


def _number(value: Any) -> Decimal | None:
    try:
        return Decimal(str(value))
    except InvalidOperation:
        return None
