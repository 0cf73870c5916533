"""The types of the commands' values, which read them as people type them."""

import os
import re
from collections.abc import Sequence
from datetime import UTC, date, datetime, time, timedelta
from typing import TYPE_CHECKING, Any

import click

from replay._settings import READERS

if TYPE_CHECKING:
    from replay._redaction.replacements import Replacement

_DAY = 86_400
_SECONDS = {
    **dict.fromkeys(["s", "sec", "secs", "second", "seconds"], 1),
    **dict.fromkeys(["m", "min", "mins", "minute", "minutes"], 60),
    **dict.fromkeys(["h", "hr", "hrs", "hour", "hours"], 3_600),
    **dict.fromkeys(["d", "day", "days"], _DAY),
    **dict.fromkeys(["w", "wk", "wks", "week", "weeks"], 7 * _DAY),
    **dict.fromkeys(["mo", "month", "months"], 30 * _DAY),
    **dict.fromkeys(["y", "yr", "yrs", "year", "years"], 365 * _DAY),
}
_BYTES = {
    **dict.fromkeys(["", "b", "byte", "bytes"], 1),
    **dict.fromkeys(["k", "kb", "ki", "kib", "kilobyte", "kilobytes"], 2**10),
    **dict.fromkeys(["m", "mb", "mi", "mib", "megabyte", "megabytes"], 2**20),
    **dict.fromkeys(["g", "gb", "gi", "gib", "gigabyte", "gigabytes"], 2**30),
}
_DAYS_BACK = {"today": 0, "yesterday": 1}

# A comma only groups thousands. In "1,5h" it could be a decimal point or a list's.
_NUMBER = r"(?:[1-9]\d{0,2}(?:,\d{3}){1,4}|\d{1,15})(?:\.\d+)?|\.\d+"
_AMOUNT = re.compile(rf"({_NUMBER})\s*([a-z]*)")
_PART = re.compile(rf"({_NUMBER}|\ban?\s)\s*([a-z]+)(?:\s*,)?\s*(?:and\s+)?")


class UserPath(click.Path):
    """A path with `~` expanded, which a shell does not do in `--flag=~/x` or inside quotes."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return super().convert(os.path.expanduser(value), param, ctx)


class Encoding(click.Choice[str]):
    """The name of a file's encoding in any letter case, or its suffix."""

    def __init__(self) -> None:
        super().__init__(["json", "msgpack", "yaml", "yml"], case_sensitive=False)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        return super().convert(value.strip().removeprefix("."), param, ctx)


# A folder, a file or a URL. It stays text, since `Path` would spoil the URL.
LOCATION = UserPath(readable=False)


def parse_mode(text: str) -> str:
    """Read a record mode as the setting does."""
    try:
        return str(READERS["record"](text))
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


def _parse_replacements(
    context: click.Context, option: click.Parameter, texts: Sequence[str]
) -> Sequence["Replacement"]:
    from replay._redaction.replacements import parse_replacements

    return parse_replacements(texts)


replace_option = click.option(
    "--replace",
    "replacements",
    metavar="REAL=STAND-IN",
    multiple=True,
    callback=_parse_replacements,
    help='Replace a value, and a name\'s parts, as in "Real Name=Test User". Repeatable.',
)


def parse_time(text: str) -> datetime:
    """Read an age, a day or an ISO time. A day starts at local midnight."""
    words = text.strip().lower()
    if found := re.fullmatch(rf"({_NUMBER})\s*M(?i: ago)?", text.strip()):
        count = found[1]
        raise click.BadParameter(f"{text!r} may be minutes or months: {count}min or {count}mo.")
    try:
        if words in _DAYS_BACK:
            day = date.today() - timedelta(days=_DAYS_BACK[words])
            return datetime.combine(day, time.min).astimezone(UTC)
        if (seconds := _seconds(words)) is not None:
            return datetime.now(UTC) - timedelta(seconds=seconds)
        return datetime.fromisoformat(words.upper()).astimezone(UTC)
    except (ValueError, OverflowError, OSError):
        raise click.BadParameter(
            f"{text!r} is not an age with its unit (30min, 1h30m, 7 days), today, yesterday, "
            "or a time (2026-01-31, 2026-01-31T09:30Z)."
        ) from None


def parse_age(text: str) -> timedelta:
    """Read the age of a cassette, which is a day or more. A bare number counts days."""
    words = text.strip().lower()
    if re.fullmatch(_NUMBER, words):
        words += "d"
    seconds = _seconds(words)
    if words in _DAYS_BACK:
        seconds = _DAYS_BACK[words] * _DAY
    if seconds is None:
        raise click.BadParameter(f"{text!r} is not an age such as 30, 30d, 4w or 6 months.")
    if seconds < _DAY:
        hint = ""
        if re.fullmatch(rf"(?:{_NUMBER})\s*m", words):
            hint = " The unit m is minutes, and mo is months."
        raise click.BadParameter(f"{text!r} is under a day. Give 1d or more.{hint}")
    return timedelta(days=min(seconds / _DAY, timedelta.max.days))


def parse_size(text: str) -> int:
    """Read a number of bytes. Both kB and KiB are 1,024 of them."""
    found = _AMOUNT.fullmatch(str(text).strip().lower())
    size = 0
    if found and found[2] in _BYTES:
        size = int(_number(found[1]) * _BYTES[found[2]])
    if not size:
        raise click.BadParameter(f"{text!r} is not a size such as 500000, 500kB or 2MiB.")
    return size


def _seconds(words: str) -> float | None:
    """Add up a duration such as "1h30m" or "2 hours ago", or return `None` if it is none."""
    words = words.removesuffix(" ago").rstrip()
    parts = _PART.findall(words)
    if not parts or _PART.sub("", words) or any(unit not in _SECONDS for _, unit in parts):
        return None
    return sum(_number(count) * _SECONDS[unit] for count, unit in parts)


def _number(text: str) -> float:
    if text.strip() in ("a", "an"):
        return 1
    return float(text.replace(",", ""))
