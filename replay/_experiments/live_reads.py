"""Sending a replayed run's reads to the real backend, and comparing what comes back.

Nothing is sent but what `reads` counts as a read. The agent holds only what the cassette gave it,
so a token from a replayed response is a stand-in. It becomes real if the request for it is a read
too, whose live response then has the real token in the same place.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal

from replay._adapters import upstream
from replay._cassette.cassette import Cassette
from replay._diff.endpoints import endpoint_name, is_id, request_name
from replay._diff.shapes import ShapeChange, compare_shapes
from replay._engine.handler import RecordingTap
from replay._interaction import bodies, streams, urls
from replay._interaction.json_body import NOT_JSON, parse
from replay._interaction.messages import Headers, Interaction, Request, Response
from replay._matching import classify, mcp
from replay._matching.classify import DUMMY_KEY, SAFE_METHODS, Reads
from replay._playback.player import Decision, Replay, UseStub
from replay._redaction.placeholders import PLACEHOLDER, Substitution, split_spelling
from replay._redaction.rewriter import Rewriter
from replay._redaction.scanner import MARKER
from replay._settings import Settings

Verdict = Literal["drift", "no answer", "not checked", "same"]

_READ_SECONDS = 30
# What a backend answers for something that an earlier write would have made.
_ABSENT = (404, 409, 410)
_REFUSED = (401, 403, 407)
_PREFIX = re.compile(r"api|rest|v\d[\w.]*|", re.IGNORECASE)
_ID_FIELD = re.compile(r"(id|key|token|ref|reference|number|code|slug|name|sku)s?$", re.IGNORECASE)
_SESSION = "mcp-session-id"


@dataclass(slots=True)
class Check:
    """What became of one read."""

    endpoint: str
    verdict: Verdict = "not checked"
    # What has drifted, or why the read was not checked.
    reasons: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


class LiveReads:
    """The checks of one run, whose `Variation.vary` is `vary`."""

    def __init__(self, cassette: Cassette, settings: Settings) -> None:
        self.checks: list[Check] = []
        self._reads = Reads(settings.reads, urls.Hosts(settings.hosts))
        self._personal = cassette.origin.stand_ins
        self._replayed: list[Interaction] = []
        self._writes: list[_Write] = []
        self._real = _RealValues()

    def vary(self, decision: Decision) -> Decision:
        """Have a replayed read sent as well, and remember each write that was not."""
        if isinstance(decision, UseStub) and not self._is_read(decision.request):
            self._writes.append(_Write.of(Interaction(decision.request)))
        if not isinstance(decision, Replay) or decision.interaction.lane != "world":
            return decision
        replayed = decision.interaction
        request = replayed.request
        kind = classify.background_kind(request)
        if kind not in (None, "token"):
            return decision
        self._replayed.append(replayed)
        if not self._is_read(request):
            if kind is None:
                self._writes.append(_Write.of(replayed))
            return decision
        check = Check(endpoint_name(request))
        self.checks.append(check)
        send = partial(self._send, replayed, tuple(self._writes), check)
        return replace(decision, meanwhile=send)

    def _is_read(self, request: Request) -> bool:
        override = request.header("x-http-method-override") or "GET"
        if request.method in SAFE_METHODS and override.upper() not in SAFE_METHODS:
            return False
        return self._reads.includes(request)

    def _send(
        self, replayed: Interaction, writes: tuple["_Write", ...], check: Check
    ) -> Interaction | None:
        request = self._real.put_into(replayed.request, self._issuers(MARKER))
        recorded = replayed.response
        if recorded is None:
            check.reasons.append("the recording has no response to compare")
            return None
        if obstacle := self._obstacle(request, writes):
            check.reasons.append(obstacle)
            return None
        tap = _Tap(request, wants_body=_json_of(request, recorded) is not NOT_JSON)
        with suppress(_HeardEnough):
            upstream.send(request, tap, read_seconds=_READ_SECONDS)
        sent = tap.interaction()
        if sent.error or sent.response is None:
            check.verdict = "no answer"
            kind = sent.error.kind if sent.error else "broken"
            check.reasons.append(f"the backend gave no answer ({kind.replace('_', ' ')})")
        elif writes and sent.response.status in _ABSENT and sent.response.status != recorded.status:
            check.reasons.append(
                f"it got status {sent.response.status}, and may depend on {writes[-1].name}, "
                "which was not sent"
            )
        else:
            self._real.learn(request, recorded, sent.response)
            _judge(check, list(_differences(request, recorded, sent.response)), writes)
        return sent

    def _obstacle(self, request: Request, writes: tuple["_Write", ...]) -> str | None:
        """Say why a read must not be sent, or would prove nothing."""
        if request.is_function_call:
            return "it is a frozen function, which a replay does not run"
        if request.url.startswith(mcp.STDIO):
            return "its server speaks over stdio, and a replay does not start it"
        text = _text_of(request)
        if DUMMY_KEY in text:
            return "its key is a placeholder, since the real one is not set"
        if MARKER in text or PLACEHOLDER.compiled.search(text):
            return self._lacks_secret(text)
        if any(stand_in in text for stand_in in self._personal):
            return "it holds a stand-in for personal data, which the backend does not know"
        for write in writes:
            if write.bears_on(request):
                return f"it depends on {write.name}, which was not sent"
        return None

    def _lacks_secret(self, text: str) -> str:
        found = PLACEHOLDER.compiled.search(text)
        issuers = self._issuers(split_spelling(found[0])[0] if found else MARKER)
        if not issuers:
            return "it holds a stand-in for a secret, which the backend does not know"
        issuer = issuers[0].request
        lead = f"its credential comes from {request_name(issuer)}"
        if self._is_read(issuer):
            return f"{lead}, and the real one could not be had from there"
        pattern = f"{issuer.method} {urls.split(issuer.url).path}"
        return f'{lead}, which was not sent. If that changes nothing, add "{pattern}" to reads'

    def _issuers(self, stand_in: str) -> list[Interaction]:
        """Return the replayed interactions whose responses gave the agent this stand-in."""
        answered = ((each, each.response) for each in self._replayed if each.response)
        return [
            each
            for each, response in answered
            if stand_in in response.text or stand_in in _cookies(response).values()
        ]


@dataclass(frozen=True, slots=True)
class _Write:
    """A write that was not sent: the resource that it goes to, and the ids that it names."""

    name: str
    resource: tuple[str, str]
    ids: frozenset[str]

    @classmethod
    def of(cls, write: Interaction) -> "_Write":
        request = write.request
        ids = set(filter(is_id, urls.split(request.url).path.split("/")))
        ids.update(_ids_in(bodies.read_fields(request)[1]))
        if response := write.response:
            ids.update(_ids_in(parse(response.body)))
            if location := response.header("location"):
                ids.add(urls.split(location).path.rstrip("/").rpartition("/")[2])
        return cls(request_name(request), _resource(request), frozenset(ids - {""}))

    def bears_on(self, read: Request) -> bool:
        """Whether the read is of the same resource, or holds one of the write's ids."""
        url = urls.split(read.url)
        values = {*url.path.split("/"), *(read.header("authorization") or "").split()}
        for fields in (bodies.read_query(url.query), bodies.read_fields(read)[1]):
            values.update(str(value) for _, value in _leaves(fields))
        return _resource(read) == self.resource or not self.ids.isdisjoint(values)


