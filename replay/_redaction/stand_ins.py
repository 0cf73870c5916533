"""Replaces personal data with stand-ins, in traffic and in text."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from replay._interaction import Interaction
from replay._redaction import personal
from replay._redaction.custom import Custom, Pattern
from replay._redaction.edits import MARKER, Edit
from replay._redaction.escapes import has_escapes, may_hide_words
from replay._redaction.invention import Inventor
from replay._redaction.phones import Phones
from replay._redaction.regexes import Regex
from replay._redaction.scan import Place
from replay._redaction.traffic import Rewriter

_DIGITS = Regex(r"[0-9](?:[ \u00a0+.()/-]{0,3}+[0-9]){6}")
# An embedding has thousands.
_FRACTION = Regex(r"-?[0-9]\.[0-9]++(?:e-?[0-9]++)?")
# A real value may equal a shorter stand-in by chance.
_UNMISTAKABLE = 8


class StandIns:
    """Whatever needs no change comes back as the very same object."""

    def __init__(self, patterns: Sequence[Pattern] = (), *, key: bytes) -> None:
        """`patterns` is the recorder's `personal`. The same key gives the same stand-ins."""
        self._rules = _PersonalData(patterns, key)
        self._rewriter = Rewriter(self._rules)

    @property
    def kinds(self) -> Mapping[str, str]:
        """Each spelling of each stand-in given out so far, with its kind."""
        return self._rules.kinds

    def interactions(self, interactions: Sequence[Interaction]) -> list[Interaction]:
        return self._rewriter.interactions(interactions)

    def text(self, text: str) -> str:
        return self._rewriter.text(text)

    def value(self, value: Any) -> Any:
        """If anything in this JSON-like value changes, all of it comes back as JSON's types."""
        return self._rewriter.value(value)


class _PersonalData:
    def __init__(self, patterns: Sequence[Pattern], key: bytes) -> None:
        self.kinds: dict[str, str] = {}
        self._custom, self._phones, self._inventor = Custom(patterns), Phones(), Inventor(key)

    @property
    def learned(self) -> int:
        return self._phones.learned + self._custom.learned

    def suspects(self, text: str) -> bool:
        if self._custom or "@" in text or "\\u00" in text or may_hide_words(text):
            return True
        return bool(_DIGITS.compiled.search(text))

    def recalls(self, text: str) -> bool:
        return self.suspects(text)

    def claims(self, name: str) -> bool:
        return False

    def in_text(self, text: str, label: str) -> Iterator[Edit]:
        # The next layer has it plain. Here the end of an escape would pass for a part of a value.
        if has_escapes(text):
            return
        found = [(*span, "custom") for span in self._custom.find(text)]
        found += [(*span, "email") for span in personal.emails(text)]
        if _DIGITS.compiled.search(text) and not _FRACTION.compiled.fullmatch(text):
            found += [(*span, "iban") for span in personal.ibans(text)]
            found += [(*span, "card") for span in personal.cards(text, label)]
            found += [(*span, "phone") for span in self._phones.find(text, label)]
        yield from self._edits(text, found)

    def in_binary(self, text: str) -> Iterable[Edit]:
        return ()  # A stand-in of another length would break the format around it.

    def in_field(self, name: str, text: str, at: int) -> Iterable[Edit]:
        return ()

    def in_named(self, name: str, value: str, place: Place) -> Iterable[Edit]:
        return self.in_text(value, name) if place == "query" and value[:1].isdigit() else ()

    def _edits(self, text: str, found: list[tuple[int, int, str]]) -> Iterator[Edit]:
        done = 0
        for start, end, kind in sorted(found, key=lambda each: (each[0], -each[1])):
            if end <= done:
                continue
            if start < done:  # What sticks out from under another value is still personal.
                start, kind = done, "custom"
            done, value = end, text[start:end]
            if value in self.kinds and len(value) >= _UNMISTAKABLE:
                continue
            if kind != "custom":
                yield self._edit(start, value, kind)
            elif MARKER not in text[max(start - len(MARKER) + 1, 0) : end + len(MARKER) - 1]:
                yield from self._custom_edit(start, value)
            else:
                for piece in value.split(MARKER):
                    if piece not in MARKER:
                        yield from self._custom_edit(start, piece)
                    start += len(piece) + len(MARKER)

    def _custom_edit(self, start: int, value: str) -> Iterator[Edit]:
        if any(map(str.isalnum, value)):
            yield self._edit(start, value, "custom", self._custom.tag(value))

    def _edit(self, start: int, value: str, kind: str, tag: str = "") -> Edit:
        stand_in = tag + self._inventor.stand_in(value[len(tag) :], kind)
        self.kinds[stand_in] = kind
        return Edit(start, start + len(value), stand_in)
