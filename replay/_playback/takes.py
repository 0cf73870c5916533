"""The take: a run's traffic, arranged as the interactions of its next cassette."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from replay._interaction import websocket
from replay._interaction.json_body import parse
from replay._interaction.messages import Interaction
from replay._matching import classify, mcp
from replay._playback.world_state import Writes, may_write, with_writes_before


@dataclass(frozen=True, slots=True)
class Stubbed:
    """A stub's answer, which stays in the test, and the recordings that it answered for."""

    interaction: Interaction
    shadowed: Sequence[Interaction]


def assemble(
    traffic: Iterable[Interaction | Stubbed], spares: Iterable[Interaction]
) -> list[Interaction]:
    """Return the interactions to store. Each names the writes before it only if order does not."""
    used = []
    for interaction, implied in with_writes_before(_with_actual_writes(_recounted(list(traffic)))):
        if interaction.after == implied or _is_background(interaction):
            interaction = replace(interaction, after=None)
        used.append(interaction)
    return [*_with_plain_branches(_with_model_tokens(used)), *spares]


def _recounted(traffic: list[Interaction | Stubbed]) -> Iterator[Interaction | Stubbed]:
    """Make each socket's count of the requests beside it a count of those that are stored."""
    for index, item in enumerate(traffic):
        if isinstance(item, Interaction) and item.lane == "model" and item.request.is_websocket:
            kept = (len(list(_with_actual_writes([each]))) for each in traffic[index + 1 :])
            item = websocket.with_requests_recounted(item, kept)
        yield item


def _with_actual_writes(traffic: Iterable[Interaction | Stubbed]) -> Iterator[Interaction]:
    """Yield what is worth storing, with the writes, stubbed ones too, that came before it."""
    writes: Writes = ()
    for item in traffic:
        if isinstance(item, Stubbed):
            yield from item.shadowed
            item = item.interaction
        elif mcp.is_silent_stream(item):
            continue
        elif item.response or item.error:  # A request that is still in flight has neither.
            yield replace(item, after=writes) if item.lane == "world" else item
        if item.lane == "world" and may_write(item.request):
            writes = (*writes, item.request)


def _with_plain_branches(interactions: list[Interaction]) -> list[Interaction]:
    """Keep only the forks that had traffic in several arms, and number forks and arms from 1."""
    arms: dict[int, set[int]] = {}
    for interaction in interactions:
        for fork, arm in interaction.branch:
            arms.setdefault(fork, set()).add(arm)
    if not arms:
        return interactions
    parallel = sorted(fork for fork in arms if len(arms[fork]) > 1)
    renamed = {
        (fork, arm): (fork_number, arm_number)
        for fork_number, fork in enumerate(parallel, 1)
        for arm_number, arm in enumerate(sorted(arms[fork]), 1)
    }
    return [
        replace(each, branch=tuple(renamed[pair] for pair in each.branch if pair in renamed))
        for each in interactions
    ]


def _is_background(interaction: Interaction) -> bool:
    return interaction.lane == "world" and classify.background_kind(interaction.request) is not None


def _with_model_tokens(interactions: list[Interaction]) -> list[Interaction]:
    """Put each exchange for a token that the model was sent in the model lane.

    It then goes live whenever the model may. Once the token is redacted, nothing else would tell.
    """
    sent = {i.request.header("authorization") or "" for i in interactions if i.lane == "model"}

    def is_for_model(interaction: Interaction) -> bool:
        if interaction.lane == "model" or classify.background_kind(interaction.request) != "token":
            return False
        issued = interaction.response and parse(interaction.response.body)
        if not isinstance(issued, dict):
            return False
        token = issued.get("access_token")
        return bool(token) and any(header.endswith(f" {token}") for header in sent)

    return [replace(i, lane="model") if is_for_model(i) else i for i in interactions]
