"""Whether a take says anything that its cassette does not, and so whether to write the file."""

import json
import re
from base64 import b64decode
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from replay._interaction import bodies, streams, urls
from replay._interaction.json_body import NOT_JSON, Json, MessageCache, PartTexts, parse
from replay._interaction.messages import ALWAYS_MATCHED, Failure, Interaction, Request, Response

# The colon is escaped where a URL is the value of a query or form field.
_PORT = re.compile(r"(localhost|127(?:\.\d{1,3}){3}|\[::1\])(?::|%3[Aa])(\d+)")
# Clients quote ports in their own ways, and the addresses of their objects.
_IN_ERRORS = re.compile(r"0x[0-9a-fA-F]+|(?<=port=)\d+|(?<=', )\d+")

_OWN_FIELDS = frozenset(
    {"id", "created", "created_at", "completed_at", "obfuscation"}  # OpenAI, Anthropic
    | {"responseId", "createTime"}  # Gemini
    | {"timings", "time_info"}  # llama.cpp, Cerebras
    | {"total_duration", "load_duration", "prompt_eval_duration", "eval_duration"}  # Ollama
    | {"metrics", "amazon-bedrock-invocationMetrics", "p"}  # Bedrock; "p" is random padding.
)

_encode = json.JSONEncoder(ensure_ascii=False, sort_keys=True, check_circular=False).encode


def same_traffic(
    a: Sequence[Interaction], b: Sequence[Interaction], match_headers: Collection[str] = ()
) -> bool:
    """Equal but for what differs on every recording and that no match depends on."""
    # As in matching, a port that no request went to is content, such as a database's in a prompt.
    addresses = (urls.split(each.request.url) for each in (*a, *b))
    ports = {url.port for url in addresses if urls.is_loopback(url.host)}
    essence = _Essence(match_headers, ports)
    return len(a) == len(b) and all(
        essence.of(ours) == essence.of(theirs) for ours, theirs in zip(a, b, strict=True)
    )


class _Essence:
    """Reduces an interaction to what counts, visiting each part of a shared history once."""

    def __init__(self, match_headers: Collection[str], ports: Collection[str]) -> None:
        self._ports = ports
        self._matched = ALWAYS_MATCHED.union(name.lower() for name in match_headers)
        self._histories = MessageCache()
        self._parts = PartTexts(lambda part: self._without_ports(_encode(part)))
        self._writes: dict[int, object] = {}

    def of(self, interaction: Interaction) -> object:
        is_model, response = interaction.lane == "model", interaction.response
        return (
            interaction.lane,
            interaction.spare,
            self._request(interaction.request, is_model),
            response and self._response(response, is_model),
            interaction.error and self._error(interaction.error),
            interaction.after and [self._write(write) for write in interaction.after],
        )

    def _write(self, request: Request) -> object:
        if id(request) not in self._writes:
            self._writes[id(request)] = self._request(request, False)
        return self._writes[id(request)]

    def _request(self, request: Request, is_model: bool) -> object:
        head = (
            request.method,
            self._without_ports(request.url),
            self._headers(request, self._matched),
        )
        content = request.content
        if is_model and isinstance(content, bytes):
            content = self._histories.read(content)
        if is_model and isinstance(content, Json) and isinstance(content.value, dict):
            return head, self._parts.of(content.value)
        return head, self._body(request)

    def _without_ports(self, text: str) -> str:
        return _PORT.sub(lambda found: found[1] if found[2] in self._ports else found[0], text)

    def _headers(self, message: Request | Response, only: Collection[str] | None = None) -> object:
        mark = (bodies.boundary(message) or b"").decode("latin-1")
        kept = [
            (
                name,
                self._without_ports(value.replace(mark, "") if name == "content-type" else value),
            )
            for name, value in message.headers
            if only is None or name in only
        ]
        return sorted(kept, key=lambda header: header[0])

    def _body(self, message: Request | Response) -> list[str]:
        body = self._without_ports(message.body.decode("latin-1"))
        mark = bodies.boundary(message)
        return body.split("--" + mark.decode("latin-1")) if mark else [body]

    def _error(self, error: Failure) -> object:
        return error.kind, error.name, _IN_ERRORS.sub("", self._without_ports(error.message))

    def _response(self, response: Response, is_model: bool) -> object:
        body = self._model_body(response) if is_model else self._body(response)
        return response.status, response.phrase, response.abandoned, self._headers(response), body

    def _model_body(self, response: Response) -> Iterable[object]:
        if response.media_type == streams.AWS_EVENT_STREAM:
            return [self._frame(piece) for piece in streams.split_stream(response)]
        if response.media_type == streams.SSE:
            lines = (line.partition(b"data:") for line in response.body.splitlines())
            return [(before, field, self._payload(data)) for before, field, data in lines]
        return [self._payload(piece) for piece in streams.split_stream(response)]

    def _frame(self, piece: bytes) -> object:
        if (frame := streams.read_frame(piece)) is None:
            return piece
        match parse(frame.payload):
            case {"bytes": str(wrapped)}:  # InvokeModel wraps the model's own event.
                try:
                    return frame.head, self._payload(b64decode(wrapped, validate=True))
                except ValueError:
                    return piece
        return frame.head, self._payload(frame.payload)

    def _payload(self, data: bytes) -> object:
        if not data or (value := parse(data)) is NOT_JSON:
            return self._without_ports(data.decode("latin-1"))
        # Without alt=sse, Gemini streams one JSON array.
        value = list(map(_anonymous, value)) if isinstance(value, list) else _anonymous(value)
        return self._without_ports(json.dumps(value))


def _anonymous(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return {
        # Anthropic's and the Responses API's events hold the response one level down.
        name: _anonymous(item) if name in ("message", "response") else item
        for name, item in value.items()
        if name not in _OWN_FIELDS
    }
