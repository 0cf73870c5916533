"""The setting that would ignore differences which look like dates or ids. Never applied unasked."""

import json
import re
from collections.abc import Sequence

from replay._playback import jsonpath
from replay._playback.matching import Difference, without_ignored
from replay._playback.settings import ByUrl, Settings

_MONTH = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*"
_DATES = (
    r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[+-]\d\d:?\d\d)?",
    r"\d{4}-\d\d-\d\d",
    r"\b\d\d?[/.]\d\d?[/.]\d{4}\b",
    rf"\b{_MONTH} \d\d?,? \d{{4}}\b",
    rf"\b\d\d? {_MONTH},? \d{{4}}\b",
    r"\b(?:Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)day\b",
    r"\b\d\d?:\d\d(?::\d\d(?:\.\d+)?)?\b",
    r"\b1\d{9}(?:\d{3})?(?:\.\d+)?\b",
)
_IDS = (
    r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}",
    r"(?<![0-9A-Za-z])(?=\d*[a-f])[0-9a-f]{8,}\b",
    r"\b[a-z]+[_-](?=[A-Za-z]*\d)[0-9A-Za-z]{8,}\b",
    r"\b(?=[A-Z]*\d)[0-9A-Z]{26}\b",
)


def ignoring(differences: Sequence[Difference], settings: Settings) -> list[str]:
    """Lines for a message, or none unless every difference is of that kind."""
    paths: dict[str, None] = {}
    regexes: dict[str, None] = {}
    dated = False
    for difference in differences:
        found = _explaining(difference.recorded, difference.live)
        in_field = difference.part in ("query", "body") and bool(difference.keys)
        is_text = isinstance(difference.recorded, str) and isinstance(difference.live, str)
        if not found or not (in_field or is_text) or difference.part in ("method", "host"):
            return []
        dated = dated or any(regex in _DATES for regex in found)
        if not is_text or (in_field and re.fullmatch(found[0], difference.live)):
            paths[jsonpath.write(difference.keys)] = None
        else:
            regexes |= dict.fromkeys(found)
    if not paths and not regexes:
        return []
    looks = "a date or a time" if dated else "an id"
    lines = [f"The only difference looks like {looks}. If it does not matter, set:"]
    if paths:
        lines.append(f"  ignore={_extended(settings.ignore, list(paths))}")
    if regexes:
        lines.append(f"  ignore_text={_extended(settings.ignore_text, list(regexes))}")
    if dated and not settings.clock:
        lines.append("If it comes from the clock, clock=True puts that back to the recording's.")
    return lines


def _explaining(recorded: object, live: object) -> list[str]:
    """The fewest of the regexes that make the two the same, if any do."""
    if not all(isinstance(value, str | int | float) for value in (recorded, live)):
        return []

    def suffice(sources: list[str]) -> bool:
        regexes = tuple(map(re.compile, sources))
        return without_ignored(str(recorded), regexes) == without_ignored(str(live), regexes)

    needed = [*_IDS[:1], *_DATES, *_IDS[1:]]
    if not suffice(needed):
        return []
    for source in reversed(needed.copy()):
        if suffice(rest := [other for other in needed if other != source]):
            needed = rest
    return needed


def _extended(setting: ByUrl, more: list[str]) -> str:
    """With what is set already, since a nearer setting takes the place of a farther one."""
    lists = {**setting, "*": (*setting.get("*", ()), *more)}
    written = {url: f"[{', '.join(map(_literal, items))}]" for url, items in lists.items()}
    if len(written) == 1:
        return written["*"]
    return "{" + ", ".join(f"{_literal(url)}: {items}" for url, items in written.items()) + "}"


def _literal(text: str) -> str:
    is_raw = "\\" in text and '"' not in text and text.isprintable() and not text.endswith("\\")
    return f'r"{text}"' if is_raw else json.dumps(text, ensure_ascii=False)
