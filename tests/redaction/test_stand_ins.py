"""Which personal data is found, and what its stand-ins look like."""

import json
import re
from urllib.parse import parse_qs, urlencode

import pytest
from hypothesis import given
from hypothesis import strategies as st

from replay import ReplayError
from replay._interaction.json_body import Json
from replay._interaction.messages import Interaction, Request
from replay._redaction.personal_data import same_value, stand_in_pattern
from replay._redaction.scanner import MARKER
from replay._redaction.stand_ins import StandIns
from tests.support import phone_samples
from tests.support.secret_traffic import URL, after, received, sent

EMAIL, PHONE = "ann.lee+shop@mail.test", "+1 (415) 555-0132"
CARD, IBAN = "4111 1111 1111 1111", "GB82 WEST 1234 5698 7654 32"
VALUES = {
    "email": [EMAIL, "ANN@MAIL.CO.UK", "o'neil@mail.test", "jörg@bücher.test"],
    "phone": [
        *(PHONE, "+14155550132", "415-555-0132", "(415) 555-0132", "415.555.0132"),
        *("+44 (0)20 7946 0958", "020 7946 0958", "06 39 98 12 34", "+49 30 23125123"),
        "07700 900123",
    ],
    "card": [CARD, "5555555555554444", "3782-822463-10005", "6011000990139424"],
    "iban": [IBAN, "DE89370400440532013000", "no9386011117947", "FR1420041010050500013M02606"],
}
EACH = pytest.mark.parametrize(("kind", "value"), [(k, v) for k in VALUES for v in VALUES[k]])


def fresh(*patterns, key=b"key"):
    return StandIns(patterns, key=key)


def shape(text):
    return re.sub("[0-9]", "0", re.sub("[a-z]", "a", re.sub("[A-Z]", "A", text)))


@EACH
def test_a_value_becomes_one_of_its_kind(kind, value):
    stand_ins = fresh()
    text = stand_ins.text(f"It is {value}. Thanks, 12 times.")
    [(stand_in, found)] = stand_ins.kinds.items()
    assert (text, found) == (f"It is {stand_in}. Thanks, 12 times.", kind)
    assert not same_value(stand_in, value, kind)
    assert re.fullmatch(stand_in_pattern(stand_in, kind), value)
    assert stand_in.endswith("@example.com") if kind == "email" else shape(stand_in) == shape(value)
    assert stand_ins.text(text) is text


@EACH
def test_every_encoding_gets_the_same_stand_in(kind, value):
    stand_in = fresh().text(value)
    query = fresh().text("/a?" + urlencode({"q": f"to {value}", "v": value}))
    assert parse_qs(query[3:]) == {"q": [f"to {stand_in}"], "v": [stand_in]}

    def nested(text):
        return {"a": json.dumps({text: f"é\n{text}"}), "b": f"Said {json.dumps(chr(10) + text)}"}

    stand_ins = fresh()
    assert after(stand_ins, received(nested(value))).response.json() == nested(stand_in)
    assert stand_ins.kinds == {stand_in: kind}


@given(st.binary(max_size=8))
def test_checksums_hold_and_the_last_four_stay(key):
    card = fresh(key=key).text(CARD).replace(" ", "")
    doubled = "".join(str(int(digit) * (2 - at % 2)) for at, digit in enumerate(card))
    assert sum(map(int, doubled)) % 10 == 0
    assert (card[:4], card[-4:]) == ("4111", "1111")
    iban = fresh(key=key).text(IBAN).replace(" ", "")
    assert int("".join(str(int(char, 36)) for char in iban[4:] + iban[:4])) % 97 == 1
    assert (iban[:2], iban[-4:]) == ("GB", "5432")


