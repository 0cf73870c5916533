"""Headers that each client must store as it sends them, and replay as it received them."""

import enum
import http.client
from contextlib import closing
from urllib.parse import urlsplit

import httpcore
import pytest

import replay
from tests.support.http_clients import CLIENTS
from tests.support.servers import Reply

NAMED = ("content-length", "content-encoding", "x-request-id")


def through(client):
    def send(url, method, headers):
        with client() as opened:
            got = opened.fetch(url, method, headers=headers)
            return got.status, {name: got.header(name)[0] for name in NAMED if got.header(name)}

    return send


def outcome(status, headers):
    return status, {name.lower(): value for name, value in headers if name.lower() in NAMED}


def by_http_client(url, method, headers):
    with closing(http.client.HTTPConnection(urlsplit(url).netloc, timeout=5)) as connection:
        connection.request(method, "/", headers=headers)
        response = connection.getresponse()
        response.read()
        return outcome(response.status, response.getheaders())


def by_httplib2(url, method, headers):
    httplib2 = pytest.importorskip("httplib2")
    with closing(httplib2.Http(timeout=5, proxy_info=None)) as client:
        response, _ = client.request(url, method, headers=headers)
        return outcome(response.status, response.items())


def by_httpcore(url, method, headers):
    response = httpcore.request(method, url, headers=headers)
    return outcome(response.status, [(n.decode(), v.decode()) for n, v in response.headers])


def by_lm15(url, method, headers):
    transports = pytest.importorskip("lm15.transports")
    request = transports.TransportRequest(method, url, headers=list(headers.items()))
    with transports.StdlibTransport() as client, client.stream(request) as response:
        response.read()
        return outcome(response.status, response.headers)


SENDERS = {each.__name__: through(each) for each in CLIENTS} | {
    each.__name__: each for each in (by_http_client, by_httplib2, by_httpcore, by_lm15)
}
each_client = pytest.mark.parametrize("send", SENDERS.values(), ids=SENDERS)


@each_client
@pytest.mark.parametrize(("method", "status"), [("HEAD", 200), ("HEAD", 304), ("GET", 304)])
def test_a_response_without_its_body_still_describes_it(raw_server, twice, send, method, status):
    head = f"HTTP/1.1 {status} X\r\nContent-Length: 57\r\nContent-Encoding: gzip\r\n\r\n"
    url = raw_server(head.encode())

    if send is by_httplib2 and method == "GET":
        pytest.skip("httplib2 itself fails to decompress the body that is not there")
    plain = send(url, method, {})
    assert twice(lambda: send(url, method, {})) == plain
    assert plain[0] == status


@each_client
def test_a_response_header_in_match_headers_is_kept(server, send):
    server.respond = lambda _: Reply(headers={"X-Request-ID": "one"})

    for record in ("all", "none"):
        with replay.use("cassette.json", record=record, match_headers=["X-Request-Id"]):
            assert send(server.url, "GET", {})[1]["x-request-id"] == "one"


def member(base, value):
    return enum.Enum("Choice", {"ONE": value}, type=base).ONE


VALUES = {
    "str enum": member(str, "eu"),
    "StrEnum": enum.StrEnum("Choice", {"ONE": "eu"}).ONE,
    "int enum": member(int, 7),
    "IntEnum": enum.IntEnum("Choice", {"ONE": 7}).ONE,
    "bytes enum": member(bytes, b"eu"),
    "plain enum": member(None, "eu"),
    "bytes": b"eu",
    "bytearray": bytearray(b"eu"),
    "int": 7,
    "float": 7.5,
    "bool": True,
    "spaces": " eu ",
}
NAMES = {
    "str enum": member(str, "X-Region"),
    "StrEnum": enum.StrEnum("Choice", {"ONE": "X-Region"}).ONE,
    "bytes enum": member(bytes, b"X-Region"),
    "plain enum": member(None, "X-Region"),
    "bytes": b"X-Region",
    "int": 7,
    "IntEnum": enum.IntEnum("Choice", {"ONE": 7}).ONE,
}
HEADERS = {f"value: {kind}": {"X-Region": value} for kind, value in VALUES.items()} | {
    f"name: {kind}": {name: "eu"} for kind, name in NAMES.items()
}


@each_client
def test_a_header_of_any_type_is_stored_as_it_is_sent_or_refused_alike(server, send):
    def attempt(headers):
        try:
            return send(server.url, "GET", headers)[0]
        except (TypeError, AttributeError):
            return "of the wrong type"
        except Exception as error:
            return type(error)

    def own(headers):
        names = ("x-region", "7", "choice.one")
        return [(name.lower(), value.strip()) for name, value in headers if name.lower() in names]

    for number, (kind, headers) in enumerate(HEADERS.items()):
        path = f"{number}.json"
        server.seen.clear()
        plain = attempt(headers)
        sent = [own(seen.headers.items()) for seen in server.seen]
        for record in ("all", "none"):
            with replay.use(path, record=record, match_headers=["x-region"]):
                assert attempt(headers) == plain, kind
        if sent:
            stored = replay.load(path).interactions
            assert [own(each.request.headers) for each in stored] == sent, kind
