"""Replacements that the user chooses, as in `--replace "Real Name=Test User"`.

A value is found in any case and encoding. The words of a name are also replaced where they stand
alone, and so are the lines of an address, each by its counterpart in the replacement.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from replay._errors import ReplayError
from replay._redaction.known_values import TITLES
from replay._redaction.personal_data import find_emails
from replay._redaction.personal_fields import is_name, kind_of_field
from replay._redaction.phrases import (
    WORD,
    PhraseFinder,
    fold,
    folded_words,
    in_case_of,
    is_unspaced,
    respell,
    words_of,
)
from replay._redaction.scanner import Edit, ScanPosition, has_escapes

# Quotes that a shell passes on: those of cmd.exe, a word processor's, and a second pair.
_QUOTES = ('""', "''", "\u201c\u201d", "\u2018\u2019")
_SHORTEST_PART = 4


class Replacement(NamedTuple):
    """A real value, and what is to stand in its place."""

    real: str
    stand_in: str


def parse_replacements(texts: Iterable[str]) -> list[Replacement]:
    """Read the values of `--replace`, or raise `ReplayError`."""
    found: dict[tuple[str, ...], Replacement] = {}
    for text in texts:
        replacement = _parse(text)
        earlier = found.setdefault(_phrase(replacement.real), replacement)
        if earlier.stand_in != replacement.stand_in:
            raise ReplayError(
                f"--replace gives {replacement.real!r} two replacements, {earlier.stand_in!r} "
                f"and {replacement.stand_in!r}. Keep one."
            )
    return list(found.values())


def _parse(text: str) -> Replacement:
    example = 'Write it as --replace "Real Name=Test User".'
    if any("\udc80" <= char <= "\udcff" for char in text):
        raise ReplayError(f"--replace {text!a} is not in the locale's encoding. Use a UTF-8 one.")
    sides = _unquote(text).replace("\\=", "\0").replace("=>", "=").split("=")
    if len(sides) == 1:
        raise ReplayError(f"--replace {text!r} has no =. {example}")
    if len(sides) > 2:
        raise ReplayError(
            f"--replace {text!r} has more than one =. Repeat --replace for each value, "
            "and write \\= for an = that is part of one."
        )
    real, stand_in = (_unquote(side).replace("\0", "=") for side in sides)
    if not words_of(real) or not words_of(stand_in):
        raise ReplayError(f"--replace {text!r} needs letters or digits on both sides. {example}")
    if _phrase(real) == _phrase(stand_in):
        raise ReplayError(f"--replace {text!r} has the same words on both sides.")
    if '"' in stand_in or "\\" in stand_in:
        raise ReplayError(
            f"--replace {text!r} has a double quote or a backslash in its replacement, "
            "which would break the text around it. Leave that out."
        )
    return Replacement(real, stand_in)


def _unquote(text: str) -> str:
    text = " ".join(text.split())
    inner = text[1:-1]
    if text[:1] + text[-1:] in _QUOTES and text[0] not in inner:
        return inner.strip()
    return text


def _phrase(value: str) -> tuple[str, ...]:
    return tuple(map(fold, words_of(value)))


class _Meaning(NamedTuple):
    """A value or a part of one, with the whole replacement that it came from."""

    part: Replacement
    whole: Replacement


class ReplacementRules:
    """The scanner's `Rules` for a list of replacements."""

    learned = 0

    def __init__(self, replacements: Sequence[Replacement]) -> None:
        self.found = Counter[Replacement]()
        self._used: dict[str, _Meaning] = {}  # By each spelling of a stand-in.
        self._other_words: set[str] = set()
        self._phrases = PhraseFinder[_Meaning]()
        # Whole values come first, so that a replacement of its own outranks a name's part.
        for whole in replacements:
            self._phrases.add(whole.real, _Meaning(whole, whole))
        for whole in replacements:
            for part in _parts(whole):
                self._phrases.add(part.real, _Meaning(part, whole))

    @property
    def kinds(self) -> dict[str, str]:
        """The stand-ins that may bind to another value at replay, with their kinds.

        One that the text already held, as a prompt may hold "User", has to stay plain text.
        """
        kinds = {}
        for stand_in, (part, whole) in self._used.items():
            words = words_of(stand_in)
            if not is_name(whole.real):
                if not self._other_words.issuperset(map(fold, words)):
                    kinds[stand_in] = "custom"
            elif self._is_word_for_word(part) and not is_unspaced(stand_in):
                kinds |= {word: "name" for word in words if len(word) > 1}
            elif len(words) > 1 or fold(stand_in) not in self._other_words:
                kinds[stand_in] = "name"
        return kinds

    def _is_word_for_word(self, part: Replacement) -> bool:
        words = _phrase(part.stand_in)
        return len(words) == len(_phrase(part.real)) and self._other_words.isdisjoint(words)

    def may_match(self, text: str) -> bool:
        return True

    def may_match_seen(self, text: str) -> bool:
        return True

    def owns_field(self, name: str) -> bool:
        return False

    def in_text(self, text: str, label: str) -> Iterator[Edit]:
        if has_escapes(text):  # Wait for the unescaped layer.
            return
        self._other_words |= folded_words(text)
        is_named = kind_of_field(label) is not None
        for start, end, meaning in self._phrases.find(text, label, is_named=is_named):
            edit = _edit(text, start, end, meaning.part)
            self.found[meaning.whole] += 1
            self._used[edit.text] = meaning
            yield edit

    def in_binary(self, text: str) -> Iterable[Edit]:
        return ()  # A replacement of another length would break the format around it.

    def in_field(self, name: str, text: str, at: int) -> Iterable[Edit]:
        return ()

    def in_named(self, name: str, value: str, place: ScanPosition) -> Iterable[Edit]:
        return ()


