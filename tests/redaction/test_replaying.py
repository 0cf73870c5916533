"""Through the public surface: nothing leaks, the unchanged agent passes, a changed one fails."""

import gzip
import json
import subprocess
import sys
from pathlib import Path
from urllib.parse import quote

import httpx
import pytest
import requests
from hypothesis import given, settings
from hypothesis import strategies as st

import replay
from replay._redaction.scanner import MARKER
from tests.support import agent
from tests.support.secret_traffic import KEY, OPAQUE
from tests.support.servers import Reply, call

FILE = Path("case.json")
EMAIL, PHONE = "ann.lee@mail.test", "+1 415 555 0132"
CARD, IBAN = "4111 1111 1111 1111", "DE89370400440532013000"


def recording(path=FILE, **options):
    return replay.use(path, record="all", **options)


def ask(model, prompt, **headers):
    body = {"model": "scripted", "messages": [{"role": "user", "content": prompt}]}
    return httpx.post(f"{model.base_url}/chat/completions", json=body, headers=headers)


def miss(path, action, **options):
    with pytest.raises(replay.Mismatch) as raised, replay.use(path, **options):
        action()
    return str(raised.value)


def captured(action, input=None, **options):
    recorder = replay.Recorder("store", **options)
    with recorder.capture("conversation-1", input=input):
        action()
    assert recorder.flush()
    [path] = Path("store").rglob("*.msgpack")
    return path


@pytest.mark.parametrize("name", ["case.json", "case.msgpack"])
@pytest.mark.parametrize("client", [httpx.Client, requests.Session])
def test_a_login_is_real_when_live_and_absent_from_the_file(server, client, name):
    def respond(seen):
        if seen.path == "/login":
            body = gzip.compress(json.dumps({"user": {"access_token": "t0ken-1"}}).encode())
            return Reply(body, headers={"Content-Encoding": "gzip", "SET-COOKIE": "sid=c00kie"})
        if seen.path.startswith("/old"):
            return Reply(status=302, headers={"Location": "/new?token=t0ken-2"})
        return {"ok": True}

    def log_in(password):
        with client() as http:
            http.follow_redirects = True
            login = http.post(f"{server.url}/login", data={"password": password})
            token = login.json()["user"]["access_token"]
            http.post(server.url, data={"api_key": password}, files={"f": b"data"})
            assert http.get(f"{server.url}/old", params={"access_token": token}).json()["ok"]
            return token, http.cookies["sid"]

    server.respond = respond
    with recording(name):
        assert log_in("hunter2") == ("t0ken-1", "c00kie")
    assert server.seen[-1].headers["Cookie"] == "sid=c00kie"
    stored = b"".join(
        f"{i.request.url} {i.request.headers} {i.response.headers}".encode()
        + i.request.body
        + i.response.body
        for i in replay.load(name).interactions
    )
    assert [s for s in (b"t0ken", b"c00kie", b"hunter2") if s in stored] == []
    server.stop()
    with replay.use(name):
        assert log_in("another") == (f"{MARKER}2__", MARKER)


@pytest.mark.parametrize("stream", [False, True])
def test_an_agent_that_passes_secrets_around_replays(model, shop, stream):
    model.script = [call("status", order_id="1", password="two words"), f"Your key is {KEY}."]
    shop.respond = lambda seen: {"api_key": OPAQUE, "link": f"/a/{OPAQUE}"}

    def run():
        return agent.reply(model.base_url, shop.url, f"Is {KEY} mine?", stream=stream)

    with recording():
        assert run() == f"Your key is {KEY}."
    with replay.use(FILE):
        assert run() == f"Your key is {KEY}."
    shown = [
        subprocess.check_output([sys.executable, "-m", "replay", "show", FILE, *flags], text=True)
        for flags in ([], ["--json"])
    ]
    for text in (FILE.read_text(encoding="utf-8"), *shown):
        assert MARKER in text
        assert [secret for secret in (KEY, OPAQUE) if secret in text] == []
    assert "two words" in FILE.read_text(encoding="utf-8")  # The model made it up.


def test_a_frozen_functions_arguments_result_and_error_are_redacted():
    @replay.frozen
    def connect(dsn, password):
        if password == "wrong":
            raise ValueError(f"Refused: {dsn}")
        return {"session_token": "t0ken"}

    def run():
        with pytest.raises(ValueError, match="Refused"):
            connect("postgres://ann:hunter2@db/shop", "wrong")
        return connect("db", "hunter2")

    with recording():
        assert run() == {"session_token": "t0ken"}
    assert not any(s in FILE.read_text(encoding="utf-8") for s in ("hunter2", "t0ken", "wrong"))
    with replay.use(FILE):
        assert run() == {"session_token": f"{MARKER}3__"}


def test_a_transport_error_that_quotes_the_url_is_redacted_and_replays(server):
    server.stop()
    for mode in ("all", "none"):
        with replay.use(FILE, record=mode), pytest.raises(requests.ConnectionError):
            requests.get(f"{server.url}/a?api_key=hunter2")
    assert "hunter2" not in FILE.read_text(encoding="utf-8")


