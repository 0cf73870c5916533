"""Errors from a model that a cassette is unlikely to hold on purpose."""

from collections.abc import Sequence

from replay._cassette.health import model_errors
from replay._interaction import Interaction
from replay._trace import wires


def of_model(interactions: Sequence[Interaction]) -> list[str]:
    """In our words, since a provider's may quote a key."""
    found = list(map(str, model_errors(interactions)))
    for interaction in (each for each in interactions if each.lane == "model"):
        response, wire = interaction.response, wires.wire_of(interaction.request)
        if interaction.error:
            found.append(f"connection: {interaction.error.kind}")
        elif wire and response and response.status == 200 and wire.read_reply(response).error:
            found.append("inside a 200")
    return list(dict.fromkeys(found))
