"""Changes to a text, by position, so that all around them stays exactly as it was."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

# Safe in a URL, a header, a cookie and a JSON string, and unlikely to be in anyone's prompt.
MARKER = "__REDACTED__"


class Edit(NamedTuple):
    start: int
    end: int
    text: str = MARKER


def shifted(edits: Iterable[Edit], by: int) -> Iterator[Edit]:
    return (Edit(start + by, end + by, text) for start, end, text in edits)


def merged(edits: Iterable[Edit]) -> list[Edit]:
    """In order and apart. Of those that overlap, the first takes the place of all."""
    apart: list[Edit] = []
    for edit in sorted(edits, key=lambda edit: (edit.start, -edit.end)):
        if not apart or edit.start >= apart[-1].end:
            apart.append(edit)
        elif edit.end > apart[-1].end:
            apart[-1] = apart[-1]._replace(end=edit.end)
    return apart


def apply(text: str, edits: Iterable[Edit]) -> str:
    """The very same object if there is nothing to change."""
    pieces: list[str] = []
    at = 0
    for edit in merged(edits):
        pieces += text[at : edit.start], edit.text
        at = edit.end
    edited = "".join(pieces) + text[at:]
    return text if edited == text else edited
