"""Personal values that are known by the name of their field, such as `first_name` or `street`.

Some names always tell. Others tell only by their company: `name` is a person's in a `customer` or
beside an `email`, and `city` is a part of an address only beside a street.
"""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from replay._redaction.ordinary_words import word_set
from replay._redaction.scanner import MARKER
from replay._regex import Regex

FieldKind = Literal["name", "family_name", "address", "date", "phone", "custom"]

_PEOPLE = (
    "customer|user|person|people|patient|client|contact|recipient|sender|passenger|guest|employee"
    "|member|buyer|payee|payer|beneficiary|holder|owner|applicant|candidate|student|travell?er"
    "|tenant|driver|attendee|subscriber|caller|requester|assignee|spouse|billing|shipping"
)
# Each is matched against the end of a field's name in snake case, from the start of a word.
_FIELDS: dict[FieldKind, str] = {
    "family_name": "(?:last|family|sur|maiden|birth|l)_?names?|nachname|apellidos?",
    "name": (
        "(?:first|given|middle|fore|full|legal|preferred|nick|real|f)_?names?|vorname|prenom"
        f"|(?:{_PEOPLE.replace('user|', '').replace('client|', '')}|cardholder)_?name"
        "|card_?holder|account_?holder|name_on_card"
    ),
    "address": (
        "street(?:_?(?:name|address|line))?_?[123]?|addr(?:ess)?(?:es)?(?:_?lines?)?_?[123]?"
        "|strasse"
    ),
    "date": "date_?of_?birth|birth_?date|birthday|dob|born(?:_on)?",
    "phone": "(?:tele|cell|mobile_?)?phones?(?:_?numbers?)?|mobile|tel|fax",
    "custom": (
        "ssn|social_?security(?:_?(?:number|no))?|passport(?:_?(?:number|no))?|national_?id"
        "|(?:national_?insurance|drivers?_?licen[cs]e)(?:_?(?:number|no))?|tax_?id"
    ),
}
_FIELD = Regex(
    "(?:^|_)(?:{})$".format("|".join(f"(?P<{kind}>{names})" for kind, names in _FIELDS.items()))
)
_HINTS = (
    *("name", "street", "strasse", "addr", "birth", "dob", "born", "ssn", "social", "passport"),
    *("national", "licen", "taxid", "tax_id", "holder", "prenom", "apellido", "line1", "line_1"),
)
_HINT = Regex(f"(?i){'|'.join(_HINTS)}")
_PERSON = Regex(rf"(?:^|_)(?:{_PEOPLE}|profile|(?:ship|bill)_to)s?(?:_(?:details|info))?$")
_THING = Regex(
    r"(?:^|_)(?:product|item|tool|function|company|organi[sz]ation|merchant|store|shop|brand"
    r"|vendor|supplier|restaurant|hotel|business|repo|repository|file|model|plan)s?$"
)
_EMAIL_FIELD = Regex(r"(?:^|_)e_?mail(?:_?address)?$")
_FIELDS_OF_THINGS = word_set(
    "sku price parameters input_schema arguments cuisine rating opening_hours place_id amenities"
)
_PLAIN_NAMES = word_set("name display_name user_name client_name")
_NAME_PARTS: dict[str, FieldKind] = {
    **dict.fromkeys(["first", "given", "middle", "full"], "name"),
    **dict.fromkeys(["last", "family"], "family_name"),
}
_LINES = word_set("line line1 line2 line_1 line_2 lines")
_PLACE = Regex(r"(?:^|_)(?:city|town|locality|suburb|zip(?:_?code)?|post(?:al)?_?code)$")
_NUMBER_FIELDS = word_set("number value national_number e164 digits home work")
_PLACEHOLDERS = word_set(
    "n/a na none null nil unknown string str text optional required any true false redacted tbd"
)

_WORD_START = Regex(r"(?<=[a-z0-9])(?=[A-Z])|[\W_]+")
_NAME = Regex(r"[^\s\d_<>{}\[\]$@/=:;|*#%]+(?: +[^\s\d_<>{}\[\]$@/=:;|*#%]+){0,5}")
_NOT_AN_ADDRESS = Regex(r"[@{<]|://|\A[0-9a-fA-F:.\[\]/ -]+\Z")
_LONGEST_VALUE = 200