class _RealValues:
    """What the real backend has given in the places where the recordings hold stand-ins."""

    def __init__(self) -> None:
        self._by_stand_in: dict[str, str] = {}
        # By host. A cookie, a session and a token of format 1 have no stand-in of their own.
        self._cookies: dict[tuple[str, str], str] = {}
        self._sessions: dict[tuple[str, str], str] = {}
        self._only_token: str | None = None

    def learn(self, request: Request, recorded: Response, live: Response) -> None:
        host = urls.split(request.url).host
        self._cookies |= {(host, name): value for name, value in _cookies(live).items()}
        old_session = recorded.header(_SESSION)
        if old_session and (session := live.header(_SESSION)):
            self._sessions[host, old_session] = session
        real = dict(_leaves([parse(live.body), dict(live.headers)]))
        for path, value in _leaves([parse(recorded.body), dict(recorded.headers)]):
            if not isinstance(value, str) or not isinstance(real.get(path), str):
                continue
            if PLACEHOLDER.compiled.fullmatch(value):
                self._by_stand_in[value] = real[path]
            elif value == MARKER and path[-1] == "access_token":
                self._only_token = real[path]

    def put_into(self, request: Request, issuers: list[Interaction]) -> Request:
        """Fill in the request. `issuers` are the interactions that have handed out a secret."""
        host = urls.split(request.url).host
        headers = []
        for name, value in request.headers:
            if name == "cookie":
                value = "; ".join(self._cookie(host, pair.strip()) for pair in value.split(";"))
            elif name == _SESSION:
                value = self._sessions.get((host, value), value)
            elif value == f"Bearer {MARKER}" and self._only_token and len(issuers) == 1:
                value = f"Bearer {self._only_token}"  # With two, it might go to the wrong host.
            headers.append((name, value))
        request = replace(request, headers=tuple(headers))
        if not self._by_stand_in:
            return request
        return Rewriter(Substitution(for_placeholder=self._by_stand_in.get)).request(request)

    def _cookie(self, host: str, pair: str) -> str:
        name = pair.partition("=")[0]
        if MARKER in pair and (host, name) in self._cookies:
            return f"{name}={self._cookies[host, name]}"
        return pair


