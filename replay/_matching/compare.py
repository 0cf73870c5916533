"""The comparison of a live request with a recorded one. They match if it finds no difference."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

from replay._interaction import jsonpath
from replay._interaction.jsonpath import Paths
from replay._matching import normalize
from replay._matching.json_diff import ABSENT, NO_PATHS, Difference, JsonDiff, Keys
from replay._matching.normalize import NormalizedRequest, Rules, without_ignored
from replay._matching.wildcards import Bindings, Wildcards
from replay._providers.conventions import result_key
from replay._redaction.scanner import MARKER


class Matcher:
    """The judge of whether requests match, with what a run's earlier matches have settled."""

    def __init__(self, wildcards: Wildcards) -> None:
        self.wildcards = wildcards
        self.bindings: Bindings = {}
        # Loopback ports that requests went to, in the recording or in this run.
        self.ports: set[str] = set()
        # Pairs of history items found equal, by identity. The values keep those identities alive.
        self.equal_items: dict[tuple[Any, ...], tuple[Any, Any]] = {}

    def matches(self, recorded: NormalizedRequest, live: NormalizedRequest) -> bool:
        """Whether the requests match. If they do, the stand-ins bound on the way stay bound."""
        comparison = _Comparison(self, recorded, live)
        if next(comparison.differences(), None):
            return False
        self.bindings = comparison.bindings
        self.equal_items |= comparison.equal_items
        return True

    def differences(
        self, recorded: NormalizedRequest, live: NormalizedRequest
    ) -> Iterator[Difference]:
        """Yield the differences between the requests, and bind nothing."""
        return _Comparison(self, recorded, live).differences()


class _Comparison(JsonDiff):
    """One comparison of two requests, with the bindings that a match would commit."""

    def __init__(
        self, matcher: Matcher, recorded: NormalizedRequest, live: NormalizedRequest
    ) -> None:
        self._matcher = matcher
        self._recorded = recorded
        self._live = live
        self._rules = Rules.of(live.lane, (recorded, live), matcher.ports)
        self._is_model = live.lane == "model"
        self.bindings = dict(matcher.bindings)
        self.equal_items: dict[tuple[Any, ...], tuple[Any, Any]] = {}

    def differences(self) -> Iterator[Difference]:
        recorded = self._recorded
        live = self._live
        ignore = self._rules.ignore
        if recorded.request.method != live.request.method:
            yield Difference("method", (), recorded.request.method, live.request.method)
        if not self._same_text(recorded.origin, live.origin):
            yield Difference("host", (), recorded.origin, live.origin)
        if not self._same_path(recorded.path, live.path):
            yield Difference("path", (), recorded.path, live.path)
        self.part = "query"
        yield from self.walk(recorded.query, live.query, (), ignore)
        self.part = "header"
        yield from self.walk(recorded.headers, live.headers, (), NO_PATHS)
        self.part = "body"
        if recorded.body_kind == live.body_kind:
            yield from self.walk(recorded.body, live.body, (), ignore)
        elif () not in ignore:
            yield Difference("body", (), recorded.request.text, live.request.text)

    def _with_old_keys(self, old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
        """A key may be a wildcard too, as in an object keyed by e-mail address."""
        for key in [key for key in old if key not in new and self._matcher.wildcards.occur_in(key)]:
            twin = next((k for k in new if k not in old and self._same_text(key, k)), None)
            new = {key if k == twin else k: value for k, value in new.items()}
        return new

    def _walk_lists(
        self, old: list[Any], new: list[Any], keys: Keys, ignore: Paths
    ) -> Iterator[Difference]:
        def compare_items(i: int, j: int) -> list[Difference]:
            below = jsonpath.follow(ignore, j, len(new))
            if not self._is_model or len(keys) != 1:
                return list(self.walk(old[i], new[j], (*keys, j), below))
            # A history is sent again with every request, so its equal items are remembered.
            pair = id(old[i]), id(new[j]), below, self._rules.ignore_text
            if pair in self._matcher.equal_items:
                return []
            found = list(self.walk(old[i], new[j], (*keys, j), below))
            if not found:
                self.equal_items[pair] = old[i], new[j]
            return found

        start = 0
        old_end, new_end = len(old), len(new)
        while start < min(old_end, new_end) and not compare_items(start, start):
            start += 1
        if self._is_model and start < min(old_end, new_end):
            old, new = _results_in_order(old, start), _results_in_order(new, start)
        if old_end != new_end:  # So that one item put in the middle is one difference.
            while start < min(old_end, new_end) and not compare_items(old_end - 1, new_end - 1):
                old_end, new_end = old_end - 1, new_end - 1
        for index in range(start, max(old_end, new_end)):
            if index < min(old_end, new_end):
                yield from compare_items(index, index)
            elif () not in jsonpath.follow(ignore, index, max(len(old), len(new))):
                recorded = old[index] if index < old_end else ABSENT
                live = new[index] if index < new_end else ABSENT
                yield Difference(self.part, (*keys, index), recorded, live)

    def _same_leaf(self, old: Any, new: Any, keys: Keys) -> bool:
        if MARKER in (old, new) and keys:
            return True
        if isinstance(old, str) and isinstance(new, str):
            key = next(reversed(keys), None)
            return self._same_text(old, new) or normalize.is_generated(
                self._live.request, key, old, new
            )
        if type(old) is int and type(new) is int and self._matcher.wildcards.kinds:
            if str(old) in self._matcher.wildcards.kinds:
                return self._same_text(str(old), str(new))
            return old == new
        return isinstance(old, bool) == isinstance(new, bool) and bool(old == new)

    def _same_path(self, old: str, new: str) -> bool:
        old = without_ignored(old, self._rules.ignore_text)
        new = without_ignored(new, self._rules.ignore_text)
        return old.count("/") == new.count("/") and self._same_text(old, new)

    def _same_text(self, old: str, new: str) -> bool:
        wildcards = self._matcher.wildcards
        if old == new and not wildcards.kinds:
            return True
        old = self._rules.text(old)
        new = self._rules.text(new)
        return wildcards.fit(old, new, self.bindings) or (
            old == new and not wildcards.occur_in(old)
        )


def _results_in_order(items: list[Any], start: int) -> list[Any]:
    """Sort each run of tool results from `start` on, since parallel tools finish in any order."""
    ordered = items[:start]
    for _, run in groupby(items[start:], lambda i: result_key(i) is not None):
        ordered += sorted(run, key=lambda item: result_key(item) or "")
    return ordered
