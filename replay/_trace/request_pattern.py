"""The method and URL that `assert_requested` looks for.

A stub whose pattern cannot match shows itself by a miss. A forbidden request would pass in silence,
so here a pattern either works as it was meant, or is refused.
"""

import re
from collections.abc import Iterator, Sequence
from http import HTTPMethod

from replay._errors import ReplayError, did_you_mean
from replay._interaction import urls
from replay._interaction.messages import CALL, FUNCTION, Request
from replay._regex import Regex
from replay._trace.timeline import TraceFormatter

_WEBDAV = ("COPY", "LOCK", "MKCOL", "MOVE", "PROPFIND", "PROPPATCH", "REPORT", "SEARCH", "UNLOCK")
_METHODS = frozenset({*map(str, HTTPMethod), *_WEBDAV, "PURGE", "QUERY", CALL})
_ANY_METHOD = ("*", "ANY")
_WILDCARD = Regex(r"(?<![${])\{[A-Za-z_]\w*\}")
_IPV6 = Regex(r"^(\w+://)?\[[0-9a-fA-F:]+\]")
# What regexes, shells and other routers write, in a pattern without its own wildcards and query.
_FOREIGN = Regex(
    r"/:\w+|<[^>]*>|\$?\{[^}]*\}+|\[[^\]]*\]\+?|\\.|^\^|\$$|(?:^|/)\.\*|\.\+|\(\?|\(\.\*|\|"
    r"|%[sd](?![0-9a-fA-F])|#.*|^//|/\.\.\.|^\.+/|^[^/]*\s"
)


class RequestPattern:
    """A method or "*", with a URL pattern, a relative path or a compiled regex."""

    def __init__(
        self,
        method: str,
        url: str | re.Pattern[str],
        hosts: urls.Hosts | None,
        sent: Sequence[Request],
        formatter: TraceFormatter,
    ) -> None:
        """Check the pattern. What it literally matches in `sent` is no mistake, however odd."""
        __tracebackhide__ = True
        self._formatter = formatter
        self._hosts = hosts
        self._method = _read_method(method, sent)
        self._regex: re.Pattern[str] | None = None
        self._patterns: list[urls.UrlPattern] = []
        if isinstance(url, re.Pattern) and isinstance(url.pattern, str):
            self._regex = url
            self._source = url.pattern
            return
        # The URL classes of HTTP clients have a text of their own.
        if isinstance(url, bytes) or type(url).__str__ is object.__str__:
            raise ReplayError(
                f"assert_requested takes one URL pattern or regex, not {type(url).__name__}."
            )
        self._source = self._without_method(str(url).strip())
        self._patterns = [urls.UrlPattern(reading, hosts) for reading in _readings(self._source)]
        foreign = _foreign_syntax(self._source)
        if foreign and not any(self._fits_url(request.url) for request in sent):
            raise ReplayError(
                f"The URL pattern {formatter.text(self._source)} cannot match as meant, since "
                f"{formatter.text(foreign)!r} is plain text in it. Write {{name}} for one segment "
                "and * for anything, or pass re.compile(...)."
            )

    def __str__(self) -> str:
        return f"{self._method} {self._formatter.text(self._source, 200)}"

    def matches(self, request: Request) -> bool:
        """Return whether `request` has the method and the URL."""
        return self._fits_method(request) and self._fits_url(request.url)

    def names(self, request: Request) -> bool:
        """Return whether `request` matches, and not just because the pattern matches all."""
        return self.matches(request) and self._singles_out(request.url)

    def doubts(self, world: Sequence[Request], others: Sequence[Request]) -> Iterator[str]:
        """Yield each reason to doubt that a request which matches nothing was never sent.

        Args:
            world: The requests that the trace lists.
            others: The run's model and background requests.
        """
        for request in filter(self._fits_method, world):
            if self._nearly_fits(request.url):
                yield f"{self} matches no request, but nearly matches {self._show(request)}."
        if any(self._fits_url(request.url) for request in world):
            return
        for request in filter(self.names, others):
            yield (
                f"{self} matches {self._show(request)}, which is model or background traffic. "
                "assert_requested sees only the agent's requests to the world."
            )

    def _without_method(self, source: str) -> str:
        """Take off the method that a pattern may start with."""
        __tracebackhide__ = True
        word, _, rest = source.partition(" ")
        if not rest or word.upper() not in (*_METHODS, self._method):
            return source
        if self._method not in (*_ANY_METHOD, word.upper()):
            raise ReplayError(f"No request can be both {self._method} and {word}. Give one method.")
        self._method = word.upper()
        return rest.strip()

    def _fits_method(self, request: Request) -> bool:
        return self._method in (*_ANY_METHOD, request.method.upper())

    def _fits_url(self, url: str) -> bool:
        if self._regex:
            # Anchors may be meant for the path, and with or without the query.
            parts = urls.split(url)
            forms = (url, url.partition("?")[0], parts.path, f"{parts.path}?{parts.query}")
            return any(map(self._regex.search, forms))
        return any(pattern.match("", url) is not None for pattern in self._patterns)

    def _nearly_fits(self, url: str) -> bool:
        """Whether `url` fits but for case, a last slash, the scheme or the path of a base URL."""
        if self._regex:
            any_case = re.compile(self._regex.pattern, self._regex.flags | re.IGNORECASE)
            path = urls.split(url).path
            tails = (path[slash.end() :] for slash in re.finditer("/", path))
            return any(map(any_case.search, (url, path, *tails)))
        address, mark, query = self._source.lower().partition("?")
        address = address.split("://")[-1].replace(".*", "*")
        host, slash, path = address.partition("/")
        if slash and not path:
            if not host:
                return False
            address = f"{host}/*"  # A base URL, with its last slash.
        elif slash:
            address = f"{host}/{path.rstrip('/')}"
        loose = [address]
        if path and path[0] not in "{*":
            loose.append(f"{host}/*/{path.rstrip('/')}")
        sent, _, sent_query = url.lower().partition("?")
        sent = f"{sent.rstrip('/')}?{sent_query}"
        patterns = (urls.UrlPattern(text + mark + query, self._hosts) for text in loose)
        return any(pattern.match("", sent) is not None for pattern in patterns)

    def _singles_out(self, url: str) -> bool:
        """Whether the pattern names the path or the host of `url`, and does not just match all."""
        parts = urls.split(url)
        if not self._fits_url(f"{url.partition('?')[0].removesuffix(parts.path)}/-"):
            return True
        elsewhere = f"{parts.scheme}://-{parts.path}"
        return not urls.is_loopback(parts.host) and not self._fits_url(elsewhere)

    def _show(self, request: Request) -> str:
        return self._formatter.text(f"{request.method} {request.url}", 200)


