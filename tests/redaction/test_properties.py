"""Properties of redaction and stand-ins that hold for generated and for very large texts."""

import base64
import html
import json
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from replay._redaction.scanner import MARKER
from replay._redaction.secrets import Redactor
from replay._redaction.stand_ins import StandIns
from tests.support.secret_traffic import KEY, OPAQUE, after, received, sent

PARTS = [
    *(KEY, OPAQUE, MARKER, "password", "token", "pin", "key", "Cookie", "Authorization", "Bearer "),
    *("API_KEY", "https://", "<secret>", "</secret>", "%3D", "%22", "&amp;", "\\n", '\\"', "abc"),
    *("ann@mail.test", "+1 415 555 0132", "4111111111111111", "12", "acme_1"),
    *"=:?&;,.@/+\"'\\{}[] \né",
]
TEXTS = st.lists(st.sampled_from(PARTS), max_size=14).map("".join)
VALUES = st.recursive(
    TEXTS | st.integers() | st.none() | st.booleans(),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["a", "password", "pin", "name", "value"]), inner)
        | inner.map(json.dumps)
    ),
    max_leaves=6,
)
ENCODINGS = [
    lambda text: json.dumps({"a": text}),
    lambda text: json.dumps([text]).replace("/", "\\/").replace("Z", "\\u005a"),
    lambda text: f"The tool said {json.dumps(text)}",
    lambda text: "/a?b=" + quote(text, safe=""),
    lambda text: "b=" + quote_plus(text),
    lambda text: f"<p>{html.escape(text)}</p>",
]


def redactor():
    return Redactor(["pin"], [r"acme_\d"])


@settings(max_examples=500)
@given(TEXTS)
@example(f"acme_1{KEY}")
@example("Bearer 12acme_1abcd")
def test_redacting_text_again_changes_nothing(text):
    once = redactor().text(text)
    assert redactor().text(once) == once


@given(VALUES)
def test_json_stays_json_and_redacting_it_again_changes_nothing(value):
    once = after(redactor(), received(json.dumps(value)))
    assert once.response.json() == redactor().value(value)
    assert after(redactor(), once) is once


@given(VALUES)
def test_stand_ins_keep_json_valid(value):
    clean = after(StandIns([r"\d\d"], key=b"key"), received(json.dumps(value)))
    assert type(clean.response.json()) is type(value)


@given(
    st.text('abcXYZ019/+=&é" ', max_size=6).map(lambda middle: f"q8Zr2mVx{middle}Tn9Kb3Wc"),
    st.lists(st.sampled_from(ENCODINGS), max_size=4),
    st.none() | st.text("ab", max_size=2),
)
def test_a_secret_named_once_survives_no_encoding(secret, encodings, base64_lead):
    text = secret if base64_lead is None else base64.b64encode((base64_lead + secret).encode())
    text, clean = f"( {text if base64_lead is None else text.decode()} )", f"( {MARKER} )"
    for encode in encodings:
        text, clean = encode(text), encode(clean)
    echo, _ = Redactor().interactions([received(text, "text/plain"), sent({"password": secret})])
    assert echo.response.text == clean


# Time that grew with the square of the size would make these run for minutes.
@pytest.mark.parametrize(
    "unit",
    [
        *("a", "1", "1 ", " ", "a@", "a.a@", "(1", "DE89 ", "[", "://a:", "<a ", "sk-", '\\"'),
        *(f"?token={MARKER}", "token='a ", "cookie: ", "eyJaaaaaaaaa", "Bearer ", "phone "),
        "-----BEGIN " + "PRIVATE KEY-----",
    ],
)
def test_large_repetitive_bodies_are_scanned(unit):
    text = f'{KEY} ann@mail.test 415-555-0132 </ :// "pin":[' + unit * (200_000 // len(unit))
    assert Redactor(["pin"]).text(text).startswith(f"{MARKER} ann@")
    assert Redactor().text(text).startswith(f"{MARKER} ann@")
    assert "ann@mail.test" not in StandIns(key=b"key").text(text)
