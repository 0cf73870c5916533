"""Credentials that are known by the name in front of them: fields, headers, queries and XML."""

import json
from collections.abc import Callable, Iterator
from urllib.parse import unquote, unquote_plus

from replay._redaction.edits import MARKER, Edit, shifted
from replay._redaction.escapes import Unescaped
from replay._redaction.names import Names, Secrecy
from replay._redaction.regexes import Regex
from replay._redaction.scan import NUMBER, STRING, Place
from replay._redaction.shapes import basic_credentials

_SCHEME = Regex(
    r"(?i)(?:bearer|basic|token|digest|negotiate|ntlm|api-?key|key|bot|oauth|dpop"
    r"|aws4-[\w-]++|sharedkey\w*+) ++"
)
_COOKIE = Regex(r"(?:^|;)(?:[^=;]*+=)?[ \t]*+([^;]*+)")
_PAIR = Regex(
    r"(?<![\w.%\[\]-])(?P<name>[\w.%\[\]-]++)(?P<quote>[\"']?)(?P<sign>[ \t]*+[:=](?!=)[ \t]*+)"
)
_QUOTED = Regex(r"""(?s)"((?:[^"\\]++|\\.)*+)|'((?:[^'\\]++|\\.)*+)""")
_IN_QUERY = Regex(r"[^\s&#\"<>\\]*+")
_BARE = Regex(r"[^\s&;,\"'<>\\]*+")
_LINE = Regex(r"[^\r\n\"'\\]*+")
_ELEMENT = Regex(r"<([\w:.-]++)(?:\s[^<>]*+)?>\s*+(?:<!\[CDATA\[([^<\]]++)\]\]>|([^<]++))\s*+</")
_USERINFO = Regex(r"://([^\s/?#:@\"<>\\]*+)(?::([^\s/?#\"<>\\]*))?@")
_SCALAR = Regex(rf"{NUMBER}|true|false")
_STRINGS = Regex(rf"\[(?:\s*+{STRING}\s*+,?)++\]")
_STRING = Regex(STRING)
_BRACKET = Regex(r'(?s)"(?:[^"\\]++|\\.)*+"?|[\[\]{}]')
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
        elif ("auth" in name or "token" in name) and (scheme := _SCHEME.compiled.match(value)):
            spans = [(scheme.end(), len(value))]
        elif secrecy is Secrecy.IF_RANDOM or (name == "cookie" and place == "field"):
            spans = spans if _looks_random(value, name) else []
        for start, end in spans:
            # SigV4 signs each request anew, and such a signature is found nowhere else.
            if (secret := value[start:end]) not in ("", '""', MARKER):
                if "Signature=" not in secret:
                    self.learn(secret.strip('" '))
                yield Edit(start, end)

    def in_field(self, name: str, text: str, at: int) -> Iterator[Edit]:
        secrecy = self._names.secrecy(name, "field")
        if not secrecy:
            return
        if text.startswith(('"', "'"), at):
            yield from self._in_quotes(name, text, at)
        elif secrecy is Secrecy.LISTED:
            yield from self._in_any(text, at)
        elif strings := _STRINGS.compiled.match(text, at):
            for string in _STRING.compiled.finditer(text, at, strings.end()):
                yield from self._in_quotes(name, text, string.start())
        elif "pass" in name.lower() and text[at : at + 1].isdigit():
            yield from self._in_any(text, at)

    def in_text(self, text: str) -> Iterator[Edit]:
        if "@" in text and "://" in text:
            yield from self._in_userinfo(text)
        if "</" in text:
            for found in _ELEMENT.compiled.finditer(text):
                group = 2 if found[2] else 3
                edits = self._in_escaped(found[1], found[group].rstrip(), "field")
                yield from shifted(edits, found.start(group))
        at = 0
        while pair := _PAIR.compiled.search(text, at):
            at = pair.end()
            if self._names.secrecy(unquote(pair["name"]), "query"):
                edits = list(self._in_pair(text, pair.start(), at, *pair.groups()))
                yield from edits
                at = max([at, *(edit.end for edit in edits)])

    def _in_pair(
        self, text: str, start: int, at: int, name: str, quote: str, sign: str
    ) -> Iterator[Edit]:
        """Prose and source code have such pairs too, so looser spellings need more evidence."""
        name, before = unquote(name), text[start - 1 : start]
        listed = self._names.secrecy(name, "field") is Secrecy.LISTED
        if quote:
            if before == quote:
                yield from self.in_field(name, text, at)
        elif text.startswith(('"', "'"), at) and before not in ("?", "&"):
            if "=" in sign or listed or _looks_random(_peek(_BARE, text, at + 1)):
                yield from self._in_quotes(name, text, at)
        elif sign.startswith("=") and before in ("", "?", "&", "#"):
            if sign == "=":
                yield from self._in_query(name, text, at, in_url=bool(before))
        elif ":" in sign and name.lower().endswith(("authorization", "cookie")):
            line = _peek(_LINE, text, at)
            if "=" in line or _SCHEME.compiled.match(line) or _looks_random(line):
                value = line if "=" in line else " ".join(line.split(" ")[:2])
                if _looks_random(value.rpartition(" ")[2]) or "=" in line:
                    yield from shifted(self.in_value(name, value, "header"), at)
        elif _looks_random(value := _peek(_BARE, text, at).rstrip(".)")) or (
            sign == "=" and (listed or before == ";")
        ):
            yield from shifted(self.in_value(name, value, "field"), at)

    def _in_query(self, name: str, text: str, at: int, *, in_url: bool) -> Iterator[Edit]:
        doubtful = self._names.secrecy(name, "query") is Secrecy.IF_RANDOM
        found = _IN_QUERY.compiled.match(text, at, at + _PEEK if doubtful else len(text))
        assert found
        # What ends a sentence or a quotation is no part of a URL inside it.
        in_prose = found.end() < len(text) and text[found.end()] not in "&#"
        value = found[0].rstrip(".,;)'") if in_url and in_prose else found[0]
        value = value.rstrip(")'") if in_url and "'" in value else value
        if not value.startswith(MARKER) and any(self.in_value(name, unquote_plus(value), "query")):
            yield Edit(at, at + len(value))

    def _in_quotes(self, name: str, text: str, at: int) -> Iterator[Edit]:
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

    def _in_escaped(self, name: str, value: str, place: Place) -> Iterator[Edit]:
        if self._names.secrecy(name, place):
            inner = Unescaped.prose(value)
            yield from map(inner.restore, self.in_value(name, inner.text, place))

    def _in_any(self, text: str, at: int) -> Iterator[Edit]:
        if scalar := _SCALAR.compiled.match(text, at):
            self.learn(scalar[0])
            yield Edit(at, scalar.end(), f'"{MARKER}"')
        elif text.startswith(("[", "{"), at):
            source = text[at : _closing(text, at)]
            if source[1:-1].strip() and not _is_schema(source):
                for string in _STRING.compiled.finditer(source):
                    if not source.startswith(":", string.end()):
                        self.learn(Unescaped.json_string(string[0][1:-1]).text)
                yield Edit(at, at + len(source), f'"{MARKER}"')

    def _in_userinfo(self, text: str) -> Iterator[Edit]:
        for found in _USERINFO.compiled.finditer(text):
            # Some services take the key as the user's name, with no password or a dummy.
            user_is_key = len(found[1]) >= 16 and _looks_random(found[1])
            bare = not found[2] and text.endswith(("http", "https"), 0, found.start())
            for group in (1, 2) if user_is_key or bare else (2,):
                if found[group] and not found[group].startswith(("$", "{")):
                    self.learn(unquote(found[group]))
                    yield Edit(*found.span(group))

    def learn(self, secret: str) -> None:
        self._remember(secret)
        if "%" in secret:
            self._remember(unquote(secret))
        if pair := basic_credentials(secret):
            self._remember(pair[1] if len(pair[1]) > 1 else pair[0])


# A value that may yet be turned down is read only so far, or hostile text would take square time.
_PEEK = 4096


def _peek(regex: Regex, text: str, at: int) -> str:
    found = regex.compiled.match(text, at, at + _PEEK)
    return found[0] if found else ""


def _looks_random(value: str, name: str = "") -> bool:
    if len(value) < 8 or MARKER in value or _CODE.compiled.search(value):
        return False
    if name in ("key", "code", "appid", "sessionid"):  # More often an object's name or a coupon.
        return len(value) >= 16 and (name != "key" or "/" not in value)
    return not value.isdigit() and any(map(str.isdigit, value))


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
