"""One trace's spans, put together as the traffic and the metadata of its captures."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from http import HTTPStatus
from itertools import takewhile
from typing import Any

from replay._imports.dialects import first_of
from replay._imports.model_calls import ModelCall, kind_of, read_model_call, read_tool_call
from replay._imports.spans import Span, UnreadableError
from replay._interaction.json_body import MessageCache, writer
from replay._interaction.messages import Interaction, Request, Response, Timing
from replay._playback.imported import common_form
from replay._playback.imported.common_form import parsed
from replay._playback.imported.reply_writers import chat_completion, json_response
from replay._providers.base import Call, Message, Result
from replay._providers.fields import Object, obj, seq, string

# The application's own id comes first, since frameworks make a conversation's id up for each run.
_SESSIONS = (
    "session.id",
    "langfuse.session.id",
    "langsmith.metadata.session_id",
    "traceloop.association.properties.session_id",
    "traceloop.association.properties.conversation_id",
    "traceloop.association.properties.thread_id",
    "gen_ai.conversation.id",
    "gcp.vertex.agent.session_id",
)
# How OpenAI's and Anthropic's SDKs word an error, which is all that most spans keep of its status.
_STATUS = re.compile(r"Error code: ([45]\d\d)")
# The name of the span that Google's ADK puts beside those of parallel calls.
_ADK_GROUP = "(merged tools)"
_JSON = (("content-type", "application/json"),)


@dataclass(frozen=True, slots=True)
class ImportedRun:
    """What one capture is made of. Nothing in it is redacted."""

    id: str
    started: float
    interactions: list[Interaction]
    input: Any
    tags: dict[str, str]
    exception: str | None
    # The source and what it kept, in words.
    description: str


def read_trace(spans: Iterable[Span]) -> list[ImportedRun]:
    """Return a run for each session of a trace, or raise `UnreadableError`.

    A trace is refused whole if one of its model calls cannot be read, since a capture without that
    call would pass `assert_not_called` for whatever it called.
    """
    tree = _Tree(spans)
    sessions: dict[str, list[ModelCall]] = {}
    for call in _model_calls(tree):
        sessions.setdefault(tree.session_of(call.span), []).append(call)
    if not sessions:
        raise UnreadableError("it holds no model call")
    return [_run(id, calls, tree) for id, calls in sessions.items()]


class _Tree:
    """A trace's spans, each once and with its log records, in the order in which they began."""

    def __init__(self, spans: Iterable[Span]) -> None:
        self._by_id: dict[str, Span] = {}
        logged: dict[str, list[tuple[str, Object]]] = {}
        for span in spans:
            if span.is_log:
                logged.setdefault(span.id, []).extend(span.events)
            elif span.id not in self._by_id or span.end > self._by_id[span.id].end:
                self._by_id[span.id] = span
        for id in logged.keys() & self._by_id.keys():
            span = self._by_id[id]
            self._by_id[id] = replace(span, events=span.events + logged[id])
        self.spans = sorted(self._by_id.values(), key=lambda span: span.start)
        self.kinds = {span.id: kind_of(span) for span in self.spans}
        self._any_session = _session_in(self.spans)

    def lineage(self, span: Span) -> list[Span]:
        """Return the span, its parent, and so on up."""
        found = {span.id: span}
        while span.parent in self._by_id and span.parent not in found:
            span = self._by_id[span.parent]
            found[span.id] = span
        return list(found.values())

    def session_of(self, span: Span) -> str:
        return _session_in(self.lineage(span)[::-1]) or self._any_session or span.trace

    def reporters(self, span: Span) -> list[Span]:
        """Return a model's span and those around it that report the same call, innermost first."""
        around = takewhile(lambda each: self.kinds[each.id] != "tool", self.lineage(span))
        return [each for each in around if self.kinds[each.id] == "model"]


def _session_in(spans: Sequence[Span]) -> str:
    ids = (span.attributes.get(name) for name in _SESSIONS for span in spans)
    return str(next(filter(None, ids), ""))