def _read_method(method: object, sent: Sequence[Request]) -> str:
    __tracebackhide__ = True
    known = _METHODS.union(_ANY_METHOD, (request.method.upper() for request in sent))
    name = method.strip().upper() if isinstance(method, str) else ""
    if name not in known:
        raise ReplayError(
            f'assert_requested starts with one method, such as "POST", or "*" for any, '
            f"not {method!r}.{did_you_mean(name, known)}"
        )
    return name


def _readings(source: str) -> Iterator[str]:
    """Yield what a pattern may mean: `orders/*` may start with a host, or follow a base URL."""
    yield source
    if "://" in source or source.startswith("/"):
        return
    name = source.removeprefix(FUNCTION)
    if "/" not in name:
        yield f"{FUNCTION}{name}"
        yield f"{FUNCTION}*.{name}"
    start = re.split(r"[/?]", source)[0]
    is_host = start == "localhost" or re.search(r"\.[A-Za-z]|\.\d+\.|:", start)
    if not is_host:
        yield f"/{source}"
        yield f"/*/{source}"


def _foreign_syntax(source: str) -> str | None:
    """Return the first piece of `source` that is a wildcard elsewhere, and plain text here."""
    address, _, query = _WILDCARD.compiled.sub("x", source).partition("?")
    if found := _FOREIGN.compiled.search(_IPV6.compiled.sub("x", address)):
        return found[0].removeprefix("/") or found[0]
    if "?" in source and re.match(r"[/?$]|$", query):
        return "?"
    if found := re.search(r"=(\.[*+]|<[^>]*>|:\w+$|\\.)", query):
        return found[1]
    return None
