"""What the user should hear about a promoted capture."""

from collections.abc import Iterator, Sequence

from replay._cassette.cassette import Cassette
from replay._cassette.health import model_errors
from replay._cli import queries
from replay._cli.promotion.marker import Backends
from replay._cli.promotion.source import Draft
from replay._errors import did_you_mean
from replay._interaction.jsonbody import to_text
from replay._redaction import MARKER
from replay._trace.phrases import plural, shorten
from replay._trace.reading import Step

_KINDS = {
    "email": "e-mail addresses",
    "phone": "phone numbers",
    "card": "card numbers",
    "iban": "IBANs",
    "custom": "your own patterns",
}
_MOST_LISTED = 5


def redactions(cassette: Cassette) -> list[str]:
    by_kind: dict[str, list[str]] = {}
    for stand_in, kind in cassette.origin.stand_ins.items():
        by_kind.setdefault(_KINDS.get(kind, kind), []).append(stand_in)
    lines = [f"  {kind}, now {_some(values)}" for kind, values in sorted(by_kind.items())]
    if places := list(dict.fromkeys(_marked(cassette))):
        lines.append(f"  credentials, in {_some(places)}")
    return [
        "Redacted:" if lines else "Nothing was redacted.",
        *lines,
        "Names and street addresses are not detected. Read both files before you commit them.",
    ]


def _some(items: Sequence[str]) -> str:
    more = f" and {len(items) - _MOST_LISTED:,} more" if items[_MOST_LISTED:] else ""
    return ", ".join(shorten(item, 60) for item in items[:_MOST_LISTED]) + more


def _marked(cassette: Cassette) -> Iterator[str]:
    origin = cassette.origin
    told = {"input": origin.input, "tags": dict(origin.tags), "exception": origin.exception}
    yield from (f"the {name}" for name, value in told.items() if MARKER in to_text(value))
    for each in cassette.interactions:
        if MARKER in each.request.url:
            yield f"a {each.lane} request's URL"
        for side, message in (("request", each.request), ("response", each.response)):
            if message:
                yield from (f"the header {name}" for name, v in message.headers if MARKER in v)
                if MARKER.encode() in message.body:
                    yield f"a {each.lane} {side}'s body"


def on_agent(draft: Draft, own: int) -> Iterator[str]:
    agent = draft.agent
    if agent and agent.parameters is None:
        yield (
            f"The definition of {agent.module}:{agent.function} was not found, so the test calls "
            "it as a plain function. If it is async, wrap the call in asyncio.run(...)."
        )
    if draft.turns[0].history:
        left_out = (
            f" Its first {plural(own, 'message')} seemed the prompt's own, and were left out."
        )
        yield (
            f"HISTORY is from the request to the model.{left_out if own else ''} "
            "Delete from it anything that the agent adds by itself."
        )
    if id := draft.turns[0].continues:
        yield f"The provider kept the earlier history. Have the agent continue from {shorten(id)}."
    if any(origin.input is None for origin in draft.origins):
        yield "A capture has no input=, so the test uses the user's last message, if there is one."


def on_backends(backends: Backends) -> Iterator[str]:
    for theirs, ours in backends.aliases.items():
        yield f"The test counts {theirs} as {ours}, which your other cassettes ask the same of."
    if backends.unknown:
        yield (
            f"Production called {_some(backends.unknown)}. If tests use another host, set "
            f'hosts = {{ "{backends.unknown[0]}" = "THAT HOST" }} under [tool.replay].'
        )


def on_outcome(draft: Draft, cassette: Cassette, steps: Sequence[Step]) -> Iterator[str]:
    origin = cassette.origin
    if origin.exception:
        yield f"In production it raised {shorten(origin.exception)}"
    if origin.cut_short:
        yield (
            f"It was cut short: {shorten(origin.cut_short, 300)}. The replay will miss where "
            "traffic is lacking; --replay-record=model records it afresh on the same world."
        )
    if statuses := model_errors(cassette.interactions):
        yield f"It holds an error from the model ({', '.join(map(str, statuses))})."
    elif not steps:
        yield "It holds no answer from a model, so there is no trace to assert on yet."
    called, offered = [call.name for call in queries.calls_of(steps)], queries.offered_in(steps)
    for tool in draft.expected:
        if tool in called:
            advice = "Assert on its arguments or its result too"
            if draft.turns[1:]:
                advice = (
                    f"If one more turn should have called it, add times={called.count(tool) + 1}"
                )
            yield f"{tool} was called in production, so that assertion passes as it is. {advice}."
        elif steps and tool not in offered:
            yield f"{tool} was never offered to the model.{did_you_mean(tool, offered)}"
