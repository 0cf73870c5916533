"""What the reports add to a timeline's event: an error's own words, reasoning, and time taken.

The events come from a redacted cassette. Text that is put together here is redacted once more,
since its pieces may each have looked harmless.
"""

from collections.abc import Iterable

from replay._interaction.messages import Interaction, Timing
from replay._providers.payloads import error_message
from replay._redaction.secrets import Redactor
from replay._trace.steps import Step
from replay._trace.timeline import TimelineEvent


def full_text(event: TimelineEvent) -> str:
    """Return the event's text. For a model request that failed, its own message follows."""
    message = event.failed and _own_message(event.failed.interaction)
    if not message:
        return event.text
    return f"{event.text}: {Redactor().text(message)}"


def reasoning_of(event: TimelineEvent) -> str:
    """Return the reasoning of the reply that starts at `event`, or "" if there is none."""
    if not (event.opens_step and event.step and event.step.reply.reasoning):
        return ""
    return Redactor().text(event.step.reply.reasoning).strip()


def changes_system(step: Step) -> bool:
    """Return whether `step` has another system prompt than the step that it continues."""
    parent = step.node.parent
    if parent is None or parent.conversation != step.conversation:
        return False
    return parent.system != step.system


def timing_of(event: TimelineEvent) -> Timing | None:
    """Return the timing of the exchange that starts at `event`. Only a capture has one."""
    if event.request:
        return event.request.interaction.timing
    if event.failed:
        return event.failed.interaction.timing
    if event.step and event.opens_step:
        return event.step.interaction.timing
    return None


def time_taken(event: TimelineEvent) -> str:
    """Say how long the exchange that starts at `event` took, or return "" if that is not known."""
    timing = timing_of(event)
    if timing is None:
        return ""
    return _duration(timing.duration_ms)


def total_time(interactions: Iterable[Interaction]) -> str:
    """Say how long a capture took until its last response, or return "" if that is not known."""
    ends = [interaction.timing.end_ms for interaction in interactions if interaction.timing]
    if not ends:
        return ""
    return _duration(max(ends))


def _own_message(interaction: Interaction) -> str | None:
    response = interaction.response
    if response is None:
        return interaction.error.message if interaction.error else None
    if 200 <= response.status < 300:  # The provider's message is the event's text already.
        return None
    if response.abandoned and not response.body:  # As when an SDK retries a stream.
        return "(the client did not read the message)"
    return error_message(response)


def _duration(milliseconds: int) -> str:
    if milliseconds < 1000:
        return f"{milliseconds} ms"
    if milliseconds < 59_950:
        return f"{milliseconds / 1000:.1f} s"
    minutes, seconds = divmod(round(milliseconds / 1000), 60)
    return f"{minutes:,} min {seconds} s"
