"""The message of a miss: what differs from the nearest recording, and what to do about it.

Differences are named in the words of whoever wrote the agent, such as "system prompt". Where they
all look like dates or ids, the message suggests the setting that would ignore them.
"""

import json
import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from difflib import SequenceMatcher
from itertools import groupby, islice
from typing import Any

from replay._interaction import jsonpath, urls
from replay._interaction.json_body import to_text
from replay._interaction.messages import Request
from replay._matching import classify
from replay._matching.classify import operation_name
from replay._matching.json_diff import ABSENT, Difference
from replay._matching.normalize import NormalizedRequest, without_ignored
from replay._playback.attachments import is_summarized, with_short_attachments
from replay._playback.player import Miss, Player
from replay._playback.policy import RerunHint
from replay._providers import conventions, registry
from replay._redaction.placeholders import BOUND, NAME
from replay._redaction.scanner import MARKER
from replay._redaction.secrets import Redactor
from replay._settings import ByUrl, LiveWorld, Mode, Settings
from replay._text import changed_lines, excerpts, plural, printable, shorten

_MOST_DIFFERENCES = 3
_MOST_LINES = 6
_SAME_SECRET = "the secret that this run had for this place, and for no other"
_OTHER_SECRET = "another value"
# A list with this many changed fractions is a vector.
_VECTOR = 3
_CHANGED_VECTOR = object()
_BETWEEN_WORDS = r"((?:[^\w@.+-]|\.(?!\w))+)"
_MUTATION = r"\s*mutation\b[\w\s]*[({]"
_FOLDER = r"(?:(?<![\w:/.])/|\b[A-Za-z]:\\)[^\s\"'<>,;]+"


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


# The nearest request is sought among this many, by at most this many differences.
_CANDIDATES = 30
_DIFFERENCES = 50
_LISTED = 10

# The client waits for an answer that has the id of its request.
_JSON_RPC_ANSWER = 'handler=lambda r: {"jsonrpc": "2.0", "id": r.json()["id"], "result": {...}}'


