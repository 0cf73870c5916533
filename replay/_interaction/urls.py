"""URLs: their parts, which origins count as the same, and patterns."""

import re
from collections.abc import Mapping
from functools import lru_cache
from ipaddress import ip_address
from typing import NamedTuple
from urllib.parse import quote, unquote

from replay._interaction.bodies import read_query
from replay._interaction.messages import FUNCTION as FUNCTION


def bare_url(url: str) -> str:
    """Without userinfo and fragment, which are not sent as part of it."""
    url = url.partition("#")[0]
    if "@" not in url:
        return url
    scheme, separator, rest = url.partition("://")
    authority = rest.partition("/")[0].partition("?")[0]
    return scheme + separator + rest[authority.rfind("@") + 1 :]


_URL = re.compile(r"(?:([a-zA-Z][\w+.-]*)://([^/?#]*))?([^?#]*)(?:\?([^#]*))?", re.DOTALL)
_AUTHORITY = re.compile(r"(?:.*@)?(?:\[(.*)\]|(.*?))(?::(\d*))?", re.DOTALL)
DEFAULT_PORTS = {"http": "80", "https": "443"}
_LOCALHOST = frozenset({"localhost", "127.0.0.1", "::1"})
_ESCAPES = re.compile(r"(?:%(?!2[fF5])[0-9a-fA-F]{2})+")
_WILDCARD = re.compile(r"(\{[A-Za-z_]\w*\}|\*)")

# A loopback address with its port, as it appears in text.
LOOPBACK_PORT = re.compile(r"(localhost|127(?:\.\d{1,3}){3}|\[::1\]):(\d+)")


class Url(NamedTuple):
    scheme: str
    host: str
    port: str  # Empty for the scheme's default.
    path: str
    query: str


@lru_cache(maxsize=256)
def split(url: str) -> Url:
    """Never fails. The path is spelled one way, however the client chose to escape it."""
    found = _URL.match(url)
    assert found
    scheme, authority, path, query = found.groups("")
    scheme = scheme.lower()
    if "%" in path:
        # %2F and %25 stay: undoing them would make different paths the same.
        path = _ESCAPES.sub(lambda run: unquote(run[0], errors="surrogateescape"), path)
        path = path.replace("%2f", "%2F")
    host, port = _host_and_port(authority)
    return Url(scheme, host, "" if port == DEFAULT_PORTS.get(scheme) else port, path or "/", query)


@lru_cache(maxsize=256)
def _host_and_port(authority: str) -> tuple[str, str]:
    found = _AUTHORITY.fullmatch(authority)
    assert found
    return (found[1] or found[2] or "").lower(), found[3] or ""


@lru_cache(maxsize=256)
def is_loopback(host: str) -> bool:
    try:
        address = ip_address(host)
    except ValueError:
        return host.lower().rstrip(".") == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


class Hosts:
    """Names the origin of a URL so that origins which count as the same get the same name."""

    def __init__(self, aliases: Mapping[str, str] | None = None) -> None:
        self._aliases: dict[tuple[str, str], str] = {}
        for alias, target in (aliases or {}).items():
            name = self._aliases.setdefault(key := self._key(target), key[0])
            self._aliases[self._key(alias)] = name

    @staticmethod
    def _key(origin: str) -> tuple[str, str]:
        url = split(origin if "://" in origin else f"any://{origin}")
        host = "localhost" if url.host in _LOCALHOST else url.host
        return host, "" if is_loopback(host) or url.port in DEFAULT_PORTS.values() else url.port

    def origin(self, url: Url) -> str:
        host = "localhost" if url.host in _LOCALHOST else url.host
        if name := self._aliases.get((host, url.port)) or self._aliases.get((host, "")):
            return name
        if not host or is_loopback(host):
            return host
        return f"{url.scheme}://{host}:{url.port}" if url.port else f"{url.scheme}://{host}"


