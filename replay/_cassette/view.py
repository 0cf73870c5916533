"""A cassette prepared for showing, which every report and diff starts from."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from replay._cassette.cassette import Cassette, Origin, redact_cassette, with_settings
from replay._interaction.messages import Interaction
from replay._providers import registry
from replay._providers.socket_turns import with_socket_turns
from replay._redaction.secrets import Redactor, redactor_for
from replay._settings import Settings
from replay._trace.steps import is_in_trace
from replay._trace.trace import Trace, entries_of


@dataclass(frozen=True, slots=True, eq=False)
class CassetteView:
    """A cassette as reports and diffs read it: redacted, and cut down to what the agent did.

    Attributes:
        trace: What the agent did.
        interactions: The traffic that the trace was read from, which leaves out the spares.
        origin: Where and when the cassette was recorded.
        revision: The cassette's revision.
        spares: How many spares the cassette holds.
        asides: How many requests were made inside `run.aside()`.
        background: How many other requests are outside the trace, such as those for a token.
    """

    trace: Trace
    interactions: Sequence[Interaction]
    origin: Origin
    revision: int
    spares: int
    asides: int = 0
    background: int = 0

    @property
    def other_model_requests(self) -> int:
        """The number of model requests outside the trace: embeddings, unknown formats and so on."""
        requests = sum(not sent.request.is_tool_call for sent in self.interactions)
        return requests - len(entries_of(self.trace))

    @property
    def unreadable(self) -> list[Interaction]:
        """The interactions that `model_urls` put in the model lane and no provider can read."""
        if not self.other_model_requests:
            return []
        return list(filter(_is_unreadable, self.interactions))


def view_of(
    cassette: Cassette,
    settings: Settings,
    redactor: Redactor | None = None,
    output_tools: Collection[str] = (),
) -> CassetteView:
    """Prepare a cassette for showing. `output_tools` are added to those of the settings."""
    cassette = redact_cassette(cassette, redactor or redactor_for(settings))
    cassette = with_settings(cassette, settings, output_tools)
    unshown = [each for each in cassette.interactions if not (each.spare or is_in_trace(each))]
    return CassetteView(
        trace=cassette.trace,
        interactions=list(filter(is_in_trace, with_socket_turns(cassette.interactions))),
        origin=cassette.origin,
        revision=cassette.revision,
        spares=sum(interaction.spare for interaction in cassette.interactions),
        asides=sum(interaction.aside for interaction in unshown),
        background=sum(not interaction.aside for interaction in unshown),
    )


def _is_unreadable(interaction: Interaction) -> bool:
    request = interaction.request
    if interaction.lane != "model" or registry.is_model(request):
        return False
    return registry.guess_provider(request) is None
