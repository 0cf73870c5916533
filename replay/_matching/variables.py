"""The variables of a cassette, and the values that they take in one run.

A variable stands for one value throughout a cassette. Its stand-in is a placeholder (a secret, or
a value given to `run.bind`) or a stand-in for personal data.

    it first appears in     at replay
    a response              the agent gets the stand-in, and must send back exactly that
    a request               it binds to what the run sends there, and responses get that value
    `bind`                  it has that value from the start

`Variables` knows texts and JSON values, and nothing of HTTP. A comparison calls `fit` for each
pair of texts with one `Pending`, and `commit`s that if all of them fit. What goes back to the agent
passes through `hand_over`, or through a `Rewriter` with the rules of `substitution`.

The bare marker is no variable, and matches any one word. Format 1 had only that and stand-ins for
personal data, which bound more loosely. `loose` keeps those rules.
"""

import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from functools import cached_property, partial
from typing import Any

from replay._interaction.json_body import to_text
from replay._matching.patterns import any_of, fill_gaps
from replay._redaction import personal_data
from replay._redaction.placeholders import (
    BOUND,
    PLACEHOLDER,
    SPELLINGS,
    Substitution,
    split_spelling,
    unescaped,
    with_bare_markers,
)
from replay._redaction.rewriter import Rewriter
from replay._redaction.scanner import MARKER, Regex, Unescaped
from replay._redaction.secret_variables import turn_of

# The values that one comparison would give to variables, by `Variables.name_of`.
Pending = dict[str, str]

# Inside text a secret is one word. If it could span more, it would hide an edit next to it.
_ONE_WORD = Regex(r"""(?:[^\s"'&,;<>\\]|\\++/)++""")
_ONE_LINE = Regex(r"""(?:[^\n"\\]|\\++u[0-9a-fA-F]{4})++""")
_QUOTE_AT_END = Regex(r'\\*+"\Z')
_QUOTE_AT_START = Regex(r'\A\\*+"')
_ESCAPE_AT_END = Regex(r"(?:\\[nrtbf]|\\u[0-9a-fA-F]{4}|%[0-9a-fA-F]{2})\Z")
_KINDS_WITH_A_SHAPE = ("email", "phone", "card", "iban")
_LONGEST_PERSONAL = 320
# The words in lower case that names and addresses have.
_PARTICLES = frozenset(
    {"al", "am", "bin", "da", "das", "de", "del", "della", "den", "der", "des", "di", "do", "dos"}
    | {"du", "el", "ibn", "la", "le", "ten", "ter", "upon", "van", "von", "y", "zu"}
)
# An escape is at most this many characters for one.
_LONGEST_ESCAPE = 12
# How much of the text on each side of a variable shows where it stands in a changed text.
_BEFORE = 16
_AFTER = 3


