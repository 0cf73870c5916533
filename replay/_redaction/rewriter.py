"""The walk that applies redaction rules to every part of an interaction.

It finds the text in each kind of body, and puts it back as it was encoded. Whatever needs no change
stays the same object.
"""

import json
import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from functools import partial
from itertools import compress, count
from operator import is_, not_
from typing import Any, NamedTuple, TypeVar

from replay._interaction import bodies, streams, websocket
from replay._interaction.json_body import Json, parse
from replay._interaction.messages import Headers, Interaction, Request, Response
from replay._providers.payloads import rewrap_chunk, unwrap_chunk
from replay._redaction import socket_messages, streamed_text
from replay._redaction.clean_cache import CleanCache
from replay._redaction.scanner import Rules, apply, scan
from replay._regex import Regex

_MAX_MULTIPART_DEPTH = 4
_CONTENT_TYPE = Regex(r"(?im)^content-type:[ \t]*([^\r\n]*)")

_T = TypeVar("_T")

# A body cannot be read without these headers.
_FRAMING = frozenset({"content-type", "content-length", "content-encoding", "transfer-encoding"})
_dump = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=repr).encode


class Place(NamedTuple):
    """Where in an interaction the text stands that the rules are being shown."""

    is_response: bool = False
    # The name of the header that holds the text.
    header: str = ""
    # Whether that header is a request's, or has the name of a credential.
    is_credential_header: bool = False
    # The model request, if the text is in the body of a successful answer to one.
    prompt: Request | None = None


_NOWHERE = Place()


