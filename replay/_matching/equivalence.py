"""Whether a take says anything that its cassette does not, and so whether to write the file."""

import json
from collections.abc import Collection, Iterable, Sequence

from replay._interaction import bodies, streams
from replay._interaction.json_body import NOT_JSON, Json, MessageCache, PartTextCache, parse
from replay._interaction.messages import Failure, Interaction, Request, Response
from replay._matching.normalize import DEEPEST_MULTIPART, Normalizer, loopback_ports, without_ports
from replay._providers.conventions import without_reply_metadata
from replay._providers.payloads import unwrap_chunk
from replay._regex import Regex
from replay._settings import Settings

# Clients quote ports in their own ways, and the addresses of their objects.
_IN_ERRORS = Regex(r"0x[0-9a-fA-F]+|(?<=port=)\d+|(?<=', )\d+")
# A caller that needs more of a replay's patience than this might one day need all of it.
_SAFE_SHARE = 0.75

_encode = json.JSONEncoder(ensure_ascii=False, sort_keys=True, check_circular=False).encode


def same_traffic(
    a: Sequence[Interaction], b: Sequence[Interaction], match_headers: Collection[str] = ()
) -> bool:
    """Whether two recordings are equal, but for values that no match depends on and that vary."""
    settings = Settings(match_headers=tuple(name.lower() for name in match_headers))
    reducer = _Reducer(Normalizer(settings), loopback_ports((*a, *b)))
    return len(a) == len(b) and all(
        reducer.reduce(old) == reducer.reduce(new) for old, new in zip(a, b, strict=True)
    )


def replays_cancellations(old: Sequence[Interaction], new: Sequence[Interaction]) -> bool:
    """Whether a replay of `old` would let its caller cancel as in `new`, the same traffic."""
    for before, after in zip(old, new, strict=True):
        if (stored := before.cancellation) and (seen := after.cancellation):
            is_late = seen.waited_ms / 1000 > stored.patience * _SAFE_SHARE
            if is_late or (seen.lost_to and not stored.lost_to):
                return False
    return True


class _Reducer:
    """Reduces an interaction to what counts, visiting each part of a shared history once."""

    def __init__(self, normalizer: Normalizer, ports: Collection[str]) -> None:
        self._ports = ports
        self._normalizer = normalizer
        self._messages = MessageCache()
        self._parts = PartTextCache(lambda part: self._without_ports(_encode(part)))
        self._writes: dict[int, object] = {}

    def reduce(self, interaction: Interaction) -> object:
        is_model = interaction.lane == "model"
        response = interaction.response
        return (
            interaction.lane,
            interaction.spare,
            interaction.aside,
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
            self._headers(request, self._normalizer.headers(request).items()),
        )
        content = request.content
        if is_model and isinstance(content, bytes):
            content = self._messages.read(content)
        if is_model and isinstance(content, Json) and isinstance(content.value, dict):
            return head, self._parts.of(content.value)
        return head, self._body(request)

    def _without_ports(self, text: str) -> str:
        return without_ports(text, self._ports, is_encoded=True)

    def _headers(self, message: Request | Response, headers: Iterable[tuple[str, str]]) -> object:
        boundary = (bodies.boundary(message) or b"").decode("latin-1")
        kept = []
        for name, value in headers:
            if name == "content-type":
                value = value.replace(boundary, "")
            kept.append((name, self._without_ports(value)))
        return sorted(kept, key=lambda header: header[0])

    def _part(self, part: bodies.Part, depth: int) -> object:
        mark = part.inner_boundary()
        if mark and depth < DEEPEST_MULTIPART and (inner := part.inner_parts()) is not None:
            return part.head.replace(mark, b""), [self._part(each, depth + 1) for each in inner]
        return self._without_ports(
            bodies.decode_text(part.head + part.gap + part.content, "latin-1")
        )

    def _body(self, message: Request | Response) -> Sequence[object]:
        if (parts := bodies.read_multipart(message)) is not None:
            return [self._part(part, 0) for part in parts]
        body = self._without_ports(bodies.decode_text(message.body, "latin-1"))
        boundary = bodies.boundary(message)
        if not boundary:
            return [body]
        return body.split("--" + boundary.decode("latin-1"))

    def _error(self, error: Failure) -> object:
        return (
            error.kind,
            error.name,
            _IN_ERRORS.compiled.sub("", self._without_ports(error.message)),
        )

    def _response(self, response: Response, is_model: bool) -> object:
        body = self._model_body(response) if is_model else self._body(response)
        return (
            response.status,
            response.phrase,
            response.abandoned,
            self._headers(response, response.headers),
            body,
        )

    def _model_body(self, response: Response) -> Iterable[object]:
        if response.media_type == streams.AWS_EVENT_STREAM:
            return [self._frame(piece) for piece in streams.split_stream(response)]
        if response.media_type == streams.SSE:
            events = streams.SseText.split(bodies.decode_text(response.body, "latin-1"))
            framing = [piece.encode("latin-1").splitlines() for piece in events.framing]
            return framing, [self._payload(data.encode("latin-1")) for data in events.data]
        return [self._payload(piece) for piece in streams.split_stream(response)]

    def _frame(self, piece: bytes) -> object:
        if (frame := streams.read_frame(piece)) is None:
            return piece
        return frame.head, self._payload(unwrap_chunk(parse(frame.payload)) or frame.payload)

    def _payload(self, data: bytes) -> object:
        if not data or (value := parse(data)) is NOT_JSON:
            return self._without_ports(bodies.decode_text(data, "latin-1"))
        return self._without_ports(json.dumps(without_reply_metadata(value)))
