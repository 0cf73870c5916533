"""Finds e-mail addresses, card numbers and IBANs by their look."""

from collections.abc import Iterator

from replay._redaction.edits import MARKER
from replay._redaction.kinds import EMAIL, IBANS, normalised
from replay._redaction.regexes import Regex

Span = tuple[int, int]

# A number that goes on, or hangs on a word, is a part of a fraction, a version or an id.
NUMBER_START = r"(?<![0-9A-Za-z])(?<![0-9][.:/-])(?<![0-9A-Za-z][_-])"
NUMBER_END = r"(?![0-9A-Za-z]|[.:][0-9]|[_-][0-9A-Za-z])"

_EMAIL = Regex(EMAIL)
_LONGEST_LOCAL_PART = 64
_LONGEST_DOMAIN = 255
_USERINFO = Regex(r"://[^\s/?#\"<>]*+\Z")
_FILES = (".png", ".jpg", ".jpeg", ".gif", ".svg", ".webp", ".js", ".css", ".json")

_CARD = Regex(
    r"(?=[2-6])(?<![0-9A-Za-z])(?<![0-9][.-])(?:[0-9]{13,19}+"
    r"|[0-9]{4}([ \u00a0.-])(?:[0-9]{4}\1[0-9]{4}\1[0-9]{4}(\1[0-9]{3})?|[0-9]{6}\1[0-9]{4,5}))"
    r"(?![0-9A-Za-z]|[.-][0-9])"
)
_ISSUED = Regex(
    r"4(?:.{12}|.{15}|.{18})|(?:5[0-8]|2[2-7]).{14}|3[47].{13}|3[0689].{12}|(?:35|6.).{14,17}"
)
_REFERENCE = Regex(
    r"(?i)(?:(?<![a-z])(?:order|invoice|tracking|ticket|ref(?:erence)?|sku|isbn|serial|amount"
    r"|total|balance|version)s?[ _-]?(?:id|no|nr|number)?(?: is)?)[\s\"'.:=#/]{0,4}\Z"
)

_IBAN = Regex(r"(?<![0-9A-Za-z])[A-Za-z]{2}[0-9]{2}(?=(?:[ \u00a0-]?[0-9A-Za-z]){11})")


def emails(text: str) -> Iterator[Span]:
    """Only the surroundings of each @ are searched, so long words cost nothing."""
    done = 0
    while (at := text.find("@", done)) >= 0:
        low, high = max(done, at - _LONGEST_LOCAL_PART), at + _LONGEST_DOMAIN
        following = text.find("@", at + 1, high)
        found = _EMAIL.compiled.search(text, low, high if following < 0 else following)
        done = found.end() if found else at + 1
        if not found or found[0].lower().endswith(_FILES) or found[0].startswith("git@"):
            continue
        start = found.start()
        if text.endswith(MARKER, 0, at) or _USERINFO.compiled.search(text, max(at - 200, 0), at):
            continue
        if text.startswith("'", done):  # In quotes, so an apostrophe is no part of a name.
            start = max(start, text.find("'", start, at) + 1)
        yield start, done


def cards(text: str, label: str) -> Iterator[Span]:
    for found in _CARD.compiled.finditer(text):
        # Three digits after the sixteen are more often the security code.
        for end in (found.start(2), found.end()) if found[2] else (found.end(),):
            digits = normalised(text[found.start() : end], "card")
            if _ISSUED.compiled.fullmatch(digits) and passes_luhn(digits):
                if found[1] or not is_reference(text, found.start(), label):
                    yield found.start(), end
                break


def ibans(text: str) -> Iterator[Span]:
    for start in _IBAN.compiled.finditer(text):
        shape = IBANS.get(start[0][:2].upper())
        if shape and (found := shape.compiled.match(text, start.start())):
            iban = normalised(found[0], "iban")
            if iban[2:4] == check_digits(iban[:2], iban[4:]):
                yield found.span()


def is_reference(text: str, at: int, label: str) -> bool:
    """Whether the number here is said to be that of an order, or the like."""
    return bool(_REFERENCE.compiled.search(text[max(at - 30, 0) : at] if at else label))


def passes_luhn(digits: str) -> bool:
    doubled = (sum(divmod(2 * int(digit), 10)) for digit in digits[-2::-2])
    return (sum(map(int, digits[::-2])) + sum(doubled)) % 10 == 0


def check_digits(country: str, account: str) -> str:
    number = int("".join(str(int(char, 36)) for char in f"{account}{country}00"))
    return f"{98 - number % 97:02}"
