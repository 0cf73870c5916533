"""The kinds of personal data: what each looks like, and when two spellings are one value."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence

from replay._errors import ReplayError
from replay._redaction.scanner import MARKER, Regex
from replay._redaction.secrets import compile_pattern

_LETTER = "A-Za-z0-9\u00c0-\u00d6\u00d8-\u00f6\u00f8-\u024f\u0370-\u052f"
_LOCAL_PART = f"[{_LETTER}_.+'-]"
EMAIL = rf"[{_LETTER}_]{_LOCAL_PART}{{0,63}}@(?:[{_LETTER}-]{{1,63}}\.){{1,8}}[A-Za-z]{{2,24}}"

_IBAN_LENGTHS = {
    15: "NO",
    16: "BE",
    18: "DK FI FK FO GL NL SD",
    19: "MK SI",
    20: "AT BA EE KZ LT LU MN XK",
    21: "CH HR LI LV",
    22: "BG BH CR DE GB GE IE ME RS VA",
    23: "AE GI IL IQ OM SO TL",
    24: "AD CZ ES MD PK RO SA SE SK TN VG",
    25: "LY PT ST",
    26: "IS TR",
    27: "BI DJ FR GR IT MC MR SM",
    28: "AL AZ BY CY DO GT HN HU LB NI PL SV",
    29: "BR EG PS QA UA",
    30: "JO KW MU YE",
    31: "MT SC",
    32: "LC",
    33: "RU",
}
_IBAN = r"(?i:{})[0-9]{{2}}(?:[ \u00a0-]?[0-9A-Za-z]){{{}}}(?![0-9A-Za-z])"
_IBANS = {
    countries: _IBAN.format(countries.replace(" ", "|"), length - 4)
    for length, countries in _IBAN_LENGTHS.items()
}
IBANS = {country: Regex(shape) for each, shape in _IBANS.items() for country in each.split()}

# None may take in the next word or number, where it would hide a change.
_PATTERNS = {
    "email": EMAIL,
    "phone": r"\+?\(?[0-9](?:[ \u00a0.()/-]{0,2}[0-9]){6,16}",
    "card": r"[0-9]{13,19}|[0-9]{4}(?:(?:[ \u00a0.-][0-9]{4}){3}|.[0-9]{6}.[0-9]{4,5})",
    "iban": "|".join(_IBANS.values()),
}
_LONGEST_DIALLING_PREFIX = 4


def stand_in_pattern(stand_in: str, kind: str) -> str:
    """A regex, without groups, for any value that this stand-in may stand for."""
    if kind == "phone":  # Its length is open, but the stand-in with more digits is no number.
        return f"(?!{re.escape(stand_in)}.{{0,2}}[0-9])(?:{_PATTERNS[kind]})"
    if kind in _PATTERNS:
        return f"(?:{_PATTERNS[kind]})"
    return "".join(
        r"\d" if char.isdecimal() else r"[^\W\d_]" if char.isalpha() else re.escape(char)
        for char in stand_in
    )


def normalised(value: str, kind: str) -> str:
    if kind in ("email", "custom"):
        return value.lower()
    if kind == "phone":  # A leading zero is dialled only from inside the country, or out of it.
        return "".join(filter(str.isdecimal, value.replace("(0)", ""))).lstrip("0")
    return "".join(filter(str.isalnum, value)).upper()


def same_value(a: str, b: str, kind: str) -> bool:
    short, long = sorted((normalised(a, kind), normalised(b, kind)), key=len)
    if kind == "phone" and len(short) >= 8:  # One of them may lack the country's code.
        return long.endswith(short) and len(long) - len(short) < _LONGEST_DIALLING_PREFIX
    return short == long


# Finds e-mail addresses, card numbers and IBANs by their look.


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

_IBAN_IN_TEXT = Regex(r"(?<![0-9A-Za-z])[A-Za-z]{2}[0-9]{2}(?=(?:[ \u00a0-]?[0-9A-Za-z]){11})")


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
    for start in _IBAN_IN_TEXT.compiled.finditer(text):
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


# Finds the personal data that the user's own regexes and functions describe.


Pattern = str | re.Pattern[str] | Callable[[str], Iterable[str]]

_WORD = Regex(r"[^\W_]++")
_TAG = Regex(r"(?:\\b|\^)?([A-Z]{1,8}[_-]?)(?=\\d|\[)")


class Custom:
    def __init__(self, patterns: Sequence[Pattern]) -> None:
        self._regexes: list[re.Pattern[str]] = []
        self._functions: list[Callable[[str], Iterable[str]]] = []
        for pattern in patterns:
            if callable(pattern):
                self._functions.append(pattern)
            elif isinstance(getattr(pattern, "pattern", pattern), str):
                self._regexes.append(compile_pattern(pattern, "personal"))
            else:
                raise ReplayError(
                    f"`personal` takes regexes and functions, not {type(pattern).__name__}."
                )
        tags = (_TAG.compiled.match(r.pattern) for r in self._regexes if "|" not in r.pattern)
        self._tags = [tag[1] for tag in tags if tag]
        # By first word: where that word starts in a value, and the value's length.
        self._places: dict[str, set[tuple[int, int]]] = {}
        self._known: set[str] = set()

    def __bool__(self) -> bool:
        return bool(self._regexes or self._functions)

    @property
    def learned(self) -> int:
        return len(self._known)

    def tag(self, value: str) -> str:
        """The start that the regex spells out, as in CUS-\\d+, and that is therefore nobody's."""
        return next((tag for tag in self._tags if value.startswith(tag)), "")

    def find(self, text: str) -> Iterator[Span]:
        for start, end in self._matches(text):
            if word := _WORD.compiled.search(value := text[start:end]):
                # A shorter one is too likely to mean something else in another place.
                if len(value) >= (3 if any(map(str.isalpha, value)) else 6):
                    self._known.add(_folded(value))
                    self._places.setdefault(word[0].lower(), set()).add((word.start(), len(value)))
                yield start, end
        for word in _WORD.compiled.finditer(text if self._known else ""):
            for offset, length in self._places.get(word[0].lower(), ()):
                start, end = word.start() - offset, word.start() - offset + length
                if start >= 0 and _folded(text[start:end]) in self._known and _ends(text, end):
                    yield start, min(end, len(text))

    def _matches(self, text: str) -> Iterator[Span]:
        for regex in self._regexes:
            yield from (found.span() for found in regex.finditer(text))
        for function in self._functions:
            for value in _values(function, text):
                at = text.find(value)
                while at >= 0:
                    if _ends(text, at) and _ends(text, at + len(value)):
                        yield at, at + len(value)
                    at = text.find(value, at + len(value))


