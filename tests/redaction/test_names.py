"""Names, addresses and dates of birth: which are replaced, what is left, and how they read."""

import json
import re
from datetime import date
from urllib.parse import parse_qs, quote, urlencode

import pytest

from replay._redaction.personal_fields import Personal, kind_of_given
from replay._redaction.stand_ins import StandIns


def knowing(*patterns, key=b"key", **values):
    stand_ins = StandIns(patterns, key=key)
    stand_ins.add(Personal(value, kind_of_given(name, value)) for name, value in values.items())
    return stand_ins


def test_a_names_parts_and_spellings_agree():
    stand_ins = knowing(name="José Lee")
    first, last = stand_ins.text("José Lee").split()
    assert re.fullmatch(r"[A-Z][a-z]+ [A-Z][a-z]+", f"{first} {last}")
    assert stand_ins.text("Hi Jose, Mr LEE, josé's /u/jose-lee, joselee; Lee, J. Leeds") == (
        f"Hi {first}, Mr {last.upper()}, {first.lower()}'s /u/{first.lower()}-{last.lower()}, "
        f"{(first + last).lower()}; {last}, J. Leeds"
    )
    query = stand_ins.text("/a?" + urlencode({"q": "for José Lee"}) + "&p=" + quote("José Lee"))
    assert parse_qs(query[3:]) == {"q": [f"for {first} {last}"], "p": [f"{first} {last}"]}
    assert stand_ins.kinds[first] == stand_ins.kinds[last] == "name"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("Will Price", "Will you check? I will. The price WILL rise. Price: 5. Will do!"),
        ("Will Price", "Will refunds be paid? William has goodwill. Thanks, will check."),
        ("May Long", "May I ask how long? It may ship in May, on May 5 or 6 May. Long wait!"),
        ("Mark Bill", "Mark the order as paid. Bill me later, and mark my bill."),
        ("Claude User", '{"model": "claude-3", "role": "user", "text": "User: hi"}'),
        ("Rose Page", "See Page 3 of the rose catalogue."),
        ("Search Team", "Ask the team to search."),
        ("Al Li", "<li>et al.</li>"),
        ("Ann Lee", "QUJD" * 60 + "+Ann/" + "QUJD" * 60),
    ],
)
def test_ordinary_words_stay(name, text):
    assert knowing(name=name).text(text) is text


@pytest.mark.parametrize(
    "text",
    [
        *("Will", "Hi Will!", "Will is a customer.", "Will wants a refund", "Ask Will about it"),
        *("Will's order", "Will, your order shipped", "my name is will", "will.price", "Will: hi"),
        *("Will here, can you help?", "WILL PRICE", "Mr Price called", "thanks, will"),
    ],
)
def test_an_ordinary_word_is_replaced_where_it_is_the_name(text):
    assert not re.search("(?i)will|price", knowing(name="Will Price").text(text))


@pytest.mark.parametrize(
    ("name", "text", "gone"),
    [
        ("田中 太郎", "田中さん、田中太郎様", "田中|太郎"),
        ("김민준", "김민준님", "민준"),
        ("Анна Иванова", "Привет, АННА!", "АННА"),
        ("Dr. Mary-Jane O'Brien", "Jane O\u2019Brien, or Mary", "Mary|Jane|Brien"),
        ("Minh Le", "Mr Le, or Minh", "Le,|Minh"),
    ],
)
def test_names_of_other_shapes(name, text, gone):
    assert not re.search(gone, knowing(name=name).text(text))


def test_an_address_is_replaced_whole_and_in_parts():
    stand_ins = knowing(address="12 Elm Street, Springfield, IL 62704")
    whole = stand_ins.text("12 Elm Street\nSpringfield IL 62704")
    number, street, town, code = re.fullmatch(
        r"(\d\d) (\w+) Street\n(\w+) IL (\d{5})", whole
    ).groups()
    assert not re.search("12|Elm|Springfield|62704", whole)
    assert stand_ins.text(
        "12 Elm St; Elm Street in Springfield; ?zip=62704; 12 items, 0.62704"
    ) == (f"{number} {street} St; {street} Street in {town}; ?zip={code}; 12 items, 0.62704")


def test_a_date_of_birth_stays_one_valid_date_in_every_spelling():
    said = "March 27, 1984; 27.03.1984; 1984-03-27T00:00:00Z; 1984-03-28"
    clean = knowing().value({"date_of_birth": "1984-03-27", "said": said})
    day = date.fromisoformat(clean["date_of_birth"])
    assert day.year == 1984 and day != date(1984, 3, 27)
    assert clean["said"] == f"{day:%B} {day.day}, 1984; {day:%d.%m.%Y}; {day}T00:00:00Z; 1984-03-28"


