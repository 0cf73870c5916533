"""What the trace needs to know about a wire format."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace

from replay._interaction import Response
from replay._trace.turns import Message, Prompt, Reply
from replay._trace.wires import payloads
from replay._trace.wires.lenient import Object, error_text


@dataclass(frozen=True, slots=True)
class Wire:
    """The readers take whatever a server or a hand edit may hold, and never raise."""

    name: str
    # Searched for in the path of a POST.
    path: re.Pattern[str]
    # Whether the request's JSON object is this format's. A shop's own `POST /v1/messages` must not
    # pass for a model, or re-recording would send it live.
    claims: Callable[[Object], bool]
    # Whether a request that is known to go to a model, at an unknown path, is in this format.
    resembles: Callable[[Object], bool]
    # Takes the request's JSON object and its path, where some formats name the model.
    read_prompt: Callable[[Object, str], Prompt]
    read_message: Callable[[object], Message]
    # Some payload of every response has one of these keys.
    reply_keys: tuple[str, ...]
    # Puts a response's payloads together, and may change them as it does.
    assemble: Callable[[list[Object]], Reply]

    def read_reply(self, response: Response) -> Reply:
        """Takes a response with a 2xx status, streamed or not."""
        found, streamed = payloads.read(response)
        error = next(filter(None, (error_text(payload.get("error")) for payload in found)), None)
        if not any(key in payload for payload in found for key in self.reply_keys):
            # Read as a turn that called nothing, it would satisfy `assert_not_called`.
            error = error or f"the body holds no response in the {self.name} format"
        reply = self.assemble(found)
        return replace(reply, error=reply.error or error, finished=reply.finished or not streamed)
