"""Which names hold a credential."""

import json
from collections.abc import Callable, Iterable, Iterator
from enum import IntEnum
from functools import lru_cache
from urllib.parse import unquote, unquote_plus

from replay._redaction.key_patterns import basic_credentials
from replay._redaction.scanner import (
    MARKER,
    NUMBER,
    STRING,
    Edit,
    Regex,
    ScanPosition,
    Unescaped,
    shifted,
)


class Secrecy(IntEnum):
    NONE = 0
    IF_RANDOM = 1  # The name has other uses, so the value must look like a credential too.
    SECRET = 2
    LISTED = 3  # By the user, so a value of any type goes.


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


# The word before "token" where it is a cursor, an idempotency key or a piece of a model's text.
_PLAIN_TOKENS = _set(
    "page paging pagination next prev previous forward backward continuation continue cursor "
    "scroll skip sync delta change resume resumption marker start starting end idempotency "
    "idempotence idempotent request creation progress max min num per first last stop bos eos "
    "pad unk sep cls mask total prompt completion input output"
)
_SECRET_KEYS = _set(
    "api secret access private subscription auth signing encryption master license admin "
    "consumer functions"
)
_MAYBE_SECRET_KEYS = _set("account app application client service session shared")
_PLAIN_HEADER_KEYS = _set("idempotency websocket partition cache surrogate routing public row")
_ENDINGS = (
    *("password", "passwd", "passphrase", "secret", "apikey", "accesskeyid", "secretstring"),
    *("secretkey", "privatekey", "accesskey", "accesstoken", "authtoken", "apitoken", "csrftoken"),
    *("refreshtoken", "sessiontoken", "clientassertion", "codeverifier", "mcpsessionid"),
)
_MAYBE_ENDINGS = ("credential", "credentials", "apikeys", "passwords", "secrets", "jwt", "cookies")
_IN_TRANSIT = _set("auth authentication authorization credential jwt signature sig hmac")
_IN_QUERY = _set("pass pwd jsessionid phpsessid")
_MAYBE_IN_QUERY = _set("key code appid sessionid")