@pytest.mark.parametrize(
    ("holder", "value"),
    [
        *(({field: "Okafor"}, "Okafor") for field in ("first_name", "lastName", "Surname")),
        ({"billing_first_name": "Okafor"}, "Okafor"),
        ({"customer": {"name": "Ngozi Okafor"}}, "Okafor"),
        ({"passengers": [{"name": "Ngozi Okafor"}]}, "Ngozi"),
        ({"name": "Ngozi Okafor", "email": "n@mail.test"}, "Okafor"),
        ({"name": {"given": ["Ngozi"], "family": "Okafor"}}, "Ngozi"),
        ({"street": "Kastanienallee 12"}, "Kastanienallee"),
        ({"address": {"line1": "4 Privet Drive", "city": "Whinging"}}, "Whinging"),
        ({"street": "4 Privet Drive", "postcode": "GU21 4XY"}, "GU21 4XY"),
        ({"shipping_address": "4 Privet Drive, Whinging"}, "Privet Drive"),
        ({"dob": "7 March 1984"}, "1984-03-07"),
        ({"ssn": "078-05-1120"}, "078051120"),
        (json.dumps({"result": json.dumps({"first_name": "Ngozi"})}), "Ngozi"),
        (str({"first_name": "Ngozi"}), "Ngozi"),
        ("User(first_name='Ngozi')", "Ngozi"),
        ("a=1&user%5Bfirst_name%5D=Ngozi+Ada&b=2", "Ada"),
        ("<FirstName>Ngozi</FirstName>", "Ngozi"),
        ("Tier: gold\nFirst name: Ngozi\nDate of birth: 1984-03-07", "Ngozi"),
    ],
)
def test_a_value_under_a_usual_field_is_replaced_there_and_elsewhere(holder, value):
    before, held = knowing().value([f"About {value}.", holder])
    assert value not in json.dumps([before, held])


@pytest.mark.parametrize(
    "value",
    [
        {"product": {"name": "Blue Kettle"}, "items": [{"name": "Mug", "price": 5}]},
        {"name": "Blue Kettle", "id": 7},
        {"name": "Coffee Corner", "rating": 4.5, "phone": "none"},
        {"name": "send_mail", "email": "nobody"},
        {"tools": [{"name": "Search", "parameters": {"first_name": {"type": "string"}}}]},
        {"city": "Paris", "zip": "75001"},
        {"address": "10.0.0.1", "mac_address": "aa:bb:cc:dd:ee:ff", "to_address": "0xAb12Cd"},
        {"full_name": "octo/repo", "first_name": "", "last_name": "N/A", "file_name": "Notes"},
        "def greet(first_name: str):\n  first_name: The name to greet\n  f(first_name=user.name)",
    ],
)
def test_other_fields_stay(value):
    assert knowing().value(value) is value


def test_a_stand_in_is_no_word_that_the_capture_holds():
    usual = knowing(name="Ann").text("Ann")
    stand_ins = knowing(name="Ann")
    first, second = stand_ins.value(["Ann", f"You are {usual}."])
    assert first not in ("Ann", usual) and second == f"You are {usual}."
    assert stand_ins.kinds == {first: "name"}


def test_many_names_get_as_many_stand_ins():
    names = [f"Zz{a}{b}" for a in "abcdefghijklmnopqrst" for b in "abcdefghijklmnopqrst"]
    clean = knowing().value([{"first_name": name} for name in names])
    assert len({record["first_name"] for record in clean} - set(names)) == len(names)


def test_a_name_that_a_pattern_finds_reads_as_the_same_name():
    assert knowing("Ann Lee").text("Ann Lee") == knowing(name="Ann Lee").text("Ann Lee")


def test_a_company_or_a_remark_is_replaced_only_whole():
    stand_ins = knowing(company="Acme Widgets", note="has a cat", address="1 Market Street")
    assert stand_ins.text("Acme Widgets has a cat").count("Acme") == 0
    assert stand_ins.text("widgets, 1 market order, a cat") == "widgets, 1 market order, a cat"


def test_given_values_with_a_shape_keep_their_kind():
    stand_ins = knowing(email="ann@mail.test", phone="4155550132", member="ZX-99812")
    stand_ins.text("ann@mail.test, 415 555 0132, zx-99812")
    assert sorted(stand_ins.kinds.values()) == ["custom", "email", "phone"]
