"""The warning for a world stub that answered nothing, though a request nearly matched it.

An unused stub is no mistake by itself: it may be one of a suite's defaults, or a tripwire that is
meant never to answer. The evidence of a mistake is a request that differs from the stub by a slip:
a letter, a slash, a prefix of the path. A stub that plays an outage is held to more, since a test
that misses its outage passes on the happy path. For it, another host, id or method, or a path that
goes on, is a slip too, unless another stub answered the request.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import lru_cache
from os.path import commonprefix
from typing import Any

from replay._interaction import bodies, urls
from replay._interaction.messages import FUNCTION, Failure, Interaction, Request
from replay._matching import classify
from replay._playback.stubs import Stub, body_fields
from replay._playback.takes import Stubbed

_WILDCARD = re.compile(r"\{[A-Za-z_]\w*\}|\*")
# Parts of a host or a path that a base URL often holds, and so are easily left out.
_BASE_PART = re.compile(r"api|www|v\d+|")
# The methods that a stub's may have been written for. A stub for a write, on a URL that the agent
# only reads, is a tripwire.
_MISTAKEN_FOR = {
    "GET": ("POST",),
    "POST": ("PUT", "PATCH"),
    "PUT": ("POST", "PATCH"),
    "PATCH": ("POST", "PUT"),
}
_PLURALS = ({"", "es"}, {"y", "ies"})
_SHORTEST_MISSPELT = 3
_LONGEST_VALUE = 300


def nearest_request(
    stub: Stub, traffic: Iterable[Interaction | Stubbed], hosts: urls.Hosts
) -> Request | None:
    """Return the request that an unused stub was probably meant for, if there is one."""
    near = []
    for entry in traffic:
        interaction = entry.interaction if isinstance(entry, Stubbed) else entry
        request = interaction.request
        if request.is_tool_call:
            continue
        if stub.match(request) is not None:
            return None  # A newer stub overrode it, or a model request has its own warning.
        if interaction.lane == "model" or request.is_websocket:
            continue
        is_wide = _plays_outage(stub) and not isinstance(entry, Stubbed)
        if _Slips(is_wide, hosts).explain(stub, request) and not classify.background_kind(request):
            near.append(request)

    def likeness(request: Request) -> tuple[bool, float]:
        url = _shown_url(stub, request)[:300]
        return request.method == stub.method, SequenceMatcher(None, stub.url.source, url).ratio()

    return max(near, key=likeness, default=None)


def warning(stub: Stub, request: Request) -> str:
    """Return the warning, not yet redacted, for a stub and its nearest request."""
    url = _shown_url(stub, request)
    cure = "correct the stub"
    if request.method == stub.method and stub.url.match(request.method, request.url) is not None:
        cure = "correct the stub's when="
    return (
        f"the world's stub for {stub.method} {stub.url.source} answered no request. The nearest "
        f"that it did not match is {request.method} {url} (if it was meant for that, {cure})."
    )


def _shown_url(stub: Stub, request: Request) -> str:
    if "?" in stub.url.source:
        return request.url
    return request.url.partition("?")[0]


def _plays_outage(stub: Stub) -> bool:
    return isinstance(stub.outcome, Failure) or stub.outcome.status >= 400


@dataclass(frozen=True, slots=True)
class _Slips:
    """The differences between a stub and a request that count as slips. An outage's `are_wide`."""

    are_wide: bool
    hosts: urls.Hosts

    def explain(self, stub: Stub, request: Request) -> bool:
        """Whether slips are all that keeps the stub from answering the request."""
        if not self._address_fits(stub, request):
            return False
        return stub.when is None or self._fields_fit(stub.when, body_fields(request))

    def _address_fits(self, stub: Stub, request: Request) -> bool:
        if request.method != stub.method:
            is_mistaken = self.are_wide and request.method in _MISTAKEN_FOR.get(stub.method, ())
            return is_mistaken and stub.url.match(request.method, request.url) is not None
        if request.is_function_call:
            return self._function_fits(stub.url.source, request.function_name)
        return self._url_fits(stub.url.source, request.url)

    def _function_fits(self, pattern: str, name: str) -> bool:
        wanted = pattern.removeprefix(FUNCTION).split(".")
        if self.are_wide:
            wanted = wanted[-1:]
        return all(map(self._word_fits, reversed(wanted), reversed(name.split("."))))

    def _url_fits(self, pattern: str, url: str) -> bool:
        actual = urls.split(url)
        pattern, _, query = pattern.partition("?")
        if query and not self._fields_fit(
            bodies.read_query(query), bodies.read_query(actual.query)
        ):
            return False
        host, path = _host_and_path(pattern)
        wanted = _parts(path, "/")
        has_words = any(_WILDCARD.sub("", part) for part in wanted)
        parts = _parts(actual.path, "/")
        if not has_words:
            return self._path_fits(wanted, parts) and self._host_fits(host, url)
        if wanted[0] == "*":
            del wanted[0]
        if not any(self._path_fits(wanted, parts[start:]) for start in range(len(parts))):
            return False
        return self.are_wide or self._host_fits(host, url)

    def _host_fits(self, host: str, url: str) -> bool:
        if not host or urls.UrlPattern(host, self.hosts).match("", url) is not None:
            return True
        wanted = _parts(host, ".")
        actual = _parts(urls.split(url).host, ".")
        return len(wanted) == len(actual) and all(map(self._word_fits, wanted, actual))

    def _path_fits(self, wanted: Sequence[str], actual: Sequence[str]) -> bool:
        if not wanted:
            return self.are_wide or not actual
        if not actual:
            return self.are_wide and list(wanted) == ["*"]
        if not self._word_fits(wanted[0], actual[0]):
            return False
        if wanted[0].endswith("*"):  # It may stand for several parts.
            rests = (actual[start:] for start in range(1, len(actual) + 1))
            return any(self._path_fits(wanted[1:], rest) for rest in rests)
        return self._path_fits(wanted[1:], actual[1:])

    def _fields_fit(self, wanted: Any, actual: Any) -> bool:
        if not isinstance(wanted, Mapping):
            return self._word_fits(str(wanted)[:_LONGEST_VALUE], str(actual)[:_LONGEST_VALUE])
        return isinstance(actual, dict) and all(
            any(
                self._word_fits(str(key), name) and self._fields_fit(value, actual[name])
                for name in actual
            )
            for key, value in wanted.items()
        )

    def _word_fits(self, pattern: str, word: str) -> bool:
        return _is_alike(pattern, word, may_differ_in_digits=self.are_wide)