def _model_calls(tree: _Tree) -> list[ModelCall]:
    """Return each call once, from the innermost span that kept it, which is nearest the wire."""
    chains = [tree.reporters(span) for span in tree.spans if tree.kinds[span.id] == "model"]
    outer = {span.id for chain in chains for span in chain[1:]}
    read: dict[str, ModelCall] = {}
    refused: list[tuple[Span, UnreadableError]] = []
    for chain in (chain for chain in chains if chain[0].id not in outer):
        try:
            call = _read_innermost(chain)
            read[call.span.id] = call
        except UnreadableError as error:
            refused.append((chain[0], error))
    for span, why in refused:
        id = span.attributes.get("gen_ai.response.id")
        others = (call for call in read.values() if _overlap(call.span, span))
        if not any(call.reply and id and call.reply.id == id for call in others):
            raise UnreadableError(f"its span {span.id} ({span.name}) {why}")
    calls: list[ModelCall] = []
    under_way: list[ModelCall] = []
    for call in sorted(read.values(), key=lambda call: call.span.start):
        under_way = [other for other in under_way if _overlap(other.span, call.span)]
        if not any(_is_same_call(other, call) for other in under_way):
            calls.append(call)
            under_way.append(call)
    return calls


def _read_innermost(chain: Sequence[Span]) -> ModelCall:
    for span in chain[:-1]:
        with suppress(UnreadableError):
            return read_model_call(span)
    return read_model_call(chain[-1])


def _overlap(a: Span, b: Span) -> bool:
    return a.start < b.end and b.start < a.end


def _is_same_call(a: ModelCall, b: ModelCall) -> bool:
    """Whether two spans at one time, neither inside the other, are two reports of one call."""
    if not (a.reply and b.reply) or a.span.scope == b.span.scope:
        return False
    if a.reply.id and b.reply.id:
        return a.reply.id == b.reply.id
    same_reply = (a.reply.text, a.reply.calls) == (b.reply.text, b.reply.calls)
    return same_reply and a.messages[-1].text == b.messages[-1].text


def _run(id: str, calls: list[ModelCall], tree: _Tree) -> ImportedRun:
    calls = _with_whole_histories(calls)
    lineage = tree.lineage(calls[0].span)[::-1]
    root = lineage[0]
    started = calls[0].span.start
    tools = [span for span in tree.spans if tree.kinds[span.id] == "tool"]
    own_tools = [span for span in tools if tree.session_of(span) == id]
    outer = [span for span in lineage if tree.kinds[span.id] == "other"]
    labels = (
        parsed(first_of(span.attributes, "tag.tags", "langfuse.trace.tags")) for span in outer
    )
    return ImportedRun(
        id=id,
        started=started,
        interactions=_interactions(calls, own_tools, started),
        input=_input(root) if outer else None,
        tags={"trace": root.trace} | dict.fromkeys(map(str, seq(next(labels, None))), "true"),
        exception=next(filter(None, map(_exception, outer[:2] or [calls[-1].span])), None),
        description=_describe(calls),
    )


def _input(root: Span) -> Any:
    """Return what the application was given, unless that is only a framework's messages."""
    given = parsed(first_of(root.attributes, "langfuse.trace.input", "input.value"))
    if isinstance(given, list) or obj(given).keys() & {"messages", "args", "kwargs"}:
        return None
    if root.source == "LangSmith" and len(obj(given)) == 1:  # A function's one argument
        return next(iter(given.values()))
    return given


def _exception(span: Span) -> str | None:
    if span.error is None:
        return None
    for name, fields in span.events:
        if name == "exception":
            return f"{fields.get('exception.type')}: {fields.get('exception.message')}"
    return span.error or string(span.attributes.get("error.type")) or "an error"


def _describe(calls: Sequence[ModelCall]) -> str:
    kept = ["messages"]
    if any(call.model for call in calls):
        kept.append("model")
    if any(call.tools is not None for call in calls):
        kept.append("tools")
    kept += sorted({name for call in calls for name in call.parameters})
    return f"from {calls[0].span.source}, so it matches only on what that kept: {', '.join(kept)}"