class _HeardEnough(Exception):
    """The rest of the response is not compared, and may be a large download or have no end."""


class _Tap(RecordingTap):
    """A tap that ends the exchange at its head, unless a body of JSON is to be compared."""

    def __init__(self, request: Request, *, wants_body: bool) -> None:
        super().__init__(request, "world")
        self._wants_body = wants_body

    def head(self, status: int, headers: Headers, reason: str) -> None:
        super().head(status, headers, reason)
        is_stream = Response(status, headers).media_type in streams.STREAMS
        if not self._wants_body or (is_stream and "jsonrpc" not in self.request.fields):
            raise _HeardEnough


def _differences(request: Request, recorded: Response, live: Response) -> Iterator[ShapeChange]:
    if live.status != recorded.status:
        text = f"the status was {recorded.status}, and is now {live.status}"
        if live.status in _REFUSED:
            text += " (are the agent's real credentials set?)"
        yield ShapeChange(text, is_drift=True)
        return
    old = _json_of(request, recorded)
    new = _json_of(request, live)
    if old is not NOT_JSON and _reports_error(new) and not _reports_error(old):
        yield ShapeChange("the body now reports an error", is_drift=True)
    elif old is not NOT_JSON and new is not NOT_JSON:
        yield from compare_shapes(old, new)
    elif old is not NOT_JSON:
        yield ShapeChange("the body is no longer JSON", is_drift=True)
    elif recorded.media_type != live.media_type:
        types = [response.media_type or "not given" for response in (recorded, live)]
        yield ShapeChange(f"the content type was {types[0]}, and is now {types[1]}", is_drift=True)
    elif recorded.body:
        yield ShapeChange("only its status and content type were compared", is_drift=False)


def _reports_error(body: Any) -> bool:
    """Whether a body says that it failed, as those of GraphQL and MCP do under status 200."""
    if not isinstance(body, dict):
        return False
    result = body.get("result")
    is_tool_error = isinstance(result, dict) and result.get("isError")
    return bool(is_tool_error or body.get("error") or body.get("errors"))


def _judge(check: Check, changes: list[ShapeChange], writes: tuple[_Write, ...]) -> None:
    check.reasons = [change.text for change in changes if change.is_drift]
    check.notes = [change.text for change in changes if not change.is_drift]
    check.verdict = "drift" if check.reasons else "same"
    if check.reasons and writes:
        check.notes.append(f"it was recorded after {writes[-1].name}, which was not sent")


def _json_of(request: Request, response: Response) -> Any:
    """Return a response's JSON, or `NOT_JSON`. For MCP that is the answer, with its texts read."""
    if "jsonrpc" not in request.fields:
        return parse(response.text)
    messages = [each for each in mcp.messages_in(response) if isinstance(each, dict)]
    answers = [message for message in messages if "method" not in message]
    if not answers:
        return NOT_JSON
    match answers[-1]:
        case {"result": {"content": [{"text": str(text)} as part]} as result}:
            if isinstance(value := parse(text), dict | list):
                return {"result": {**result, "content": [{**part, "text": value}]}}
            return {"result": result}
    return {key: value for key, value in answers[-1].items() if key in ("result", "error")}


def _text_of(request: Request) -> str:
    url = urls.split(request.url)
    query = [str(value) for _, value in _leaves(bodies.read_query(url.query))]
    headers = [value for _, value in request.headers]
    return " ".join([request.url, url.path, *query, *headers, request.text])


def _cookies(response: Response) -> dict[str, str]:
    values = (value for name, value in response.headers if name == "set-cookie")
    pairs = (value.partition(";")[0].partition("=") for value in values)
    return {name.strip(): value.strip() for name, _, value in pairs}


def _resource(request: Request) -> tuple[str, str]:
    """Return the host and the first segment that names something: `orders` in /api/v2/orders/7."""
    url = urls.split(request.url)
    names = (segment for segment in url.path.split("/") if not _PREFIX.fullmatch(segment))
    return url.host, next(names, "")


def _ids_in(value: Any) -> Iterator[str]:
    for path, leaf in _leaves(value):
        if type(leaf) not in (str, int):
            continue
        is_named_so = bool(path) and _ID_FIELD.search(str(path[-1]))
        if is_named_so or (isinstance(leaf, str) and is_id(leaf)):
            yield str(leaf).rpartition("/")[2]


def _leaves(value: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Any]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _leaves(item, (*path, key))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _leaves(item, (*path, index))
    else:
        yield path, value
