"""Names, addresses, dates of birth and ids that are known by value, and their stand-ins.

Each word of a value has a stand-in of its own. So "Ann Lee", "Ann" and "Ms Lee" agree with one
another, and an agent that splits or joins the stand-ins at replay gets what the capture holds.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import date, datetime
from itertools import count
from typing import Literal, NamedTuple

from replay._redaction.ordinary_words import word_set
from replay._redaction.personal_fields import Personal, is_name, is_street
from replay._redaction.phrases import (
    PhraseFinder,
    fold,
    folded_words,
    is_unspaced,
    respell,
    words_of,
)
from replay._redaction.scanner import Edit
from replay._regex import Regex

# "kept" words stay as they are, and a "fixed" one already holds its stand-in.
Role = Literal["given", "family", "place", "character", "code", "joined", "kept", "fixed"]

# Changing one of these lists changes the stand-ins that a store's key gives.
_GIVEN_NAMES = sorted(
    word_set("""
    Adela Adrian Agnes Alban Alma Amara Ambrose Anders Anika Ansel Anton Arlo Astrid Aurelia Basia
    Beatrix Bennet Bianca Boris Bruno Calla Camille Carsten Casimir Cecily Cedric Celeste Clemens
    Colette Conrad Cora Cormac Dalia Damian Daphne Delia Desmond Dimitri Dorian Edith Edmund Elias
    Elodie Elsa Emeric Emil Enid Esme Evander Fabian Farah Felix Fenna Fergus Fiona Florian Freya
    Gareth Gemma Gideon Greta Gustav Halima Hamish Hanne Hector Helga Henrik Hilda Hugo Idris Ilse
    Imogen Ines Ingrid Isak Isolde Ivo Jarek Jolene Jonas Joris Judith Kamala Karim Katya Kenji
    Kieran Lars Leander Leona Linnea Livia Lorcan Lucian Ludo Mabel Magnus Maren Marit Matteo Milo
    Mirela Nadia Nerys Nestor Niamh Nils Noemi Odette Olaf Orla Osric Otto Paloma Petra Phineas
    Quentin Rafael Ramona Renata Rhea Roland Rufus Sabine Selma Silas Soren Stellan Sunniva Tamsin
    Thea Tobias Torsten Ulrich Ursula Valeria Vera Viggo Wanda Wilma Xavier Yara Yusuf Zelda Zoran
    """)
)
_STEMS = sorted(
    word_set("""
    Ald Ash Bar Beck Brad Bram Cal Carl Crad Dal Dun Eller Fair Farn Gar Had Hal Har Hex Kel Ken
    Kirk Lang Lind Mar Mel Nor Oak Pem Pen Rad Red Ros Sel Shel Stan Thorn Wake Wex Whit
    """)
)
_MIDDLES = ("en", "er", "ing", "el", "an", "in", "ow", "ar")
_FAMILY_ENDS = ("by", "combe", "croft", "den", "er", "ley", "low", "man", "son", "well", "worth")
_PLACE_ENDS = ("bourne", "bridge", "bury", "dale", "field", "ford", "haven", "mere", "stead", "ton")
_CHARACTERS = "林森川井原村松竹梅石岡島沢宮浜谷岩藤春夏秋冬晴海芳華英健誠勇恵優翔蓮葵凛"
_ATTEMPTS_FOR_EACH_LENGTH = 8

TITLES = word_set(
    "mr mrs ms miss mx dr prof sir jr sr ii iii phd md van von de der den del la le da di du dos"
    " bin and of the"
)
# A name with one of these words is an organization's, and its other words may be any at all.
_ORGANIZATIONS = word_set("inc ltd llc gmbh corp company team group shop store services support")
_ABBREVIATIONS = {
    "street": "st",
    "road": "rd",
    "avenue": "ave",
    "lane": "ln",
    "drive": "dr",
    "court": "ct",
    "boulevard": "blvd",
    "place": "pl",
    "square": "sq",
    "highway": "hwy",
    "strasse": "str",
}
_OTHER_SPELLING = _ABBREVIATIONS | {short: long for long, short in _ABBREVIATIONS.items()}
_STREET_TYPES = _OTHER_SPELLING.keys() | word_set(
    "way terrace close crescent parkway circle rue calle via weg platz"
)
_ADDRESS_WORDS = _STREET_TYPES | word_set("""
    apt apartment flat suite ste unit floor building room box north south east west the of de la du
    usa united states kingdom america england scotland wales ireland canada australia germany
    france spain italy netherlands india japan brazil mexico
