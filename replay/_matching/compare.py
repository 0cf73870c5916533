"""The comparison of a live request with a recorded one. They match if it finds no difference."""

from collections.abc import Iterator
from itertools import groupby, islice
from typing import Any

from replay._interaction import jsonpath
from replay._interaction.json_body import to_text
from replay._interaction.jsonpath import Paths
from replay._interaction.untyped_bodies import as_form, is_json_or_form
from replay._matching import classify, normalize
from replay._matching.json_diff import ABSENT, NO_PATHS, Difference, JsonDiff, Keys
from replay._matching.normalize import IGNORED, NormalizedRequest, Rules, without_ignored
from replay._matching.variables import Pending, Variables, roll_back
from replay._providers.conventions import result_key
from replay._redaction.placeholders import PLACEHOLDER, with_bare_markers
from replay._redaction.scanner import MARKER


class Matcher:
    """The judge of whether requests match, with what a run's earlier matches have settled."""

    def __init__(self, variables: Variables) -> None:
        self.variables = variables
        # Loopback ports that requests went to, in the recording or in this run.
        self.ports: set[str] = set()
        # Pairs of history items found equal, by identity. The values keep those identities alive.
        self.equal_items: dict[tuple[Any, ...], tuple[Any, Any]] = {}

    def matches(self, recorded: NormalizedRequest, live: NormalizedRequest) -> bool:
        """Whether the requests match. If they do, the stand-ins bound on the way stay bound."""
        comparison = _Comparison(self, recorded, live)
        if next(comparison.differences(), None):
            return False
        self.variables.commit(comparison.pending)
        self.equal_items |= comparison.equal_items
        return True

    def differences(
        self, recorded: NormalizedRequest, live: NormalizedRequest
    ) -> Iterator[Difference]:
        """Yield the differences between the requests, and bind nothing."""
        if self.variables.kinds and recorded.request == live.request:
            return iter(())  # Two recordings, whose stand-ins may be bound to something else.
        return _Comparison(self, recorded, live).differences()

    def learn(self, recorded: NormalizedRequest, live: NormalizedRequest) -> None:
        """Bind what can be told from a request that has changed since it was recorded."""
        comparison = _Comparison(self, recorded, live)
        differences = list(comparison.differences())
        self.variables.commit(comparison.pending)
        for difference in differences:
            if isinstance(difference.old, str) and isinstance(difference.new, str):
                self.variables.learn(difference.old, difference.new)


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
        self._variables = matcher.variables
        self.pending: Pending = {}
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
        elif live.body_kind == "form" and is_json_or_form(recorded.request):
            yield from self.walk(as_form(recorded.request), live.body, (), ignore)
        elif () not in ignore:
            yield Difference("body", (), recorded.request.text, live.request.text)

    def _with_old_keys(self, old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
        """A key may be a variable too, as in an object keyed by e-mail address."""
        for key in [key for key in old if key not in new and self._variables.occur_in(key)]:
            twin = next((k for k in new if k not in old and self._same_text(key, k)), None)
            new = {key if k == twin else k: value for k, value in new.items()}
        return new

    def _walk_lists(
        self, old: list[Any], new: list[Any], keys: Keys, ignore: Paths
    ) -> Iterator[Difference]:
        # A pair that differs is asked about twice, which would double with each level of lists.
        differing: dict[tuple[int, ...], list[Difference]] = {}

        def compare_items(i: int, j: int) -> list[Difference]:
            size = len(self.pending)
            if differing and (known := differing.get((i, j, id(old[i]), id(new[j]), size))):
                return known
            remembered = len(self.equal_items)
            if found := walk_items(i, j):  # The item may yet be paired with another.
                differing[i, j, id(old[i]), id(new[j]), size] = found
                roll_back(self.pending, size)
                while len(self.equal_items) > remembered:
                    self.equal_items.popitem()
            return found

        def walk_items(i: int, j: int) -> list[Difference]:
            # An index excuses a pair only if it names both. Otherwise an ignored last item would
            # excuse the dropped item that it is compared with.
            below = jsonpath.follow(ignore, j, len(new)) & jsonpath.follow(ignore, i, len(old))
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
        if keys and (old == MARKER or (new == MARKER and not self._holds_variable(old))):
            return True
        if isinstance(old, str) and isinstance(new, str):
            key = next(reversed(keys), None)
            return self._same_text(old, new) or normalize.is_generated(
                self._live.request, key, old, new
            )
        if isinstance(old, str) and PLACEHOLDER.compiled.fullmatch(old):
            return new is not None and self._same_text(old, to_text(new))
        return self._variables.fit_value(old, new, self.pending)

    def _holds_variable(self, value: Any) -> bool:
        return isinstance(value, str) and bool(PLACEHOLDER.compiled.search(value))

    def _same_path(self, old: str, new: str) -> bool:
        """A variable that has no value yet stands for no more than one segment."""
        texts = (old, self._variables.filled(old), new)
        stored, filled, live = (without_ignored(t, self._rules.ignore_text) for t in texts)
        if live.count("/") not in (stored.count("/"), filled.count("/")):
            return False
        return self._same_text(old, new)

    def _same_text(self, old: str, new: str) -> bool:
        variables = self._variables
        if old == new and not variables.kinds:
            return True
        if MARKER in old and self._authenticates():
            old = with_bare_markers(old)
        if variables.is_loose and not self._holds_variable(old):
            return variables.fit(self._rules.text(old), self._rules.text(new), self.pending)
        if variables.fit(old, new, self.pending):
            return True
        # What is ignored may lie in a variable's value, so the known values go in first.
        plain = self._rules.text(variables.filled(old)), self._rules.text(new)
        if plain == (old, new):
            return False
        size = len(self.pending)
        if not variables.fit(*plain, self.pending):
            return False
        if any(IGNORED in value for value in islice(self.pending.values(), size, None)):
            roll_back(self.pending, size)  # Not the value that the agent holds.
        return True

    def _authenticates(self) -> bool:
        """Whether the text is a header or asks for a token, so that its secrets match anything."""
        return self.part == "header" or classify.background_kind(self._live.request) == "token"


def _results_in_order(items: list[Any], start: int) -> list[Any]:
    """Sort each run of tool results from `start` on, since parallel tools finish in any order."""
    ordered = items[:start]
    for _, run in groupby(items[start:], lambda i: result_key(i) is not None):
        ordered += sorted(run, key=lambda item: result_key(item) or "")
    return ordered