# A suite's defaults meet the same few words in every run.
@lru_cache(maxsize=1024)
def _is_alike(pattern: str, word: str, *, may_differ_in_digits: bool) -> bool:
    """Whether a word fits but for its case, its punctuation, a letter, a swap or a plural."""
    pieces = [_letters(piece) for piece in _WILDCARD.split(pattern)]
    word = _letters(word)
    if re.fullmatch(".*".join(pieces), word):
        return True
    written = "".join(pieces)
    start = len(commonprefix([written, word]))  # noqa: RUF071
    # Another first letter makes another word, as in `get_order` and `set_order`.
    if start == 0 or min(len(written), len(word)) < _SHORTEST_MISSPELT:
        return False
    end = len(commonprefix([written[start:][::-1], word[start:][::-1]]))  # noqa: RUF071
    old = written[start : len(written) - end]
    new = word[start : len(word) - end]
    if re.search(r"\d", old + new) and not may_differ_in_digits:
        return False
    is_swap = len(old) == 2 and old == new[::-1]
    return max(len(old), len(new)) == 1 or is_swap or {old, new} in _PLURALS


def _host_and_path(pattern: str) -> tuple[str, str]:
    """Split a pattern. A first part such as that of `orders/*` was meant as the path's."""
    _, has_scheme, rest = pattern.rpartition("://")
    authority, slash, path = rest.partition("/")
    if not (has_scheme or re.search(r"[.:]|^localhost$", authority)):
        return "", rest
    if not slash and not has_scheme:
        path = "*"
    return urls.split(f"any://{authority}").host, path


def _parts(text: str, separator: str) -> list[str]:
    return [part for part in text.split(separator) if not _BASE_PART.fullmatch(part)]


def _letters(text: str) -> str:
    return re.sub(r"[\W_]", "", text).lower()