class MissExplainer:
    """The writer of one run's misses. It compares redacted copies, so no message holds a secret."""

    def __init__(self, player: Player, hint: RerunHint, redactor: Redactor) -> None:
        self._player = player
        self._hint = hint
        self._redactor = redactor
        self._recordings = player.recordings

    def explain(self, miss: Miss, model_requests: int) -> str:
        """Return the message for `miss`. `model_requests` counts the run's, with this one."""
        live = self._redacted(miss.live)
        name = f"model request {model_requests}" if live.lane == "model" else _name(live.request)
        if miss.cause != "unanswered":
            lines = self._unsafe(miss, name)
        elif not self._player.policy.is_offline:
            lines = self._unknown_to_world(miss.live, live, name)
        elif not self._player.has_cassette:
            lines = [
                f"There is no cassette at {self._hint.cassette}, so nothing can answer {name}.",
                *self._fix("Record it:", "new"),
            ]
        elif count := self._times_used(miss.live):
            lines = [
                f"{self._stale()}: {name} is used up.",
                "",
                f"  It was recorded {plural(count, 'time')} and requested {count + 1} times.",
                *self._fix_for(live),
            ]
        else:
            lines = self._changed(miss.live, live, name)
        return "\n".join(lines)

    def unplayed(self, indexes: Sequence[int]) -> str:
        """Return the message for the recorded interactions at `indexes`, which were not played."""
        interactions = self._recordings.interactions
        names = []
        for index in indexes[:_LISTED]:
            request = self._redactor.request(interactions[index].request)
            if interactions[index].lane == "model":
                number = sum(i.lane == "model" for i in interactions[: index + 1])
                names.append(f"  model request {number}")
            else:
                names.append(f"  {_name(request)}")
        if len(indexes) > _LISTED:
            names.append(f"  and {len(indexes) - _LISTED} more")
        were = "was" if len(indexes) == 1 else "were"
        return "\n".join(
            [
                f"{self._stale()}: {plural(len(indexes), 'recorded interaction')} {were} left "
                "unplayed. The agent never asked for:",
                "",
                *names,
                "",
                "If that does not matter, set allow_unplayed=True.",
                *self._fix("If the agent is meant to do less now, re-record it:", "changed")[1:],
            ]
        )

    def read_past_end(self, request: Request) -> str:
        """Return the message for reading further into a response than the recording goes."""
        return "\n".join(
            [
                f"{self._stale()}: the agent read further into the response to "
                f"{_name(self._redactor.request(request))} than it did when that was recorded.",
                *self._fix("If the change is intended, re-record it:", "all"),
            ]
        )

    def not_cancelled(self, request: Request, seconds: float | None) -> str:
        """Return the message for waiting `seconds` in vain, or for a caller that cannot cancel."""
        now = "This time its client is not async, and cannot cancel."
        if seconds is not None:
            now = f"This time it was still waiting after {seconds:.1f} seconds."
        # `changed` would replay the same recording again.
        mode: Mode = "all"
        if self._player.normalizer.lane(request) == "model":
            mode = "model"
        return "\n".join(
            [
                f"{self._stale()}: the agent no longer cancels "
                f"{_name(self._redactor.request(request))}.",
                "",
                "  When that was recorded, the agent gave up before the whole answer had come.",
                f"  {now}",
                *self._fix("If the change is intended, re-record it:", mode),
            ]
        )

    def _times_used(self, live: NormalizedRequest) -> int:
        """Count the recordings of a request that has used them up, or return 0."""
        if self._recordings.find_played(live) is None:  # The unplayed ones have just been tried.
            return 0
        return self._recordings.count(live)

    def _stale(self) -> str:
        return f"{self._hint.cassette} no longer matches"

    def _changed(self, raw: NormalizedRequest, live: NormalizedRequest, name: str) -> list[str]:
        nearest = self._nearest(raw, live)
        if nearest is None:
            recorded = sum(i.lane == "model" for i in self._recordings.interactions)
            what = "is not in the cassette"
            if live.lane == "model" and recorded:
                what = f"is new, and the cassette's are used up ({recorded} recorded)"
            return [f"{self._stale()}: {name} {what}.", *self._fix_for(live)]
        return [
            f"{self._stale()}: {name} changed.",
            *self._compared(*nearest, live),
            *self._fix_for(live),
        ]

    def _unknown_to_world(
        self, raw: NormalizedRequest, live: NormalizedRequest, name: str
    ) -> list[str]:
        player = self._player
        recordings = self._recordings
        is_read = player.reads.includes(live.request)
        lines = [f"{self._hint.cassette} cannot answer {name}, and the world is frozen."]
        recorded = recordings.find_or_repeat(raw) is not None
        if recorded and is_read:
            writes = [_name(self._redactor.request(write)) for write in player.world.writes[-3:]]
            now = f"after {', '.join(writes)}" if writes else "before any write"
            lines += ["", f"  It was recorded after other writes. In this run it comes {now}."]
        elif recorded:
            lines += ["", "  It is a write, and its recordings are used up."]
        elif (nearest := self._nearest(raw, live)) and nearest[0].path == live.path:
            lines += self._compared(*nearest, live)
        if is_read:
            ask = "Or let the real backend answer reads, and record them:"
        else:
            ask = "Or, if this write may really happen, let it through and record it:"
        if live.request.is_websocket:  # A stub cannot play a conversation.
            ask = "If this socket may really be opened, let it through and record it:"
            return [*lines, *self._let_through(ask, player.policy.mode, live.request)]
        return [
            *lines,
            *self._stub(live),
            *self._let_through(ask, player.policy.mode, live.request),
        ]

    def _unsafe(self, miss: Miss, name: str) -> list[str]:
        lead = f"{self._hint.cassette}: {name} was not sent live."
        if miss.cause == "hosted MCP":
            return [
                f"{lead} It offers a hosted MCP tool, through which the provider could write to "
                'the real world, and that needs live_world="all".',
                *self._fix("If it may, allow it:", self._player.policy.mode, "all"),
            ]
        return [
            f"{lead} It refers to a response or a conversation that was replayed, which the "
            "provider may no longer have, and the history cannot be sent in its place.",
            *self._fix("Re-record with the model live from the start:", "model"),
        ]

    def _compared(
        self, recorded: NormalizedRequest, differences: list[Difference], live: NormalizedRequest
    ) -> list[str]:
        lines = _describe_differences(differences, recorded, live)
        if [difference.part for difference in differences] == ["host"]:
            old, new = (urls.split(normalized.request.url).host for normalized in (recorded, live))
            aliases = json.dumps({**self._player.settings.hosts, old: new})
            return [*lines, "", "If these are the same backend, set:", f"  hosts={aliases}"]
        hint = _suggest_bind(differences, self._hint.run)
        hint = hint or _suggest_ignore(differences, self._player.settings)
        if any(difference.new is _CHANGED_VECTOR for difference in differences):
            hint = self._embedded_text(live) or hint
        if hint:
            lines += ["", *hint]
        return lines

    def _embedded_text(self, live: NormalizedRequest) -> list[str]:
        """Name the text that the run last had embedded, which a changed vector comes from."""
        traffic = (each.request for each in reversed(self._player.traffic()))
        asked = next(filter(registry.is_pure, traffic), None)
        if asked is None:
            return ["The vector was not made by a recorded request, so its text is unknown."]
        recorded = (each.request for each in self._recordings.interactions)
        new = self._redacted(self._player.normalizer.normalize(asked))
        olds = map(self._player.normalizer.normalize, filter(registry.is_pure, recorded))
        compared = [list(self._player.matcher.differences(self._redacted(o), new)) for o in olds]
        nearest = min(compared, key=len, default=[])
        lines = ["The vector is likely to come from this run's last embedding:"]
        if not nearest:
            return [*lines, f"  {shorten(to_text(new.body), 200)}"]
        return lines + _describe_differences(nearest, new, new)

    def _nearest(
        self, raw: NormalizedRequest, live: NormalizedRequest
    ) -> tuple[NormalizedRequest, list[Difference]] | None:
        recordings = self._recordings
        indexes: Iterable[int] = range(len(recordings.played))
        if self._player.policy.is_offline:
            indexes = self._player.unplayed()
        in_lane = [
            normalized
            for normalized in map(recordings.normalized, indexes)
            if normalized.lane == live.lane
        ]
        candidates = [normalized for normalized in in_lane if normalized.path == live.path][
            :_CANDIDATES
        ]
        candidates = candidates or [s for s in in_lane[:_CANDIDATES] if _resembles(s, live)]
        compared = [self._differences(normalized, raw, live) for normalized in candidates]
        return min(((s, d) for s, d in compared if d), key=lambda pair: len(pair[1]), default=None)

    def _differences(
        self, recorded: NormalizedRequest, raw: NormalizedRequest, live: NormalizedRequest
    ) -> tuple[NormalizedRequest, list[Difference]]:
        """Return a recording as it is shown, with how the live request differs from it."""
        matcher = self._player.matcher
        shown = self._redacted(recorded)
        found = list(islice(_without_vectors(matcher.differences(shown, live)), _DIFFERENCES))
        if any(map(is_summarized, found)):  # A checksum knows nothing of what is ignored.
            real = {each.keys for each in islice(matcher.differences(recorded, raw), _DIFFERENCES)}
            found = [each for each in found if each.keys in real or not is_summarized(each)]
        if not found:  # All that differs is hidden by the marker.
            hidden = islice(matcher.differences(recorded, raw), _DIFFERENCES)
            found = [self._hidden(difference) for difference in hidden]
        return shown, [_past_stand_ins(each, matcher.variables.kinds) for each in found]

    def _hidden(self, difference: Difference) -> Difference:
        keys = tuple(self._redactor.value(list(difference.keys)))
        return replace(difference, keys=keys, old=_SAME_SECRET, new=_OTHER_SECRET)

    def _redacted(self, normalized: NormalizedRequest) -> NormalizedRequest:
        short = with_short_attachments(normalized.request)
        shown = self._redactor.request(self._player.bindings.without_secrets(short))
        redacted = self._player.normalizer.normalize(shown)
        return replace(redacted, ignore=normalized.ignore, ignore_text=normalized.ignore_text)

    def _fix_for(self, live: NormalizedRequest) -> list[str]:
        if live.lane == "model":
            ask = "If the change is intended, re-record it (the backend stays frozen):"
            return self._fix(ask, "changed")
        if classify.background_kind(live.request):
            return self._fix("If the change is intended, re-record it:", "all")
        if live.request.is_websocket:
            ask = "If the change is intended, record it from the real backend:"
            return self._let_through(ask, "changed", live.request)
        ask = "Or, if the change is intended, record it from the real backend:"
        return [*self._stub(live), *self._let_through(ask, "changed", live.request)]

    def _let_through(self, ask: str, mode: Mode, request: Request) -> list[str]:
        """Advise on sending a redacted request to the backend, with the narrowest way first."""
        if self._player.reads.includes(request):
            return self._fix(ask, mode, "reads")
        if _is_surely_a_write(request):
            return self._fix(ask, mode, "all")
        name, condition = _as_read(request)
        reads = ", ".join(map(_literal, [*self._player.settings.reads, name]))
        return [
            "",
            *self._pin(),
            f"It counts as a write. If {condition}, list it in reads, and let only reads through:",
            f"  reads=[{reads}]",
            f"  {self._hint.command(mode, 'reads')}",
            "",
            ask,
            f"  {self._hint.command(mode, 'all')}",
        ]

    def _stub(self, live: NormalizedRequest) -> list[str]:
        request = live.request
        url = _as_pattern(request.url)
        arguments = [json.dumps(request.method), json.dumps(url, ensure_ascii=False)]
        name = operation_name(request.fields)
        if request.is_function_call and len(request.body) < 200:
            arguments.append(f"when={request.fields!r}")
        elif name and request.fields.get("method") == "tools/call":
            arguments.append(f"when={ {'params': {'name': name}}!r}")
        elif "operationName" in request.fields:
            arguments.append(f"when={ {'operationName': name}!r}")
        arguments.append(_JSON_RPC_ANSWER if "jsonrpc" in request.fields else "json={...}")
        return [
            "",
            "Say in the test what the world answers:",
            f"  {self._hint.run}.world.stub({', '.join(arguments)})",
        ]

    def _fix(self, ask: str, mode: Mode, live_world: LiveWorld = "none") -> list[str]:
        return ["", *self._pin(), ask, f"  {self._hint.command(mode, live_world)}"]

    def _pin(self) -> list[str]:
        if self._hint.pinned:
            return ['The cassette is pinned by record="none": remove that to record.']
        return []


