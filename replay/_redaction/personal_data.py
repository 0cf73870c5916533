"""The kinds of personal data: how each is found, and when two spellings are one value.

The kinds are "email", "phone", "card", "iban" and "custom", which is whatever the user's own
regexes and functions describe. Cards and IBANs must pass their checksums. A phone number has none,
so it needs a telling layout or a word such as "phone" before it. Phone numbers, card numbers and
custom values are remembered, and then found in any other place too. Names and addresses have no
shape to be found by: see `known_values.py`.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence

from replay._errors import ReplayError
from replay._redaction.scanner import LETTERS_AND_DIGITS, MARKER, Span, compile_pattern
from replay._regex import Regex

# An item of the recorder's `personal`: a regex, or a function that lists the values in a text.
Pattern = str | re.Pattern[str] | Callable[[str], Iterable[str]]

# Digits, and the Latin, Greek and Cyrillic letters.
_LETTER = "A-Za-z0-9\u00c0-\u00d6\u00d8-\u00f6\u00f8-\u024f\u0370-\u052f"
_LOCAL_PART = f"[{_LETTER}_.+'-]"
# The letters of the scripts without case, from Armenian to Hangul.
_OTHER_LETTER = "\u0530-\u1fff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
# Text in those scripts may touch an address, so no part of an address mixes them with the others.
_EMAIL_SOURCE = (
    rf"(?:[{_LETTER}_]{_LOCAL_PART}{{0,63}}|[{_OTHER_LETTER}][{_OTHER_LETTER}._-]{{0,63}})"
    rf"@(?:[{_LETTER}{_OTHER_LETTER}-]{{1,63}}\.){{1,8}}"
    rf"(?:xn--[a-z0-9-]{{2,24}}|[A-Za-z]{{2,24}}|[\u0370-\u052f]{{2,24}}|[{_OTHER_LETTER}]{{2,8}})"
)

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
# To be filled with the countries' codes and the number of characters after the check digits.
_IBAN_TEMPLATE = r"(?i:{})[0-9]{{2}}(?:[ \u00a0-]?[0-9A-Za-z]){{{}}}(?![0-9A-Za-z])"
_IBAN_SOURCES = {
    countries: _IBAN_TEMPLATE.format(countries.replace(" ", "|"), length - 4)
    for length, countries in _IBAN_LENGTHS.items()
}
_IBAN_BY_COUNTRY = {
    country: Regex(source)
    for countries, source in _IBAN_SOURCES.items()
    for country in countries.split()
}

# What a stand-in of each kind matches at replay. No regex may take in the next word or number,
# since a change there would then pass unnoticed.
_WILDCARD_SOURCES = {
    "email": _EMAIL_SOURCE,
    "phone": r"\+?\(?[0-9](?:[ \u00a0.()/-]{0,2}[0-9]){6,16}",
    "card": r"[0-9]{13,19}|[0-9]{4}(?:(?:[ \u00a0.-][0-9]{4}){3}|.[0-9]{6}.[0-9]{4,5})",
    "iban": "|".join(_IBAN_SOURCES.values()),
}
_ANY_WORD = r"[^\W_]++(?:['\u2019-][^\W_]++){0,2}"
_LONGEST_DIALLING_PREFIX = 4


# A number that goes on, or hangs on a word, is a part of a fraction, a version or an id.
_NUMBER_START = r"(?<![0-9A-Za-z])(?<![0-9][.:/-])(?<![0-9A-Za-z][_-])"
_EXTENSION = r"(?i:x|ext\.?) ?[0-9]{1,6}(?![0-9A-Za-z])"
_NUMBER_END = rf"(?:(?={_EXTENSION})|(?![0-9A-Za-z]|[.:][0-9]|[_-][0-9A-Za-z]))"

_EMAIL = Regex(_EMAIL_SOURCE)
_LONGEST_LOCAL_PART = 64
_LONGEST_DOMAIN = 255
_USERINFO = Regex(r"://[^\s/?#\"<>]*+\Z")
# A file name such as logo@2x.png looks like an address.
_FILE_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".svg", ".webp", ".js", ".css", ".json")

# Group 1 is the separator, if any. Group 2 is three more digits after sixteen.
_CARD = Regex(
    r"(?=[2-6])(?<![0-9A-Za-z])(?<![0-9][.-])"  # not the rest of a word or a number
    r"(?:[0-9]{13,19}+"  # unbroken
    r"|[0-9]{4}([ \u00a0\u2009\u202f\t._\u2010-\u2013-]| - |  )"
    r"(?:[0-9]{4}\1[0-9]{4}\1[0-9]{4}(\1[0-9]{3})?"  # 4-4-4-4, or 4-4-4-4-3
    r"|[0-9]{6}\1[0-9]{4,5}))"  # 4-6-4, or 4-6-5
    r"(?:(?=[.-][01][0-9]/[0-9]{2})|(?![0-9A-Za-z]|[.-][0-9]))"  # an expiry date may follow
)
_CARD_DIGITS = Regex(r"(?<![0-9])[0-9]{13,19}+(?![0-9])")
# The first digits and the lengths that card networks issue.
_ISSUED_CARD = Regex(
    r"4(?:.{12}|.{15}|.{18})"  # Visa
    r"|(?:5[0-8]|2[2-7]).{14}"  # Mastercard, Maestro
    r"|3[47].{13}"  # American Express
    r"|3[0689].{12}"  # Diners Club
    r"|(?:35|6.).{14,17}"  # JCB, Discover, UnionPay
)
# The end of a text that introduces a number of another sort, as in "order no. " or "total: ".
_REFERENCE_LABEL = Regex(
    r"(?i)(?:(?<![a-z])(?:order|invoice|tracking|ticket|ref(?:erence)?|sku|isbn|serial|amount"
    r"|total|balance|version)s?[ _-]?(?:id|no|nr|number)?(?: is)?)[\s\"'.:=#/]{0,4}\Z"
)

_IBAN_START = Regex(r"(?<![0-9A-Za-z])[A-Za-z]{2}[0-9]{2}(?=(?:[ \u00a0-]?[0-9A-Za-z]){11})")


# The digits at the end, which every spelling of a number has. Those before them name a region.
SUBSCRIBER_DIGITS = 7

# What may stand between two groups of digits.
_GAP = r"(?:[ \u00a0\u202f]?[(.)/\u2010-\u2013-]?[ \u00a0\u202f]?)"
_PHONE = rf"\+?\(?[0-9]++(?:{_GAP}[0-9]++){{0,7}}"
_INTERNATIONAL_PHONE = Regex(rf"\+(?<![0-9A-Za-z+]\+)(?=\(?[1-9]){_PHONE}{_NUMBER_END}")
_NATIONAL_PHONE = Regex(
    rf"(?=[0-9(]){_NUMBER_START}(?:"
    # North America
    r"(?:1[ .-])?"
    r"(?:\([2-9][0-9]{2}\)[ \u00a0-]?[0-9]{3}[ .\u2010-\u2013-]?"  # (415) 555-
    r"|[2-9][0-9]{2}([ \u00a0./\u2010-\u2013-])[0-9]{3}(?:\1|-))"  # 415-555-
    r"[0-9]{4}"
    # Countries where a zero is dialled first
    r"|0[1-9]([ \u00a0.-])[0-9]{2}(?:\2[0-9]{2}){3}"  # 01 23 45 67 89
    r"|(?:\(0[1-9][0-9]{0,3}\) ?|0[1-9][0-9]{0,3}[ \u00a0/])"  # (020) or 020, and then
    r"(?:[0-9]{3,4}[ \u00a0-][0-9]{3,4}"  # 7946 0958
    r"|[0-9]{3} [0-9]{2} [0-9]{2}"  # 794 60 95
    r"|[0-9]{6,8})"  # 79460958
    r"|0[1-9][0-9]{0,2}-(?:[0-9]{3,4}-[0-9]{4}|[0-9]{7,8}|[0-9]{3} [0-9]{2} [0-9]{2})"  # 03-1234-
    r"|(?:00|011 )[1-9][0-9]{0,2}(?: [0-9]{1,8}){2,5}"  # 0044 20 7946 0958
    r"|\([1-9][0-9]\) ?9?[0-9]{4}-[0-9]{4}"  # Brazil
    r"|8 \([0-9]{3}\) [0-9]{3}-[0-9]{2}-[0-9]{2}"  # Russia
    rf"){_NUMBER_END}"
)
_PHONE_WORDS = r"(?:tele|cell)?phone|mobile|cell|tel|fax|msisdn|whatsapp"
# A number (group 1) after words such as "phone:" or "call me at".
_INTRODUCED_PHONE = Regex(
    rf"(?i)(?<![a-z])(?:{_PHONE_WORDS}|(?:call|text|ring|reach) (?:me|us|him|her|them)(?: back)?"
    r"|my number)(?:[ _-]?(?:number|no|nr))?(?: (?:is|at|on))?[\s\"'.:=#>]{1,5}"
    rf"({_PHONE}){_NUMBER_END}"
)
# The name of a field that holds a phone number, such as homePhone or tel_no.
_PHONE_LABEL = Regex(
    rf"(?i)(?:phone|(?<![a-z])(?:{_PHONE_WORDS}))[_ -]?(?:number|num|no|nr|e164)?s?[0-9]?\Z"
)
_LEADING_PHONE = Regex(rf"\s*+({_PHONE}){_NUMBER_END}")
_NOT_A_PHONE = Regex(
    r"[0-9]{4}([./-])[0-9]{1,2}\1[0-9]{1,2}(?![0-9])"  # dates
    r"|[0-9]{1,2}([./-])[0-9]{1,2}\2(?:19|20)[0-9]{2}(?![0-9])"
    r"|\+?[0-9 ]++\.[0-9]{1,2}\Z|\+?[0-9]{1,3}\.[0-9]{1,8}\Z"  # amounts and coordinates
    r"|[0-9]{1,3}(?:\.[0-9]{1,3}){3}\Z"  # IP addresses
)
_DIGIT_GROUPS = Regex(rf"(?=[0-9]){_NUMBER_START}[0-9]++(?:{_GAP}[0-9]++)*+")
_DIGIT_GROUP = Regex(r"[0-9]++")
# By country code, the number of digits with that code, where it is fixed. The length shows where a
# phone number ends when another number follows it.
_PHONE_LENGTHS = {
    "1": 11,
    "7": 11,
    "31": 11,
    "33": 11,
    "34": 11,
    "41": 11,
    "44": 12,
    "61": 11,
    "91": 12,
}
_LONGEST_PHONE = 15


# In the source of a user's regex, the capitals before the first class: the CUS- of CUS-\d+.
_LITERAL_PREFIX = Regex(r"(?:\\b|\^)?([A-Z]{1,8}[_-]?)(?=\\d|\[)")


def stand_in_pattern(stand_in: str, kind: str) -> str:
    """Build a regex, without groups, for any value that a stand-in may stand for."""
    if kind == "phone":  # Any length will do, but the stand-in with more digits is a change.
        return f"(?!{re.escape(stand_in)}.{{0,2}}[0-9])(?:{_WILDCARD_SOURCES[kind]})"
    if kind in _WILDCARD_SOURCES:
        return f"(?:{_WILDCARD_SOURCES[kind]})"
    if kind in ("name", "address", "date"):  # As many words, each of any length.
        return _ANY_WORD.join(map(re.escape, LETTERS_AND_DIGITS.compiled.split(stand_in)))
    return "".join(map(_character_class, stand_in))


def _character_class(char: str) -> str:
    if char.isdecimal():
        return r"\d"
    if char.isalpha():
        return r"[^\W\d_]"
    return re.escape(char)


def normalize(value: str, kind: str) -> str:
    """Reduce a value to what all its spellings share."""
    if kind in ("email", "custom", "name", "address"):
        return value.lower()
    if kind == "phone":  # A leading zero is dialled only from inside the country, or out of it.
        return "".join(filter(str.isdecimal, value.replace("(0)", ""))).lstrip("0")
    return "".join(filter(str.isalnum, value)).upper()


def same_value(a: str, b: str, kind: str) -> bool:
    """Whether `a` and `b` are spellings of one value."""
    short, long = sorted((normalize(a, kind), normalize(b, kind)), key=len)
    if kind == "phone" and len(short) >= 8:  # One of them may lack the country's code.
        return long.endswith(short) and len(long) - len(short) < _LONGEST_DIALLING_PREFIX
    return short == long


def find_emails(text: str) -> Iterator[Span]:
    """Find e-mail addresses. Only the text around each @ is searched, so long words are cheap."""
    searched_until = 0
    while (at := text.find("@", searched_until)) >= 0:
        low = max(searched_until, at - _LONGEST_LOCAL_PART)
        high = at + _LONGEST_DOMAIN
        next_at = text.find("@", at + 1, high)
        if next_at >= 0:
            high = next_at
        match = _EMAIL.compiled.search(text, low, high)
        if not match:
            searched_until = at + 1
            continue
        start, end = match.span()
        searched_until = end
        if match[0].lower().endswith(_FILE_SUFFIXES) or match[0].startswith("git@"):
            continue
        # In a URL, an @ stands between the credentials and the host.
        if text.endswith(MARKER, 0, at) or _USERINFO.compiled.search(text, max(at - 200, 0), at):
            continue
        if text.startswith("'", end):  # In quotes, so an apostrophe is no part of the name.
            start = max(start, text.find("'", start, at) + 1)
        yield start, end


class CardFinder:
    """A finder of card numbers.

    An order's id may pass for a card in one place and be called an order in another. The agent
    carries it from one to the other, so what is replaced once is replaced everywhere.
    """

    def __init__(self) -> None:
        self._seen: set[str] = set()

    @property
    def learned(self) -> int:
        """The number of remembered values."""
        return len(self._seen)

    def find(self, text: str, label: str) -> Iterator[Span]:
        """Find card numbers, new or seen before. The spans may overlap."""
        for start, end in _card_candidates(text, label):
            self._seen.add(normalize(text[start:end], "card"))
            yield start, end
        if self._seen:
            numbers = _CARD_DIGITS.compiled.finditer(text)
            yield from (number.span() for number in numbers if number[0] in self._seen)


def _card_candidates(text: str, label: str) -> Iterator[Span]:
    for match in _CARD.compiled.finditer(text):
        ends = [match.end()]
        if match[2]:  # Three digits after the sixteen are more often the security code.
            ends = [match.start(2), match.end()]
        for end in ends:
            digits = normalize(text[match.start() : end], "card")
            if _ISSUED_CARD.compiled.fullmatch(digits) and passes_luhn(digits):
                if match[1] or not _is_reference(text, match.start(), label):
                    yield match.start(), end
                break


def find_ibans(text: str) -> Iterator[Span]:
    """Find the IBANs that have their country's length and the right check digits."""
    for start in _IBAN_START.compiled.finditer(text):
        pattern = _IBAN_BY_COUNTRY.get(start[0][:2].upper())
        if pattern and (match := pattern.compiled.match(text, start.start())):
            iban = normalize(match[0], "iban")
            if iban[2:4] == iban_check_digits(iban[:2], iban[4:]):
                yield match.span()


