"""Each place where a credential can be, and what only looks like one."""

import base64
import gzip
import re

import pytest

from replay import ReplayError
from replay._interaction.json_body import Json
from replay._interaction.messages import Failure, Interaction, Request, Response
from replay._redaction.scanner import MARKER
from replay._redaction.secrets import Redactor, find_credentials
from tests.support.secret_traffic import KEY, OPAQUE, URL, after, received, sent

RANDOM = "aB3dE5fG7hJ9kL1mN2pQ4rS6tU8vW0xY1zA2bC3d"


def with_marker(template):
    return template.replace("§", MARKER)


@pytest.mark.parametrize("side", ["request", "response"])
@pytest.mark.parametrize(
    ("name", "template"),
    [
        ("authorization", "Bearer §"),
        ("authorization", "§"),
        ("proxy-authorization", "Basic §"),
        ("x-api-key", "§"),
        ("api-key", "§"),
        ("x-goog-api-key", "§"),
        ("ocp-apim-subscription-key", "§"),
        ("x-amz-security-token", "§"),
        ("x-csrf-token", "§"),
        ("x-hub-signature", "§"),
        ("mcp-session-id", "§"),
        ("cookie", "session=§; theme=§"),
        ("set-cookie", "session=§; Path=/; HttpOnly"),
        ("location", "https://app.test/back#access_token=§&state=1"),
        ("referer", "https://app.test/?api_key=§"),
        ("link", '<https://app.test/?page=2&access_token=§>; rel="next"'),
    ],
)
def test_a_secret_header_loses_only_its_secret(side, name, template):
    make = sent if side == "request" else received
    clean = after(Redactor(), make(headers=[(name, template.replace("§", "hunter2"))]))
    assert getattr(clean, side).header(name) == with_marker(template)


@pytest.mark.parametrize(
    "template",
    [
        "https://shop.test/?token=§&page=2",
        "https://shop.test/?key=§",
        "https://shop.test/back?code=§&state=1",
        "https://shop.test/a?X-Amz-Signature=§&X-Amz-Credential=§&X-Amz-Expires=60",
        "https://shop.test/?user%5Bpassword%5D=§",
        "https://shop.test/?next=%2Fa%3Fapi_key%3D§%26b%3D1",
        "https://shop.test/a;jsessionid=§?b=1",
        "https://ann:§@shop.test/",
        "https://§@shop.test/",
    ],
)
def test_a_url_loses_only_its_secret(template):
    clean = after(Redactor(), sent(url=template.replace("§", OPAQUE)))
    assert clean.request.url == with_marker(template)


@pytest.mark.parametrize(
    ("media_type", "template"),
    [
        ("application/x-www-form-urlencoded", "password=§&user=ann&client_secret=§"),
        ("application/json", '{ "a": [ {"b": {"accessToken": "§", "n": 1.50}} ] }'),
        ("application/json", '{"api_keys": [], "password": ["§", "§"]}'),
        ("application/json", r'{"a": "{\"b\": \"{\\\"password\\\": \\\"§\\\"}\"}"}'),
        ("application/json", '{"env": [{"name": "DB_PASSWORD", "value": "§"}]}'),
        ("application/json", '{"cookies": {"session": "§", "theme": "dark"}}'),
        ("application/json", '{"user": "ann", "refresh_token": "§'),
        ("application/xml", "<a><SessionToken>§</SessionToken></a>"),
        ("text/html", '<a href="/a?b=1&amp;token=§">on</a>'),
        ("text/plain", "{'api_key': '§'}"),
        ("text/plain", "HOST=db\nDB_PASSWORD=§\nexport API_TOKEN=§"),
        ("text/plain", "Server=db;Password=§;User=ann"),
        ("text/plain", "could not reach postgres://ann:§@db/shop"),
        ("text/plain", "curl -H 'Authorization: Bearer §' -H 'Cookie: a=§; b=§' -v"),
        ("text/plain", "login(password='§')"),
        ("text/event-stream", 'event: login\r\ndata: {"id_token": "§"}\r\n\r\n'),
        ("application/x-ndjson", '{"secret": "§"}\n{"a": 1}\n'),
        (
            "multipart/form-data; boundary=b",
            '--b\r\nContent-Disposition: form-data; name="password"\r\n\r\n§\r\n'
            '--b\r\nContent-Disposition: form-data; name="f"; filename="a.json"\r\n'
            'Content-Type: application/json\r\n\r\n{"api_key": "§"}\r\n--b--\r\n',
        ),
    ],
)
def test_bodies_lose_the_secret_and_nothing_else(media_type, template):
    body, clean = template.replace("§", "hunter2hunter"), with_marker(template)
    assert after(Redactor(), sent(body, media_type)).request.text == clean
    assert after(Redactor(), received(body, media_type)).response.text == clean