def _parts(whole: Replacement) -> Iterator[Replacement]:
    """List the parts of a value that are also replaced alone, and its other spellings."""
    real, stand_in = whole
    if any(find_emails(real)):
        return
    if len(words_of(real)) > 1:  # As in a handle, or a number without its hyphens.
        yield Replacement("".join(words_of(real)), "".join(words_of(stand_in)))
    if is_name(real):
        yield from _pair(_names_in(real), _names_in(stand_in))
        return
    lines = _pair(real.split(","), stand_in.split(","))
    yield from (line for line in lines if len(line.real) >= _SHORTEST_PART)


def _names_in(name: str) -> list[str]:
    words = name.split()
    if not is_unspaced(name):
        words = words_of(" ".join(reversed(name.split(","))))  # "Lee, Ann" is Ann Lee.
    return [word for word in words if len(word) > 1 and fold(word) not in TITLES] or [name]


def _pair(real: list[str], stand_ins: list[str]) -> Iterator[Replacement]:
    """Pair parts in order, the last with the last. Where stand-ins run out, one is used again."""
    for at, part in enumerate(real):
        stand_in = stand_ins[min(at, len(stand_ins) - 1)]
        if at and at == len(real) - 1:
            stand_in = stand_ins[-1]
        if _phrase(part) != _phrase(stand_in) and words_of(stand_in):
            yield Replacement(part.strip(), stand_in.strip())


def _edit(text: str, start: int, end: int, replacement: Replacement) -> Edit:
    """Replace the words from `start` to `end`, keeping the way in which they are spelled."""
    real, stand_in = replacement
    spelled = text[start:end]
    before, *gaps, after = WORD.compiled.split(real)
    spelled_gaps = WORD.compiled.split(spelled)[1:-1]
    words = words_of(stand_in)
    if is_name(real) and WORD.compiled.split(stand_in) == [before, *gaps, after]:
        return Edit(start, end, _as_a_name(respell(spelled, words), spelled, replacement))
    if spelled_gaps == gaps and text.endswith(before, 0, start) and text.startswith(after, end):
        start -= len(before)
        end += len(after)
    elif len(words) == len(spelled_gaps) + 1:
        return Edit(start, end, respell(spelled, words))
    elif len(set(spelled_gaps)) == 1:  # As in /users/ann-lee.
        stand_in = spelled_gaps[0].join(words)
    if spelled in real and not is_name(real):
        return Edit(start, end, stand_in)
    return Edit(start, end, _as_a_name(in_case_of(spelled, stand_in), spelled, replacement))


def _as_a_name(stand_in: str, spelled: str, typed: Replacement) -> str:
    """Give capitals to what was typed all in lower case, where the file has them."""
    if typed.real.islower() and typed.stand_in.islower() and spelled.istitle():
        return stand_in.title()
    return stand_in
