"""A change of behaviour, in one line."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, Literal

from replay._trace.diff.values import ABSENT, differences
from replay._trace.phrases import shorten

Kind = Literal[
    "call_added",
    "call_dropped",
    "arguments_changed",
    "order_changed",
    "turn_changed",
    "now_parallel",
    "no_longer_parallel",
    "write_gained",
    "write_lost",
    "write_changed",
    "answer_gained",
    "answer_lost",
    "output_tool_changed",
    "unreadable",
    "cassette_removed",
]

_MOST_PARTS = 4


@dataclass(frozen=True, slots=True)
class Finding:
    kind: Kind
    # Our words, with {} for each quotation. Recorded text stays apart so that it can be escaped.
    words: str
    quoted: tuple[str, ...] = ()
    # The calls and requests, of either side, that this is about.
    about: tuple[object, ...] = field(default=(), compare=False, repr=False)

    def __str__(self) -> str:
        return self.words.format(*self.quoted)


def listed(names: Iterable[str]) -> tuple[str, tuple[str, ...]]:
    """Words and quotations for "a, b and c"."""
    quoted = tuple(names)
    words = ["{}"] * min(len(quoted), _MOST_PARTS)
    if len(quoted) > _MOST_PARTS:
        words.append(f"{len(quoted) - _MOST_PARTS:,} more")
    *head, last = words
    return f"{', '.join(head)} and {last}" if head else last, quoted[:_MOST_PARTS]


def altered(old: Any, new: Any) -> tuple[str, tuple[str, ...]]:
    """Words and quotations for how one value became another."""
    found = list(islice(differences(old, new), _MOST_PARTS + 1))
    words, quoted = [], []
    for difference in found[:_MOST_PARTS]:
        path, (before, after) = shorten(difference.path), difference.texts()
        if difference.old is ABSENT:
            words.append("{} is new, {}")
        elif difference.new is ABSENT:
            words.append("{} is gone, was {}")
        else:
            words.append("{} was {}, now {}" if path else "was {}, now {}")
        is_one_sided = difference.old is ABSENT or difference.new is ABSENT
        quoted += [path] if path or is_one_sided else []
        quoted += filter(None, (before, after))
    if len(found) > _MOST_PARTS:
        words.append("and more")
    return "; ".join(words), tuple(quoted)


def recounted(verb: str, unpaired: int, here: int, there: int, *, is_gain: bool) -> str:
    """Words for what has no partner. `here` and `there` count its like on each side."""
    now, was = map(_times, (here, there) if is_gain else (there, here))
    if there:
        return f"is now {verb} {now}, not {was}"
    if not is_gain:
        return f"is no longer {verb}"
    return f"is now {verb}" if unpaired == 1 else f"is now {verb} {now}"


def _times(count: int) -> str:
    return {1: "once", 2: "twice"}.get(count, f"{count:,} times")