def _as_pattern(url: str) -> str:
    """Return a pattern for a redacted URL."""
    return urls.as_pattern(url).replace(f"{MARKER}@", "").replace(MARKER, "*")


def _is_surely_a_write(request: Request) -> bool:
    """Whether the request says that it writes, and is not just taken to for want of a word."""
    if request.method in ("PUT", "PATCH", "DELETE"):
        return True
    query = request.fields.get("query")
    return not request.is_function_call and bool(re.match(_MUTATION, str(query)))


def _as_read(request: Request) -> tuple[str, str]:
    """Return the narrowest entry of `reads` that covers a request, and when it is safe to add."""
    if request.is_function_call:
        return request.function_name, "the function changes nothing"
    target = (request.header("x-amz-target") or "").rpartition(".")[2]
    if name := target or operation_name(request.fields):
        return name, "the operation changes nothing"
    url = _as_pattern(request.url.partition("?")[0])
    if request.is_websocket:
        return url, "nothing sent on this socket changes anything"
    return f"{request.method} {url}", f"no {request.method} to this URL changes anything"


def _without_vectors(differences: Iterator[Difference]) -> Iterator[Difference]:
    """Make one difference of all the changed numbers of a vector."""

    def vector_of(difference: Difference) -> tuple[jsonpath.Key, ...] | None:
        is_item = bool(difference.keys) and isinstance(difference.keys[-1], int)
        if is_item and float in (type(difference.old), type(difference.new)):
            return difference.keys[:-1]
        return None

    for keys, group in groupby(differences, vector_of):
        first = list(islice(group, _VECTOR))
        if keys is not None and len(first) == _VECTOR:
            yield Difference(first[0].part, keys, None, _CHANGED_VECTOR)
        else:
            yield from first
            yield from group  # noqa: B031