def _is_reference(text: str, at: int, label: str) -> bool:
    """Whether the words before `at`, or the label, call the number an order, a total or such."""
    before = text[max(at - 30, 0) : at] or label
    return bool(_REFERENCE_LABEL.compiled.search(before))


def passes_luhn(digits: str) -> bool:
    """Whether the digits pass the Luhn checksum, as every card number does."""
    doubled = (sum(divmod(2 * int(digit), 10)) for digit in digits[-2::-2])
    return (sum(map(int, digits[::-2])) + sum(doubled)) % 10 == 0


def iban_check_digits(country: str, account: str) -> str:
    """Compute the two digits that follow an IBAN's country code (ISO 7064, mod 97-10)."""
    number = int("".join(str(int(char, 36)) for char in f"{account}{country}00"))
    return f"{98 - number % 97:02}"


class CustomFinder:
    """A finder of the personal data that the user's own regexes and functions describe."""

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
        self._prefixes: list[str] = []
        for regex in self._regexes:
            prefix = _LITERAL_PREFIX.compiled.match(regex.pattern)
            if prefix and "|" not in regex.pattern:
                self._prefixes.append(prefix[1])
        # For the first word of each seen value: the word's offset in it, and the value's length.
        self._by_first_word: dict[str, set[tuple[int, int]]] = {}
        self._seen: set[str] = set()

    def __bool__(self) -> bool:
        return bool(self._regexes or self._functions)

    @property
    def learned(self) -> int:
        """The number of remembered values."""
        return len(self._seen)

    def literal_prefix(self, value: str) -> str:
        """The start of `value` that a regex spells out, such as CUS-, and that is not personal."""
        return next((prefix for prefix in self._prefixes if value.startswith(prefix)), "")

    def find(self, text: str) -> Iterator[Span]:
        """Find what the patterns match, and the values seen before. The spans may overlap."""
        for start, end in self._matches(text):
            value = text[start:end]
            if first_word := LETTERS_AND_DIGITS.compiled.search(value):
                self._remember(value, first_word)
                yield start, end
        if self._seen:
            yield from self._find_seen(text)

    def _remember(self, value: str, first_word: re.Match[str]) -> None:
        # A shorter value is too likely to mean something else in another place.
        shortest = 3 if any(map(str.isalpha, value)) else 6
        if len(value) >= shortest:
            self._seen.add(_fold_case(value))
            layouts = self._by_first_word.setdefault(first_word[0].lower(), set())
            layouts.add((first_word.start(), len(value)))

    def _find_seen(self, text: str) -> Iterator[Span]:
        for word in LETTERS_AND_DIGITS.compiled.finditer(text):
            for offset, length in self._by_first_word.get(word[0].lower(), ()):
                start = word.start() - offset
                end = start + length
                if start < 0 or _fold_case(text[start:end]) not in self._seen:
                    continue
                if _is_boundary(text, end):
                    yield start, min(end, len(text))

    def _matches(self, text: str) -> Iterator[Span]:
        for regex in self._regexes:
            yield from (match.span() for match in regex.finditer(text))
        for function in self._functions:
            for value in call_finder(function, text):
                at = text.find(value)
                while at >= 0:
                    if _is_boundary(text, at) and _is_boundary(text, at + len(value)):
                        yield at, at + len(value)
                    at = text.find(value, at + len(value))


