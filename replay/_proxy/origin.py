"""Reaching the real server for a child, through the proxy and with the roots that it would use.

All of this runs inside `live()`, as the whole of a connection's thread does.
"""

import http.client
import os
import socket
import ssl
from base64 import b64encode
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from urllib.parse import unquote, urlsplit
from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

import certifi
import httpx

from replay._adapters.translate import encode_headers
from replay._adapters.upstream import CONNECT_SECONDS, READ_SECONDS
from replay._interaction import urls
from replay._interaction.messages import Request
from replay._proxy.environment import EXTRA_ROOTS, ROOT_VARIABLES, NetworkSettings

# Python can always undo these, and a body must be decoded before it is redacted.
_READABLE_CODINGS = ("gzip", "deflate", "identity")
_TIMEOUTS = httpx.Timeout(READ_SECONDS, connect=CONNECT_SECONDS).as_dict()


class Origins:
    """The connections to real servers that are made for one connection of a child.

    `is_redirected` is whether a preload brought the child here. Such a client follows no proxy
    variable, so it would have reached loopback directly.
    """

    def __init__(self, network: NetworkSettings, *, is_redirected: bool) -> None:
        self._network = network
        self._is_redirected = is_redirected
        self._transports: dict[tuple[str, str | None], httpx.HTTPTransport] = {}

    @contextmanager
    def send(self, request: Request, target: bytes) -> Iterator[httpx.Response]:
        """Send `request` to the path `target`, and yield the response with its body unread."""
        url = urls.split(request.url)
        proxy = self._proxy_for(url.scheme, url.host, url.port)
        extensions: dict[str, object] = {"timeout": _TIMEOUTS}
        if proxy is None:
            extensions["target"] = target  # httpx would tidy the path, and break a signature.
        headers = tuple((name, _readable(name, value)) for name, value in request.headers)
        outgoing = httpx.Request(
            request.method,
            request.url,
            headers=encode_headers(headers),
            stream=httpx.ByteStream(request.body),
            extensions=extensions,
        )
        response = self._transport(url.scheme, proxy).handle_request(outgoing)
        try:
            yield response
        finally:
            response.close()

    def connect(self, host: str, port: int, *, tls: bool) -> socket.socket:
        """Return a plain connection to the server, for a tunnel."""
        proxy = self._proxy_for("https", host, str(port))
        if proxy is None:
            server = socket.create_connection((host, port), CONNECT_SECONDS)
        else:
            server = _connect_through(proxy, host, port)
        if tls:
            return self._tls_context().wrap_socket(server, server_hostname=host)
        return server

    def close(self) -> None:
        """Close the connections that were kept alive."""
        for transport in self._transports.values():
            transport.close()

    def _transport(self, scheme: str, proxy: str | None) -> httpx.HTTPTransport:
        if (scheme, proxy) not in self._transports:
            # Loading the roots is slow. Plain HTTP gets a context that trusts nothing.
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            if scheme == "https":
                context = self._tls_context()
            self._transports[scheme, proxy] = httpx.HTTPTransport(verify=context, proxy=proxy)
        return self._transports[scheme, proxy]

    def _proxy_for(self, scheme: str, host: str, port: str) -> str | None:
        if self._is_redirected and urls.is_loopback(host):
            return None
        proxy = self._variable(f"{scheme}_proxy") or self._variable("all_proxy")
        address = f"{host}:{port}" if port else host
        if not proxy or proxy_bypass_environment(address, {"no": self._variable("no_proxy")}):
            return None
        if "://" not in proxy:
            return f"http://{proxy}"
        return proxy

    def _variable(self, name: str) -> str:
        return self._network.get(name) or self._network.get(name.upper(), "")

    def _tls_context(self) -> ssl.SSLContext:
        names = (*ROOT_VARIABLES, EXTRA_ROOTS, "SSL_CERT_DIR")
        paths = {self._network.get(name) or os.environ.get(name, "") for name in names}
        existing = filter(os.path.exists, paths)
        return _trusting(frozenset((path, os.stat(path).st_mtime_ns) for path in existing))


@lru_cache(maxsize=8)
def _trusting(paths: frozenset[tuple[str, int]]) -> ssl.SSLContext:
    """Return a context with the usual roots and those in `paths`, which have their dates."""
    context = ssl.create_default_context(cafile=certifi.where())
    context.load_default_certs()
    for path, _ in paths:
        with suppress(OSError):  # A file without certificates adds no trust.
            if os.path.isdir(path):
                context.load_verify_locations(capath=path)
            else:
                context.load_verify_locations(path)
    return context


def _readable(name: str, value: str) -> str:
    """Return a header's value, without any offer of a coding that might not be undone here."""
    if name != "accept-encoding":
        return value
    offers = [offer for offer in value.split(",") if offer.strip().startswith(_READABLE_CODINGS)]
    return ",".join(offers).strip() or "identity"


def _connect_through(proxy: str, host: str, port: int) -> socket.socket:
    parts = urlsplit(proxy)
    headers = {}
    if parts.username:
        credentials = unquote(f"{parts.username}:{parts.password or ''}")
        headers["Proxy-Authorization"] = f"Basic {b64encode(credentials.encode()).decode()}"
    connection = http.client.HTTPConnection(parts.hostname or "", parts.port, CONNECT_SECONDS)
    connection.set_tunnel(host, port, headers)
    connection.connect()
    server: socket.socket = connection.sock
    return server