class Rewriter:
    """A set of rules, with a cache of what they changed. Safe for several threads."""

    def __init__(self, rules: Rules, clean: CleanCache | None = None) -> None:
        """`clean` is for rules that report their sightings to it. It outlives `forget`."""
        self._rules = rules
        self._clean = clean
        self.place = _NOWHERE
        self.lock = threading.RLock()
        self._learned = 0  # What the rules knew when the oldest answer below was given.
        # By whether the header is a response's, then by its name and value.
        self._headers: dict[bool, dict[tuple[str, str], tuple[str, str]]] = defaultdict(dict)
        self._names: dict[str, str] = {}
        self._requests: dict[int, tuple[Request, Request]] = {}
        # The requests of a conversation share their history, so each part is scanned only once:
        # by field and whether it is an item of that field's list, then by the part's id.
        self._parts: dict[tuple[str, bool], dict[int, Any]] = defaultdict(dict)
        # Holding each part keeps its id from passing to another object.
        self._sources: list[tuple[dict[int, Any], Any, str]] = []
        self._part_texts: dict[tuple[str, bool, int], tuple[Any, str]] = {}

    def learn(self, interactions: Iterable[Interaction]) -> None:
        """Show the rules the values in `interactions`, and discard the rewritten copies."""
        with self.lock:
            for interaction in interactions:
                self._interaction(interaction)
            self._requests.clear()

    def interactions(self, interactions: Iterable[Interaction]) -> list[Interaction]:
        """Rewrite interactions together, so that a value found in one is replaced in all."""
        return self._until_stable(self._interaction, list(interactions))

    def request(self, request: Request) -> Request:
        """Rewrite one request."""
        return self._until_stable(self._request, [request])[0]

    def response(self, response: Response) -> Response:
        """Rewrite one response."""
        return self._until_stable(self._response, [response])[0]

    def text(self, text: str) -> str:
        """Rewrite plain text."""
        return self._until_stable(self._text, [text])[0]

    def value(self, value: Any) -> Any:
        """Rewrite a value by way of its JSON text."""
        return self._until_stable(self._value, [value])[0]

    def forget(self) -> None:
        """Empty the cache, because the rules now replace values with other texts."""
        self._headers.clear()
        self._names.clear()
        self._parts.clear()
        self._sources.clear()

    def _until_stable(self, rewrite: Callable[[_T], _T], originals: list[_T]) -> list[_T]:
        """Rewrite each item, and again if the rules have learned a new value since."""
        with self.lock:
            results = list(originals)
            knew = [-1] * len(originals)  # How much the rules had learned at each rewrite.
            while stale := [n for n, known in enumerate(knew) if known != self._rules.learned]:
                self._forget_outdated()
                for number in stale:
                    knew[number] = self._learned
                    results[number] = rewrite(originals[number])
                    if number == stale[0]:
                        self._forget_outdated()  # Usually the first item reveals the only key.
            self._requests.clear()
            return results

    def _forget_outdated(self) -> None:
        if self._learned == self._rules.learned:
            return
        self._learned = self._rules.learned
        self._headers.clear()
        self._names.clear()
        self._requests.clear()
        sources, self._sources = self._sources, []
        for source in sources:
            memo, part, text = source
            if self._rules.may_match_seen(text):
                del memo[id(part)]
            else:
                self._sources.append(source)

    def _interaction(self, old: Interaction) -> Interaction:
        request = self._request(old.request)
        response = old.response and self._response(old.response, _prompt_of(old))
        error = old.error
        if error and (message := self._text(error.message)) is not error.message:
            error = replace(error, message=message)
        after = old.after and _old_if_same(old.after, tuple(map(self._request, old.after)))
        same = request is old.request and response is old.response
        if same and error is old.error and after is old.after:
            return old
        return replace(old, request=request, response=response, error=error, after=after)

    def _request(self, old: Request) -> Request:
        if seen := self._requests.get(id(old)):
            return seen[1]
        headers = self._all_headers(old.headers, is_response=False)
        url = self._unless_clean(old.url, self._text, old.url)
        content = old.content
        if isinstance(old.content, Json):
            value = self._shared(old.content.value)
            if value is not old.content.value:
                content = Json(value, old.content.style)
        else:
            content = self._body(old, old.content)
        if content is not old.content:
            headers = _with_length(headers, content)
        same = headers is old.headers and url is old.url and content is old.content
        new = old
        if not same:
            new = Request(old.method, url, headers, content)
        self._requests[id(old)] = old, new
        return new

    def _response(self, old: Response, prompt: Request | None = None) -> Response:
        if not (old.body and old.header("content-encoding")):
            return self._plain_response(old, prompt)
        # A body that was kept compressed, as S3's is, stays so only if nothing in it changes.
        headers, body = bodies.decode_content(old.headers, old.body)
        new = self._plain_response(replace(old, headers=headers, body=body), prompt)
        if new.body is not body:
            return new
        headers = self._all_headers(old.headers, is_response=True)
        if headers is old.headers and new.reason is old.reason:
            return old
        return replace(old, headers=headers, reason=new.reason)

    def _plain_response(self, old: Response, prompt: Request | None) -> Response:
        headers = self._all_headers(old.headers, is_response=True)
        reason = old.reason and self._text(old.reason)
        self.place = Place(is_response=True, prompt=prompt)
        try:
            if websocket.is_conversation(old):
                body = self._conversation(old.body, prompt)
            else:
                body = self._body(old, old.body)
        finally:
            self.place = _NOWHERE
        if body is not old.body:
            headers = _with_length(headers, body)
        if headers is old.headers and reason is old.reason and body is old.body:
            return old
        return replace(old, headers=headers, body=body, reason=reason)

    def _unless_clean(self, key: Hashable, rewrite: Callable[[_T], _T], old: _T) -> _T:
        """Rewrite `old`, unless it is known to be clean. `key` holds all that the rewrite reads."""
        if self._clean is None:
            return rewrite(old)
        if key in self._clean:
            return old
        sightings = self._clean.sightings
        new = rewrite(old)
        self._clean.add(key, sightings)
        return new

    def _body(self, message: Request | Response, old: bytes) -> bytes:
        if not old:
            return old
        key = message.header("content-type"), old
        return self._unless_clean(key, partial(rewrite_body, message, rules=self._rules), old)

    def _conversation(self, body: bytes, handshake: Request | None) -> bytes:
        """Rewrite a WebSocket's messages. The client's are a request's, and a model's prompt."""
        old = websocket.read(body)
        new = old.copy()
        self.place = _NOWHERE
        socket_messages.rewrite_sent(new, self._rules)
        sent = "\n".join(message.text for message in old if message.kind == "send")
        prompt = handshake and replace(handshake, content=sent.encode())
        self.place = Place(is_response=True, prompt=prompt)
        socket_messages.rewrite_received(new, self._rules)
        return body if all(map(is_, old, new)) else websocket.write(new)

    def _all_headers(self, old: Headers, *, is_response: bool) -> Headers:
        known = self._headers[is_response]
        new = tuple([known.get(header) or self._header(*header, is_response) for header in old])
        return old if new == old else new

    def _header(self, name: str, value: str, is_response: bool) -> tuple[str, str]:
        edited = value
        if name not in _FRAMING:
            rewrite = partial(self._header_value, name, is_response)
            edited = self._unless_clean((name, value), rewrite, value)
        self._headers[is_response][name, value] = name, edited
        return name, edited

    def _header_value(self, name: str, is_response: bool, value: str) -> str:
        try:
            self.place = Place(is_response, name, is_credential_header=True)
            named = list(self._rules.in_named(name, value, "header"))
            self.place = Place(is_response, name, bool(named) or not is_response)
            return apply(value, [*named, *scan(value, self._rules, name)])
        finally:
            self.place = _NOWHERE

    def _text(self, text: str) -> str:
        if edits := scan(text, self._rules):
            return apply(text, edits)
        return text

    def _value(self, value: Any) -> Any:
        try:
            text = _dump(value)
        except (TypeError, ValueError, RecursionError):  # Odd keys, or it contains itself.
            text = _dump(repr(value))
        edited = self._text(text)
        if edited is text:
            return value
        return json.loads(edited)

    def _shared(self, value: Any) -> Any:
        if not isinstance(value, dict):
            return self._value(value)
        # In {"name": "DB_PASSWORD", "value": ...}, one field says what another holds.
        if any(name.lower().endswith(("value", "val")) for name in value):
            return self._value(value)
        fields = {}
        for name, old in value.items():
            if isinstance(old, list) and not self._rules.owns_field(name):
                new = _old_if_same(old, self._shared_parts(name, old, listed=True))
            else:
                [new] = self._shared_parts(name, [old], listed=False)
            fields[self._name(name)] = new
        same = list(fields) == list(value) and all(map(is_, fields.values(), value.values()))
        return value if same else fields

    def _name(self, name: str) -> str:
        if name not in self._names:
            self._names[name] = self._text(name)
        return self._names[name]

    def _shared_parts(self, name: str, parts: list[Any], *, listed: bool) -> list[Any]:
        memo = self._parts[name, listed]
        results = list(map(memo.get, map(id, parts)))
        if all(results):
            return results
        for at in list(compress(count(), map(not_, results))):
            part = parts[at]
            if id(part) not in memo:
                text = self._text_of_part(name, part, listed=listed)
                if (edited := self._unless_clean(text, self._text, text)) is text:
                    memo[id(part)] = part
                else:
                    [new] = json.loads(edited).values()
                    memo[id(part)] = new[0] if listed else new
                self._sources.append((memo, part, text))
            results[at] = memo[id(part)]
        return results

    def _text_of_part(self, name: str, part: Any, *, listed: bool) -> str:
        key = name, listed, id(part)
        if key not in self._part_texts:
            self._part_texts[key] = part, _dump({name: [part] if listed else part})
        return self._part_texts[key][1]


