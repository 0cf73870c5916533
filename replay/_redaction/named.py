"""Credentials that are known by the name in front of them: headers and JSON fields."""

import json
from collections.abc import Callable, Iterator
from urllib.parse import unquote

from replay._redaction.edits import MARKER, Edit, shifted
from replay._redaction.escapes import Unescaped
from replay._redaction.names import Names, Secrecy
from replay._redaction.regexes import Regex
from replay._redaction.scan import NUMBER, STRING, Place
from replay._redaction.shapes import basic_credentials

SCHEME = Regex(
    r"(?i)(?:bearer|basic|token|digest|negotiate|ntlm|api-?key|key|bot|oauth|dpop"
    r"|aws4-[\w-]++|sharedkey\w*+) ++"
)
_COOKIE = Regex(r"(?:^|;)(?:[^=;]*+=)?[ \t]*+([^;]*+)")
_QUOTED = Regex(r""""((?:[^"\\\r\n]++|\\.)*+)|'((?:[^'\\\r\n]++|\\.)*+)""")
_SCALAR = Regex(rf"{NUMBER}|true|false")
_STRINGS = Regex(rf"\[(?:\s*+{STRING}\s*+,?)++\]")
_STRING = Regex(STRING)
_BRACKET = Regex(r'(?s)"(?:[^"\\]++|\\.)*+"?|[\[\]{}]')
_DIGIT = Regex(r"\d")
_ITS_VALUE = Regex(r"""(["'])([\w./-]{1,100}+)\1\s*+,\s*+\1[vV]alue\1\s*+:\s*+(?=\1)""")
_MEMBER = Regex(r"""[{,]\s*+(["'])[\w.-]++\1\s*+:\s*+\1([^"'\\]*+)\1\s*+""")
_CODE = Regex(r"[\s()\[\]{}<>]|^[$/]|://")
_SCHEMA_WORDS = Regex(
    r"\$\w+|type|title|description|default|examples?|enum|const|format|pattern|nullable|items"
    r"|properties|required|additionalProperties|(?:any|one|all)Of|(?:min|max|exclusiveM)\w+"
)
_SCHEMA_TYPES = ("string", "number", "integer", "boolean", "object", "array", "null")
_EMPTY = frozenset({"", "null", "none", "true", "false", "undefined"})


class NamedSecrets:
    def __init__(self, names: Names, remember: Callable[[str], None]) -> None:
        self._names, self._remember = names, remember

    def in_value(self, name: str, value: str, place: Place) -> Iterator[Edit]:
        """Keeps what a client needs to go on working: a cookie's name, a header's scheme."""
        secrecy = self._names.secrecy(name, place)
        if not secrecy or value.lower() in _EMPTY:
            return
        name = name.lower()
        spans = [(0, len(value))]
        if name.endswith(("cookie", "cookie2")) and "=" in value:
            spans = [found.span(1) for found in _COOKIE.compiled.finditer(value)]
            spans = spans[:1] if name.startswith("set") else spans
        elif ("auth" in name or "token" in name) and (scheme := SCHEME.compiled.match(value)):
            spans = [(scheme.end(), len(value))]
        elif secrecy is Secrecy.IF_RANDOM or (name == "cookie" and place == "field"):
            spans = spans if looks_random(value, name) else []
        for start, end in spans:
            # SigV4 signs each request anew, and such a signature is found nowhere else.
            if (secret := value[start:end]) not in ("", '""', MARKER):
                if "Signature=" not in secret:
                    self.learn(secret.strip('" '))
                yield Edit(start, end)

    def in_field(self, name: str, text: str, at: int) -> Iterator[Edit]:
        # Variables, headers and parameters are often listed as {"name": ..., "value": ...}.
        if name.lower() in ("name", "key") and (pair := _ITS_VALUE.compiled.match(text, at)):
            yield from self.in_quotes(pair[2], text, pair.end())
        secrecy = self._names.secrecy(name, "field")
        if not secrecy:
            return
        if text.startswith(('"', "'"), at):
            yield from self.in_quotes(name, text, at)
        elif secrecy is Secrecy.LISTED:
            yield from self._in_any(text, at)
        elif strings := _STRINGS.compiled.match(text, at):
            for string in _STRING.compiled.finditer(text, at, strings.end()):
                yield from self.in_quotes(name, text, string.start())
        elif name.lower() == "cookies":
            while member := _MEMBER.compiled.match(text, at):
                yield from shifted(self.in_value(name, member[2], "field"), member.start(2))
                at = member.end()
        elif "pass" in name.lower() and text[at : at + 1].isdigit():
            yield from self._in_any(text, at)

    def in_quotes(self, name: str, text: str, at: int) -> Iterator[Edit]:
        found = _QUOTED.compiled.match(text, at)
        assert found
        inner = Unescaped.json_string(found[1] or found[2] or "")
        around = text[max(at - 60, 0) : found.end() + 60]
        if not self._is_word(name, inner.text, around):
            yield from shifted(map(inner.restore, self.in_value(name, inner.text, "field")), at + 1)

    def _is_word(self, name: str, value: str, around: str) -> bool:
        """A bare `token` is also a piece of a model's text, or a coin."""
        if name != "token" or self._names.secrecy(name, "field") is Secrecy.LISTED:
            return False
        return len(value) < 6 or value[0].isspace() or "logprob" in around.lower()

    def _in_any(self, text: str, at: int) -> Iterator[Edit]:
        if scalar := _SCALAR.compiled.match(text, at):
            self.learn(scalar[0])
            yield Edit(at, scalar.end(), f'"{MARKER}"')
        elif text.startswith(("[", "{"), at):
            source = text[at : _closing(text, at)]
            if source[1:-1].strip() and not _is_schema(source):
                for string in _BRACKET.compiled.finditer(source):
                    if len(string[0]) > 1 and not source.startswith(":", string.end()):
                        self.learn(Unescaped.json_string(string[0][1:-1]).text)
                yield Edit(at, at + len(source), f'"{MARKER}"')

    def learn(self, secret: str) -> None:
        self._remember(secret)
        if "%" in secret:
            self._remember(unquote(secret))
        if pair := basic_credentials(secret):
            self._remember(pair[1] if len(pair[1]) > 1 else pair[0])


def looks_random(value: str, name: str = "") -> bool:
    if len(value) < 8 or MARKER in value or _CODE.compiled.search(value):
        return False
    if name in ("key", "code", "appid", "sessionid"):  # More often an object's name or a coupon.
        return len(value) >= 16 and (name != "key" or "/" not in value)
    return not value.isdigit() and bool(_DIGIT.compiled.search(value))


def _closing(text: str, at: int) -> int:
    depth = 0
    for found in _BRACKET.compiled.finditer(text, at):
        depth += (found[0] in ("[", "{")) - (found[0] in ("]", "}"))
        if not depth:
            return found.end()
    return len(text)


def _is_schema(source: str) -> bool:
    try:
        value = json.loads(source)
    except (ValueError, RecursionError):
        return False
    if not isinstance(value, dict) or not all(map(_SCHEMA_WORDS.compiled.fullmatch, value)):
        return False
    kind = value.get("type", "object")
    return isinstance(kind, list) or str(kind).lower() in _SCHEMA_TYPES
