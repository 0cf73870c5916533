"""A capture's origin and its tool calls, from the summary that it opens with.

That costs a tenth of reading its trace, and less still where the replies were streamed.
Whatever is in doubt here is left to `files.loads`, which also says what is wrong with a file.
"""

import re
from collections.abc import Sequence
from itertools import groupby

import msgpack

from replay._cassette import origins
from replay._cassette.damage import Damage
from replay._cassette.provenance import Origin
from replay._cassette.reading import FORMAT

_CALL = re.compile(r"(call|parallel call|hosted call): ([\w.:/-]{1,100})(?:\((?:\)|[^=(]+=)|$)")
_OTHER = ("  ", "[", "user: ", "says: ", "answer: ", "output: ", "model error: ")
# More in a row than this may be those of two steps.
_SURELY_ONE_STEP = 3


def skim(data: bytes) -> tuple[Origin, tuple[str, ...]] | None:
    """The tools are in the order of `queries.calls_of`."""
    try:
        document = msgpack.unpackb(data)
        if document["format"] != FORMAT or type(document["interactions"]) is not list:
            return None
        tools = _tools(document["summary"])
        return None if tools is None else (origins.read(document["origin"]), tools)
    except (Damage, ValueError, TypeError, KeyError, AttributeError, msgpack.UnpackException):
        return None


def _tools(summary: Sequence[str]) -> tuple[str, ...] | None:
    entries = []
    for line in summary:
        if found := _CALL.match(line):
            entries.append((found[1], found[2]))
        elif line.startswith(_OTHER):
            entries.append(("", ""))
        else:  # A long summary leaves lines out, and says so.
            return None
    tools: list[str] = []
    for kind, run in groupby(entries, key=lambda entry: entry[0]):
        names = [name for _, name in run if name]
        if kind == "parallel call":
            if len(names) > _SURELY_ONE_STEP and names != sorted(names):
                return None
            names.sort()
        tools += names
    return tuple(tools)