def _prompt_of(interaction: Interaction) -> Request | None:
    response = interaction.response
    if interaction.lane == "model" and response and response.status < 400:
        return interaction.request
    return None


def rewrite_body(message: Request | Response, body: bytes, rules: Rules, depth: int = 0) -> bytes:
    """Apply `rules` to a body. Return the very same object if nothing changes."""
    if not body:
        return body
    media_type = message.media_type
    if media_type == streams.AWS_EVENT_STREAM:
        edited = _rewrite_frames(body, rules)
    elif depth < _MAX_MULTIPART_DEPTH and (parts := bodies.read_multipart(message)):
        edited = _rewrite_multipart(body, parts, rules, depth)
    else:
        edited = _rewrite_text(body, _charset_of(body, message.charset), media_type, rules)
    return body if edited == body else edited


def _charset_of(body: bytes, declared: str) -> str:
    """The character set to scan a body in. A byte order mark outranks the header."""
    charset: str = json.detect_encoding(body)
    if charset in ("utf-16", "utf-32"):
        # There is a byte order mark. Naming the order keeps the mark as it is.
        charset += "-le" if body[0] == 0xFF else "-be"
    elif declared in ("utf-16", "utf-32"):
        charset = declared + ("-be" if body[0] == 0 else "-le")
    else:
        charset = declared
    # Binary data can start as wide text does, and a secret in it stands as plain bytes.
    if charset != "utf-8" and bodies.decode_text(body, charset).encode(charset, "replace") == body:
        return charset
    return "utf-8"