class Variables:
    """The variables of one cassette in one run.

    `stand_ins` has the kind of each stand-in for personal data. `redact` puts the bare marker in
    place of the secrets in a live text.
    """

    def __init__(
        self,
        stand_ins: Mapping[str, str] | None = None,
        redact: Callable[[str], str] = str,
        *,
        loose: bool = False,
    ) -> None:
        self.kinds = dict(stand_ins or {})
        self.is_loose = loose
        # The value of each variable that has one, by its name.
        self.values: dict[str, str] = {}
        # Other values that count as a variable's own, such as a folder's path without its links.
        self.aliases: dict[str, str] = {}
        # Tells whether a variable without a value may take this one. The default lets any.
        self.may_take: Callable[[str, str], bool] = lambda name, value: True
        self._redact = redact
        self._owners: dict[Hashable, str] = {}
        self._handed_over: set[str] = set()
        # The word that a recorded request holds for each secret whose copies were left in it.
        self._words: dict[str, str] = {}

    def bind(self, name: str, value: str) -> None:
        """Give a variable its value."""
        self.values[name] = value
        self._owners.setdefault(self._identity(name, value), name)

    def commit(self, pending: Pending) -> None:
        """Keep what a comparison that succeeded has bound."""
        for key, value in pending.items():
            if key.startswith("word "):
                self._words[key] = value
            elif not key.startswith("owner "):
                self.bind(key, value)

    def occur_in(self, text: str) -> bool:
        """Whether `text` holds a marker or a stand-in."""
        if self.kinds:
            return any(self._find(text))
        return MARKER in text or BOUND in text

    def names_in(self, text: str) -> Iterator[str]:
        """Yield the name of each variable in `text`."""
        if self.kinds or "__" in text:
            yield from (self.name_of(found[0]) for found in self._find(text) if found[0] != MARKER)

    def name_of(self, stand_in: str) -> str:
        """Return the one spelling of a stand-in that its variable is known by."""
        if stand_in in self.kinds:
            return self._names[stand_in]
        return split_spelling(stand_in)[0]

    def fit(self, recorded: str, live: str, pending: Pending) -> bool:
        """Whether `live` is `recorded` with its variables filled in. Adds to `pending` if so."""
        if self.occur_in(recorded) and (
            self._fit(recorded, live, pending) or self._fit_recognized(recorded, live, pending)
        ):
            return True
        if MARKER in live and self._fit_passed_on(recorded, live, pending):
            return True
        return recorded == live and not self.occur_in(recorded)

    def fit_value(self, recorded: Any, live: Any, pending: Pending) -> bool:
        """Do what `fit` does for two JSON values, in which the order of keys does not count."""
        if isinstance(recorded, dict) and isinstance(live, dict):
            return recorded.keys() == live.keys() and all(
                self.fit_value(item, live[key], pending) for key, item in recorded.items()
            )
        if isinstance(recorded, list) and isinstance(live, list):
            return len(recorded) == len(live) and all(
                self.fit_value(*pair, pending) for pair in zip(recorded, live, strict=True)
            )
        if isinstance(recorded, str) and isinstance(live, str):
            return self.fit(recorded, live, pending)
        if isinstance(recorded, str) and PLACEHOLDER.compiled.fullmatch(recorded):
            return live is not None and self.fit(recorded, to_text(live), pending)
        if type(recorded) is int and type(live) is int and str(recorded) in self.kinds:
            return self.fit(str(recorded), str(live), pending)
        return isinstance(recorded, bool) == isinstance(live, bool) and bool(recorded == live)

    def learn(self, recorded: str, live: str) -> None:
        """Bind what can be told from a text that has changed, by the text next to each variable."""
        for found in self._find(recorded):
            if found[0] == MARKER or self.name_of(found[0]) in self.values:
                continue
            before = recorded[max(found.start() - _BEFORE, 0) : found.start()]
            after = recorded[found.end() : found.end() + _AFTER]
            while before and before not in live:
                before = before[1:]
            if len(before) < _AFTER or live.count(before) != 1:
                continue
            start = live.index(before) + len(before)
            end = live.find(after, start + 1) if after else -1
            word = _ONE_WORD.compiled.match(live, start)
            guesses = [live[start:end]] if 0 < end <= start + _LONGEST_PERSONAL else []
            guesses += [word[0].rstrip(".:)!?")] if word else []
            for value in guesses:
                pending: Pending = {}
                if self._fit(f" {found[0]}", f" {value}", pending):
                    self.commit(pending)
                    break

    def filled(self, text: str) -> str:
        """Return `text` with the values that are known in place of their stand-ins."""
        if not self.values or not self.occur_in(text):
            return text
        return self._finder.sub(lambda found: self.value_of(found[0]) or found[0], text)

    def value_of(self, stand_in: str) -> str | None:
        """Return a variable's value as its stand-in is spelled, or `None` if it has no other."""
        name = self.name_of(stand_in)
        value = self.values.get(name)
        if value is None or self._is_same(name, value, name):
            return None
        if stand_in in self.kinds:
            return value
        return SPELLINGS[split_spelling(stand_in)[1]](value)

    def substitution(self, text: str) -> Substitution:
        """Return the rules that put the known values back into something that holds `text`."""
        stand_ins = {found[0] for found in self._find(text)}
        if self.is_loose:
            stand_ins.clear()
        values = {name: self.value_of(name) for name in stand_ins if name in self.kinds}
        return Substitution({name: value for name, value in values.items() if value}, self.value_of)

    def hand_over(self, recorded: Any) -> Any:
        """Return a recorded text or JSON value as the agent is to get it."""
        text = to_text(recorded)
        self.note_handed_over(text)
        return Rewriter(self.substitution(text)).value(recorded)

    def note_handed_over(self, recorded: str) -> None:
        """Make each variable in a text for the agent stand for itself, if it has no value yet."""
        for name in self.names_in(recorded):
            if name not in self.values and not (self.is_loose and name in self.kinds):
                self._handed_over.add(name)

    @cached_property
    def _finder(self) -> re.Pattern[str]:
        sources = [PLACEHOLDER.source, MARKER]
        if self.kinds:
            sources.append(any_of(filter(None, self.kinds)))
        return re.compile("|".join(sources))

    @cached_property
    def _names(self) -> dict[str, str]:
        first: dict[Hashable, str] = {}
        return {text: first.setdefault(self._identity(text, text), text) for text in self.kinds}

    def _find(self, text: str) -> Iterator[re.Match[str]]:
        for found in self._finder.finditer(text):
            kind = self.kinds.get(found[0])
            if not kind or self.is_loose or kind in _KINDS_WITH_A_SHAPE or _is_word(found):
                yield found

    def _fit(self, recorded: str, live: str, pending: Pending, *, wide: bool = False) -> bool:
        pieces, stand_ins = _split(recorded, self._find(recorded))
        values: list[str] | None = stand_ins
        if recorded != live:
            is_whole = pieces == ["", ""]
            ends = partial(self._ends, stand_ins, live, pending, wide or is_whole)
            values = fill_gaps(pieces, live, ends)
            if values is None and wide:
                values = fill_gaps(_without_quotes(pieces), live, ends)
        if values is None:
            return False
        size = len(pending)
        is_whole = stand_ins == [recorded]
        for before, stand_in, value in zip(pieces, stand_ins, values, strict=False):
            around = None if is_whole else before
            if stand_in != MARKER and not self._take(stand_in, value, pending, around):
                roll_back(pending, size)
                return False
        return True

    def _fit_recognized(self, recorded: str, live: str, pending: Pending) -> bool:
        """Fit a secret of several words, which has to be recognised as it was when recording."""
        if MARKER not in recorded:
            return False
        bare = with_bare_markers(recorded)
        if bare == recorded:
            return self._fit(recorded, self._redact(live), pending)
        if not self._fit(bare, self._redact(live), dict(pending)):
            return False
        return self._fit(recorded, live, pending, wide=True)

    def _fit_passed_on(self, recorded: str, live: str, pending: Pending) -> bool:
        """Fit a stand-in that the agent got from a response to a copy that was left in the file."""
        found = self._finder.finditer(live)
        passed_on = (each for each in found if each[0] == MARKER or _is_word_secret(each[0]))
        pieces, stand_ins = _split(live, passed_on)
        if not stand_ins:
            return False

        def ends(gap: int, start: int, allowed: Iterator[int]) -> Iterator[int]:
            return (end for end in allowed if _ONE_WORD.compiled.fullmatch(filled, start, end))

        filled = self.filled(recorded)
        words = fill_gaps(pieces, filled, ends)
        if words is None:
            return False
        size = len(pending)
        for stand_in, word in zip(stand_ins, words, strict=True):
            key = f"word {stand_in}"
            if stand_in == MARKER:
                is_same = not PLACEHOLDER.compiled.search(word)
            else:
                is_same = word == stand_in or word == (
                    self._words.get(key) or pending.setdefault(key, word)
                )
            if not is_same:
                roll_back(pending, size)
                return False
        return True

    def _ends(
        self,
        stand_ins: list[str],
        live: str,
        pending: Pending,
        is_wide: bool,
        gap: int,
        start: int,
        allowed: Iterator[int],
    ) -> Iterator[int]:
        """Yield the places where the value of a stand-in may end in `live`, likeliest first."""
        stand_in = stand_ins[gap]
        if live.startswith(stand_in, start):
            yield start + len(stand_in)
        kind = self.kinds.get(stand_in)
        name = self.name_of(stand_in)
        value = self.values.get(name) or pending.get(name)
        if value and stand_in != MARKER:
            if live.startswith(value, start):
                yield start + len(value)
            if not kind:
                longest = _LONGEST_ESCAPE * max(len(value), len(self.aliases.get(name, "")))
                near = _up_to(start + longest + len(name), allowed)
                yield from (end for end in near if self._has(name, value, live[start:end]))
                return
        if kind:
            near = _up_to(start + _LONGEST_PERSONAL, allowed)
            yield from self._personal_ends(stand_in, kind, live, start, near)
        elif is_wide:
            yield from allowed
        else:
            word = _ONE_WORD.compiled.match(live, start, start + 100 * _LONGEST_PERSONAL)
            if word:
                yield from _up_to(word.end(), allowed)

    def _personal_ends(
        self, stand_in: str, kind: str, live: str, start: int, allowed: Iterator[int]
    ) -> Iterator[int]:
        if (self.is_loose and kind == "custom") or kind in _KINDS_WITH_A_SHAPE:
            shape = re.compile(personal_data.stand_in_pattern(stand_in, kind))
            return reversed([end for end in allowed if shape.fullmatch(live, start, end)])
        # The stand-in with more words beside it is a change, and not another value.
        return (
            end
            for end in allowed
            if _ONE_LINE.compiled.fullmatch(live, start, end)
            and f"{stand_in} " not in live[start:end]
            and f" {stand_in}" not in live[start:end]
            and (self.is_loose or not _runs_into_prose(live[start:end], stand_in, kind))
        )

    def _take(self, stand_in: str, value: str, pending: Pending, before: str | None) -> bool:
        """Bind a variable to `value`, unless either is already bound to something else.

        `before` is the text in front of the value, or `None` if the value is a whole text.
        """
        name = self.name_of(stand_in)
        is_personal = name in self.kinds
        is_itself = self._is_same(name, value, name) or value == stand_in
        if is_itself and (not is_personal or self.is_loose or name in self._handed_over):
            if is_personal and name not in self.values:
                pending.setdefault(name, name)
            return True
        known = self.values.get(name) or pending.get(name)
        if known is not None:
            return self._has(name, known, value)
        if not is_itself and not self._is_free(name, value, pending):
            return False
        if before is not None and not is_personal:
            value = _plain(value, split_spelling(stand_in)[1], before)
        pending[f"owner {self._identity(name, value)}"] = name
        pending[name] = value
        return True

    def _is_free(self, name: str, value: str, pending: Pending) -> bool:
        """Whether a variable with no value may take one that is not its own stand-in."""
        if value == MARKER and name.startswith(MARKER):
            # A capture's input has the bare marker for each of its secrets.
            return self.may_take(name, value)
        identity = self._identity(name, value)
        if identity in self._owners or f"owner {identity}" in pending:
            return False
        if name in self.kinds:
            if identity in self._stand_in_identities:
                return False
        elif PLACEHOLDER.compiled.fullmatch(value) and not turn_of(name):
            return False
        return (self.is_loose and name in self.kinds) or self.may_take(name, value)

    def was_handed_over(self, name: str) -> bool:
        """Whether the agent has been given this variable's stand-in."""
        return name in self._handed_over

    @cached_property
    def _stand_in_identities(self) -> set[Hashable]:
        return {self._identity(text, text) for text in self.kinds}

    def _has(self, name: str, known: str, value: str) -> bool:
        alias = self.aliases.get(name)
        return self._is_same(name, known, value) or bool(
            alias and self._is_same(name, alias, value)
        )

    def _is_same(self, name: str, a: str, b: str) -> bool:
        kind = self.kinds.get(name)
        if a == b or kind not in _KINDS_WITH_A_SHAPE:
            return a == b or self._identity(name, a) == self._identity(name, b)
        return personal_data.same_value(a, b, kind)

    def _identity(self, name: str, value: str) -> Hashable:
        """Return what all spellings of a value share, and no other value of the same sort has."""
        kind = self.kinds.get(name)
        if kind is None:
            return turn_of(name), unescaped(value)
        if kind == "phone":  # A spelling may lack the country's code.
            return kind, personal_data.normalize(value, kind)[-8:]
        if kind in _KINDS_WITH_A_SHAPE:
            return kind, personal_data.normalize(value, kind)
        return "text", unescaped(value).casefold()


