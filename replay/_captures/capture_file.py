"""The making of a capture's file: decoding, redaction and encoding, as a function of plain data.

This is the costly part of saving, which the helper process does. It touches no store, and calls
none of the user's code.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from replay._captures import exchanges, stores
from replay._captures.capture import with_bytes_as_text
from replay._captures.exchanges import Packed
from replay._captures.personal_functions import Answers, AnswerTable, Finder
from replay._cassette import files
from replay._cassette.cassette import Cassette, Origin, build_cassette
from replay._interaction.messages import Interaction
from replay._redaction.personal_fields import Personal, kind_of_given
from replay._redaction.secrets import redactor_for
from replay._redaction.stand_ins import StandIns
from replay._settings import Settings

_VALUES_REMEMBERED = 100


@dataclass(frozen=True, slots=True, repr=False)
class Job:
    """All that a capture's file is made from, besides its traffic."""

    id: str
    started: str  # In ISO 8601, with the service's offset.
    input: Any
    tags: dict[str, str]
    exception: str | None
    gaps: list[str]
    given: list[tuple[str, str]]  # The block's personal values, each after its name.
    known: list[Personal]  # The personal values of the conversation's earlier turns.
    patterns: list[str | re.Pattern[str]]  # The regexes among the recorder's `personal`.
    settings: Settings
    key: bytes


@dataclass(frozen=True, slots=True, repr=False)
class CaptureFile:
    """A file that is fit to store, and the personal values to remember for later turns."""

    name: str
    data: bytes
    cut_short: str | None
    known: list[Personal]


def make(
    job: Job, traffic: Sequence[Packed], answers: Sequence[Answers] | None
) -> CaptureFile | list[bytes]:
    """Return the capture's file, or else the texts that the `personal` functions have yet to see.

    `answers` is None for a recorder that has no such function.
    """
    interactions, gaps = exchanges.decode(traffic, job.settings)
    job = replace(job, input=with_bytes_as_text(job.input), gaps=[*job.gaps, *gaps])
    table = AnswerTable(answers or ())
    finders = [] if answers is None else [table]
    name, cassette, known = redact(job, interactions, finders)
    if questions := table.questions():
        return questions
    return CaptureFile(name, files.dumps(cassette, name), cassette.origin.cut_short, known)


def redact(
    job: Job, interactions: Sequence[Interaction], finders: Sequence[Finder] = ()
) -> tuple[str, Cassette, list[Personal]]:
    """Return a new file name, the cassette as it may be stored, and the values to remember."""
    metadata = {"input": job.input, "tags": job.tags, "exception": job.exception}
    redactor = redactor_for(job.settings)
    # A secret that is named in one place may stand unnamed in another.
    redactor.value(metadata)
    cassette = build_cassette(interactions, job.settings, redactor)

    # Each value is wrapped in a list, since a pattern could take a bare `null` or `true` for text.
    metadata = {name: redactor.value([value])[0] for name, value in metadata.items()}
    metadata["id"] = redactor.text(job.id)
    stand_ins = _stand_ins_for(job, finders)
    interactions, metadata = stand_ins.capture(cassette.interactions, metadata)

    id = metadata["id"]
    mark = stores.mark(job.id)
    if id != job.id:
        mark = stores.mark(job.id, job.key)
        id = f"{id}~{mark}"
    started = datetime.fromisoformat(job.started)
    origin = Origin(
        source="production",
        recorded_at=started,
        id=id,
        input=metadata["input"],
        tags={name: str(value) for name, value in metadata["tags"].items()},
        exception=metadata["exception"],
        cut_short="; ".join(dict.fromkeys(job.gaps)) or None,
        stand_ins=dict(stand_ins.kinds),
    )
    cassette = replace(cassette, interactions=interactions, origin=origin)
    return stores.capture_name(started, mark), cassette, stand_ins.known[:_VALUES_REMEMBERED]


def _stand_ins_for(job: Job, finders: Sequence[Finder]) -> StandIns:
    # A key for each conversation, so that nobody learns another's stand-ins from their own.
    key = stores.digest(job.id, job.key, b"stand-ins")
    stand_ins = StandIns([*job.patterns, *finders], key=key)
    stand_ins.add(job.known)
    stand_ins.add(Personal(value, kind_of_given(name, value)) for name, value in job.given)
    return stand_ins