def _past_stand_ins(difference: Difference, stand_ins: Collection[str]) -> Difference:
    """Fill in the stand-ins before a text's first edit, so that the excerpt shows that edit."""
    if not (stand_ins and isinstance(difference.old, str) and isinstance(difference.new, str)):
        return difference
    old = re.split(_BETWEEN_WORDS, difference.old)
    new = re.split(_BETWEEN_WORDS, difference.new)
    for at, (was, now) in enumerate(zip(old, new, strict=False)):
        if was != now and not ("@" in was and "@" in now and was in stand_ins):
            return replace(difference, old="".join(new[:at] + old[at:]))
    return difference


def _suggest_bind(differences: Sequence[Difference], run: str) -> list[str]:
    """Return lines that suggest `run.bind`, if a bound value is missing or only a folder moved."""
    for difference in differences:
        if unbound := re.search(rf"{BOUND}(?!temp_\d)({NAME})", str(difference.old)):
            ask = "The recording has a bound value here. Before the agent runs, call:"
            return [ask, f"  {run}.bind({unbound[1]}=...)"]
    folders = set()
    for difference in differences:
        old, new = difference.old, difference.new
        if not (isinstance(old, str) and isinstance(new, str)) or difference.part == "path":
            return []
        if re.sub(_FOLDER, "", old) != re.sub(_FOLDER, "", new):
            return []
        for was, now in zip(re.findall(_FOLDER, old), re.findall(_FOLDER, new), strict=False):
            shared = os.path.commonprefix([was[::-1], now[::-1]])[::-1]  # noqa: RUF071
            if was != now:
                folders.add(now.removesuffix(shared[shared.find("/") :] if "/" in shared else ""))
    if len(folders) != 1 or not os.path.isdir(folder := folders.pop()):
        return []
    return [
        "The only difference is a folder. If each run has its own, bind it and re-record:",
        f"  {run}.bind(workspace={_literal(folder)})",
    ]


