"""Turns a run's traffic into the interactions of its next cassette."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from replay._interaction.json_body import parse
from replay._interaction.messages import Interaction
from replay._matching import classify, mcp
from replay._playback.world_state import Writes, may_write, with_writes_before


@dataclass(frozen=True, slots=True)
class Stubbed:
    """A stub's answer stays in the test. What it shadowed stays in the file."""

    interaction: Interaction
    shadowed: Sequence[Interaction]


def assemble(
    traffic: Iterable[Interaction | Stubbed], spares: Iterable[Interaction]
) -> list[Interaction]:
    kept: list[Interaction] = []
    writes: Writes = ()
    for item in traffic:
        if isinstance(item, Stubbed):
            kept += item.shadowed
            item = item.interaction
        elif mcp.is_silent_stream(item):
            continue
        elif item.response or item.error:  # A request that was cancelled has neither.
            kept.append(replace(item, after=writes) if item.lane == "world" else item)
        if item.lane == "world" and may_write(item.request):
            writes = (*writes, item.request)
    used = [
        replace(interaction, after=None)
        if interaction.after == implied or _is_background(interaction)
        else interaction
        for interaction, implied in with_writes_before(kept)
    ]
    return [*_with_model_tokens(used), *spares]


def _is_background(interaction: Interaction) -> bool:
    return interaction.lane == "world" and classify.background_kind(interaction.request) is not None


def _with_model_tokens(interactions: list[Interaction]) -> list[Interaction]:
    """Puts each exchange for a token that the model was sent in the model lane.

    It then goes live whenever the model may. Once the token is redacted, nothing else would tell.
    """
    sent = {i.request.header("authorization") or "" for i in interactions if i.lane == "model"}

    def is_for_model(interaction: Interaction) -> bool:
        if interaction.lane == "model" or classify.background_kind(interaction.request) != "token":
            return False
        issued = parse(interaction.response.body) if interaction.response else None
        token = issued.get("access_token") if isinstance(issued, dict) else None
        return bool(token) and any(header.endswith(f" {token}") for header in sent)

    return [replace(i, lane="model") if is_for_model(i) else i for i in interactions]