def _values(function: Callable[[str], Iterable[str]], text: str) -> list[str]:
    name = getattr(function, "__name__", type(function).__name__)
    try:
        found = function(text) or ()
        values = [found] if isinstance(found, str) else list(found)
    except Exception as error:
        # Without its message, which may quote the text.
        raise ReplayError(
            f"The function {name} in `personal` raised {type(error).__name__}. "
            "It must take any text and return the personal values in it."
        ) from None
    if not all(isinstance(value, str) for value in values):
        raise ReplayError(f"The function {name} in `personal` must return strings.")
    return list(dict.fromkeys(filter(None, values)))


def _folded(value: str) -> str:
    """Only its capital tells a short name, such as Will, from a word."""
    return value.lower() if len(value) >= 8 else value


def _ends(text: str, at: int) -> bool:
    """Whether this is not the middle of a word or a number. Some scripts mark no word's end."""
    pair = text[max(at - 1, 0) : at + 1]
    return len(pair) < 2 or not (pair.isdecimal() or all(c.lower() != c.upper() for c in pair))


# Finds phone numbers. Bare digits count only where they are called one, here or elsewhere.


# The digits at the end, which every spelling of a number has. Those before them name a region.
SUBSCRIBER = 7

_GAP = r"(?:[ \u00a0]?[(.)/-]?[ \u00a0]?)"
_NUMBER = rf"\+?\(?[0-9]++(?:{_GAP}[0-9]++){{0,7}}"
_INTERNATIONAL = Regex(rf"\+(?<![0-9A-Za-z+]\+)(?=\(?[1-9]){_NUMBER}{NUMBER_END}")
_NATIONAL = Regex(
    rf"(?=[0-9(]){NUMBER_START}(?:"
    # North America
    r"(?:1[ .-])?(?:\([2-9][0-9]{2}\)[ \u00a0]?[0-9]{3}[ .-]?"
    r"|[2-9][0-9]{2}([ \u00a0.-])[0-9]{3}(?:\1|-))[0-9]{4}"
    # Where a zero is dialled first
    r"|0[1-9]([ \u00a0.-])[0-9]{2}(?:\2[0-9]{2}){3}"
    r"|(?:\(0[1-9][0-9]{0,3}\) ?|0[1-9][0-9]{0,3}[ \u00a0/])"
    r"(?:[0-9]{3,4}[ \u00a0-][0-9]{3,4}|[0-9]{3} [0-9]{2} [0-9]{2}|[0-9]{6,8})"
    rf"){NUMBER_END}"
)
_WORDS = r"(?:tele|cell)?phone|mobile|cell|tel|fax|msisdn|whatsapp"
_CALLED = Regex(
    rf"(?i)(?<![a-z])(?:{_WORDS}|(?:call|text|ring|reach) (?:me|us|him|her|them)(?: back)?"
    r"|my number)(?:[ _-]?(?:number|no|nr))?(?: (?:is|at|on))?[\s\"'.:=#>]{1,5}"
    rf"({_NUMBER}){NUMBER_END}"
)
_LABEL = Regex(rf"(?i)(?:phone|(?<![a-z])(?:{_WORDS}))[_ -]?(?:number|num|no|nr|e164)?s?[0-9]?\Z")
_WHOLE = Regex(rf"\s*+({_NUMBER}){NUMBER_END}")
_OTHER = Regex(
    r"[0-9]{4}([./-])[0-9]{1,2}\1[0-9]{1,2}(?![0-9])"  # dates
    r"|[0-9]{1,2}([./-])[0-9]{1,2}\2(?:19|20)[0-9]{2}(?![0-9])"
    r"|\+?[0-9 ]++\.[0-9]{1,2}\Z|\+?[0-9]{1,3}\.[0-9]{1,8}\Z"  # amounts and coordinates
    r"|[0-9]{1,3}(?:\.[0-9]{1,3}){3}\Z"  # IP addresses
)
_RUN = Regex(rf"(?=[0-9]){NUMBER_START}[0-9]++(?:{_GAP}[0-9]++)*+")
_GROUP = Regex(r"[0-9]++")
# With the country's code, where that is fixed. It tells a number from one that follows it.
_LENGTHS = {"1": 11, "7": 11, "31": 11, "33": 11, "34": 11, "41": 11, "44": 12, "61": 11, "91": 12}
_LONGEST = 15