""")
_ADDRESS_BREAK = Regex(r"\s*[,;\n]\s*")
_SHORTEST_NUMBER = 4
_SHORTEST_POSTCODE = 5

_MONTHS = (
    *("January", "February", "March", "April", "May", "June", "July", "August", "September"),
    *("October", "November", "December"),
)
_DATE_FORMATS = ("%Y %m %d", "%m %d %Y", "%d %m %Y", "%Y%m%d")
_DATE_SPELLINGS = (
    *("{year} {month:02} {day:02}", "{year}{month:02}{day:02}", "{year} {month} {day}"),
    *("{month:02} {day:02} {year}", "{day:02} {month:02} {year}"),
    *("{month} {day} {year}", "{day} {month} {year}"),
    *("{name} {day} {year}", "{name} {day:02} {year}", "{name} {nth} {year}"),
    *("{day} {name} {year}", "{day:02} {name} {year}", "{nth} {name} {year}"),
    "{nth} of {name} {year}",
)
_ORDINAL = Regex(r"(?<=[0-9])(?:st|nd|rd|th)(?: of)?\b")


class _Word(NamedTuple):
    """One word of a known value, folded, and what sort of word stands in for it."""

    text: str
    role: Role


class _Meaning(NamedTuple):
    """What a phrase is: the kind of its stand-in, and its words."""

    kind: str
    words: tuple[_Word, ...]


class KnownValues:
    """The values that are known to be personal, and a plausible stand-in for each.

    `random` gives the bytes for a seed. `scramble` gives a stand-in of the same shape for an id.
    `kinds` receives each stand-in that is given out.
    """

    def __init__(
        self,
        random: Callable[[str], Iterator[int]],
        scramble: Callable[[str], str],
        kinds: dict[str, str],
    ) -> None:
        self._random = random
        self._scramble = scramble
        self._kinds = kinds
        self.values: dict[Personal, None] = {}
        self._phrases = PhraseFinder[_Meaning]()
        self._joined: dict[str, tuple[_Word, ...]] = {}
        self._invented: dict[str, str] = {}  # By real word.
        self._real_words: dict[str, str] = {}  # By invented word, folded.
        self._words_in_use: set[str] = set()
        self._withdrawn = 0

    @property
    def learned(self) -> int:
        """A count that rises whenever earlier answers may be outdated."""
        return len(self._phrases) + self._withdrawn

    def add(self, personal: Personal) -> None:
        """Replace a value from now on, and those parts of it that tell as much."""
        if personal in self.values:
            return
        self.values[personal] = None
        value, kind = personal
        if kind in ("name", "family_name"):
            self._add_name(value, is_family=kind == "family_name")
        elif kind == "address":
            for line in _ADDRESS_BREAK.compiled.split(value):
                self._add_address_line(line)
        elif day := _read_date(value):
            self._add_date(day)
        else:
            self._add_id(value)

    def find(self, text: str, label: str, *, is_named: bool) -> Iterator[tuple[Edit, str]]:
        """Find the known values in a text. Yield each one's edit, and its stand-in's kind."""
        if not self._phrases:
            return
        for start, end, meaning in self._phrases.find(text, label, is_named=is_named):
            stand_in = respell(text[start:end], list(map(self._stand_in, meaning.words)))
            yield Edit(start, end, stand_in), meaning.kind

    def register(self, stand_in: str, kind: str) -> None:
        """List a stand-in that was used. A name's words are listed apart, as fields hold them."""
        spellings = [stand_in.replace("+", " ")]
        if kind == "name" and not is_unspaced(stand_in):
            words = words_of(stand_in)
            spellings = [word for word in words if len(word) > 1 and fold(word) not in TITLES]
        self._kinds.update(dict.fromkeys(spellings, kind))

    def plausible(self, value: str) -> str | None:
        """Make a stand-in for a value that reads as a name or a street, and for no other."""
        if is_name(value) and not value.isupper():
            words = _name_words(value, is_family=False)
        elif is_street(value):
            words = _address_words(value)
        else:
            return None
        if all(word.role == "kept" for word in words):
            return None
        return respell(value, list(map(self._stand_in, words)))

    def avoid_words_of(self, text: str) -> None:
        """Keep a text's words from being stand-ins, or two people would share a name at replay."""
        words = folded_words(text)
        self._words_in_use |= words
        for word in self._real_words.keys() & words:
            del self._invented[self._real_words.pop(word)]
            self._withdrawn += 1
            for stand_in in [each for each in self._kinds if word in fold(each)]:
                if word in folded_words(stand_in):
                    del self._kinds[stand_in]

    def _add_name(self, value: str, *, is_family: bool) -> None:
        words = _name_words(value, is_family=is_family)
        own = [word for word in words if word.role != "kept"]
        if not own:
            return
        self._phrases.add(value, _Meaning("name", words))
        if any(word.text in _ORGANIZATIONS for word in own):
            return
        if is_unspaced(value):
            for part in value.split():
                if len(part) > 1:
                    self._phrases.add(part, _Meaning("name", _name_words(part, is_family=False)))
            return
        for word in own:
            self._add_words("name", word)
        if len(own) > 1:
            self._add_words("name", own[0], own[-1])
            self._add_joined("name", own[0], own[-1])

    def _add_address_line(self, line: str) -> None:
        words = _address_words(line)
        if all(word.role == "kept" for word in words):
            return
        if len(words) > 1 or words[0].role == "place" or len(line) >= _SHORTEST_POSTCODE:
            self._phrases.add(line, _Meaning("address", words))
        # The line's parts: "Elm Street", "12 Elm St", a town and a postcode.
        street_type = next((at for at, word in enumerate(words) if word.text in _STREET_TYPES), 0)
        street = words[:street_type]
        if any(word.role == "place" for word in street):
            given = words[street_type].text
            for spelling in (given, _OTHER_SPELLING.get(given, given)):
                numbered = (*street, _Word(spelling, "kept"))
                self._add_words("address", *numbered)
                self._add_words("address", *(word for word in numbered if word.role != "code"))
        rest = words[street_type:]
        places = [word for word in rest if word.role == "place"]
        codes = [word for word in rest if word.role == "code"]
        if places:
            self._add_words("address", *places)
        if sum(len(word.text) for word in codes) >= _SHORTEST_POSTCODE:
            self._add_words("address", *codes)
            self._add_joined("address", *codes)

    def _add_id(self, value: str) -> None:
        words = [_Word(fold(word), "code") for word in words_of(value)]
        text = "".join(word.text for word in words)
        if is_name(value) and value.istitle():
            words = list(_name_words(value, is_family=True))
        if len(text) >= _SHORTEST_NUMBER or (len(text) > 2 and not text.isdecimal()):
            self._phrases.add(value, _Meaning("custom", tuple(words)))
            self._add_joined("custom", *words)

    def _add_date(self, real: date) -> None:
        # The year stays, for an agent that checks an age. The day is at most 12, so that the date
        # is valid whether the day or the month is read first. Seeding with both orders alike gives
        # one stand-in to 03/07 and to 7 March.
        low, high = sorted((real.month, real.day))
        random = self._random(f"date {real.year} {low} {high}")
        numbers = [number for number in range(1, 13) if number not in (low, high)]
        month = numbers.pop(next(random) % len(numbers))
        day = numbers.pop(next(random) % len(numbers))
        invented = date(real.year, month, day)
        if real.month > real.day:
            invented = date(real.year, day, month)
        for old, new in zip(_spell_date(real), _spell_date(invented), strict=True):
            words = tuple(_Word(word, "fixed") for word in new.split())
            self._phrases.add(old, _Meaning("date", words))

    def _add_words(self, kind: str, *words: _Word) -> None:
        self._phrases.add(" ".join(word.text for word in words), _Meaning(kind, words))

    def _add_joined(self, kind: str, *words: _Word) -> None:
        """Add the words as one, as in a user's handle or an id without its hyphens."""
        if len(words) > 1:
            joined = "".join(word.text for word in words)
            self._phrases.add(joined, _Meaning(kind, (_Word(joined, "joined"),)))
            self._joined.setdefault(joined, words)

    def _stand_in(self, word: _Word) -> str | None:
        if word.role == "kept":
            return None
        if word.role == "fixed":
            return word.text
        if word.role == "code":
            return self._scramble(word.text)
        if word.role == "joined":
            return "".join(self._stand_in(part) or part.text for part in self._joined[word.text])
        if word.role == "character":
            others = _CHARACTERS.replace(word.text, "")
            return others[next(self._random(f"character {word.text}")) % len(others)]
        if word.text not in self._invented:
            self._invented[word.text] = self._invent(word)
        return self._invented[word.text]

    def _invent(self, word: _Word) -> str:
        """Make up a word that stands for no other, and that the capture does not hold."""
        random = self._random(f"word {word.text}")
        attempts = count()
        while True:
            invented = _draw(word.role, random, next(attempts) // _ATTEMPTS_FOR_EACH_LENGTH)
            folded = invented.lower()
            is_taken = folded in self._words_in_use or folded in self._real_words
            if not is_taken and not folded.startswith(word.text):
                self._real_words[folded] = word.text
                return invented


def _draw(role: Role, random: Iterator[int], extra_syllables: int) -> str:
    def choose(choices: list[str] | tuple[str, ...]) -> str:
        return choices[(next(random) * 256 + next(random)) % len(choices)]

    if role == "given" and not extra_syllables:
        return choose(_GIVEN_NAMES)
    start = choose(_STEMS) + "".join(choose(_MIDDLES) for _ in range(extra_syllables))
    if role == "place":
        return start + choose(_PLACE_ENDS)
    return start + choose(_FAMILY_ENDS)


def _name_words(value: str, *, is_family: bool) -> tuple[_Word, ...]:
    """Give each word of a name its role. The family name is last, or else before a comma."""
    words = list(map(fold, words_of(value)))
    own = [word for word in words if len(word) > 1 and word not in TITLES]
    if not own:  # Van and Le are names too.
        own = [word for word in words if len(word) > 1]
    elif len(own) == 1 and len(words) == 2 and value.istitle() and words[1] in TITLES:
        own = words
    family = own[1:][-1:]
    if is_family:
        family = own
    elif "," in value:
        family = own[:1]

    def role(word: str) -> Role:
        if is_unspaced(word):
            return "character"
        if word not in own:
            return "kept"
        if word in family:
            return "family"
        return "given"

    return tuple(_Word(word, role(word)) for word in words)


def _address_words(line: str) -> tuple[_Word, ...]:
    def role(word: str) -> Role:
        if is_unspaced(word):
            return "character"
        if any(map(str.isdecimal, word)):
            return "code"
        if word in _ADDRESS_WORDS or len(word) <= 2:
            return "kept"
        return "place"

    return tuple(_Word(word, role(word)) for word in map(fold, words_of(line)))


def _read_date(value: str) -> date | None:
    """Read a date in a usual spelling. Month names are English, whatever the locale."""
    words = words_of(_ORDINAL.compiled.sub("", value))[:3]
    formats: tuple[str, ...] = _DATE_FORMATS
    for number, month in enumerate(_MONTHS, 1):
        for word in words:
            if len(word) >= 3 and month.lower().startswith(word.lower()):
                words = [str(number), *(other for other in words if other != word)]
                formats = ("%m %d %Y",)
                break
    if len(words) == 1 and len(words[0]) != len("19840307"):
        return None
    if "." in value and formats == _DATE_FORMATS:  # With dots, the day comes before the month.
        formats = ("%d %m %Y", *formats)
    for layout in formats:
        with suppress(ValueError):
            return datetime.strptime(" ".join(words), layout).date()
    return None


def _spell_date(day: date) -> Iterator[str]:
    suffix = {1: "st", 2: "nd", 3: "rd", 21: "st", 22: "nd", 23: "rd", 31: "st"}.get(day.day, "th")
    numbers = {"year": day.year, "month": day.month, "day": day.day, "nth": f"{day.day}{suffix}"}
    month = _MONTHS[day.month - 1]
    for spelling in _DATE_SPELLINGS:
        for name in (month, month[:3]):
            yield spelling.format(name=name, **numbers)
