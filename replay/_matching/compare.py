"""Compares a live request with a recorded one. They match if there is no difference."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any, Literal

from replay._interaction import jsonpath, urls
from replay._interaction.jsonpath import Key, Paths
from replay._matching import normalize
from replay._matching.normalize import IGNORED, NormalizedRequest, without_ignored
from replay._matching.wildcards import Bindings, Wildcards
from replay._redaction.scanner import MARKER

Part = Literal["method", "host", "path", "query", "header", "body"]

ABSENT: Any = type("Absent", (), {"__repr__": lambda _: "ABSENT"})()
_NONE: Paths = frozenset()


@dataclass(frozen=True, slots=True)
class Difference:
    part: Part
    keys: tuple[Key, ...]
    recorded: Any
    live: Any


class Matcher:
    """What a run has learned so far that bears on its later matches."""

    def __init__(self, wildcards: Wildcards) -> None:
        self.wildcards = wildcards
        self.bindings: Bindings = {}
        # Loopback ports that requests went to, in the recording or in this run.
        self.ports: set[str] = set()
        # Pairs of history items found equal, by identity. The values keep those identities alive.
        self.equal_items: dict[tuple[Any, ...], tuple[Any, Any]] = {}

    def matches(self, recorded: NormalizedRequest, live: NormalizedRequest) -> bool:
        """If they do, the stand-ins that this bound stay bound."""
        comparison = _Comparison(self, recorded, live)
        if next(comparison.differences(), None):
            return False
        self.bindings = comparison.bindings
        self.equal_items |= comparison.equal_items
        return True

    def differences(
        self, recorded: NormalizedRequest, live: NormalizedRequest
    ) -> Iterator[Difference]:
        return _Comparison(self, recorded, live).differences()


class _Comparison:
    def __init__(
        self, matcher: Matcher, recorded: NormalizedRequest, live: NormalizedRequest
    ) -> None:
        self._matcher, self._recorded, self._live = matcher, recorded, live
        self._ignore_text = tuple(dict.fromkeys(recorded.ignore_text + live.ignore_text))
        self._is_model = live.lane == "model"
        self._part: Part = "body"
        self.bindings = dict(matcher.bindings)
        self.equal_items: dict[tuple[Any, ...], tuple[Any, Any]] = {}

    def differences(self) -> Iterator[Difference]:
        recorded, live = self._recorded, self._live
        ignore = recorded.ignore | live.ignore
        if recorded.request.method != live.request.method:
            yield Difference("method", (), recorded.request.method, live.request.method)
        if not self._same_text(recorded.origin, live.origin):
            yield Difference("host", (), recorded.origin, live.origin)
        if not self._same_path(recorded.path, live.path):
            yield Difference("path", (), recorded.path, live.path)
        self._part = "query"
        yield from self._values(recorded.query, live.query, (), ignore)
        self._part = "header"
        yield from self._values(recorded.headers, live.headers, (), _NONE)
        self._part = "body"
        if recorded.body_kind == live.body_kind:
            yield from self._values(recorded.body, live.body, (), ignore)
        elif () not in ignore:
            yield Difference("body", (), recorded.request.text, live.request.text)

    def _values(self, a: Any, b: Any, keys: tuple[Key, ...], ignore: Paths) -> Iterator[Difference]:
        if () in ignore:
            return
        if isinstance(a, dict) and isinstance(b, dict):
            yield from self._objects(a, b, keys, ignore)
        elif isinstance(a, list) and isinstance(b, list):
            yield from self._lists(a, b, keys, ignore)
        elif not self._same_leaf(a, b, keys):
            yield Difference(self._part, keys, a, b)

    def _objects(
        self, a: dict[str, Any], b: dict[str, Any], keys: tuple[Key, ...], ignore: Paths
    ) -> Iterator[Difference]:
        if a.keys() != b.keys():
            b = self._with_recorded_keys(a, b)
        for key in a | b:
            below = jsonpath.follow(ignore, key)
            yield from self._values(a.get(key, ABSENT), b.get(key, ABSENT), (*keys, key), below)

    def _with_recorded_keys(self, a: dict[str, Any], b: dict[str, Any]) -> dict[str, Any]:
        """A key may be a wildcard too, as in an object keyed by e-mail address."""
        for key in [key for key in a if key not in b and self._matcher.wildcards.occur_in(key)]:
            twin = next((k for k in b if k not in a and self._same_text(key, k)), None)
            b = {key if k == twin else k: value for k, value in b.items()}
        return b

    def _lists(
        self, a: list[Any], b: list[Any], keys: tuple[Key, ...], ignore: Paths
    ) -> Iterator[Difference]:
        def items(i: int, j: int) -> list[Difference]:
            below = jsonpath.follow(ignore, j, len(b))
            if not self._is_model or len(keys) != 1:
                return list(self._values(a[i], b[j], (*keys, j), below))
            pair = id(a[i]), id(b[j]), below, self._ignore_text
            if pair in self._matcher.equal_items:
                return []
            found = list(self._values(a[i], b[j], (*keys, j), below))
            if not found:
                self.equal_items[pair] = a[i], b[j]
            return found

        start, end_a, end_b = 0, len(a), len(b)
        while start < min(end_a, end_b) and not items(start, start):
            start += 1
        if self._is_model and start < min(end_a, end_b):
            a, b = _results_in_order(a, start), _results_in_order(b, start)
        if end_a != end_b:  # So that one item put in the middle is one difference.
            while start < min(end_a, end_b) and not items(end_a - 1, end_b - 1):
                end_a, end_b = end_a - 1, end_b - 1
        for index in range(start, max(end_a, end_b)):
            if index < min(end_a, end_b):
                yield from items(index, index)
            elif () not in jsonpath.follow(ignore, index, max(len(a), len(b))):
                recorded = a[index] if index < end_a else ABSENT
                live = b[index] if index < end_b else ABSENT
                yield Difference(self._part, (*keys, index), recorded, live)

    def _same_leaf(self, a: Any, b: Any, keys: tuple[Key, ...]) -> bool:
        if a is ABSENT or b is ABSENT:
            return False
        if MARKER in (a, b) and keys:
            return True
        if isinstance(a, str) and isinstance(b, str):
            key = keys[-1] if keys else None
            return self._same_text(a, b) or normalize.is_generated(self._live.request, key, a, b)
        if type(a) is int and type(b) is int and self._matcher.wildcards.kinds:
            return (
                self._same_text(str(a), str(b))
                if str(a) in self._matcher.wildcards.kinds
                else a == b
            )
        return isinstance(a, bool) == isinstance(b, bool) and bool(a == b)

    def _same_path(self, a: str, b: str) -> bool:
        a, b = without_ignored(a, self._ignore_text), without_ignored(b, self._ignore_text)
        return a.count("/") == b.count("/") and self._same_text(a, b)

    def _same_text(self, a: str, b: str) -> bool:
        wildcards = self._matcher.wildcards
        if a == b and not wildcards.kinds:
            return True
        a, b = self._steady(a), self._steady(b)
        return wildcards.fit(a, b, self.bindings) or (a == b and not wildcards.occur_in(a))

    def _steady(self, text: str) -> str:
        text = without_ignored(text, self._ignore_text)
        if self._is_model and "pyd_ai_" in text:
            text = normalize.GENERATED_TEXT.sub(IGNORED, text)
        if "127." in text or "localhost:" in text or "[::1]" in text:
            # A tool's result may quote the URL of a server that the test started.
            ports = self._matcher.ports
            text = urls.LOOPBACK_PORT.sub(lambda m: m[1] if m[2] in ports else m[0], text)
        return text


def _results_in_order(items: list[Any], start: int) -> list[Any]:
    ordered = items[:start]
    for _, run in groupby(items[start:], lambda i: normalize.result_key(i) is not None):
        ordered += sorted(run, key=lambda item: normalize.result_key(item) or "")
    return ordered
