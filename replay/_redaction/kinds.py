"""The kinds of personal data: what each looks like, and when two spellings are one value."""

import re

from replay._redaction.regexes import Regex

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
