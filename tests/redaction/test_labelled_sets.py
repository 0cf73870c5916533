"""Redaction's errors on the labelled sets, which docs/secrets.md publishes."""

import pytest

from replay._redaction.scanner import MARKER
from replay._redaction.secret_names import Secrecy, SecretNames
from replay._redaction.secrets import Redactor, find_credentials
from tests.support.labelled_secrets import cases, interaction_of, is_wrong
from tests.support.secret_traffic import OPAQUE, after, received


@pytest.mark.parametrize(
    ("name", "size", "errors"),
    [
        ("first-secrets", 302, 4),
        ("first-harmless", 309, 2),
        ("second-secrets", 108, 5),
        ("second-harmless", 107, 2),
        ("third-secrets", 100, 12),
        ("third-harmless", 100, 3),
    ],
)
def test_the_published_counts_hold(name, size, errors):
    labelled = cases(name)
    wrong = [case.line for case in labelled if is_wrong(case)]
    assert (len(labelled), len(wrong)) == (size, errors), wrong


def test_a_check_finds_each_secret_before_redaction_and_none_after():
    for case in cases("first-secrets"):
        if not is_wrong(case):
            old = interaction_of(case)
            assert find_credentials([old], Redactor()), case.line
            assert not find_credentials([after(Redactor(), old)], Redactor()), case.line


@pytest.mark.parametrize(
    ("cookie", "value", "is_secret"),
    [
        ("last_order", "ORD-2026-000012345", False),
        ("cart", "3f2b8c1e-5d4a-4b6f-9a7e-1c2d3e4f5a6b", False),
        ("session", "3f2b8c1e-5d4a-4b6f-9a7e-1c2d3e4f5a6b", True),
        ("a", OPAQUE, True),
    ],
)
def test_a_cookies_value_is_secret_elsewhere_only_if_it_may_authenticate(cookie, value, is_secret):
    old = received({"echo": value}, headers=[("set-cookie", f"{cookie}={value}")])
    new = after(Redactor(), old).response
    assert value not in new.header("set-cookie")
    assert (MARKER in new.text) == is_secret


def test_an_exempt_name_is_no_secret_unless_it_is_an_authenticating_header():
    names = SecretNames((), ["pwd", "Authorization", "x-api-key"])
    assert names.secrecy("user[PWD]", "query") is Secrecy.NONE
    assert names.secrecy("authorization", "header") is Secrecy.SECRET
    assert names.secrecy("X-Api-Key", "header") is Secrecy.SECRET


@pytest.mark.parametrize(
    "code", ['x = ["id", "clientSecret", "tokenExpiresAt"]', 'userpass = b":"']
)
def test_code_beside_a_secrets_name_stays(code):
    assert Redactor().text(code) == code