class Phones:
    def __init__(self) -> None:
        self._known: dict[str, set[str]] = {}
        self.learned = 0

    def find(self, text: str, label: str) -> Iterator[Span]:
        """They may overlap."""
        for start, end in _candidates(text, label):
            end = start + _length(text[start:end])
            digits = normalised(text[start:end], "phone")
            shortest = SUBSCRIBER + (text[start] == "+")
            if len(digits) >= shortest and not _OTHER.compiled.match(text[start:end]):
                known = self._known.setdefault(digits[-SUBSCRIBER:], set())
                self.learned += digits not in known
                known.add(digits)
                yield start, end
        if self._known:
            for run in _RUN.compiled.finditer(text):
                if len(run[0]) >= SUBSCRIBER:
                    yield from self._recalled(text, *run.span())

    def _recalled(self, text: str, start: int, end: int) -> Iterator[Span]:
        groups = list(_GROUP.compiled.finditer(text, start, end))
        tail = ""
        for number, last in enumerate(groups):
            tail = (tail + last[0])[-SUBSCRIBER:]
            if known := self._known.get(tail):
                for first in groups[max(number - 7, 0) : number + 1]:
                    spelled = text[first.start() : last.end()]
                    if any(same_value(spelled, each, "phone") for each in known):
                        yield first.start(), last.end()
                        break


def _candidates(text: str, label: str) -> Iterator[Span]:
    if _LABEL.compiled.search(label[-40:]) and (whole := _WHOLE.compiled.match(text)):
        yield whole.span(1)
    yield from (found.span(1) for found in _CALLED.compiled.finditer(text))
    for shape in (_INTERNATIONAL, _NATIONAL):
        for found in shape.compiled.finditer(text):
            if not is_reference(text, found.start(), label):
                yield found.span()


def _length(candidate: str) -> int:
    """Of the part that is one number."""
    if not candidate.startswith("0") and (national := _NATIONAL.compiled.match(candidate)):
        return national.end()
    digits = normalised(candidate, "phone")
    usual = candidate[0] == "+" and (_LENGTHS.get(digits[:1]) or _LENGTHS.get(digits[:2]))
    length = 0
    for group in _GROUP.compiled.finditer(candidate):
        count = len(normalised(candidate[: group.end()], "phone"))
        if count > _LONGEST:
            break
        length = group.end()
        if count == usual:
            break
    return length
