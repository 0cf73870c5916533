"""Credentials that are recognised by the name in front of them.

`Names` decides how secret a name is. `SecretFields` finds the secret part of a fields value, such
as a header or a JSON field. `FreeTextSecrets` finds names and values in text that is not JSON, and
hands them to `SecretFields`.

Whatever is removed from a prompt can later change without failing a test. So a doubtful name needs
a value that looks random, and a value ends as early as it may.
"""

import json
from collections.abc import Callable, Iterable, Iterator
from enum import IntEnum
from functools import lru_cache
from urllib.parse import unquote, unquote_plus

from replay._redaction.key_patterns import basic_credentials
from replay._redaction.scanner import (
    JSON_STRING,
    MARKER,
    NUMBER,
    Edit,
    Regex,
    ScanPosition,
    Span,
    Unescaped,
    shifted,
)


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# The word before "token" where it is a cursor, an idempotency key or a piece of a model's text.
_HARMLESS_BEFORE_TOKEN = _words(
    "page paging pagination next prev previous forward backward continuation continue cursor "
    "scroll skip sync delta change resume resumption marker start starting end idempotency "
    "idempotence idempotent request creation progress max min num per first last stop bos eos "
    "pad unk sep cls mask total prompt completion input output"
)
# The word before "key" where it is a credential, where it may be one, and, in a header, where it
# is none.
_SECRET_BEFORE_KEY = _words(
    "api secret access private subscription auth signing encryption master license admin "
    "consumer functions"
)
_DOUBTFUL_BEFORE_KEY = _words("account app application client service session shared")
_HARMLESS_BEFORE_HEADER_KEY = _words(
    "idempotency websocket partition cache surrogate routing public row"
)
# How a name ends, once it is in lower case and without separators.
_SECRET_ENDINGS = (
    *("password", "passwd", "passphrase", "secret", "apikey", "accesskeyid", "secretstring"),
    *("secretkey", "privatekey", "accesskey", "accesstoken", "authtoken", "apitoken", "csrftoken"),
    *("refreshtoken", "sessiontoken", "clientassertion", "codeverifier", "mcpsessionid"),
)
_DOUBTFUL_ENDINGS = (
    "credential",
    "credentials",
    "apikeys",
    "passwords",
    "secrets",
    "jwt",
    "cookies",
)
# The last word of the name of a header or a query parameter.
_SECRET_OUTSIDE_BODY = _words("auth authentication authorization credential jwt signature sig hmac")
_SECRET_IN_QUERY = _words("pass pwd jsessionid phpsessid")
_DOUBTFUL_IN_QUERY = _words("key code appid sessionid")

