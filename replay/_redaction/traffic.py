"""Applies rules to every part of an interaction. What needs no change stays the same object."""

import json
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from operator import is_
from typing import Any, TypeVar

from replay._interaction import Headers, Interaction, Json, Request, Response
from replay._redaction import bodies
from replay._redaction.edits import apply
from replay._redaction.scan import Rules, scan

_T = TypeVar("_T")

# A body cannot be read without these.
_FRAMING = frozenset({"content-type", "content-length", "content-encoding", "transfer-encoding"})
_dump = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=repr).encode


class Rewriter:
    """Safe for several threads."""

    def __init__(self, rules: Rules) -> None:
        self._rules = rules
        self._lock = threading.RLock()
        self._learned = 0  # What the rules knew when the oldest answer below was given.
        self._headers: dict[tuple[str, str], tuple[str, str]] = {}
        self._names: dict[str, str] = {}
        self._requests: dict[int, tuple[Request, Request]] = {}
        # The requests of a conversation share their history, so each part is scanned only once:
        # by field and whether it is an item of that field's list, then by the part's id.
        self._parts: dict[tuple[str, bool], dict[int, Any]] = defaultdict(dict)
        # Holding each part keeps its id from passing to another object.
        self._sources: list[tuple[dict[int, Any], Any, str]] = []

    def learn(self, interactions: Iterable[Interaction]) -> None:
        with self._lock:
            for interaction in interactions:
                self._interaction(interaction)
            self._requests.clear()

    def interactions(self, interactions: Iterable[Interaction]) -> list[Interaction]:
        return self._settled(self._interaction, list(interactions))

    def request(self, request: Request) -> Request:
        return self._settled(self._request, [request])[0]

    def text(self, text: str) -> str:
        return self._settled(self._text, [text])[0]

    def value(self, value: Any) -> Any:
        return self._settled(self._value, [value])[0]

    def _settled(self, rewrite: Callable[[_T], _T], originals: list[_T]) -> list[_T]:
        """Rewrites each, and again if the rules have learned of a value since it was begun."""
        with self._lock:
            results, knew = list(originals), [-1] * len(originals)
            while stale := [n for n, count in enumerate(knew) if count != self._rules.learned]:
                self._forget_outdated()
                for number in stale:
                    knew[number] = self._learned
                    results[number] = rewrite(originals[number])
                    if number == stale[0]:
                        self._forget_outdated()  # As a rule the first one shows the only key.
            self._requests.clear()
            return results

    def _forget_outdated(self) -> None:
        if self._learned == self._rules.learned:
            return
        self._learned = self._rules.learned
        self._headers.clear()
        self._names.clear()
        self._requests.clear()
        sources, self._sources = self._sources, []
        for source in sources:
            memo, part, text = source
            if self._rules.recalls(text):
                del memo[id(part)]
            else:
                self._sources.append(source)

    def _interaction(self, old: Interaction) -> Interaction:
        request = self._request(old.request)
        response = old.response and self._response(old.response)
        error = old.error
        if error and (message := self._text(error.message)) is not error.message:
            error = replace(error, message=message)
        after = old.after and _kept(old.after, tuple(map(self._request, old.after)))
        same = request is old.request and response is old.response
        if same and error is old.error and after is old.after:
            return old
        return replace(old, request=request, response=response, error=error, after=after)

    def _request(self, old: Request) -> Request:
        if seen := self._requests.get(id(old)):
            return seen[1]
        headers, url = self._all_headers(old.headers), self._text(old.url)
        content: bytes | Json
        if isinstance(old.content, Json):
            value = self._shared(old.content.value)
            content = old.content if value is old.content.value else Json(value, old.content.style)
        else:
            content = bodies.rewrite(old, old.content, self._rules)
        if content is not old.content:
            headers = _with_length(headers, content)
        same = headers is old.headers and url is old.url and content is old.content
        new = old if same else Request(old.method, url, headers, content)
        self._requests[id(old)] = old, new
        return new

    def _response(self, old: Response) -> Response:
        headers, reason = self._all_headers(old.headers), old.reason and self._text(old.reason)
        body = bodies.rewrite(old, old.body, self._rules)
        if body is not old.body:
            headers = _with_length(headers, body)
        if headers is old.headers and reason is old.reason and body is old.body:
            return old
        return replace(old, headers=headers, body=body, reason=reason)

    def _all_headers(self, old: Headers) -> Headers:
        new = tuple([self._headers.get(header) or self._header(*header) for header in old])
        return old if new == old else new

    def _header(self, name: str, value: str) -> tuple[str, str]:
        edited = value
        if name not in _FRAMING:
            named = self._rules.in_named(name, value, "header")
            edited = apply(value, [*named, *scan(value, self._rules, name)])
        self._headers[name, value] = name, edited
        return name, edited

    def _text(self, text: str) -> str:
        return apply(text, scan(text, self._rules))

    def _value(self, value: Any) -> Any:
        try:
            text = _dump(value)
        except (TypeError, ValueError, RecursionError):  # Odd keys, or it contains itself.
            text = _dump(repr(value))
        edited = self._text(text)
        return value if edited is text else json.loads(edited)

    def _shared(self, value: Any) -> Any:
        if not isinstance(value, dict):
            return self._value(value)
        fields = {}
        for name, old in value.items():
            if isinstance(old, list) and not self._rules.claims(name):
                new = _kept(old, self._shared_parts(name, old, listed=True))
            else:
                [new] = self._shared_parts(name, [old], listed=False)
            fields[self._name(name)] = new
        same = list(fields) == list(value) and all(map(is_, fields.values(), value.values()))
        return value if same else fields

    def _name(self, name: str) -> str:
        if name not in self._names:
            self._names[name] = self._text(name)
        return self._names[name]

    def _shared_parts(self, name: str, parts: list[Any], *, listed: bool) -> list[Any]:
        memo = self._parts[name, listed]
        results = list(map(memo.get, map(id, parts)))
        if all(results):
            return results
        at = -1
        for _ in range(results.count(None)):
            at = results.index(None, at + 1)
            part = parts[at]
            if id(part) not in memo:
                text = _dump({name: [part] if listed else part})
                if (edited := self._text(text)) is text:
                    memo[id(part)] = part
                else:
                    [new] = json.loads(edited).values()
                    memo[id(part)] = new[0] if listed else new
                self._sources.append((memo, part, text))
            results[at] = memo[id(part)]
        return results


def _kept(old: Any, new: Any) -> Any:
    return old if all(map(is_, old, new)) else new


def _with_length(headers: Headers, content: bytes | Json) -> Headers:
    """Writing out a shared body just to measure it would cost what sharing saves."""
    if isinstance(content, Json):
        return tuple(header for header in headers if header[0] != "content-length")
    return tuple((n, str(len(content)) if n == "content-length" else v) for n, v in headers)