# A field in text that is not JSON: a form, a repr, XML, YAML or a line of a prompt.
_LABELLED = Regex(
    r"(?<![\w-])(?P<field>(?i:(?:first|last|full|given|family|middle|customer|patient|street|home"
    r"|shipping|billing|date of) )?[A-Za-z][\w-]{1,40}+)\]?"
    r"(?:[\"']? ?[:=] ?(?P<quote>[\"'])(?P<quoted>(?:(?!(?P=quote)).){1,200}+)(?P=quote)"
    r"|>(?P<element>[^<>]{1,200}+)</"
    r"|=(?=(?P<parameter>[^&\n=\"'()]{1,200}+)(?:&|\Z))"
    r"|: (?=(?P<line>[^\n;|]{1,200}+)))"
)
# Every match of that regex holds one of these.
_SIGNS = ":=>"
# Prose is a value only if it is written as one, since `first_name: the name to greet` is not.
_IN_A_LINE: dict[FieldKind, Regex[str]] = {
    "name": Regex(r"[A-ZÀ-Þ][^\W\d_]*+(?:[ '-][A-ZÀ-Þ][^\W\d_]*+){0,3}+(?=\s*(?:[,.()]|\Z))"),
    "address": Regex(r"(?=[^,.]*[0-9])[0-9A-ZÀ-Þ][\w-]*+(?:,? [0-9A-ZÀ-Þ][\w-]*+(?!:)){1,12}"),
    "date": Regex(r"[0-9]{1,4}[./-][0-9]{1,2}[./-][0-9]{1,4}|\w+ \w+,? [0-9]{4}"),
    "custom": Regex(r"[A-Z]{0,3}[0-9][0-9A-Z-]{4,20}"),
}
_IN_A_LINE["family_name"] = _IN_A_LINE["name"]


class Personal(NamedTuple):
    """A personal value, with what it is."""

    value: str
    kind: FieldKind


def may_hold_fields(text: str) -> bool:
    """Take a cheap look for the name of a personal field."""
    if text.isascii():  # Beyond ASCII, a regex takes more letters for equal than `lower` does.
        return any(map(text.lower().__contains__, _HINTS))
    return bool(_HINT.compiled.search(text))


@lru_cache(maxsize=2048)
def _snake_case(field: str) -> str:
    return _WORD_START.compiled.sub("_", field[-60:]).strip("_").lower()


@lru_cache(maxsize=2048)
def kind_of_field(field: str) -> FieldKind | None:
    """Return what a field of this name holds, if its name alone tells."""
    if match := _FIELD.compiled.search(_snake_case(field)):
        return next(kind for kind in _FIELDS if match[kind])
    return None


@lru_cache(maxsize=2048)
def _is_place(field: str) -> bool:
    return bool(_PLACE.compiled.search(field))


def kind_of_given(field: str, value: str) -> FieldKind:
    """Return the kind of a value that the user says is personal, under a name of their choice."""
    kind = kind_of_field(field)
    if kind is None and (_is_place(_snake_case(field)) or is_street(value)):
        return "address"
    if kind in (None, "name") and not is_name(value):
        return "custom"
    # The words of a company or of a remark say nothing about anyone when they stand alone.
    if kind is None and not _names_a_person(_snake_case(field), value):
        return "custom"
    return kind or "name"


def _names_a_person(field: str, value: str) -> bool:
    if _THING.compiled.search(field.removesuffix("_name")):
        return False
    if "name" in field or _PERSON.compiled.search(field):
        return True
    return value[0].isupper() and value.split()[-1][0].isupper()


def is_name(value: str) -> bool:
    """Whether the value could be a person's name."""
    return bool(_NAME.compiled.fullmatch(value)) and any(map(str.isalpha, value))


def is_street(value: str) -> bool:
    """Whether the value has a number and a word, as "12 Elm Street" has."""
    words = value.replace(",", " ").split()
    has_word = any(word.isalpha() and len(word) > 2 and not word.isupper() for word in words)
    return has_word and any(word[0].isdecimal() for word in words)


