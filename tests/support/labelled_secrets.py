"""The labelled sets of secrets and harmless look-alikes, and replay's errors on them.

The sets are in `tests/redaction/labelled/`. A model wrote and labelled them. A line is one case:

- It is a response's body, unless it begins with `header `, `url ` or `form `.
- `⏎` is a line break, and a line that begins with `# ` is a heading.
- `«recipe»` is a secret, and `‹recipe›` a harmless value. Both are generated, so that no file holds
  anything like a key. A recipe is pieces joined by `|`. A piece is a letter of `ALPHABETS` and a
  length, a name in `MAKERS`, or else literal text.
"""

# ruff: noqa: RUF002

import base64
import json
import random
import re
import string
import uuid
from dataclasses import dataclass
from pathlib import Path

from replay._redaction.secrets import Redactor
from tests.support.secret_traffic import JSON, after, received, sent

FOLDER = Path(__file__).parents[1] / "redaction" / "labelled"
ALNUM = string.ascii_letters + string.digits
ALPHABETS = {
    "a": ALNUM,
    "b": ALNUM + "+/",
    "u": ALNUM + "-_",
    "U": string.ascii_uppercase + "234567",
    "h": "0123456789abcdef",
    "d": "123456789",
}
WORDS = (
    *("amber", "badger", "canyon", "dune", "ember", "fjord", "gravel", "heron", "iris", "juniper"),
    *("kelp", "lantern", "meadow", "nutmeg", "otter", "pebble", "quartz", "raven", "sorrel", "yak"),
)
# A secret is missed if this many of its characters in a row are left.
LONGEST_HARMLESS_REST = 6


def _drawn(rng, letter, length):
    return "".join(rng.choices(ALPHABETS[letter], k=length))


def _password(rng):
    return f"{rng.choice(WORDS).title()}{rng.randrange(10, 9999)}{rng.choice('!*_.-')}x"


def _jwt(rng):
    parts = [{"alg": "HS256", "typ": "JWT"}, {"sub": _drawn(rng, "a", 12)}]
    encoded = [base64.urlsafe_b64encode(json.dumps(part).encode()).decode() for part in parts]
    return ".".join([*encoded, _drawn(rng, "u", 43)]).replace("=", "")


def _pem(rng):
    label = "RSA PRIVATE KEY"
    lines = [_drawn(rng, "b", 64) for _ in range(4)]
    return "\n".join([f"-----BEGIN {label}-----", *lines, f"-----END {label}-----"])


MAKERS = {
    "pw": _password,
    "words": lambda rng: "".join(rng.sample(WORDS, rng.choice((2, 3, 4)))),
    "phrase": lambda rng: " ".join(rng.sample(WORDS, 12)),
    "uuid": lambda rng: str(uuid.UUID(int=rng.getrandbits(128), version=4)),
    "basic": lambda rng: base64.b64encode(f"ann:{_password(rng)}".encode()).decode(),
    "jwt": _jwt,
    "pem": _pem,
}


@dataclass(frozen=True)
class Case:
    """One line of a set, with its values generated. A harmless case has no `secret`."""

    line: str
    place: str
    text: str
    secret: str


def generate(recipe, rng):
    """Make the value that a recipe describes."""
    pieces = []
    for piece in recipe.split("|"):
        if piece in MAKERS:
            pieces.append(MAKERS[piece](rng))
        elif re.fullmatch(r"[abuUhd]\d+", piece):
            pieces.append(_drawn(rng, piece[0], int(piece[1:])))
        else:
            pieces.append(piece)
    return "".join(pieces)


def cases(name, seed=0):
    """Read a file of the folder, such as `first-secrets`."""
    lines = (FOLDER / f"{name}.txt").read_text(encoding="utf-8").splitlines()
    return [_case(line, seed) for line in lines if not line.startswith("# ")]


def _case(line, seed):
    rng = random.Random(f"{seed} {line}")
    place, _, text = line.partition(" ")
    if place not in ("header", "url", "form"):
        place = "body"
        text = line
    text = re.sub("‹(.*?)›", lambda match: generate(match[1], rng), text.replace("⏎", "\n"))
    secret = ""
    if marked := re.search("«(.*?)»", text):
        secret = generate(marked[1], rng)
        text = text.replace(marked[0], secret)
    return Case(line, place, text, secret)


def interaction_of(case):
    """Put a case's text in its place in an interaction."""
    if case.place == "header":
        name, _, value = case.text.partition(": ")
        return received(headers=[(name.lower(), value)])
    if case.place == "url":
        return sent(url=case.text)
    if case.place == "form":
        return sent(case.text, "application/x-www-form-urlencoded")
    if case.text.startswith(('{"', '[{"')):
        return received(case.text, JSON)
    return received(case.text, "text/plain")


def is_wrong(case):
    """Whether replay leaves a part of the case's secret, or changes a harmless case at all."""
    old = interaction_of(case)
    new = after(Redactor(), old)
    if not case.secret:
        return new is not old
    values = [value for _, value in new.response.headers]
    left = "\n".join([new.request.url, new.request.text, new.response.text, *values])
    size = min(LONGEST_HARMLESS_REST, len(case.secret))
    return any(case.secret[at : at + size] in left for at in range(len(case.secret) - size + 1))