def _with_whole_histories(calls: Sequence[ModelCall]) -> list[ModelCall]:
    """Write out each history that the provider kept, so that results follow their calls."""
    whole: list[ModelCall] = []
    for call in calls:
        system = list(takewhile(lambda message: message.role == "system", call.messages))
        news = call.messages[len(system) :]
        at = _continued(call, news[0].results, whole)
        if at is not None:
            whole[at] = earlier = _with_call_ids(whole[at], news)
            assert earlier.reply
            history = [each for each in earlier.messages if not system or each.role != "system"]
            said = Message("assistant", earlier.reply.text or "", earlier.reply.calls)
            call = replace(call, messages=[*system, *history, said, *news])
        whole.append(call)
    return whole


def _continued(call: ModelCall, opening: Sequence[Result], earlier: list[ModelCall]) -> int | None:
    """Return the place of the call whose history this one goes on from without repeating it."""
    if not call.continues and not opening:
        return None
    replies = [(at, each.reply) for at, each in enumerate(earlier) if each.reply][::-1]
    answered = {result.id for result in opening} - {None}
    for at, reply in replies:
        if reply.id == call.continues or answered & {made.id for made in reply.calls}:
            return at
    return next((at for at, reply in replies if opening and reply.calls), None)


def _with_call_ids(call: ModelCall, news: Sequence[Message]) -> ModelCall:
    """OpenLLMetry gives a Responses call its item's id, where the result has the call's own."""
    assert call.reply
    ids = [result.id for message in news for result in message.results]
    made = call.reply.calls
    if len(ids) != len(made) or any(each.id in ids for each in made):
        return call
    renamed = tuple(replace(each, id=id) for each, id in zip(made, ids, strict=True))
    return replace(call, reply=replace(call.reply, calls=renamed))


def _interactions(
    calls: Sequence[ModelCall], tools: Sequence[Span], started: float
) -> list[Interaction]:
    cache = MessageCache()
    timed = []
    for call in calls:
        request = Request("POST", common_form.URL, _JSON, cache.read(writer("")(_request(call))))
        timed.append((call.span, Interaction(request, _response(call), lane="model")))
    for span, made in _unseen_tool_calls(calls, tools):
        request = Request.for_tool(made.name, writer("")(obj(made.args)))
        response = Response(HTTPStatus.NO_CONTENT.value)  # `null` would be a result.
        if made.result is not None:
            response = json_response(parsed(made.result))
        timed.append((span, Interaction(request, response)))
    timed.sort(key=lambda pair: pair[0].start)
    return [replace(each, timing=_timing(span, started)) for span, each in timed]


def _unseen_tool_calls(
    calls: Sequence[ModelCall], tools: Sequence[Span]
) -> Iterator[tuple[Span, Call]]:
    """Yield the tools' spans that say more than the messages do.

    Those hold a call that no reply names, as when a model writes code, or a result never sent on.
    """
    asked = [(call.span, made) for call in calls if call.reply for made in call.reply.calls]
    names = {made.name for _, made in asked}
    last_start = calls[-1].span.start
    sent = {result.id for call in calls for each in call.messages for result in each.results}
    unanswered = [
        made
        for span, made in asked
        if span.start == last_start or (made.id and made.id not in sent)
    ]
    for span in tools:
        reported = read_tool_call(span)
        if reported.name not in names and reported.name != _ADK_GROUP:
            yield span, reported
        elif reported.result is not None:
            for made in unanswered:
                if _is_report_of(made, reported):
                    unanswered.remove(made)
                    yield span, replace(made, result=reported.result)
                    break


def _is_report_of(made: Call, reported: Call) -> bool:
    if made.id and reported.id:
        return made.id == reported.id
    return (made.name, made.args) == (reported.name, reported.args)


def _timing(span: Span, started: float) -> Timing:
    seconds = (span.start - started, span.end - span.start)
    return Timing(*(max(round(each * 1000), 0) for each in seconds))


def _request(call: ModelCall) -> Object:
    body: Object = {}
    if call.model:
        body["model"] = call.model
    body["messages"] = list(common_form.chat_messages(call.messages))
    if call.tools is not None:
        body["tools"] = call.tools
    return body | call.parameters


def _response(call: ModelCall) -> Response:
    if call.reply:
        return json_response(chat_completion(call.reply, call.model))
    message = _exception(call.span) or ""
    status = 500
    if found := _STATUS.search(message):
        status = int(found[1])
    return json_response({"error": {"message": message, "type": "api_error"}}, status)
