"""Each way of looking less finds what looking everywhere finds."""

import json
import random
import re
import string

import pytest

from replay._interaction.json_body import Json
from replay._interaction.messages import Interaction, Request, Response
from replay._redaction import personal_fields, secret_names
from replay._redaction.clean_cache import CleanCache
from replay._redaction.scanner import MARKER
from replay._redaction.secret_names import SecretNames
from replay._redaction.secrets import Redactor
from tests.support.labelled_secrets import cases, interaction_of
from tests.support.secret_traffic import OPAQUE, received

CASES = cases("first-secrets") + cases("first-harmless") + cases("third-secrets")


def step(prompt, reply):
    body = Json({"model": "m", "messages": [{"role": "user", "content": prompt}]})
    answer = {"choices": [{"message": {"role": "assistant", "content": reply}}]}
    return Interaction(
        Request("POST", "https://model.test/v1/chat/completions", (), body),
        Response(200, (), json.dumps(answer).encode()),
        lane="model",
    )


def saved(traffic):
    redactor = Redactor()
    redactor.learn(traffic)
    redactor.learn(traffic)
    return redactor.with_variables(traffic)


@pytest.mark.parametrize("seed", range(4))
def test_passing_over_clean_texts_changes_no_result(seed, monkeypatch):
    chance = random.Random(seed)
    recordings = []
    for _ in range(25):
        chosen = chance.sample(CASES, 3)
        texts = [text for case in chosen for text in (case.text, f"See {case.secret} now")]
        traffic = [step(*chance.choices(texts, k=2)) for _ in range(3)]
        traffic += [*map(interaction_of, chosen), received({"note": chance.choice(texts)})]
        chance.shuffle(traffic)
        recordings.append(traffic)
    quick = list(map(saved, recordings))
    monkeypatch.setattr(CleanCache, "__contains__", lambda cache, key: False)
    assert quick == list(map(saved, recordings))
    assert quick != recordings


@pytest.mark.parametrize("secret", [OPAQUE, "hunter2!x"])
def test_a_clean_text_is_read_again_once_a_secret_is_learned(secret):
    request = Request("POST", f"https://a.test/{secret}", (("x-note", secret),), secret.encode())
    traffic = [Interaction(request, Response(200, (), secret.encode())), step(secret, "Hello")]
    redactor = Redactor()
    assert redactor.with_variables(traffic) == traffic
    redactor.learn([received({"password": secret})])
    world, model = redactor.with_variables(traffic)
    texts = [world.request.url, world.request.header("x-note"), world.request.text]
    for text in (*texts, world.response.text, model.request.text):
        assert MARKER in text
        assert secret not in text


def test_a_body_that_is_clean_in_one_charset_is_read_again_in_another():
    body = f"password={OPAQUE}".encode("utf-16-le")
    types = ("application/octet-stream", "text/plain; charset=utf-16-le")
    traffic = [
        Interaction(
            Request("GET", "https://a.test"), Response(200, (("content-type", kind),), body)
        )
        for kind in types
    ]
    assert MARKER in saved(traffic)[1].response.text


def test_grouping_hints_by_their_stems_loses_none():
    names = SecretNames(())
    for hint in secret_names._RARE_HINTS:
        assert names.may_be_in(f"a{hint.upper()}a"), hint
    for text in [case.text.replace("=", ": ").lower() for case in CASES]:
        is_rare = any(hint in text for hint in secret_names._RARE_HINTS)
        is_common = any(each.compiled.search(text) for each in secret_names._COMMON_HINTS.values())
        assert names.may_be_in(text) == (is_rare or is_common), text


def test_the_look_for_a_personal_field_ignores_case_as_a_regex_does():
    pattern = re.compile("|".join(personal_fields._HINTS), re.IGNORECASE)
    spellings = (str.upper, str.title, lambda hint: hint[1:], lambda hint: f"é {hint}")
    texts = [spell(hint) for hint in personal_fields._HINTS for spell in spellings]
    for text in [*texts, "\u017ftreet", "b\u0130rth", "b\u0131rth"]:
        assert personal_fields.may_hold_fields(text) == bool(pattern.search(text)), text


def test_no_field_is_labelled_without_one_of_the_signs():
    labelled = set()
    for sign in string.printable:
        for layout in ("name{}Ann", "name{} Ann", 'name{}"Ann"', "<name{}Ann</"):
            if personal_fields._LABELLED.compiled.search(layout.format(sign)):
                labelled.add(sign)
    assert labelled == set(personal_fields._SIGNS)