@pytest.mark.parametrize("charset", ["utf-16", "utf-16-be", "latin-1"])
def test_a_body_is_redacted_in_its_own_charset(charset):
    body = '{"né": 1, "password": "hunter2"}'.encode(charset)
    clean = after(Redactor(), received(body, f"application/json; charset={charset}"))
    assert clean.response.text == with_marker('{"né": 1, "password": "§"}')


def test_a_key_is_removed_from_binary_data():
    body = b"\0\xff" + KEY.encode() + b"\0\x80"
    clean = after(Redactor(), received(body, "application/octet-stream"))
    assert clean.response.body == b"\0\xff" + MARKER.encode() + b"\0\x80"


def test_content_length_follows_the_redacted_body():
    body = '{"password": "a"}'
    clean = after(Redactor(), received(body, headers=[("content-length", str(len(body)))]))
    assert clean.response.header("content-length") == str(len(clean.response.body))


def test_a_transport_errors_message_is_redacted():
    failed = Interaction(Request("GET", URL), error=Failure("refused", "url: /a?api_key=abc (111)"))
    assert after(Redactor(), failed).error.message == with_marker("url: /a?api_key=§ (111)")


@pytest.mark.parametrize(
    "key",
    [
        *(start + RANDOM for start in ("sk-", "sk-ant-api03-", "sk_live_", "gsk_", "whsec_")),
        *(start + RANDOM for start in ("AIza", "ya29.", "ghp_", "github_pat_", "hf_", "xai-")),
        *(start + RANDOM for start in ("xoxb-1-", "tvly-", "glpat-", f"SG.{RANDOM}.")),
        "AKIA" + "A1B2C3D4E5F6G7H8",
        f"eyJ{RANDOM}.eyJ{RANDOM}.{RANDOM}",
        "-----BEGIN RSA " + f"PRIVATE KEY-----\n{RANDOM}\nab==\n-----END RSA PRIVATE KEY-----",
    ],
    ids=lambda key: key[:8],
)
def test_a_key_of_a_known_format_is_removed_without_a_name(key):
    assert Redactor().text(f"Use {key}, please.") == with_marker("Use §, please.")
    assert Redactor().value({"note": f"a\n{key}"}) == {"note": with_marker("a\n§")}


@pytest.mark.parametrize(
    "text",
    [
        '{"max_tokens": 5, "usage": {"total_tokens": 9}, "stop_token": "</s>"}',
        f'{{"next_page_token": "{OPAQUE}", "pageToken": "{OPAQUE}", "NextToken": "{OPAQUE}"}}',
        f"https://shop.test/?page_token={OPAQUE}&key=colour&code=SAVE10",
        '{"properties": {"password": {"type": "string"}}, "required": ["password", "address1"]}',
        '{"name": "reset_password", "description": "Asks for the password: be careful."}',
        '{"password": null, "secret": false, "api_key": ""}',
        '{"logprobs": [{"token": "Wonderful", "logprob": -0.1}]}',
        '{"token": "ETH", "key": "reports/2024/summary-final.pdf"}',
        "Try sk-learn-compatible-estimators. Basic training is a bearer of good news.",
        "login(password=password)\nAPI_KEY=$API_KEY",
        "ssh://git@host.test/a.git and https://${USER}:${PASSWORD}@host.test",
    ],
)
def test_text_without_a_credential_is_left_alone(text):
    assert Redactor().text(text) is text


