"""What the trace needs to know about a wire format."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from replay._interaction import Response
from replay._trace.turns import Message, Prompt, Reply


@dataclass(frozen=True, slots=True)
class Wire:
    """The readers take whatever a server or a hand edit may hold, and never raise."""

    name: str
    # Searched for in the path of a POST.
    path: re.Pattern[str]
    # Whether the request's JSON object is this format's. A shop's own `POST /v1/messages` must not
    # pass for a model, or re-recording would send it live.
    claims: Callable[[dict[str, Any]], bool]
    # Takes the request's JSON object and its path, where some formats name the model.
    read_prompt: Callable[[dict[str, Any], str], Prompt]
    read_message: Callable[[Any], Message]
    # Takes a response with a 2xx status, streamed or not.
    read_reply: Callable[[Response], Reply]