@pytest.mark.parametrize(
    ("kind", "spellings"),
    [
        ("email", [EMAIL, EMAIL.upper()]),
        ("phone", ["4155550132", "14155550132", PHONE, "415-555-0132"]),
        ("phone", ["02079460958", "+44 20 7946 0958", "0044 20 7946 0958"]),
        ("card", [CARD, CARD.replace(" ", ""), CARD.replace(" ", "-")]),
        ("iban", [IBAN, IBAN.replace(" ", "").lower()]),
    ],
)
def test_spellings_of_one_value_stay_one_value(kind, spellings):
    clean = fresh().interactions([received(each, "text/plain") for each in spellings])
    texts = [each.response.text for each in clean]
    assert all(same_value(text, texts[0], kind) for text in texts)
    assert not same_value(texts[0], spellings[0], kind)


def test_the_key_decides_and_the_order_does_not():
    both = fresh().value(["bob@mail.test", EMAIL])
    assert both[1] == fresh().text(EMAIL) != fresh(key=b"other").text(EMAIL)


# Captures made with one key must agree, whichever version of the library wrote them.
@pytest.mark.parametrize(
    ("value", "stand_in"),
    [
        ("Ann@mail.test", "zkrdfevyal@example.com"),
        ("+1 415 555 0132", "+1 415 333 6508"),
        ("4111 1111 1111 1111", "4111 9500 3986 1111"),
        ("DE89 3704 0044 0532 0130 00", "DE31 6137 0478 4828 4830 00"),
        ("CUS-0012345", "CUS-7436330"),
    ],
)
def test_the_stand_ins_of_a_key_never_change(value, stand_in):
    assert StandIns([r"CUS-\d+"], key=b"key").text(value) == stand_in


def test_two_values_never_share_a_stand_in():
    values = [f"S{number}" for number in range(100)]
    assert len(set(fresh(r"\w\d+").value(values))) == len(values)


def test_bare_digits_are_a_phone_number_where_they_are_called_one():
    clean = fresh().value(
        {"mobilePhone": 4155550132, "a": "Call me at 2125550188", "b": 3125550177}
    )
    assert re.fullmatch("415(?!5550132)[0-9]{7}", json.dumps(clean["mobilePhone"]))
    assert re.fullmatch("Call me at 212(?!5550188)[0-9]{7}", clean["a"])
    assert clean["b"] == 3125550177
    form = '--b\r\nContent-Disposition: form-data; name="tel"\r\n\r\n4155550132\r\n--b--\r\n'
    clean = after(fresh(), sent(form, "multipart/form-data; boundary=b"))
    assert clean.request.text == form.replace("4155550132", fresh().text("tel 4155550132")[4:])


@pytest.mark.parametrize(
    "template", ["{CARD} 123", "{CARD} 12/27", "{PHONE} 12 times", "{IBAN} ASAP", "b'{EMAIL}'"]
)
def test_the_text_around_a_value_stays(template):
    values = {"CARD": CARD, "PHONE": PHONE, "IBAN": IBAN, "EMAIL": EMAIL}
    assert fresh().text(template.format(**values)) == template.format(**fresh().value(values))


@pytest.mark.parametrize(
    "text",
    [
        "Order 4821, 112-1234567-1234567, ORD-415-555-0132, order #415-555-0132, 1234567890",
        '{"order_id": "4111111111111111", "note": "invoice no. 5555555555554444"}',
        "4111 1111 1111 1112 and GB82 WEST 1234 5698 7654 33 fail their checks",
        "$1,234,567.89, +1234567.89, 1 234 567,89 €, +12 345 678.00, +48.8583701",
        "2024-01-02, 01/02/2024, 01.02.2024 10:30, 02 01 2024, call me on 2024-01-02",
        '{"at": "2024-01-02T10:00:00.123456+01:00", "s": 1700000000, "ms": 1700000000000}',
        "Fri, 25 Dec 2026 07:17:25 +0000 and 20240102100000",
        "41111111-1111-1111-8111-415555013200 and 00000000-0000-4111-1111-111111111111",
        "1.2.3, 10.0.19045.3803, 1.0.0+20130313144700, react@18.2.0, claude@20240620",
        "192.168.100.200, 203.0.113.255:8080, 2001:db8::4111:1111",
        "[0.4111111111111111, -4.111111111111111e-05]",
        f"logo@2x.png, git@host.test:a/b.git, @ann, https://ann:{MARKER}@shop.test/",
    ],
)
def test_text_without_personal_data_is_left_alone(text):
    assert fresh().text(text) is text