def test_a_long_secret_is_removed_wherever_else_it_stands():
    in_base64 = base64.b64encode(f"ann:{OPAQUE}".encode()).decode()
    earlier = received({"echo": f"<{OPAQUE}>", "blob": in_base64})
    later = sent(url=f"{URL}/{OPAQUE}/1", headers=[("x-api-key", OPAQUE)])
    earlier, later = Redactor().interactions([earlier, later])
    assert earlier.response.json() == {"echo": with_marker("<§>"), "blob": MARKER}
    assert later.request.url == with_marker(f"{URL}/§/1")


def test_a_short_secret_is_removed_only_where_it_is_named():
    clean = after(Redactor(), sent({"q": "the latest test"}, headers=[("x-api-key", "test")]))
    assert clean.request.header("x-api-key") == MARKER
    assert clean.request.json() == {"q": "the latest test"}


def test_keys_in_the_environment_are_known(monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", OPAQUE)
    assert Redactor().text(f"/v1/{OPAQUE}/orders") == with_marker("/v1/§/orders")


def test_listed_names_lose_values_of_any_type_but_not_their_schema():
    schema = {"properties": {"pin": {"type": "integer"}}}
    value = {"a": [{"PIN": 1234}, {"pin": {"b": "c"}}, {"pin": "x"}], **schema}
    clean = {"a": [{"PIN": MARKER}, {"pin": MARKER}, {"pin": MARKER}], **schema}
    assert Redactor(["pin"]).value(value) == clean
    assert Redactor(["pin"]).text("/a?card[pin]=1&pint=2") == with_marker("/a?card[pin]=§&pint=2")


@pytest.mark.parametrize("pattern", [r"acme_\w+", re.compile(r"ACME_\w+", re.IGNORECASE)])
def test_matches_of_listed_patterns_are_removed(pattern):
    assert Redactor([], [pattern]).value({"a": "is acme_1 it"}) == {"a": with_marker("is § it")}


def test_a_bad_pattern_names_its_setting():
    with pytest.raises(ReplayError, match="`redact_text` is not a valid regex"):
        Redactor([], ["("])


def test_redacted_requests_still_share_their_history():
    messages = [{"content": f"Use {KEY}"}, {"content": "Plain"}]
    requests = [Request("POST", URL, (), Json({"messages": messages[:n]}, "")) for n in (1, 2)]
    clean = Redactor().interactions([Interaction(request) for request in requests])
    first, second = (each.request.fields["messages"] for each in clean)
    assert first == [{"content": with_marker("Use §")}]
    assert second[0] is first[0]
    assert second[1] is messages[1]


def test_finding_credentials_tells_places_and_no_values():
    traffic = [sent(), sent({"a": KEY}, url=f"{URL}?api_key=abc", headers=[("x-api-key", "abc")])]
    assert find_credentials(traffic, Redactor()) == [
        "interaction 2, request URL",
        "interaction 2, request header x-api-key",
        "interaction 2, request body",
    ]
    assert find_credentials(Redactor().interactions(traffic), Redactor()) == []


def test_a_body_that_was_kept_compressed_stays_so_only_if_it_holds_no_secret():
    def compressed(text):
        response = Response(200, (("content-encoding", "gzip"),), gzip.compress(text.encode()))
        return Interaction(Request("GET", "https://a.test/object"), response)

    harmless = compressed("Hello")
    assert after(Redactor(), harmless) is harmless
    new = after(Redactor(), compressed(f"password={OPAQUE}")).response
    assert (new.headers, new.text) == ((), f"password={MARKER}")