# For the cheap look: every name that is secret in a body holds a hint and has one of the endings.
_NAME_HINTS = (
    *("key", "token", "secret", "pass", "auth", "cookie", "credential", "jwt", "mcp", "client"),
    "verifier",
)
_NAME_ENDING = Regex(
    r"(?:key(?<![\"'\s]key)(?:s|[_-]?id)?"  # "key", but not as a word of its own
    r"|token|secret(?:s|[_-]?string)?|pass(?:words?|wd|phrase)"
    r"|auth(?:orization)?|cookies?|credentials?|jwt|mcp.?session.?id|assertion|verifier)"
    r"(?:[\\\"'>\]]|[ \t]*+[:=]| [\w:]++=)"  # then a closing mark, a sign or an XML attribute
)
# Splits X-API-Key, apiKey and APIKey alike.
_WORD_OF_NAME = Regex(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[0-9]+")
_LONGEST_NAME = 100

# The start of an Authorization header, such as "Bearer ".
_AUTH_SCHEME = Regex(
    r"(?i)(?:bearer|basic|token|digest|negotiate|ntlm|api-?key|key|bot|oauth|dpop"
    r"|aws4-[\w-]++|sharedkey\w*+) ++"
)
_COOKIE_VALUE = Regex(r"(?:^|;)(?:[^=;]*+=)?[ \t]*+([^;]*+)")
# The text in double quotes (group 1) or single quotes (group 2). The quote need not be closed.
_QUOTED = Regex(r""""((?:[^"\\\r\n]++|\\.)*+)|'((?:[^'\\\r\n]++|\\.)*+)""")
_SCALAR = Regex(rf"{NUMBER}|true|false")
_ARRAY_OF_STRINGS = Regex(rf"\[(?:\s*+{JSON_STRING}\s*+,?)++\]")
_STRING = Regex(JSON_STRING)
_STRING_OR_BRACKET = Regex(r'(?s)"(?:[^"\\]++|\\.)*+"?|[\[\]{}]')
_DIGIT = Regex(r"\d")
# In {"name": "API_KEY", "value": "..."}, from the quote before API_KEY to the start of the value.
_NAME_THEN_VALUE = Regex(
    r"""(["'])([\w./-]{1,100}+)\1"""  # group 2 is the name
    r"""\s*+,\s*+\1[vV]alue\1\s*+:\s*+(?=\1)"""
)
# The next member of an object, if its value (group 2) is a string without escapes.
_STRING_MEMBER = Regex(r"""[{,]\s*+(["'])[\w.-]++\1\s*+:\s*+\1([^"'\\]*+)\1\s*+""")
_CODE_OR_PATH = Regex(r"[\s()\[\]{}<>]|^[$/]|://")
_SCHEMA_KEYWORD = Regex(
    r"\$\w+|type|title|description|default|examples?|enum|const|format|pattern|nullable|items"
    r"|properties|required|additionalProperties|(?:any|one|all)Of|(?:min|max|exclusiveM)\w+"
)
_SCHEMA_TYPES = ("string", "number", "integer", "boolean", "object", "array", "null")
_EMPTY_VALUES = frozenset({"", "null", "none", "true", "false", "undefined"})

# A name in free text, up to the start of its value: `name=`, `name: ` or `name": `.
_NAME_AND_SIGN = Regex(
    r"(?<![\w.%\[\]-])(?P<name>[\w.%\[\]-]++)"
    r"(?P<quote>[\"']?)"
    r"(?P<sign>[ \t]*+[:=](?!=)[ \t]*+)"  # not the == of a comparison
)
_QUERY_VALUE = Regex(r"[^\s&#\"<>\\]*+")
_BARE_VALUE = Regex(r"[^\s&;,\"'<>\\]*+")
_PATH_VALUE = Regex(r"[\w.!-]*+")
# A quoted text that closes on its line. A quote before a letter opens another text instead.
_CLOSED_QUOTES = Regex(r"""(?:"(?:[^"\\\r\n]++|\\.)*+"|'(?:[^'\\\r\n]++|\\.)*+')(?!\w)""")
_COOKIE = r"[^\s;=\"'\\]++=[^\s;\"'\\]*+"
_COOKIE_LIST = Regex(rf"{_COOKIE}(?:; ?{_COOKIE})*+")
# Digest and SigV4 write their credentials as name=value, name="value".
_AUTH_PARAMETER = r"""[\w-]++=(?:"[^"\r\n]*+"|[^\s,="'\\][^\s,"'\\]*+)"""
_AUTH_PARAMETERS = Regex(rf"{_AUTH_PARAMETER}(?:, ?{_AUTH_PARAMETER})++")
_XML_ELEMENT = Regex(
    r"<([\w:.-]++)(?:\s[^<>]*+)?>\s*+"  # group 1 is the tag
    r"(?:<!\[CDATA\[([^<\]]++)\]\]>|([^<]++))"  # the content is CDATA (2) or plain (3)
    r"\s*+</"
)
# The user (group 1) and the password (group 2) of a URL.
_USERINFO = Regex(r"://([^\s/?#:@\"<>\\]*+)(?::([^\s/?#\"<>\\]*))?@")
# A value that may yet be rejected is read only this far, or some texts would take quadratic time.
_MAX_PEEK = 4096


class Secrecy(IntEnum):
    """How strongly a name says that its value is a credential."""

    NONE = 0
    IF_RANDOM = 1  # The name has other uses, so the value must look like a credential too.
    SECRET = 2
    LISTED = 3  # The `redact` setting lists the name, so a value of any type is removed.


class SecretNames:
    """The names that hold credentials: the built-in ones, and those that the user lists."""

    def __init__(self, listed: Iterable[str], exempt: Iterable[str] = ()) -> None:
        """`listed` is the setting `redact`, and `exempt` the setting `not_secret`."""
        self._listed = frozenset(map(_fold, listed))
        self._exempt = frozenset(map(_fold, exempt))
        self._hints = [max(name.split("_"), key=len) for name in self._listed]

    def secrecy(self, name: str, place: ScanPosition) -> Secrecy:
        """Decide how secret `name` is as the name of a header, a query parameter or a field."""
        if self._listed:
            # A form writes a nested field as user[pin] or user.pin, and XML as ns:pin.
            folded = _fold(name)
            leaf = folded.removesuffix("[]").rstrip("]").replace("[", ".").replace(":", ".")
            if folded in self._listed or leaf.rpartition(".")[2] in self._listed:
                return Secrecy.LISTED
        if len(name) > _LONGEST_NAME:
            return Secrecy.NONE
        if self._exempt and _fold(name) in self._exempt and not _authenticates(name, place):
            return Secrecy.NONE
        return _built_in_secrecy(name, place)

    def may_be_in(self, text: str) -> bool:
        """Take a cheap look for a secret name in `text`."""
        lower = text.lower()
        if "=" in lower or any(hint in lower or not hint.isascii() for hint in self._hints):
            return True
        return any(map(lower.__contains__, _NAME_HINTS)) and bool(
            _NAME_ENDING.compiled.search(lower)
        )


class SecretFields:
    """A finder of the secret part of a named value. It passes each secret to `remember`."""

    def __init__(self, names: SecretNames, remember: Callable[[str], None]) -> None:
        self._names = names
        self._remember = remember

    def in_value(self, name: str, value: str, place: ScanPosition) -> Iterator[Edit]:
        """Find the edits of a plain value, such as a header's."""
        secrecy = self._names.secrecy(name, place)
        if not secrecy or value.lower() in _EMPTY_VALUES:
            return
        for start, end in _secret_spans(name.lower(), value, secrecy, place):
            secret = value[start:end]
            if secret in ("", '""') or secret.startswith(MARKER):
                continue
            # SigV4 signs each request anew, so such a signature is found nowhere else.
            if "Signature=" not in secret:
                self.learn(secret.strip('" '))
            yield Edit(start, end)

    def in_field(self, name: str, text: str, at: int) -> Iterator[Edit]:
        """Find the edits of a field's value, which starts at `at` in JSON or in a Python repr."""
        # Variables, headers and parameters are often listed as {"name": ..., "value": ...}.
        if name.lower() in ("name", "key") and (pair := _NAME_THEN_VALUE.compiled.match(text, at)):
            yield from self.in_quotes(pair[2], text, pair.end())
        secrecy = self._names.secrecy(name, "field")
        if not secrecy:
            return
        if text.startswith(('"', "'"), at):
            yield from self.in_quotes(name, text, at)
        elif secrecy is Secrecy.LISTED:
            yield from self._in_non_string(text, at)
        elif strings := _ARRAY_OF_STRINGS.compiled.match(text, at):
            for string in _STRING.compiled.finditer(text, at, strings.end()):
                yield from self.in_quotes(name, text, string.start())
        elif name.lower() == "cookies":
            while member := _STRING_MEMBER.compiled.match(text, at):
                yield from shifted(self.in_value(name, member[2], "field"), member.start(2))
                at = member.end()
        elif "pass" in name.lower() and text[at : at + 1].isdigit():
            yield from self._in_non_string(text, at)

    def in_quotes(self, name: str, text: str, at: int) -> Iterator[Edit]:
        """Find the edits of the value whose opening quote is at `at`."""
        match = _QUOTED.compiled.match(text, at)
        assert match
        inner = Unescaped.json_string(match[1] or match[2] or "")
        around = text[max(at - 60, 0) : match.end() + 60]
        if not self._is_model_token(name, inner.text, around):
            edits = self.in_value(name, inner.text, "field")
            yield from shifted(map(inner.restore, edits), at + 1)

    def learn(self, secret: str) -> None:
        """Remember a secret, and also what it says once percent or Basic encoding is undone."""
        self._remember(secret)
        if "%" in secret:
            self._remember(unquote(secret))
        if pair := basic_credentials(secret):
            user, password = pair
            # Some services take the key as the user, with an empty or one-letter password.
            self._remember(password if len(password) > 1 else user)

    def _is_model_token(self, name: str, value: str, around: str) -> bool:
        """Whether a field named just `token` holds a piece of a model's text or a coin's name."""
        if name != "token" or self._names.secrecy(name, "field") is Secrecy.LISTED:
            return False
        return len(value) < 6 or value[0].isspace() or "logprob" in around.lower()

    def _in_non_string(self, text: str, at: int) -> Iterator[Edit]:
        """Replace a whole number, boolean, array or object, unless it is empty or a JSON Schema."""
        if scalar := _SCALAR.compiled.match(text, at):
            self.learn(scalar[0])
            yield Edit(at, scalar.end(), f'"{MARKER}"')
        elif text.startswith(("[", "{"), at):
            source = text[at : _find_closing_bracket(text, at)]
            if source[1:-1].strip() and not _is_schema(source):
                for string in _STRING_OR_BRACKET.compiled.finditer(source):
                    is_bracket = len(string[0]) == 1
                    is_name = source.startswith(":", string.end())
                    if not is_bracket and not is_name:
                        self.learn(Unescaped.json_string(string[0][1:-1]).text)
                yield Edit(at, at + len(source), f'"{MARKER}"')


class FreeTextSecrets:
    """A finder of named credentials outside JSON: in URLs, forms, XML, logs, code and sentences."""

    def __init__(self, names: SecretNames, fields: SecretFields) -> None:
        self._names = names
        self._fields = fields

    def edits(self, text: str) -> Iterator[Edit]:
        """Find the edits of one layer of free text."""
        if "@" in text and "://" in text:
            yield from self._in_userinfo(text)
        if "</" in text:
            yield from self._in_elements(text)
        at = 0
        while pair := _NAME_AND_SIGN.compiled.search(text, at):
            at = pair.end()
            if self._names.secrecy(unquote(pair["name"]), "query"):
                edits = list(self._in_pair(text, pair.start(), at, *pair.groups()))
                yield from edits
                at = max([at, *(edit.end for edit in edits)])

    def _in_pair(
        self, text: str, start: int, at: int, name: str, quote: str, sign: str
    ) -> Iterator[Edit]:
        """Find the edits of the value at `at`, whose name begins at `start`.

        Sentences and source code have such pairs too, so a looser syntax needs more evidence.
        """
        name = unquote(name)
        before = text[start - 1 : start]
        listed = self._names.secrecy(name, "field") is Secrecy.LISTED
        if quote:  # "name": value
            if before == quote:
                yield from self._fields.in_field(name, text, at)
        elif text.startswith(('"', "'"), at) and before not in ("?", "&"):  # name="value"
            word = _peek(_BARE_VALUE, text, at + 1)
            if not _CLOSED_QUOTES.compiled.match(text, at):
                if looks_random(word):
                    yield from self._in_word(name, word, at + 1)
            elif "=" in sign or listed or looks_random(word):
                yield from self._fields.in_quotes(name, text, at)
        elif sign.startswith("=") and before in ("", "?", "&", "#"):  # ?name=value
            if sign == "=":
                yield from self._in_query(name, text, at, in_url=bool(before))
        elif sign == "=" and before == ";" and name.lower() == "jsessionid":  # /a;jsessionid=value
            value = _peek(_PATH_VALUE, text, at)
            yield from shifted(self._fields.in_value(name, value, "query"), at)
        elif ":" in sign and name.lower().endswith(("authorization", "cookie")):  # Cookie: value
            value = _quoted_header_value(name, text, at)
            yield from shifted(self._fields.in_value(name, value, "header"), at)
        else:  # name: value, NAME=value, or ;name=value in a connection string
            word = _peek(_BARE_VALUE, text, at).rstrip(".)")
            is_variable = name.isupper() and not word.startswith(("$", "{"))
            if looks_random(word) or (sign == "=" and (listed or is_variable or before == ";")):
                yield from self._in_word(name, word, at)

    def _in_word(self, name: str, word: str, at: int) -> Iterator[Edit]:
        return shifted(self._fields.in_value(name, word, "field"), at)

    def _in_query(self, name: str, text: str, at: int, *, in_url: bool) -> Iterator[Edit]:
        if text.startswith(MARKER, at):
            return
        limit = len(text)
        if self._names.secrecy(name, "query") is Secrecy.IF_RANDOM:
            limit = at + _MAX_PEEK
        match = _QUERY_VALUE.compiled.match(text, at, limit)
        assert match
        value = match[0]
        if in_url:
            # The punctuation that ends a sentence or a quotation is no part of a URL inside it.
            if match.end() < len(text) and text[match.end()] not in "&#":
                value = value.rstrip(".,;)'")
            if "'" in value:
                value = value.rstrip(")'")
        if any(self._fields.in_value(name, unquote_plus(value), "query")):
            yield Edit(at, at + len(value))

    def _in_elements(self, text: str) -> Iterator[Edit]:
        for match in _XML_ELEMENT.compiled.finditer(text):
            if self._names.secrecy(match[1], "field"):
                group = 2 if match[2] else 3
                inner = Unescaped.free_text(match[group].rstrip())
                edits = self._fields.in_value(match[1], inner.text, "field")
                yield from shifted(map(inner.restore, edits), match.start(group))

    def _in_userinfo(self, text: str) -> Iterator[Edit]:
        for match in _USERINFO.compiled.finditer(text):
            user, password = match.groups()
            # Some services take the key as the user's name, with no password or a dummy.
            user_is_key = len(user) >= 16 and looks_random(user)
            user_is_alone = not password and text.endswith(("http", "https"), 0, match.start())
            secret_groups = [2]
            if user_is_key or user_is_alone:
                secret_groups = [1, 2]
            for group in secret_groups:
                if match[group] and not match[group].startswith(("$", "{")):
                    self._fields.learn(unquote(match[group]))
                    yield Edit(*match.span(group))


def _fold(name: str) -> str:
    return name.lower().replace("-", "_")


def _authenticates(name: str, place: ScanPosition) -> bool:
    """Whether this is a header by which a client proves who it is."""
    return place == "header" and any(word in _fold(name) for word in ("auth", "cookie", "api_key"))


@lru_cache(maxsize=4096)
def _built_in_secrecy(name: str, place: ScanPosition) -> Secrecy:
    words = [word.lower() for word in _WORD_OF_NAME.compiled.findall(name)]
    before, last = ["", "", *words][-2:]
    whole = "".join(words)
    if whole.endswith(_SECRET_ENDINGS) or (last == "key" and before in _SECRET_BEFORE_KEY):
        return Secrecy.SECRET
    if last == "token":
        # AWS's ClientToken is an idempotency key, and Vault's client_token a credential.
        if before in _HARMLESS_BEFORE_TOKEN or name in ("ClientToken", "clientToken"):
            return Secrecy.NONE
        return Secrecy.SECRET
    if whole in ("cookie", "setcookie", "setcookie2", "proxyauthorization"):
        return Secrecy.SECRET
    if place != "field" and last in _SECRET_OUTSIDE_BODY:
        return Secrecy.SECRET
    if place == "query" and whole in _SECRET_IN_QUERY:
        return Secrecy.SECRET
    if place == "header" and last == "key":
        if before in _HARMLESS_BEFORE_HEADER_KEY:
            return Secrecy.NONE
        return Secrecy.SECRET
    if (
        whole.endswith(_DOUBTFUL_ENDINGS)
        or whole in ("auth", "authorization")
        or (last == "key" and before in _DOUBTFUL_BEFORE_KEY)
        or (place == "query" and whole in _DOUBTFUL_IN_QUERY)
    ):
        return Secrecy.IF_RANDOM
    return Secrecy.NONE


def _secret_spans(name: str, value: str, secrecy: Secrecy, place: ScanPosition) -> list[Span]:
    """Choose the parts of a value to remove. Clients need cookie names and schemes, which stay."""
    if name.endswith(("cookie", "cookie2")) and "=" in value:
        spans = [match.span(1) for match in _COOKIE_VALUE.compiled.finditer(value)]
        if name.startswith("set"):  # After its one cookie, Set-Cookie has only attributes.
            return spans[:1]
        return spans
    if ("auth" in name or "token" in name) and (scheme := _AUTH_SCHEME.compiled.match(value)):
        return [(scheme.end(), len(value))]
    doubtful = secrecy is Secrecy.IF_RANDOM or (name == "cookie" and place == "field")
    if doubtful and not looks_random(value, name):
        return []
    return [(0, len(value))]


def looks_random(value: str, name: str = "") -> bool:
    """Whether a value looks like a credential, and not like a word, a number or source code."""
    if len(value) < 8 or MARKER in value or _CODE_OR_PATH.compiled.search(value):
        return False
    if name in ("key", "code", "appid", "sessionid"):  # More often an object's name or a coupon.
        return len(value) >= 16 and (name != "key" or "/" not in value)
    return not value.isdigit() and bool(_DIGIT.compiled.search(value))


def _find_closing_bracket(text: str, at: int) -> int:
    """The offset after the array or object that opens at `at`, or the end of the text."""
    depth = 0
    for match in _STRING_OR_BRACKET.compiled.finditer(text, at):
        if match[0] in ("[", "{"):
            depth += 1
        elif match[0] in ("]", "}"):
            depth -= 1
        if not depth:
            return match.end()
    return len(text)


def _is_schema(source: str) -> bool:
    """Whether JSON text is a schema, as where a tool describes its `password` argument."""
    try:
        value = json.loads(source)
    except (ValueError, RecursionError):
        return False
    if not isinstance(value, dict) or not all(map(_SCHEMA_KEYWORD.compiled.fullmatch, value)):
        return False
    kind = value.get("type", "object")
    return isinstance(kind, list) or str(kind).lower() in _SCHEMA_TYPES


def _quoted_header_value(name: str, text: str, at: int) -> str:
    """The value of a header that a text quotes, without the words after it."""
    if name.lower().endswith("cookie") and (cookies := _peek(_COOKIE_LIST, text, at)):
        return cookies
    scheme = _peek(_AUTH_SCHEME, text, at)
    if parameters := _peek(_AUTH_PARAMETERS, text, at + len(scheme)):
        return scheme + parameters
    word = _peek(_BARE_VALUE, text, at + len(scheme)).rstrip(".)")
    if looks_random(word) or word.endswith("="):
        return scheme + word
    return ""


def _peek(regex: Regex, text: str, at: int) -> str:
    """The text that `regex` matches at `at`, up to `_MAX_PEEK` characters, or the empty text."""
    match = regex.compiled.match(text, at, at + _MAX_PEEK)
    return match[0] if match else ""