def in_json(node: Any, field: str = "") -> Iterator[Personal]:
    """Find the personal values in parsed JSON. `field` names the field that holds `node`."""
    if isinstance(node, list):
        for item in node:
            if isinstance(item, dict | list):
                yield from in_json(item, field)
    elif isinstance(node, dict):
        fields = {_snake_case(name): value for name, value in node.items()}
        for name, kind in _kinds_in_record(fields, field).items():
            yield from _values(fields[name], kind, name)
        for name, value in fields.items():
            if isinstance(value, dict | list):
                yield from in_json(value, name)


def in_text(text: str) -> Iterator[Personal]:
    """Find the personal values that follow their field's name in a text that is not JSON."""
    if not any(sign in text for sign in _SIGNS):
        return
    record: dict[str, str] = {}
    for match in _LABELLED.compiled.finditer(text):
        name = _snake_case(match["field"])
        value = match["quoted"] or match["element"]
        if match["parameter"] and text[max(match.start() - 1, 0)] != " ":
            value = match["parameter"].replace("+", " ")
            if "." in value and " " not in value and not value[0].isdecimal():
                continue  # Code, as in first_name=user.name.
        elif match["line"] and (pattern := _IN_A_LINE.get(kind_of_field(name) or "phone")):
            written = pattern.compiled.match(match["line"])
            value = written[0] if written else None
        if not value:
            continue
        if name in record:  # The next record has begun.
            yield from in_json(record)
            record = {}
        record[name] = value
    yield from in_json(record)


def _kinds_in_record(fields: Mapping[str, Any], holder: str) -> dict[str, FieldKind]:
    """Decide which fields of one object are personal. `holder` is the field that it stands in."""
    kinds = {name: kind for name in fields if (kind := kind_of_field(name))}
    held = kind_of_field(holder)
    if held == "phone":
        kinds |= dict.fromkeys(_NUMBER_FIELDS & fields.keys(), "phone")
    if holder == "name" or held == "name":
        kinds |= {name: kind for name, kind in _NAME_PARTS.items() if name in fields}

    places = [name for name in fields if _is_place(name)]
    if held == "address" or places:
        kinds |= dict.fromkeys(_LINES & fields.keys(), "address")
    has_street = any(
        any(_values(fields[name], kind, name)) for name, kind in kinds.items() if kind == "address"
    )
    if has_street:
        kinds |= dict.fromkeys(places, "address")

    if _THING.compiled.search(holder) or not _FIELDS_OF_THINGS.isdisjoint(fields):
        return {name: kind for name, kind in kinds.items() if name != "full_name"}
    if _PLAIN_NAMES.isdisjoint(fields):
        return kinds
    is_person = (
        _PERSON.compiled.search(holder)
        or has_street
        or any(kind != "address" and isinstance(fields[name], str) for name, kind in kinds.items())
        or any(_EMAIL_FIELD.compiled.search(name) and "@" in str(fields[name]) for name in fields)
    )
    if is_person:
        kinds |= dict.fromkeys(sorted(_PLAIN_NAMES & fields.keys()), "name")
    return kinds


def _values(held: Any, kind: FieldKind, field: str) -> Iterator[Personal]:
    """List what a personal field holds, without what cannot be of its kind."""
    items = held
    if not isinstance(held, list):
        items = [held]
    for item in items:
        if type(item) not in (str, int):
            continue
        value = str(item).strip()
        if len(value) > _LONGEST_VALUE or MARKER in value or value.lower() in _PLACEHOLDERS:
            continue
        if _fits(value, kind, field):
            yield Personal(value, kind)


def _fits(value: str, kind: FieldKind, field: str) -> bool:
    if kind in ("name", "family_name"):
        return is_name(value)
    if kind != "address":
        return any(map(str.isdecimal, value))
    if _is_place(field):
        return bool(value)
    if not value or _NOT_AN_ADDRESS.compiled.search(value):
        return False
    # An `address` may also be a host's, a wallet's or a cell's, none of which has a space.
    return "street" in field or " " in value or not value.isascii()
