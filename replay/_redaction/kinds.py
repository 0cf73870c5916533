"""The kinds of personal data: what each looks like, and when two spellings are one value."""

import re

_LETTER = "A-Za-z0-9\u00c0-\u00d6\u00d8-\u00f6\u00f8-\u024f\u0370-\u052f"
LOCAL_PART = f"[{_LETTER}_.+'-]"
EMAIL = rf"[{_LETTER}_]{LOCAL_PART}{{0,63}}@(?:[{_LETTER}-]{{1,63}}\.){{1,8}}[A-Za-z]{{2,24}}"

_PATTERNS = {
    "email": EMAIL,
    "phone": r"\+?\(?[0-9](?:[ \u00a0.()/-]{0,2}[0-9]){6,16}",
    "card": r"[0-9](?:[ \u00a0.-]?[0-9]){12,18}",
    "iban": r"[A-Za-z]{2}[0-9]{2}(?:[ \u00a0-]?[A-Za-z0-9]){11,30}",
}
_LONGEST_DIALLING_PREFIX = 4


def stand_in_pattern(stand_in: str, kind: str) -> str:
    """A regex, without groups, for any value that this stand-in may stand for."""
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