def call_finder(function: Callable[[str], Iterable[str]], text: str) -> list[str]:
    """Call a user's function, and return the distinct values that it finds in `text`."""
    name = getattr(function, "__name__", type(function).__name__)
    try:
        result = function(text) or ()
        values = [result] if isinstance(result, str) else list(result)
    except Exception as error:
        # The error's own message is left out, since it may quote the text.
        raise ReplayError(
            f"The function {name} in `personal` raised {type(error).__name__}. "
            "It must take any text and return the personal values in it."
        ) from None
    if not all(isinstance(value, str) for value in values):
        raise ReplayError(f"The function {name} in `personal` must return strings.")
    return list(dict.fromkeys(filter(None, values)))


def _fold_case(value: str) -> str:
    """Lower the case of long values. Only a capital tells a short name, like Will, from a word."""
    return value.lower() if len(value) >= 8 else value


def _is_boundary(text: str, at: int) -> bool:
    """Whether `at` is not inside a word or a number.

    Only letters with case count as a word, since many scripts without case put no space after one.
    """
    pair = text[max(at - 1, 0) : at + 1]
    if len(pair) < 2:
        return True
    return not pair.isdecimal() and any(char.lower() == char.upper() for char in pair)


class PhoneFinder:
    """A finder of phone numbers. Bare digits count only if some text has called them one."""

    def __init__(self) -> None:
        self._seen: dict[str, set[str]] = {}  # Normalized numbers, by their subscriber digits.
        self.learned = 0

    def find(self, text: str, label: str) -> Iterator[Span]:
        """Find phone numbers, new or seen before. The spans may overlap."""
        for start, end in _phone_candidates(text, label):
            end = start + _phone_length(text[start:end])
            digits = normalize(text[start:end], "phone")
            shortest = SUBSCRIBER_DIGITS
            if text[start] == "+":  # A country code has at least one digit.
                shortest += 1
            if len(digits) >= shortest and not _NOT_A_PHONE.compiled.match(text[start:end]):
                seen = self._seen.setdefault(digits[-SUBSCRIBER_DIGITS:], set())
                if digits not in seen:
                    seen.add(digits)
                    self.learned += 1
                yield start, end
        if self._seen:
            for run in _DIGIT_GROUPS.compiled.finditer(text):
                if len(run[0]) >= SUBSCRIBER_DIGITS:
                    yield from self._find_seen(text, *run.span())

    def _find_seen(self, text: str, start: int, end: int) -> Iterator[Span]:
        """Find the numbers seen before in a run of digit groups, which may hold several."""
        groups = list(_DIGIT_GROUP.compiled.finditer(text, start, end))
        tail = ""
        for number, last in enumerate(groups):
            tail = (tail + last[0])[-SUBSCRIBER_DIGITS:]
            if seen := self._seen.get(tail):
                for first in groups[max(number - 7, 0) : number + 1]:
                    spelled = text[first.start() : last.end()]
                    if any(same_value(spelled, phone, "phone") for phone in seen):
                        yield first.start(), last.end()
                        break


def _phone_candidates(text: str, label: str) -> Iterator[Span]:
    if _PHONE_LABEL.compiled.search(label[-40:]) and (whole := _LEADING_PHONE.compiled.match(text)):
        yield whole.span(1)
    yield from (match.span(1) for match in _INTRODUCED_PHONE.compiled.finditer(text))
    for pattern in (_INTERNATIONAL_PHONE, _NATIONAL_PHONE):
        for match in pattern.compiled.finditer(text):
            if not _is_reference(text, match.start(), label):
                yield match.span()


def _phone_length(candidate: str) -> int:
    """The length of the part of `candidate` that is one number, without any that follows it."""
    if not candidate.startswith("0") and (national := _NATIONAL_PHONE.compiled.match(candidate)):
        return national.end()
    digits = normalize(candidate, "phone")
    usual_count = None
    if candidate[0] == "+":
        usual_count = _PHONE_LENGTHS.get(digits[:1]) or _PHONE_LENGTHS.get(digits[:2])
    length = 0
    for group in _DIGIT_GROUP.compiled.finditer(candidate):
        count = len(normalize(candidate[: group.end()], "phone"))
        if count > _LONGEST_PHONE:
            break
        length = group.end()
        if count == usual_count:
            break
    return length