def roll_back(pending: Pending, size: int) -> None:
    """Undo what has been added to `pending` since it had this size."""
    while len(pending) > size:
        pending.popitem()


def holds_word_secret(text: str) -> bool:
    """Whether `text` holds the stand-in of a secret whose copies were left in the file."""
    return MARKER in text and any(map(_is_word_secret, PLACEHOLDER.compiled.findall(text)))


def _split(text: str, found: Iterable[re.Match[str]]) -> tuple[list[str], list[str]]:
    """Return the pieces of `text` between the matches, and the matches."""
    pieces = []
    matches = []
    at = 0
    for match in found:
        pieces.append(text[at : match.start()])
        matches.append(match[0])
        at = match.end()
    return [*pieces, text[at:]], matches


def _without_quotes(pieces: list[str]) -> list[str]:
    """Drop the quotes that a stand-in was given where it replaced a JSON number or object."""
    bare = [_QUOTE_AT_END.compiled.sub("", piece) for piece in pieces[:-1]] + pieces[-1:]
    return bare[:1] + [_QUOTE_AT_START.compiled.sub("", piece) for piece in bare[1:]]


def _up_to(limit: int, ends: Iterator[int]) -> Iterator[int]:
    for end in ends:
        if end > limit:
            return
        yield end


def _plain(value: str, spelling: str, before: str) -> str:
    """Undo the escapes of a value that stood inside a longer text."""
    quote = _QUOTE_AT_END.compiled.search(before[-_LONGEST_ESCAPE:])
    if quote and not spelling:  # A string of JSON, in which %40 is three characters of the value.
        for _ in range(len(quote[0]).bit_length()):  # Each layer doubles the quote's length.
            value = Unescaped.json_string(value).text
        return value
    if spelling == "form":
        return unescaped(value)
    return unescaped(value.replace("+", "\0")).replace("\0", "+")


def _runs_into_prose(value: str, stand_in: str, kind: str) -> bool:
    """Whether a value has taken in the words beside it, as in "Bob Ray and I want a refund"."""
    words = value.split()
    if len(words) <= len(stand_in.split()):
        return False
    allowed = sum(map(str.islower, stand_in.split()))
    if kind != "name":
        allowed += 1  # As in "12 rue de la Paix".
    return sum(word.islower() and word not in _PARTICLES for word in words) > allowed


def _is_word(found: re.Match[str]) -> bool:
    text = found.string
    start, end = found.span()
    if text[end : end + 1].isalnum():
        return False
    if not text[start - 1 : start].isalnum():
        return True
    return bool(_ESCAPE_AT_END.compiled.search(text, max(start - 6, 0), start))


def _is_word_secret(stand_in: str) -> bool:
    return stand_in.startswith(MARKER) and split_spelling(stand_in)[0].endswith("w__")
