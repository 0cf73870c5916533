"""What a value's own spelling says: that it is random, a placeholder or a piece of source code.

People write words and numbers, with separators or capitals between them. A generator switches
between letters, digits and cases at any place. So randomness is measured in such switches.
"""

from replay._redaction.scanner import MARKER
from replay._regex import Regex

# Between a letter and a digit, or at a capital that begins no word.
_SWITCH = Regex(r"[A-Za-z](?=[0-9])|[0-9](?=[A-Za-z])|[a-z](?=[A-Z](?![a-z]{2}))")
_LONG_PIECE = Regex(r"[A-Za-z0-9]{5,}+")
_UNPRONOUNCEABLE = Regex(r"(?i)[b-df-hj-np-tv-xz]{6}")
# Words in capitals with numbers between them, as in the coupon SUMMER2024SALE50OFF.
_WORDS_AND_NUMBERS = Regex(
    r"(?=.*[G-Z])(?:(?=[A-Z]{3})(?:[B-DF-HJ-NP-TV-XZ]{0,3}+[AEIOUY]{1,2}+)++"
    r"[B-DF-HJ-NP-TV-XZ]{0,3}+(?![A-Z])|[0-9]{2,4}+(?![0-9])|[_-])++"
)
_KEY_CHARACTERS = Regex(r"[A-Za-z0-9_+/=.~-]++")
_UUID = Regex(r"(?i)[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_PUBLIC_VALUE = Regex(
    r"\s|://|^[$<{\[(]|^[\w.]++[(\[]"  # a sentence, a URL or source code
    r"|^[~.]{0,2}/[a-z.]++/|^[A-Za-z][a-z_-]{3,}+/"  # a path
    r"|\.(?:[a-z]{2,4}|mp[34])$"  # a file or a host
    r"|^0x[0-9a-fA-F]{40}$"  # the address of a coin's contract
    r"|^(?i:oauth|sha|base|erc|utf)\d++$"  # a standard
    r"|^\d{4}-\d\d-\d\dT"  # a time
    r"|^[a-z]{3,}+(?:[A-Z][a-z]{3,}+)*+(?:At|By|Id|In|Of|On|To)$"  # a field, such as expiresAt
)
_PLACEHOLDER = Regex(
    r"\$(?:[A-Z_][A-Z0-9_]*+|[a-z_]++|\d)|\$[{(].*+|\$env:\w++|%[A-Z_]++%"  # a variable
    r"|\{\{.*+|\{[A-Za-z_.]*+\}?|<[A-Za-z _-]++>|%s|%\(\w++\)s|\?"  # a slot of a template
    r"|[*•]{3,}+|\.\.\.|(?i:x{4,}+|your[ _-][a-z _-]++|\[(?:filtered|redacted|hidden)\])"
)
_EMPTY = frozenset({"", '""', "null", "none", "true", "false", "undefined"})
_PATH = Regex(r"[/~][\w./ -]*+|[A-Za-z]:\\.*+")
_EXPRESSION = Regex(
    r"[A-Za-z_][\w.:]*[(\[<]"  # a call, a subscript or a generic type
    r"|[A-Za-z_][A-Za-z_]*+(?:\??\.[A-Za-z_]\w*+)++!?$"  # an attribute
    r"|[:@][a-z_]++$|[(\[{|>]|![a-z]++$"  # a parameter of SQL, a literal, or YAML's syntax
)
# What follows a secret's name in declarations, messages and settings, without being the secret.
_ORDINARY_WORDS = Regex(
    r"(?i)(?:str|string|secretstr|secretstring|securestring|text|bytes|int|bool|boolean|any|number"
    r"|varchar|nil|yes|no|on|off|ok|required|optional|missing|invalid|incorrect|wrong|expired"
    r"|unchanged|changed|updated|reset|hidden|empty|unknown|enabled|disabled|await|new|not"
    r"|pass(?:ed)?|fail(?:ed)?|partial|read|write|n/a)[!?.]?"
)
# A judgement needs no more of a value than this.
_SAMPLE = 256


def looks_random(value: str) -> bool:
    """Whether a value looks like a credential, and not like words, a number, a file or code."""
    sample = value[:_SAMPLE]
    if len(value) < 6 or MARKER in value or _PUBLIC_VALUE.compiled.search(sample):
        return False
    pieces = _LONG_PIECE.compiled.findall(sample)
    if any(map(_SWITCH.compiled.search, pieces)) or is_uuid(value):
        return True
    return any(len(piece) >= 16 and _UNPRONOUNCEABLE.compiled.search(piece) for piece in pieces)


def looks_generated(value: str) -> bool:
    """Whether a value is long, and random throughout, as a key that a service issues is."""
    sample = value[:_SAMPLE]
    if len(value) < 16 or not _KEY_CHARACTERS.compiled.fullmatch(sample):
        return False
    if _WORDS_AND_NUMBERS.compiled.fullmatch(sample):
        return False
    switches = len(_SWITCH.compiled.findall(sample))
    return switches >= max(3, len(sample) // 8) and looks_random(value)


def is_uuid(value: str) -> bool:
    """Whether a value is a UUID, which is more often an id than a credential."""
    return bool(_UUID.compiled.fullmatch(value))


def is_blank(value: str) -> bool:
    """Whether a value is empty, or has been redacted."""
    return MARKER in value or value.lower() in _EMPTY


def is_placeholder(value: str) -> bool:
    """Whether a value only marks a secret's place, as `${PASSWORD}` and `****` do."""
    return bool(_PLACEHOLDER.compiled.fullmatch(value))


def is_path(value: str) -> bool:
    """Whether a value is an absolute path, as a shell's `PWD` is."""
    return bool(_PATH.compiled.fullmatch(value))


def is_ordinary_word(value: str) -> bool:
    """Whether a value is a type or a verdict, such as `str`, `required` or `failed`."""
    return bool(_ORDINARY_WORDS.compiled.fullmatch(value))


def is_expression(value: str) -> bool:
    """Whether a value with no quotes around it is source code that computes the secret."""
    return bool(_EXPRESSION.compiled.match(value[:_SAMPLE])) and not looks_generated(value)
