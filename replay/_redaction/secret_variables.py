"""What becomes of a value that was taken for a secret: which stand-in it gets, or that it stays.

A variable that binds cannot notice a changed value, so these stay: what `not_secret` lists, and
what the model made up. A credential that only authenticates gets the bare marker. Every other
secret gets a number, which is the same wherever the value appears.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from replay._interaction.messages import Interaction, Request
from replay._redaction.placeholders import (
    SPELLINGS,
    ExactTexts,
    Substitution,
    spelled,
    split_spelling,
    unescaped,
)
from replay._redaction.rewriter import Place, Rewriter
from replay._redaction.scanner import MARKER
from replay._regex import Regex

# A value that no sentence holds by chance, so that its copies can be replaced where nothing names
# them: letters with a digit or a symbol, or letters whose case changes again and again.
_UNLIKE_A_WORD = Regex(
    r"(?=\S{6,200}\Z)(?:(?=.*[A-Za-z]).*[0-9!#$%^&*]|.*?[a-z][A-Z].*?[a-z][A-Z])"
)
# A client signs each request anew, so no signature stands for one value.
_SIGNATURE_NAME = Regex(r"(?i)(?:signature|sig|hmac|amz-credential|goog-credential|security-token)")
_NUMBER = Regex(rf"{MARKER}((?:[0-9]+t)?)([0-9]+)(w?)__")
_LONGEST_WORD = 15


class Found(NamedTuple):
    """A secret, with the name in front of it (if any), and whether that is a URL's parameter."""

    value: str
    name: str
    in_query: bool = False


class SecretTable:
    """The secrets of one redactor, and the values that it has decided are none."""

    def __init__(self, not_secret: Iterable[str] = ()) -> None:
        # Whether secrets get numbers. Messages and reports have the bare marker.
        self.is_numbering = False
        self.copies = ExactTexts()
        # The name of each numbered secret, by its stand-in.
        self.names: dict[str, str] = {}
        self._exempt = frozenset(map(unescaped, not_secret))
        self._spared = set(self._exempt)
        self._secrets: set[str] = set()
        self._stand_ins: dict[str, str] = {}
        self._from_responses: dict[str, str] = {}  # The word-like values, by their stand-ins.
        self._last_number = 0

    @property
    def learned(self) -> int:
        """A number that rises whenever an earlier answer may have become outdated."""
        return len(self.copies) + len(self._stand_ins)

    def start_numbering(self, known: Mapping[str, str], taken: Iterable[str]) -> None:
        """Number secrets from here on. `known` has values by stand-in, and `taken` are in use."""
        self.is_numbering = True
        numbers = (_NUMBER.compiled.fullmatch(stand_in) for stand_in in taken)
        self._last_number = max((int(found[2]) for found in numbers if found), default=0)
        for stand_in, value in known.items():
            self._stand_ins[unescaped(value)] = stand_in
            self.keep(Found(value, ""))

    def is_spared(self, value: str) -> bool:
        """Whether `value` is known to be no secret."""
        return bool(self._spared) and unescaped(value) in self._spared

    def spare_if_made_up(self, value: str, prompt: Request) -> None:
        """Decide about a value in a model's reply, which is a secret only if it repeats one."""
        if unescaped(value) in self._secrets or self.is_spared(value):
            return
        if _is_distinctive(value):
            asked = prompt.text
            if value in asked or json.dumps(value)[1:-1] in asked:
                return
        self._spared.add(unescaped(value))

    def note_presented(self, value: str) -> None:
        """Take a value for a secret after all, since the agent has authenticated with it."""
        if (
            self.is_spared(value)
            and _is_distinctive(value)
            and unescaped(value) not in self._exempt
        ):
            self._spared.remove(unescaped(value))
            self.keep(Found(value, ""))

    def keep(self, found: Found) -> None:
        """Remember a secret, and look for its copies if it is short but unlike a word."""
        value = found.value
        self._secrets.add(unescaped(value))
        is_cookie = found.name.lower().endswith("cookie")  # Most cookies are mere preferences.
        if len(value) <= _LONGEST_WORD and not is_cookie and _UNLIKE_A_WORD.compiled.match(value):
            self.copies.add(value)

    def stand_in(self, found: Found, place: Place) -> str:
        """Return what replaces a secret in this place."""
        if not self.is_numbering:
            return MARKER
        if found.in_query and _SIGNATURE_NAME.compiled.search(found.name):
            return MARKER
        value = unescaped(found.value)
        if value not in self._stand_ins:
            if place.is_credential_header:
                return MARKER
            self._add(value, found, place)
        return spelled(self._stand_ins[value], _spelling_of(found, value))

    def _add(self, value: str, found: Found, place: Place) -> None:
        self._last_number += 1
        stand_in = self._stand_ins[value] = f"{MARKER}{self._last_number}__"
        self.names[stand_in] = found.name
        is_word = len(value) <= _LONGEST_WORD and not _UNLIKE_A_WORD.compiled.match(found.value)
        if place.is_response and is_word:
            self._from_responses[stand_in] = found.value

    def in_order(self, interactions: list[Interaction]) -> list[Interaction]:
        """Number the secrets from 1 as they appear, so that equal traffic makes an equal file."""
        if not self._last_number:
            return interactions
        copied = self._copied_into_requests(interactions)
        numbers: dict[str, dict[str, int]] = {}  # By turn, since each capture counts from 1.

        def rename(placeholder: str) -> str | None:
            old, spelling = split_spelling(placeholder)
            if not (parts := _NUMBER.compiled.fullmatch(old)):
                return None
            word = "w" if old in copied else parts[3]
            in_turn = numbers.setdefault(parts[1], {})
            number = in_turn.setdefault(old, len(in_turn) + 1)
            return spelled(f"{MARKER}{parts[1]}{number}{word}__", spelling)

        return Rewriter(Substitution(for_placeholder=rename)).interactions(interactions)

    def _copied_into_requests(self, interactions: list[Interaction]) -> set[str]:
        if not self._from_responses:
            return set()
        words = Substitution({value: name for name, value in self._from_responses.items()})
        Rewriter(words).learn(replace(each, response=None) for each in interactions)
        return {split_spelling(stand_in)[0] for stand_in in words.used}


