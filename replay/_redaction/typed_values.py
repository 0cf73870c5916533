"""The tags around a frozen function's typed values, which redaction has to see through.

`{"password": {"$bytes": "..."}}` holds a password, and `{"$tuple": ["api_key", "..."]}` is a name
with its value. `_adapters/function_values.py` writes them.
"""

from replay._regex import Regex

# Each wraps one string or one list. A tag that names a class stands beside its fields instead.
TAGS = (
    "bytearray|bytes|complex|counter|date|datetime|decimal|deque|dict|float|fraction|frozenset"
    "|ordered_dict|path|posix_path|set|time|timedelta|tuple|uuid|windows_path"
)

_OPENING = Regex(rf'\{{\s*+"\$(?:{TAGS})"\s*+:')
_TOKEN = Regex(rf'(?P<tag>{_OPENING.source})|"(?:[^"\\]++|\\.)*+"(?P<colon>\s*+:)?|[{{}}]')


def without_tags(text: str) -> str:
    """Blank out the wrappers in valid JSON. It stays valid, and each value stays at its offset."""
    if '"$' not in text or not _OPENING.compiled.search(text):
        return text
    blanks: list[tuple[int, int]] = []
    # For each open object, its brace and tag, unless it has turned out to be no wrapper.
    openings: list[tuple[int, int] | None] = []
    for token in _TOKEN.compiled.finditer(text):
        if token["tag"]:
            openings.append(token.span())
        elif token["colon"]:
            openings[-1] = None
        elif token[0] == "{":
            openings.append(None)
        elif token[0] == "}" and (opening := openings.pop()):
            blanks += opening, token.span()
    pieces: list[str] = []
    at = 0
    for start, end in sorted(blanks):
        pieces += text[at:start], " " * (end - start)
        at = end
    return "".join(pieces) + text[at:]