def _rewrite_text(body: bytes, charset: str, media_type: str, rules: Rules) -> bytes:
    text = bodies.decode_text(body, charset, "surrogateescape")
    if "\0" in text:
        edited = apply(text, rules.in_binary(text))
    elif media_type == streams.SSE or text.startswith(("data:", "event:")):
        edited = _rewrite_sse(text, rules)
    elif media_type in streams.JSON_LINES:
        edited = "\n".join(streamed_text.rewrite(text.split("\n"), rules))
    elif _holds_fragments(text):
        [edited] = streamed_text.rewrite([text], rules)
    else:
        edited = apply(text, scan(text, rules))
    if edited is text:
        return body
    return edited.encode(charset, "surrogateescape")


def _holds_fragments(text: str) -> bool:
    """Whether one JSON body holds a text in pieces: log probabilities, or Gemini's array."""
    return '"logprob"' in text or (text.startswith("[") and '"candidates"' in text)


def _rewrite_sse(text: str, rules: Rules) -> str:
    events = streams.SseText.split(text)
    edited = {piece: apply(piece, scan(piece, rules)) for piece in dict.fromkeys(events.framing)}
    framing = [edited[piece] for piece in events.framing]
    return replace(events, framing=framing, data=streamed_text.rewrite(events.data, rules)).join()


def _rewrite_multipart(body: bytes, parts: list[bodies.Part], rules: Rules, depth: int) -> bytes:
    pieces: list[bytes] = []
    at = 0
    for part in parts:
        whole = part.head + part.gap + part.content
        start = body.index(whole, at)
        head = _text(part.head)
        pieces += body[at:start], _bytes(apply(head, scan(head, rules))), part.gap
        pieces.append(_rewrite_part(part, head, rules, depth))
        at = start + len(whole)
    return b"".join(pieces) + body[at:]


def _rewrite_part(part: bodies.Part, head: str, rules: Rules, depth: int) -> bytes:
    content = _text(part.content)
    if edits := list(rules.in_named(part.name, content, "query")):
        return _bytes(apply(content, edits))
    declared = _CONTENT_TYPE.compiled.search(head)
    inner = Response(200, (("content-type", declared[1]),) if declared else (), part.content)
    return rewrite_body(inner, part.content, rules, depth + 1)


def _rewrite_frames(body: bytes, rules: Rules) -> bytes:
    pieces = streams.split_frames(body)
    frames = [streams.read_frame(piece) for piece in pieces]
    payloads = [
        frame.payload if frame else piece for frame, piece in zip(frames, pieces, strict=True)
    ]
    wrapped = [unwrap_chunk(parse(payload)) for payload in payloads]
    events = [_text(event or payload) for event, payload in zip(wrapped, payloads, strict=True)]
    for number, edited in enumerate(streamed_text.rewrite(events, rules)):
        if edited == events[number]:
            payload = payloads[number]
        elif wrapped[number]:
            payload = rewrap_chunk(payloads[number], _bytes(edited))
        else:
            payload = _bytes(edited)
        if frame := frames[number]:
            payload = bytes(replace(frame, head=_rewrite_frame_head(frame, rules), payload=payload))
        pieces[number] = payload
    return b"".join(pieces)


def _rewrite_frame_head(frame: streams.Frame, rules: Rules) -> bytes:
    head = frame.head
    for value in frame.headers.values():
        if (edited := apply(value, scan(value, rules))) is not value:
            old = _bytes(value)
            new = _bytes(edited)[:0xFFFF]
            head = head.replace(len(old).to_bytes(4)[2:] + old, len(new).to_bytes(2) + new)
    return head


def _text(data: bytes) -> str:
    return bodies.decode_text(data, errors="surrogateescape")


def _bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def _old_if_same(old: Any, new: Any) -> Any:
    return old if all(map(is_, old, new)) else new


def _with_length(headers: Headers, content: bytes | Json) -> Headers:
    """Correct `content-length`, or drop it for a shared body, which is costly to measure."""
    if isinstance(content, Json):
        return tuple(header for header in headers if header[0] != "content-length")
    return tuple((n, str(len(content)) if n == "content-length" else v) for n, v in headers)