def test_settings_reach_the_file_and_the_miss(server):
    options = {"redact": ["pin"], "redact_text": [r"acme_\w+"]}

    def post(pin, note):
        httpx.post(f"{server.url}/?token=hunter2", json={"a": [{"pin": pin}], "note": note})

    with recording(**options):
        post(918273645, "Use acme_one now")
    with replay.use(FILE, **options):
        post(5, "Use acme_two now")
    said = miss(FILE, lambda: post(918273645, "Use acme_one later"), **options)
    said += FILE.read_text(encoding="utf-8")
    assert "later" in said
    assert [secret for secret in ("918273645", "acme_", "hunter2") if secret in said] == []


@settings(max_examples=12)
@given(
    st.text("abcXYZ019/+", max_size=4).map(lambda middle: f"q8Zr2mVx{middle}Tn9Kb3Wc"),
    st.sampled_from([str, json.dumps, lambda text: quote(text, safe="")]),
)
def test_a_planted_secret_is_in_no_file_or_miss(model, secret, encode):
    model.script = [f"Got {encode(secret)}"]
    with recording():
        ask(model, f"Take {encode(secret)} now", authorization=f"Bearer {secret}")
    said = miss(FILE, lambda: ask(model, f"Drop {encode(secret)}", authorization=secret))
    said += FILE.read_text(encoding="utf-8")
    assert "Drop" in said
    assert "q8Zr2mVx" not in said
    assert "Tn9Kb3Wc" not in said


@pytest.mark.parametrize(
    "prompt",
    [
        f"Use {KEY} and § refund.",
        "Open https://shop.test/?token=abc and § refund.",
        "Open https://shop.test/?token=abc&refund=§",
        "Send Cookie: sid=abc; a=b and § refund.",
        "Send Authorization: Bearer abc12345 and § set refund=1.",
        'Write password=" and § refund.',
        "Write password='s and § refund, it's fine.",
        '{"password": "two words", "refund": "§"}',
        "Keys open with -----BEGIN " + "PRIVATE KEY----- so § refund. -----END PRIVATE KEY-----",
        "API_KEY=abc § refund",
    ],
)
def test_a_change_beside_a_secret_is_a_miss(model, prompt):
    with recording():
        ask(model, prompt.replace("§", "always"))
    with replay.use(FILE):
        ask(model, prompt.replace("§", "always"))
    for change in ("never", "not always"):
        assert "model request 1" in miss(FILE, lambda c=change: ask(model, prompt.replace("§", c)))


@pytest.mark.parametrize("stream", [False, True])
def test_a_capture_holds_no_personal_data_and_replays_strictly(model, shop, stream):
    question = f"I am {EMAIL}, {PHONE}, CUS-123456. Refund order 4821 from {CARD} to {IBAN}."
    model.script = [call("status", order_id=EMAIL, phone="4155550132"), f"Mailed {EMAIL}."]
    shop.respond = lambda seen: {"path": seen.path, "card": CARD.replace(" ", ""), "iban": IBAN}

    def run(question, system="Be kind. We are help@shop.test."):
        return agent.reply(model.base_url, shop.url, question, system=system, stream=stream)

    path = captured(lambda: run(question), question, personal=[r"CUS-\d+"])
    model.stop()
    shop.stop()
    cassette = replay.load(path)
    stored = cassette.origin.input + "".join(
        i.request.url + i.request.text + i.response.text for i in cassette.interactions
    )
    real = (EMAIL, "help@", "555 0132", "5550132", "123456", CARD, CARD.replace(" ", ""), IBAN)
    assert [value for value in real if value in stored] == []
    assert "order 4821" in cassette.origin.input
    with replay.use(path):
        answer = run(cassette.origin.input)
    assert answer == f"Mailed {cassette.origin.input.split()[2].rstrip(',')}."
    assert "rude" in miss(path, lambda: run(cassette.origin.input, "Be rude. We are a@shop.test."))


def test_an_agent_that_respells_personal_data_replays(server):
    def look_up(user):
        digits = "".join(filter(str.isdigit, user["phone"]))
        httpx.get(f"{server.url}/{quote(user['email'].upper())}", params={"tel": f"+{digits}"})
        httpx.post(server.url, data={"q": f"{user['email']} {user['card'][-4:]}"})
        httpx.post(server.url, json={"n": int(digits), "c": user["card"].replace(" ", "")})

    user = {"email": "ann+shop@mail.test", "phone": PHONE, "card": CARD}
    path = captured(lambda: look_up(user), user)
    stand_ins = replay.load(path).origin.input
    assert all(stand_ins[name] != value for name, value in user.items())
    with replay.use(path):
        look_up(stand_ins)
    assert len(server.seen) == 3


@pytest.mark.parametrize(("value", "more"), [(IBAN, " never"), (CARD, " 2"), (PHONE, " 2")])
def test_a_change_beside_a_stand_in_is_a_miss(model, value, more):
    path = captured(lambda: ask(model, f"Use {value} today"), value)
    stand_in = replay.load(path).origin.input
    for same in (stand_in, value):
        with replay.use(path):
            ask(model, f"Use {same} today")
    assert "model request 1" in miss(path, lambda: ask(model, f"Use {stand_in}{more} today"))
