"""What the messages of the models' WebSocket protocols mean for matching.

The protocols are OpenAI's Realtime, Responses over WebSocket, and Gemini Live. Gemini takes each
name in either spelling, and its SDK uses both.
"""

from collections.abc import Iterable
from itertools import islice
from typing import Any, Literal

from replay._interaction import urls
from replay._interaction.messages import Request
from replay._interaction.websocket import Message
from replay._providers.fields import Object, obj, objs, string
from replay._regex import Regex

Protocol = Literal["realtime", "responses", "gemini"]

# A client sends from several tasks, so the order of its messages counts only in part.
#
# audio      a piece of the microphone's stream
# result     a tool's result
# reaction   what the client sends on hearing something: a request for a reply, an interruption
# aside      the tracing settings, which openai-agents sends whenever it has read the greeting
Role = Literal["plain", "audio", "result", "reaction", "aside"]

_REALTIME_PATH = Regex(r"/realtime(?:/translations)?/?$")
_REALTIME_QUERY = Regex(r"(?:^|&)(?:model|deployment|call_id|intent)=")
_RESPONSES_PATH = Regex(r"/(?:v1|openai)/responses/?$")
_GEMINI_PATH = Regex(r"/ws/google\.[\w.]+[./]BidiGenerateContent(?:Constrained)?$")
PATHS = "|".join(path.source for path in (_REALTIME_PATH, _RESPONSES_PATH, _GEMINI_PATH))

_MESSAGES_TO_GUESS_FROM = 20
_HAS_ROLE = Regex(
    r'_output"|"tool_?[rR]esponse"|"tracing"|"response\.c|"conversation\.item\.[tr]|_buffer\.clear'
)
_REACTIONS = frozenset(
    {"response.create", "response.cancel", "output_audio_buffer.clear"}
    | {"conversation.item.truncate", "conversation.item.retrieve"}
)
# What a server says before the model has said anything.
_ACKNOWLEDGEMENT = Regex(
    r"(?:transcription_)?session\.\w+|conversation\.[\w.]+|input_audio_buffer\.\w+"
    r"|rate_limits\.updated|setupComplete|sessionResumptionUpdate"
)


def protocol_of(request: Request) -> Protocol | None:
    """Return the model's protocol that a handshake opens. A shop's own `/realtime` is none."""
    if not request.is_websocket:
        return None
    url = urls.split(request.url)
    if _GEMINI_PATH.compiled.search(url.path):
        return "gemini"
    is_at_openai = f".{url.host}".endswith(".api.openai.com")
    has_key = request.header("authorization") or request.header("api-key")
    is_versioned = has_key and url.path.endswith("/v1/realtime")
    names_model = _REALTIME_QUERY.compiled.search(url.query)
    if _REALTIME_PATH.compiled.search(url.path) and (is_at_openai or is_versioned or names_model):
        return "realtime"
    if _RESPONSES_PATH.compiled.search(url.path) and (is_at_openai or has_key):
        return "responses"
    return None


def guess_protocol(messages: Iterable[Message]) -> Protocol | None:
    """Return the model's protocol that a socket at an unknown address speaks."""
    for message in islice(messages, _MESSAGES_TO_GUESS_FROM):
        fields = message.fields
        kind = string(fields.get("type"))
        if kind == "response.create" and "model" in fields:
            return "responses"
        if kind in ("conversation.item.create", "input_audio_buffer.append", "response.create"):
            return "realtime"
        if "model" in obj(fields.get("setup")):
            return "gemini"
    return None


def field(fields: Object, name: str) -> Any:
    """Return a field of Gemini's, given its name in snake case."""
    first, *rest = name.split("_")
    return fields.get(name, fields.get(first + "".join(map(str.title, rest))))


def event_type(message: Message) -> str:
    """Return the `type` of a message, or else its first field, as Gemini's have no type."""
    fields = message.fields
    return string(fields.get("type")) or next(iter(fields), "")


def role_of(message: Message) -> Role:
    """Return the role of one of the client's messages."""
    if message.is_audio_chunk:
        return "audio"
    if not _HAS_ROLE.compiled.search(message.text):
        return "plain"
    fields = message.fields
    kind = string(fields.get("type"))
    is_output = obj(fields.get("item")).get("type") == "function_call_output"
    if is_output or field(fields, "tool_response"):
        return "result"
    if kind in _REACTIONS and "input" not in fields:
        return "reaction"
    session = obj(fields.get("session"))
    if "tracing" in session and session.keys() <= {"type", "model", "tracing"}:
        return "aside"
    return "plain"


def asks_for_reply(message: Message) -> bool:
    """Whether a message asks the model to reply, and says nothing else."""
    fields = message.fields
    return fields.get("type") == "response.create" and fields.keys() <= {"type", "event_id"}


def is_acknowledgement(message: Message) -> bool:
    """Whether a server's message holds nothing that the model wrote."""
    return bool(_ACKNOWLEDGEMENT.compiled.fullmatch(event_type(message)))


def without_chance(fields: Object) -> Object:
    """Return a client's message without its playback position, and its results in one order."""
    if fields.get("type") == "conversation.item.truncate":
        return {name: value for name, value in fields.items() if name != "audio_end_ms"}
    response = obj(field(fields, "tool_response"))
    results = objs(field(response, "function_responses"))
    if len(results) > 1 and len(fields) == len(response) == 1:
        results = sorted(results, key=lambda each: (str(each.get("id")), str(each.get("name"))))
        return dict.fromkeys(fields, dict.fromkeys(response, results))
    return fields