def _describe_differences(
    differences: Sequence[Difference], recorded: NormalizedRequest, live: NormalizedRequest
) -> list[str]:
    lines = []
    for difference in differences[:_MOST_DIFFERENCES]:
        place = _place(difference, recorded if difference.new is ABSENT else live)
        lines += ["", *(f"  {line}" for line in _show(printable(place), difference, live))]
    if len(differences) > _MOST_DIFFERENCES:
        lines += ["", f"  and {plural(len(differences) - _MOST_DIFFERENCES, 'more difference')}"]
    return lines


def _show(place: str, difference: Difference, live: NormalizedRequest) -> list[str]:
    old, new = difference.old, difference.new
    if new is _CHANGED_VECTOR:
        return [f"{place} is another vector"]
    if old is ABSENT:
        return [f"{place} is new", f"+ {excerpts('', to_text(new))[1]}"]
    if new is ABSENT:
        return [f"{place} is gone", f"- {excerpts(to_text(old), '')[0]}"]
    if not (isinstance(old, str) and isinstance(new, str)):
        return [place, *_pair(to_text(old), to_text(new))]
    if any("\udc80" <= char <= "\udcff" or char == "\0" for char in old[:512] + new[:512]):
        sizes = [plural(len(text.encode(errors="surrogateescape")), "byte") for text in (old, new)]
        return [place, f"- {sizes[0]} of binary data", f"+ {sizes[1]} of other binary data"]
    if "\n" not in old + new:
        return [place, *_pair(old, new)]
    sides = old.split("\n"), new.split("\n")
    changes = changed_lines(*sides, lambda line: without_ignored(line, live.ignore_text))
    first, *rest = changes or changed_lines(*sides)
    lines = [f"{place}, line {first.line}", *first.shown(_MOST_LINES)]
    if rest:
        lines.append(f"and {plural(len(rest), 'more change')} below")
    return lines