class UrlPattern:
    """A URL in which `{name}` stands for one segment of the path and `*` for anything.

    The scheme, or the whole origin, may be left out. Fields of a query must be in the request's,
    which may have others. A method may come first, as in `POST /search`.
    """

    def __init__(self, pattern: str, hosts: Hosts | None = None) -> None:
        self.source = pattern
        self._hosts = hosts or Hosts()
        method, _, rest = pattern.partition(" ")
        self._method, pattern = (method, rest) if method.isupper() and rest else ("", pattern)
        pattern, _, query = pattern.partition("?")
        self._query = {
            name: [_compile(value, ".*") for value in _as_list(values)]
            for name, values in read_query(query).items()
        }
        scheme, found, rest = pattern.partition("://")
        self._scheme, rest = (scheme.lower(), rest) if found else ("", pattern)
        authority, slash, path = rest.partition("/")
        self._origin = split(f"{self._scheme or 'any'}://{authority}") if authority else None
        # "*/search", "*search*" and "function:tools.*" are globs over the whole URL.
        is_glob = authority.startswith(("*", FUNCTION)) and not found
        self._whole = _compile(rest) if is_glob else None
        whole_host = not slash and (not found or authority.endswith("*"))
        self._path = _compile("/*" if whole_host else split(f"/{path}").path)

    def match(self, method: str, url: str) -> dict[str, str] | None:
        """The named parts if the request fits, else `None`."""
        if self._method and self._method != method:
            return None
        parts = split(url)
        if self._whole:
            found = self._whole.fullmatch(url.partition("?")[0]) or self._whole.fullmatch(url)
        else:
            found = self._path.fullmatch(parts.path) if self._fits_origin(parts) else None
        if found is None:
            return None
        named = {name: unquote(value) for name, value in found.groupdict().items()}
        query = read_query(parts.query) if self._query else {}
        for name, patterns in self._query.items():
            values = _as_list(query.get(name, []))
            matches = [p.fullmatch(value) for p, value in zip(patterns, values, strict=False)]
            if len(values) != len(patterns) or not all(matches):
                return None
            for match in filter(None, matches):
                named |= match.groupdict()
        return named

    def _fits_origin(self, url: Url) -> bool:
        origin = self._origin
        if origin is None:
            return True
        if self._scheme in ("", "*"):
            default = origin.port == DEFAULT_PORTS.get(url.scheme)
            origin = origin._replace(scheme=url.scheme, port="" if default else origin.port)
        if not self._scheme and not origin.port:
            origin = origin._replace(port=url.port)
        if _WILDCARD.search(origin.host):
            host = f"{url.host}:{url.port}" if ":" in origin.host else url.host
            return origin.scheme == url.scheme and bool(_compile(origin.host).fullmatch(host))
        return self._hosts.origin(origin) == self._hosts.origin(url)


def without_loopback_port(url: str) -> str:
    return LOOPBACK_PORT.sub(r"\1", url, count=1)


def as_pattern(url: str) -> str:
    """A pattern for this very URL, without what changes from run to run."""
    literal = re.sub(r"[*{}]", lambda char: quote(char[0]), url)
    return without_loopback_port(literal) if is_loopback(split(url).host) else literal


def _as_list(values: str | list[str]) -> list[str]:
    return [values] if isinstance(values, str) else values


@lru_cache(maxsize=256)
def _compile(pattern: str, segment: str = "[^/]+") -> re.Pattern[str]:
    pieces, seen = [], set()
    for index, piece in enumerate(_WILDCARD.split(pattern)):
        name = piece[1:-1]
        if index % 2 == 0:
            pieces.append(re.escape(piece))
        elif piece == "*":
            pieces.append(".*")
        else:
            pieces.append(f"(?P={name})" if name in seen else f"(?P<{name}>{segment})")
            seen.add(name)
    return re.compile("".join(pieces), re.DOTALL)