# Every name that counts outside a query or header has one of the hints, and ends as `_ENDING`.
_HINTS = (
    "key",
    "token",
    "secret",
    "pass",
    "auth",
    "cookie",
    "credential",
    "jwt",
    "mcp",
    "client",
    "verifier",
)
_ENDING = Regex(
    r"(?:key(?<![\"'\s]key)(?:s|[_-]?id)?|token|secret(?:s|[_-]?string)?|pass(?:words?|wd|phrase)"
    r"|auth(?:orization)?|cookies?|credentials?|jwt|mcp.?session.?id|assertion|verifier)"
    r"(?:[\\\"'>\]]|[ \t]*+[:=]| [\w:]++=)"
)
_WORD = Regex(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[0-9]+")
_LONGEST_NAME = 100


class Names:
    def __init__(self, listed: Iterable[str]) -> None:
        self._listed = frozenset(map(_folded, listed))
        self._hints = [max(name.split("_"), key=len) for name in self._listed]

    def secrecy(self, name: str, place: ScanPosition) -> Secrecy:
        if self._listed:
            # A form writes a nested field as user[pin] or user.pin, and XML as ns:pin.
            folded = _folded(name)
            leaf = folded.removesuffix("[]").rstrip("]").replace("[", ".").replace(":", ".")
            if folded in self._listed or leaf.rpartition(".")[2] in self._listed:
                return Secrecy.LISTED
        return _well_known(name, place) if len(name) <= _LONGEST_NAME else Secrecy.NONE

    def may_be_in(self, text: str) -> bool:
        lower = text.lower()
        if "=" in lower or any(h in lower or not h.isascii() for h in self._hints):
            return True
        return any(map(lower.__contains__, _HINTS)) and bool(_ENDING.compiled.search(lower))


def _folded(name: str) -> str:
    return name.lower().replace("-", "_")


@lru_cache(maxsize=4096)
def _well_known(name: str, place: ScanPosition) -> Secrecy:
    words = [word.lower() for word in _WORD.compiled.findall(name)]
    before, last = ["", "", *words][-2:]
    whole = "".join(words)
    if whole.endswith(_ENDINGS) or (last == "key" and before in _SECRET_KEYS):
        return Secrecy.SECRET
    if last == "token":
        # AWS's ClientToken is an idempotency key, and Vault's client_token a credential.
        plain = before in _PLAIN_TOKENS or name in ("ClientToken", "clientToken")
        return Secrecy.NONE if plain else Secrecy.SECRET
    if whole in ("cookie", "setcookie", "setcookie2", "proxyauthorization"):
        return Secrecy.SECRET
    if place != "field" and (last in _IN_TRANSIT or (place == "query" and whole in _IN_QUERY)):
        return Secrecy.SECRET
    if place == "header" and last == "key":
        return Secrecy.NONE if before in _PLAIN_HEADER_KEYS else Secrecy.SECRET
    maybe = (
        whole.endswith(_MAYBE_ENDINGS)
        or whole in ("auth", "authorization")
        or (last == "key" and before in _MAYBE_SECRET_KEYS)
        or (place == "query" and whole in _MAYBE_IN_QUERY)
    )
    return Secrecy.IF_RANDOM if maybe else Secrecy.NONE


# Credentials that are known by the name in front of them: headers and JSON fields.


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


class SecretFields:
    def __init__(self, names: Names, remember: Callable[[str], None]) -> None:
        self._names, self._remember = names, remember

    def in_value(self, name: str, value: str, place: ScanPosition) -> Iterator[Edit]:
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


# Named credentials outside JSON: in URLs, forms, XML, logs, source code and sentences.
#
# Whatever is removed from a prompt can change unnoticed, so a value ends as early as it may.


_PAIR = Regex(
    r"(?<![\w.%\[\]-])(?P<name>[\w.%\[\]-]++)(?P<quote>[\"']?)(?P<sign>[ \t]*+[:=](?!=)[ \t]*+)"
)
_IN_QUERY_TEXT = Regex(r"[^\s&#\"<>\\]*+")
_BARE = Regex(r"[^\s&;,\"'<>\\]*+")
_IN_PATH = Regex(r"[\w.!-]*+")
_CLOSED = Regex(r"""(?:"(?:[^"\\\r\n]++|\\.)*+"|'(?:[^'\\\r\n]++|\\.)*+')(?!\w)""")
_COOKIES = Regex(r"[^\s;=\"'\\]++=[^\s;\"'\\]*+(?:; ?[^\s;=\"'\\]++=[^\s;\"'\\]*+)*+")
_PARAMETER = r"""[\w-]++=(?:"[^"\r\n]*+"|[^\s,="'\\][^\s,"'\\]*+)"""
_PARAMETERS = Regex(rf"{_PARAMETER}(?:, ?{_PARAMETER})++")
_ELEMENT = Regex(r"<([\w:.-]++)(?:\s[^<>]*+)?>\s*+(?:<!\[CDATA\[([^<\]]++)\]\]>|([^<]++))\s*+</")
_USERINFO = Regex(r"://([^\s/?#:@\"<>\\]*+)(?::([^\s/?#\"<>\\]*))?@")
# A value that may yet be turned down is read only so far, or some texts would take square time.
_PEEK = 4096


class FreeTextSecrets:
    def __init__(self, names: Names, named: SecretFields) -> None:
        self._names, self._named = names, named

    def edits(self, text: str) -> Iterator[Edit]:
        if "@" in text and "://" in text:
            yield from self._in_userinfo(text)
        if "</" in text:
            yield from self._in_elements(text)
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
                yield from self._named.in_field(name, text, at)
        elif text.startswith(('"', "'"), at) and before not in ("?", "&"):
            word = _peek(_BARE, text, at + 1)
            if not _CLOSED.compiled.match(text, at):
                yield from self._in_word(name, word if looks_random(word) else "", at + 1)
            elif "=" in sign or listed or looks_random(word):
                yield from self._named.in_quotes(name, text, at)
        elif sign.startswith("=") and before in ("", "?", "&", "#"):
            if sign == "=":
                yield from self._in_query(name, text, at, in_url=bool(before))
        elif sign == "=" and before == ";" and name.lower() == "jsessionid":
            yield from shifted(self._named.in_value(name, _peek(_IN_PATH, text, at), "query"), at)
        elif ":" in sign and name.lower().endswith(("authorization", "cookie")):
            yield from shifted(self._named.in_value(name, _header(name, text, at), "header"), at)
        else:
            word = _peek(_BARE, text, at).rstrip(".)")
            is_variable = name.isupper() and not word.startswith(("$", "{"))
            if looks_random(word) or (sign == "=" and (listed or is_variable or before == ";")):
                yield from self._in_word(name, word, at)

    def _in_word(self, name: str, word: str, at: int) -> Iterator[Edit]:
        return shifted(self._named.in_value(name, word, "field"), at)

    def _in_query(self, name: str, text: str, at: int, *, in_url: bool) -> Iterator[Edit]:
        if text.startswith(MARKER, at):
            return
        doubtful = self._names.secrecy(name, "query") is Secrecy.IF_RANDOM
        found = _IN_QUERY_TEXT.compiled.match(text, at, at + _PEEK if doubtful else len(text))
        assert found
        # What ends a sentence or a quotation is no part of a URL inside it.
        in_prose = found.end() < len(text) and text[found.end()] not in "&#"
        value = found[0].rstrip(".,;)'") if in_url and in_prose else found[0]
        value = value.rstrip(")'") if in_url and "'" in value else value
        if any(self._named.in_value(name, unquote_plus(value), "query")):
            yield Edit(at, at + len(value))

    def _in_elements(self, text: str) -> Iterator[Edit]:
        for found in _ELEMENT.compiled.finditer(text):
            if self._names.secrecy(found[1], "field"):
                group = 2 if found[2] else 3
                inner = Unescaped.prose(found[group].rstrip())
                edits = self._named.in_value(found[1], inner.text, "field")
                yield from shifted(map(inner.restore, edits), found.start(group))

    def _in_userinfo(self, text: str) -> Iterator[Edit]:
        for found in _USERINFO.compiled.finditer(text):
            # Some services take the key as the user's name, with no password or a dummy.
            user_is_key = len(found[1]) >= 16 and looks_random(found[1])
            bare = not found[2] and text.endswith(("http", "https"), 0, found.start())
            for group in (1, 2) if user_is_key or bare else (2,):
                if found[group] and not found[group].startswith(("$", "{")):
                    self._named.learn(unquote(found[group]))
                    yield Edit(*found.span(group))


def _header(name: str, text: str, at: int) -> str:
    """The value of a header that a text quotes, without the words after it."""
    if name.lower().endswith("cookie") and (cookies := _peek(_COOKIES, text, at)):
        return cookies
    scheme = _peek(SCHEME, text, at)
    if parameters := _peek(_PARAMETERS, text, at + len(scheme)):
        return scheme + parameters
    word = _peek(_BARE, text, at + len(scheme)).rstrip(".)")
    return scheme + word if looks_random(word) or word.endswith("=") else ""


def _peek(regex: Regex, text: str, at: int) -> str:
    found = regex.compiled.match(text, at, at + _PEEK)
    return found[0] if found else ""