def _pair(old: str, new: str) -> list[str]:
    old, new = excerpts(old, new)
    return [f"- {old}", f"+ {new}"]


def _place(difference: Difference, normalized: NormalizedRequest) -> str:
    part = difference.part
    keys = difference.keys
    if part == "header":
        return f"header {keys[0]}"
    if not keys:
        return part
    path = jsonpath.write(keys)
    if part == "query":
        return f"query field {path}"
    if normalized.lane != "model":
        return path
    name = _name_in_prompt(keys, normalized)
    if name is None:
        return path
    if name == "system prompt" and isinstance(difference.new, str):
        return name
    return f"{name} ({path})"


def _name_in_prompt(keys: tuple[jsonpath.Key, ...], normalized: NormalizedRequest) -> str | None:
    provider = registry.provider_of(normalized.request)
    if provider is None:
        return None
    if keys[0] in conventions.SYSTEM_FIELDS:
        return "system prompt"
    prompt = provider.read_prompt(normalized.body, urls.split(normalized.request.url).path)
    value: Any = normalized.body
    for depth, key in enumerate(keys):
        try:
            parent = value
            value = value[key]
        except (LookupError, TypeError):
            return None
        if depth == 1 and parent is prompt.history:
            message = provider.read_message(value)
            if message.role == "system":
                return "system prompt"
            if message.results:
                return "tool result"
            return f"{message.role} message"
        for name, tool in prompt.tools.items():
            if value is tool or (
                isinstance(value, dict) and any(v is tool for v in value.values())
            ):
                return f"tool {name}"
    return None


def _suggest_ignore(differences: Sequence[Difference], settings: Settings) -> list[str]:
    """Return lines that suggest a setting, if every difference looks like a date or an id."""
    paths: dict[str, None] = {}
    regexes: dict[str, None] = {}
    dated = False
    for difference in differences:
        found = _regexes_that_explain(difference.old, difference.new)
        in_field = difference.part in ("query", "body") and bool(difference.keys)
        is_text = isinstance(difference.old, str) and isinstance(difference.new, str)
        if not found or not (in_field or is_text) or difference.part in ("method", "host"):
            return []
        dated = dated or any(regex in _DATES for regex in found)
        if not is_text or (in_field and re.fullmatch(found[0], difference.new)):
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


def _regexes_that_explain(recorded: object, live: object) -> list[str]:
    """Return the fewest date and id regexes that make two values equal, if any do."""
    if not all(isinstance(value, str | int | float) for value in (recorded, live)):
        return []

    def suffice(sources: list[str]) -> bool:
        regexes = tuple(map(re.compile, sources))
        return without_ignored(str(recorded), regexes) == without_ignored(str(live), regexes)

    needed = [*_IDS[:1], *_DATES, *_IDS[1:]]
    if not suffice(needed):
        return []
    for source in reversed(needed.copy()):
        rest = [other for other in needed if other != source]
        if suffice(rest):
            needed = rest
    return needed


def _extended(setting: ByUrl, more: list[str]) -> str:
    """Write `setting` with `more` added, since a nearer setting replaces a farther one whole."""
    lists = {**setting, "*": (*setting.get("*", ()), *more)}
    written = {url: f"[{', '.join(map(_literal, items))}]" for url, items in lists.items()}
    if len(written) == 1:
        return written["*"]
    return "{" + ", ".join(f"{_literal(url)}: {items}" for url, items in written.items()) + "}"


def _literal(text: str) -> str:
    is_raw = "\\" in text and '"' not in text and text.isprintable() and not text.endswith("\\")
    if is_raw:
        return f'r"{text}"'
    return json.dumps(text, ensure_ascii=False)


def _name(request: Request) -> str:
    if request.is_function_call:
        return f"the call of {request.function_name}"
    return shorten(f"{request.method} {request.url}", 200)


def _resembles(recorded: NormalizedRequest, live: NormalizedRequest) -> bool:
    return live.lane == "model" or (
        recorded.request.method == live.request.method
        and SequenceMatcher(None, recorded.path[:300], live.path[:300]).ratio() > 0.5
    )
