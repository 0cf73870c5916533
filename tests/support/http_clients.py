"""Every supported client behind one small face, so that one suite can drive them all.

A client is opened with `with`, and keeps its cookies and connections until it is closed.
"""

import http.client
import urllib.error
import urllib.request
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from ssl import PROTOCOL_TLS_CLIENT, SSLContext, create_default_context

import aiohttp
import httpx
import httpx2
import requests
import urllib3
from anyio.from_thread import start_blocking_portal


@dataclass
class Got:
    """A response whose body is still to be read, piece by piece or all at once."""

    status: int
    reason: str
    header: object  # From a name to all its values.
    pieces: object
    read: object
    body: bytes = b""


class Client:
    """One HTTP client. A subclass gives its `lifetime`, an `exchange` and its exceptions."""

    reads_zstd = True

    def __init__(self, *, ca=None, proxy=None, timeout=5):
        self.ca, self.proxy, self.timeout = ca, proxy, timeout

    def __enter__(self):
        self._lifetime = contextmanager(self.lifetime)()
        self._lifetime.__enter__()
        return self

    def __exit__(self, *_):
        self._lifetime.__exit__(None, None, None)

    @property
    def tls(self):
        return create_default_context(cafile=self.ca) if self.ca else _NO_AUTHORITIES

    def fetch(self, url, method="GET", body=None, headers=None):
        with self.stream(url, method, body, headers) as got:
            got.body = got.read()
        return got

    def stream(self, url, method="GET", body=None, headers=None):
        return contextmanager(self.exchange)(url, method, body, headers or {})


# Loading the system's certificates takes longer than most of these tests.
_NO_AUTHORITIES = SSLContext(PROTOCOL_TLS_CLIENT)


async def _asynchronously(pieces):
    for piece in pieces:
        yield piece


def _is_whole(body):
    return body is None or isinstance(body, bytes)


class _Asynchronous(Client):
    """Runs on an event loop in another thread; each call carries the caller's context there."""

    backend = "asyncio"

    def lifetime(self):
        with start_blocking_portal(self.backend) as self.portal:
            session = self.portal.call(self.session)
            with self.portal.wrap_async_context_manager(session) as self.client:
                yield

    def call(self, function):
        """Like `portal.call`, which a `BaseException` such as a miss would shut down."""

        async def outcome():
            try:
                return await function(), None
            except BaseException as error:
                return None, error

        result, error = self.portal.call(outcome)
        if error:
            raise error
        return result

    def pieces(self, make_iterator):
        async def following():
            return await anext(iterator, None)

        iterator = make_iterator()
        while (piece := self.call(following)) is not None:
            yield piece


class Httpx(Client):
    """httpx's sync client."""

    module = httpx
    errors = httpx.TransportError
    refused, timed_out, untrusted = httpx.ConnectError, httpx.ReadTimeout, httpx.ConnectError

    @property
    def options(self):
        return {
            "verify": self.tls,
            "proxy": self.proxy,
            "timeout": self.timeout,
            "follow_redirects": True,
        }

    def lifetime(self):
        with self.module.Client(**self.options) as self.client:
            yield

    def cookie_names(self):
        return set(self.client.cookies)

    def exchange(self, url, method, body, headers):
        with self.client.stream(method, url, content=body, headers=headers) as r:
            yield Got(r.status_code, r.reason_phrase, r.headers.get_list, r.iter_bytes(), r.read)


class Httpx2(Httpx):
    """httpx2's sync client."""

    module = httpx2
    errors = httpx2.TransportError
    refused, timed_out, untrusted = httpx2.ConnectError, httpx2.ReadTimeout, httpx2.ConnectError


class AsyncHttpx(_Asynchronous, Httpx):
    """httpx's async client, under asyncio."""

    def session(self):
        return self.module.AsyncClient(**self.options)

    def exchange(self, url, method, body, headers):
        content = body if _is_whole(body) else _asynchronously(body)
        request = self.client.build_request(method, url, content=content, headers=headers)
        r = self.call(partial(self.client.send, request, stream=True))
        pieces, read = self.pieces(r.aiter_bytes), partial(self.call, r.aread)
        try:
            yield Got(r.status_code, r.reason_phrase, r.headers.get_list, pieces, read)
        finally:
            self.portal.call(r.aclose)


class AsyncHttpx2(AsyncHttpx, Httpx2):
    """httpx2's async client, under asyncio."""