@pytest.mark.parametrize(
    ("value", "datum"),
    [
        *((f"+14155550132{more}", "5550132") for more in ("x12", "ext12", " ext. 12", "X1")),
        ("415\u2013555\u20130132", "0132"),
        ({"phone": {"number": "4155550132"}, "note": "Ring 4155550132"}, "5550132"),
        ({"phones": [{"type": "home", "value": 4155550132}]}, "5550132"),
        *((f"4111111111111111{more}", "1" * 12) for more in ("-12/27", ".12/2027", "/12/27")),
        ("4111 - 1111 - 1111 - 1111", "1111 - 1111 - 1111"),
        *((f"annsmith@{host}", "annsmith") for host in ("почта.рф", "例え.テスト", "a.xn--p1ai")),
        ("用户名@例子.公司", "用户名"),
    ],
)
def test_less_usual_forms_are_found(value, datum):
    assert datum not in json.dumps(fresh().value(value), ensure_ascii=False)


def test_an_id_that_passes_for_a_card_is_replaced_alike_where_it_is_called_an_order():
    url, body = fresh().value(["/orders/4222222222222/refund", {"id": 4222222222222}])
    assert url == f"/orders/{body['id']}/refund" != "/orders/4222222222222/refund"


def test_the_errors_on_the_phone_samples_are_no_more_than_the_manual_says():
    missed, taken = phone_samples.errors(phone_samples.own_rules)
    assert len(missed) <= 10 and len(taken) <= 4


def test_a_regex_keeps_the_tag_that_it_spells_out():
    stand_ins = fresh(r"\bCUS-\d{6}\b")
    clean = stand_ins.text("CUS-123456")
    assert re.fullmatch(r"CUS-(?!123456)\d{6}", clean)
    assert stand_ins.kinds == {clean: "custom"}


def test_what_a_function_finds_once_is_replaced_everywhere():
    def names(text):
        return re.findall(r"I am (\w+)", text)

    traffic = [sent({"q": "Ann's Annual plan"}), received({"a": "I am Ann"})]
    first, second = fresh(names).interactions(traffic)
    name = second.response.json()["a"].removeprefix("I am ")
    assert re.fullmatch("(?!Ann)[A-Z][a-z]+", name)
    assert first.request.json() == {"q": f"{name}'s Annual plan"}


def test_a_pattern_leaves_markers_whole():
    assert re.fullmatch(f"(?!AB)[A-Z]{{2}} {MARKER}", fresh("[A-Z]+").text(f"AB {MARKER}"))


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("(", "not a valid regex"),
        (5, "regexes and functions, not int"),
        (re.compile(b"a"), "regexes and functions"),
        (lambda text: [1], "must return strings"),
        (int, "int in `personal` raised ValueError"),
    ],
)
def test_a_bad_personal_pattern_is_explained(pattern, message):
    with pytest.raises(ReplayError, match=message) as raised:
        fresh(pattern).text(EMAIL)
    assert EMAIL not in str(raised.value)


def test_each_message_of_a_history_is_read_once():
    read = []
    messages = [{"content": f"ann{number}@mail.test"} for number in range(50)]
    requests = [Request("POST", URL, (), Json({"messages": messages[:n]}, "")) for n in range(51)]
    clean = fresh(read.append).interactions([Interaction(request) for request in requests])
    assert [read.count(message["content"]) for message in messages] == [1] * 50
    assert clean[1].request.fields["messages"][0] is clean[50].request.fields["messages"][0]
