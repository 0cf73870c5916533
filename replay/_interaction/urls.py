"""URLs: their parts, which origins count as the same, and patterns."""

import re
from collections.abc import Mapping
from functools import lru_cache
from ipaddress import ip_address
from typing import NamedTuple
from urllib.parse import quote, unquote

from replay._interaction.bodies import read_query
from replay._interaction.messages import FUNCTION

_URL = re.compile(r"(?:([a-zA-Z][\w+.-]*)://([^/?#]*))?([^?#]*)(?:\?([^#]*))?", re.DOTALL)
_AUTHORITY = re.compile(r"(?:.*@)?(?:\[(.*)\]|(.*?))(?::(\d*))?", re.DOTALL)
DEFAULT_PORTS = {"http": "80", "https": "443", "ws": "80", "wss": "443"}
_LOCALHOST = frozenset({"localhost", "127.0.0.1", "::1"})
_ESCAPES = re.compile(r"(?:%(?!2[fF5])[0-9a-fA-F]{2})+")
_WILDCARD = re.compile(r"(\{[A-Za-z_]\w*\}|\*)")

# A loopback address with its port, as it appears in text.
LOOPBACK_PORT = re.compile(r"(localhost|127(?:\.\d{1,3}){3}|\[::1\]):(\d+)")


class Url(NamedTuple):
    """The parts of a URL, with the scheme and host in lower case."""

    scheme: str
    host: str
    port: str  # Empty for the scheme's default.
    path: str
    query: str


def bare_url(url: str) -> str:
    """The URL without its userinfo and fragment, which are not sent as part of it."""
    url = url.partition("#")[0]
    if "@" not in url:
        return url
    scheme, separator, rest = url.partition("://")
    authority = rest.partition("/")[0].partition("?")[0]
    return scheme + separator + rest[authority.rfind("@") + 1 :]


@lru_cache(maxsize=256)
def split(url: str) -> Url:
    """Split any text as a URL. The path is spelled one way, however the client escaped it."""
    found = _URL.match(url)
    assert found
    scheme, authority, path, query = found.groups("")
    scheme = scheme.lower()
    if "%" in path:
        # %2F and %25 stay: undoing them would make different paths the same.
        path = _ESCAPES.sub(lambda run: unquote(run[0], errors="surrogateescape"), path)
        path = path.replace("%2f", "%2F")
    host, port = _host_and_port(authority)
    if port == DEFAULT_PORTS.get(scheme):
        port = ""
    return Url(scheme, host, port, path or "/", query)


@lru_cache(maxsize=256)
def _host_and_port(authority: str) -> tuple[str, str]:
    found = _AUTHORITY.fullmatch(authority)
    assert found
    return (found[1] or found[2] or "").lower(), found[3] or ""


@lru_cache(maxsize=256)
def is_loopback(host: str) -> bool:
    """Whether `host` is `localhost` or a loopback address."""
    try:
        address = ip_address(host)
    except ValueError:
        return host.lower().rstrip(".") == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


class Hosts:
    """A table of host aliases, which gives one name to origins that count as the same."""

    def __init__(self, aliases: Mapping[str, str] | None = None) -> None:
        self._aliases: dict[tuple[str, str], str] = {}
        for alias, target in (aliases or {}).items():
            key = self._key(target)
            name = self._aliases.setdefault(key, key[0])
            self._aliases[self._key(alias)] = name

    @staticmethod
    def _key(origin: str) -> tuple[str, str]:
        if "://" not in origin:
            origin = f"any://{origin}"
        url = split(origin)
        host = _canonical_host(url.host)
        if is_loopback(host) or url.port in DEFAULT_PORTS.values():
            return host, ""
        return host, url.port

    def origin(self, url: Url) -> str:
        """The name of the origin of `url`. A loopback origin has no scheme or port."""
        host = _canonical_host(url.host)
        if name := self._aliases.get((host, url.port)) or self._aliases.get((host, "")):
            return name
        if not host or is_loopback(host):
            return host
        if url.port:
            return f"{url.scheme}://{host}:{url.port}"
        return f"{url.scheme}://{host}"