class TrioHttpx2(AsyncHttpx2):
    """httpx2's async client, under trio."""

    backend = "trio"


class Requests(Client):
    """A session of requests."""

    errors = requests.RequestException
    refused, timed_out = requests.ConnectionError, requests.ReadTimeout
    untrusted = requests.exceptions.SSLError

    def lifetime(self):
        with requests.Session() as self.client:
            self.client.trust_env = False
            self.client.verify = self.ca or True
            self.client.proxies = {"all": self.proxy} if self.proxy else {}
            yield

    def cookie_names(self):
        return set(self.client.cookies.keys())

    def exchange(self, url, method, body, headers):
        options = {"data": body, "headers": headers, "timeout": self.timeout, "stream": True}
        with self.client.request(method, url, **options) as r:
            header, pieces = r.raw.headers.getlist, r.iter_content(None)
            yield Got(r.status_code, r.reason, header, pieces, lambda: r.content)


class Urllib3(Client):
    """A pool manager of urllib3, which follows redirects and retries nothing."""

    errors = urllib3.exceptions.HTTPError
    refused = urllib3.exceptions.NewConnectionError
    timed_out, untrusted = urllib3.exceptions.ReadTimeoutError, urllib3.exceptions.SSLError

    def lifetime(self):
        manager = partial(urllib3.ProxyManager, self.proxy) if self.proxy else urllib3.PoolManager
        retries = urllib3.Retry(total=None, connect=False, read=False, other=0, redirect=5)
        with manager(ca_certs=self.ca, timeout=self.timeout, retries=retries) as self.client:
            yield

    def exchange(self, url, method, body, headers):
        try:
            r = self.client.urlopen(method, url, body=body, headers=headers, preload_content=False)
        except urllib3.exceptions.MaxRetryError as error:
            raise error.reason from None
        with r:
            yield Got(r.status, r.reason, r.headers.getlist, r.stream(None), r.read)


class Aiohttp(_Asynchronous):
    """A session of aiohttp."""

    errors = aiohttp.ClientError
    refused, timed_out = aiohttp.ClientConnectorError, aiohttp.SocketTimeoutError
    untrusted = aiohttp.ClientSSLError
    reads_zstd = getattr(aiohttp.compression_utils, "HAS_ZSTD", False)

    def session(self):
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=self.tls if self.ca else True),
            cookie_jar=aiohttp.CookieJar(unsafe=True),  # Or it takes none from an IP address.
            timeout=aiohttp.ClientTimeout(sock_read=self.timeout),
            proxy=self.proxy,
        )

    def cookie_names(self):
        return {cookie.key for cookie in self.client.cookie_jar}

    def exchange(self, url, method, body, headers):
        async def send():
            return await self.client.request(method, url, data=data, headers=headers)

        data = body if _is_whole(body) or hasattr(body, "read") else _asynchronously(body)
        with self.portal.wrap_async_context_manager(self.call(send)) as r:
            pieces, read = self.pieces(r.content.iter_any), partial(self.call, r.read)
            yield Got(r.status, r.reason, lambda name: r.headers.getall(name, []), pieces, read)


class Urllib(Client):
    """An opener of the standard library's urllib."""

    errors = (OSError, http.client.HTTPException)
    refused, timed_out, untrusted = urllib.error.URLError, TimeoutError, urllib.error.URLError

    def lifetime(self):
        proxies = {"http": self.proxy, "https": self.proxy} if self.proxy else {}
        self.cookies = urllib.request.HTTPCookieProcessor()
        self.client = urllib.request.build_opener(
            urllib.request.ProxyHandler(proxies),
            urllib.request.HTTPSHandler(context=self.tls),
            self.cookies,
        )
        yield

    def cookie_names(self):
        return {cookie.name for cookie in self.cookies.cookiejar}

    def exchange(self, url, method, body, headers):
        request = urllib.request.Request(url, body, headers, method=method)
        try:
            r = self.client.open(request, timeout=self.timeout)
        except urllib.error.HTTPError as error:
            r = error
        with r:
            pieces = iter(r.read1, b"")
            yield Got(r.status, r.reason, lambda name: r.headers.get_all(name, []), pieces, r.read)


CLIENTS = [Httpx, Httpx2, AsyncHttpx, AsyncHttpx2, TrioHttpx2, Requests, Urllib3, Aiohttp, Urllib]
