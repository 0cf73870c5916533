"""The `Provider` interface, and the prompts and replies that every provider's reader returns."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from replay._interaction.messages import Response
from replay._providers import payloads
from replay._providers.fields import Object, error_text
from replay._regex import Regex


@dataclass(frozen=True, slots=True)
class Call:
    """A model's call of a tool."""

    name: str
    # Parsed JSON; the text as the model wrote it if that is not valid JSON.
    args: Any = field(hash=False)
    id: str | None = None
    # Only for a tool that the provider ran: what it gave, as text.
    result: str | None = None
    # Only for a tool that the provider ran: the other names that it may have been offered under,
    # such as its MCP server's. Those in use are keys of `Prompt.hosted_tools`.
    offered_as: tuple[str, ...] = field(default=(), compare=False)


@dataclass(frozen=True, slots=True)
class Result:
    """A tool's result on its way to the model. Formats give the call's id, its name, or both."""

    text: str
    id: str | None = None
    name: str | None = None


@dataclass(frozen=True, slots=True)
class Message:
    """One item of a request's history. A user's message may carry results, as Anthropic's do."""

    role: Literal["system", "user", "assistant", "tool"]
    text: str = ""
    calls: tuple[Call, ...] = ()
    results: tuple[Result, ...] = ()

    @property
    def is_input(self) -> bool:
        """Whether the user wrote the message, and it holds no tool's result."""
        return self.role == "user" and not self.results

    def without_ids(self) -> tuple[Any, ...]:
        """Return what the message says, for comparing runs whose calls have other ids."""
        calls = [(call.name, call.args) for call in self.calls]
        return self.role, self.text, calls, [result.text for result in self.results]


@dataclass(frozen=True, slots=True)
class Prompt:
    """A model request."""

    model: str | None = None
    # From the format's own field for it. System messages in the history stay there.
    system: str = ""
    # As sent, and not copied: `Provider.read_message` reads each item once, when it is new.
    history: Sequence[Any] = ()
    # The definition of each tool that the agent runs, and of each that the provider runs, by name.
    tools: Mapping[str, Any] = field(default_factory=dict)
    hosted_tools: Mapping[str, Any] = field(default_factory=dict)
    # Every other top-level field: temperature, tool_choice and so on.
    parameters: Mapping[str, Any] = field(default_factory=dict)
    # Ids of state that the provider keeps: an earlier response, a conversation, a stored item.
    refers_to: tuple[str, ...] = ()
    # The provider keeps the system prompt and the tools too, so the request leaves them out.
    continues_thread: bool = False

    def inheriting(self, earlier: "Prompt") -> "Prompt":
        """Return this request of a thread with the system prompt and the tools of `earlier`."""
        return replace(
            self,
            system=self.system or earlier.system,
            tools={**earlier.tools, **self.tools},
            hosted_tools={**earlier.hosted_tools, **self.hosted_tools},
        )


@dataclass(frozen=True, slots=True)
class Usage:
    """Counts of tokens. Input includes cached tokens, and output includes reasoning."""

    input_tokens: int = 0
    output_tokens: int = 0


@dataclass(frozen=True, slots=True)
class Reply:
    """A model response, with a stream's events put together."""

    text: str | None = None  # Never reasoning. `None`, not "", if there is none.
    calls: tuple[Call, ...] = ()
    hosted_calls: tuple[Call, ...] = ()
    usage: Usage = Usage()
    id: str | None = None
    # What the provider reported inside a successful response.
    error: str | None = None
    # False for a stream that lacks its closing event, and for a `pending` answer.
    finished: bool = True
    # The model's thinking, or its summary of it, where the provider shows any.
    reasoning: str | None = None
    # The texts of further choices, when several were asked for. Their calls are among `calls`.
    alternatives: tuple[str, ...] = ()
    # The answer is being made in the background, and is not in this response.
    pending: bool = False
    # The token with which a later request gets the rest of this answer.
    continuation: str | None = None


@dataclass(frozen=True, slots=True)
class Provider:
    """One API format: how to recognize its requests, and how to read them and their replies.

    The readers take whatever a server or a hand edit may hold, and never raise.
    """

    name: str
    # Searched for in the path of a POST.
    path: Regex[str]
    # Whether the request's JSON object is this format's. A shop's own `POST /v1/messages` must not
    # pass for a model, or re-recording would send it live.
    matches_request: Callable[[Object], bool]
    # Whether a request that is known to go to a model, at an unknown path, is in this format.
    looks_like: Callable[[Object], bool]
    # Takes the request's JSON object and its path, where some formats name the model.
    read_prompt: Callable[[Object, str], Prompt]
    read_message: Callable[[object], Message]
    # Some payload of every response has one of these keys.
    reply_keys: tuple[str, ...]
    # Puts a response's payloads together, and may change them as it does.
    assemble: Callable[[list[Object]], Reply]

    def read_reply(self, response: Response) -> Reply:
        """Read a response with a 2xx status, streamed or not."""
        found, streamed = payloads.read_payloads(response)
        error = next(filter(None, (error_text(payload.get("error")) for payload in found)), None)
        if not any(key in payload for payload in found for key in self.reply_keys):
            # Read as a turn that called nothing, it would satisfy `assert_not_called`.
            error = error or f"the body holds no response in the {self.name} format"
        reply = self.assemble(found)
        if reply.pending:
            error = error or "it runs in the background, and its answer was not fetched"
        finished = (reply.finished or not streamed) and not reply.pending
        return replace(reply, error=reply.error or error, finished=finished)