_METHODS = ("GET", "HEAD", "OPTIONS", "POST", "PUT", "PATCH", "DELETE")


class UrlPattern:
    """A URL in which `{name}` stands for one segment of the path and `*` for anything.

    The scheme, or the whole origin, may be left out. Fields of a query must be in the request's,
    which may have others. A method may come first, as in `POST /search`.
    """

    def __init__(self, pattern: str, hosts: Hosts | None = None) -> None:
        self.source = pattern
        self._hosts = hosts or Hosts()
        method, _, rest = pattern.partition(" ")
        self._method = ""
        if rest and (method.isupper() or method.upper() in _METHODS):
            self._method = method.upper()
            pattern = rest
        pattern, _, query = pattern.partition("?")
        self._query = {
            name: [_compile(value, ".*") for value in _as_list(values)]
            for name, values in read_query(query).items()
        }
        scheme, has_scheme, rest = pattern.partition("://")
        if not has_scheme:
            scheme = ""
            rest = pattern
        self._scheme = scheme.lower()
        authority, slash, path = rest.partition("/")
        self._origin: Url | None = None
        if authority:
            self._origin = split(f"{self._scheme or 'any'}://{authority}")
        # "*/search", "*search*" and "function:tools.*" are globs over the whole URL.
        self._whole: re.Pattern[str] | None = None
        if authority.startswith(("*", FUNCTION)) and not has_scheme:
            self._whole = _compile(rest)
        if not slash and (not has_scheme or authority.endswith("*")):
            path = "*"  # A bare host stands for all its paths.
        self._path = _compile(split(f"/{path}").path)

    def match(self, method: str, url: str) -> dict[str, str] | None:
        """The named parts if the request fits, else `None`."""
        if self._method and self._method != method:
            return None
        parts = split(url)
        found = None
        if self._whole:
            found = self._whole.fullmatch(url.partition("?")[0]) or self._whole.fullmatch(url)
        # "*.shop.test" is a glob, and a host too.
        if found is None and self._fits_origin(parts):
            found = self._path.fullmatch(parts.path)
        if found is None:
            return None
        named = {name: unquote(value) for name, value in found.groupdict().items()}
        if not self._query:
            return named
        query = read_query(parts.query)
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
            origin = origin._replace(scheme=url.scheme)
            if origin.port == DEFAULT_PORTS.get(url.scheme):
                origin = origin._replace(port="")
        if not self._scheme and not origin.port:
            origin = origin._replace(port=url.port)
        if _WILDCARD.search(origin.host):
            host = url.host
            if ":" in origin.host:
                host += f":{url.port}"
            return origin.scheme == url.scheme and bool(_compile(origin.host).fullmatch(host))
        return self._hosts.origin(origin) == self._hosts.origin(url)


def without_loopback_port(url: str) -> str:
    """The URL without the port of its loopback address, which changes from run to run."""
    return LOOPBACK_PORT.sub(r"\1", url, count=1)


def as_pattern(url: str) -> str:
    """A pattern for this very URL, without what changes from run to run."""
    literal = re.sub(r"[*{}]", lambda char: quote(char[0]), url)
    if is_loopback(split(url).host):
        return without_loopback_port(literal)
    return literal


def _canonical_host(host: str) -> str:
    return "localhost" if host in _LOCALHOST else host


def _as_list(values: str | list[str]) -> list[str]:
    return [values] if isinstance(values, str) else values


@lru_cache(maxsize=256)
def _compile(pattern: str, segment: str = "[^/]+") -> re.Pattern[str]:
    pieces = []
    seen = set()
    for index, piece in enumerate(_WILDCARD.split(pattern)):
        name = piece[1:-1]
        if index % 2 == 0:
            pieces.append(re.escape(piece))
        elif piece == "*":
            pieces.append(".*")
        elif name in seen:
            pieces.append(f"(?P={name})")
        else:
            pieces.append(f"(?P<{name}>{segment})")
            seen.add(name)
    return re.compile("".join(pieces), re.DOTALL)
