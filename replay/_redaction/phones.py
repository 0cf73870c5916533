"""Finds phone numbers. Bare digits count only where they are called one, here or elsewhere."""

from collections.abc import Iterator

from replay._redaction.kinds import normalised, same_value
from replay._redaction.personal import NUMBER_END, NUMBER_START, Span, is_reference
from replay._redaction.regexes import Regex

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