def _is_distinctive(value: str) -> bool:
    """Whether a value is unlikely to stand in another text by chance."""
    return len(value) > _LONGEST_WORD or bool(_UNLIKE_A_WORD.compiled.match(value))


def _spelling_of(found: Found, plain: str) -> str:
    if found.in_query and found.value != plain and "%" in found.value:
        return "form" if SPELLINGS["form"](plain) == found.value and " " in plain else "url"
    return ""


def of_turn(interactions: Sequence[Interaction], turn: int) -> list[Interaction]:
    """Mark the secrets of one capture among several, since each capture numbers its own from 1."""

    def mark(placeholder: str) -> str | None:
        stand_in, spelling = split_spelling(placeholder)
        if not (parts := _NUMBER.compiled.fullmatch(stand_in)):
            return None
        return spelled(f"{MARKER}{turn}t{parts[2]}{parts[3]}__", spelling)

    return Rewriter(Substitution(for_placeholder=mark)).interactions(interactions)


def turn_of(stand_in: str) -> str:
    """Return the mark that `of_turn` gave a secret's stand-in, or the empty text."""
    parts = _NUMBER.compiled.fullmatch(stand_in)
    return parts[1] if parts else ""


def count_secrets(interactions: Sequence[Interaction]) -> int:
    """Count the numbered secrets of a cassette."""
    seen: set[str] = set()

    def note(placeholder: str) -> None:
        if MARKER in placeholder:
            seen.add(split_spelling(placeholder)[0])

    Rewriter(Substitution(for_placeholder=note)).learn(interactions)
    return len(seen)
