"""A conversation's captures as one cassette."""

from collections.abc import Sequence
from dataclasses import replace

from replay._cassette.cassette import Cassette, redacted
from replay._playback import takes
from replay._redaction import Redactor


def cleaned(parts: Sequence[Cassette], redactor: Redactor) -> list[Cassette]:
    """The project may know of secrets that production did not, and one turn of another's."""
    for part in parts:
        redactor.value({"input": part.origin.input, "tags": dict(part.origin.tags)})
        redactor.learn(part.interactions)
    return [redacted(part, redactor) for part in parts]


def joined(parts: Sequence[Cassette], bug: str | None) -> Cassette:
    first, origins = parts[0], [part.origin for part in parts]
    origin = replace(first.origin, bug=bug or first.origin.bug)
    if len(parts) == 1:
        return replace(first, origin=origin)
    traffic = [interaction for part in parts for interaction in part.interactions]
    gaps = dict.fromkeys(each.cut_short for each in origins if each.cut_short)
    return Cassette(
        # Assembled afresh, since a later turn reads a world that the earlier ones have written to.
        takes.assemble([i for i in traffic if not i.spare], [i for i in traffic if i.spare]),
        origin=replace(
            origin,
            input=[each.input for each in origins],
            tags={name: value for each in origins for name, value in each.tags.items()},
            exception=next((each.exception for each in origins if each.exception), None),
            cut_short="; ".join(gaps) or None,
            stand_ins={text: kind for each in origins for text, kind in each.stand_ins.items()},
        ),
        output_tools=tuple(dict.fromkeys(tool for part in parts for tool in part.output_tools)),
    )
