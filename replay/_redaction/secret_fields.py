"""Credentials that are recognised by the name in front of them.

`SecretNames` decides how secret a name is. `SecretFields` finds the secret part of a named value,
such as a header or a JSON field. `FreeTextSecrets` finds names and values in text that is not JSON,
and hands them to `SecretFields`.

Whatever is removed from a prompt can later change without failing a test. So a doubtful name needs
a value that looks random, and a value ends as early as it may.
"""

import json
import re
from collections.abc import Callable, Iterator
from urllib.parse import unquote, unquote_plus

from replay._redaction.key_patterns import basic_credentials
from replay._redaction.scanner import (
    JSON_STRING,
    MARKER,
    NUMBER,
    Edit,
    ScanPosition,
    Unescaped,
    shifted,
)
from replay._redaction.secret_names import Secrecy, SecretNames, words_of
from replay._redaction.secret_syntax import Mention, find_mentions
from replay._redaction.secret_values import (
    is_blank,
    is_expression,
    is_ordinary_word,
    is_path,
    is_placeholder,
    is_uuid,
    looks_generated,
    looks_random,
)
from replay._regex import Regex

# The start of an Authorization header, such as "Bearer ".
_AUTH_SCHEME = Regex(
    r"(?i)(?:bearer|basic|token|digest|negotiate|ntlm|api-?key|key|bot|oauth|dpop|ssws|splunk"
    r"|aws4-[\w-]++|sharedkey\w*+) ++"
)
# A cookie's name (group 1) and value (group 2).
_COOKIE_VALUE = Regex(r"(?:^|;)(?:([^=;]*+)=)?[ \t]*+([^;]*+)")
_SESSION_COOKIE = Regex(r"(?i)sess|sid|auth|token|jwt|[cx]srf|key|secret|login|remember")
# The text in double quotes (group 1) or single quotes (group 2). The quote need not be closed.
_QUOTED = Regex(r""""((?:[^"\\\r\n]++|\\.)*+)|'((?:[^'\\\r\n]++|\\.)*+)""")
_SCALAR = Regex(rf"{NUMBER}|true|false")
_STRING_OR_BRACKET = Regex(r'(?s)"(?:[^"\\]++|\\.)*+"?|[\[\]{}]')
# A string of JSON or of a Python repr.
_LITERAL = rf"""(?:{JSON_STRING}|'(?:[^'\\]++|\\.)*+')"""
_STRING = Regex(_LITERAL)
_ARRAY_OF_STRINGS = Regex(rf"\[(?:\s*+{_LITERAL}\s*+,?)++\]")
_ARRAY_OF_PAIRS = Regex(rf"\[(?:\s*+\[\s*+{_LITERAL}\s*+,\s*+{_LITERAL}\s*+\]\s*+,?)++")
# A string (group 1), with the colon after it if it is a name (group 2), or else a bracket.
_MEMBER_OR_BRACKET = Regex(rf"({_LITERAL})(\s*+:\s*+)?|[\[\]{{}}]")
# Up to the value in ("X-Api-Key", "...") and in ["--api-key", "..."]. Group 2 is the name.
_PAIR = Regex(rf"""[(\[]\s*+(["'])([\w.#-]{{1,100}}+)\1\s*+,\s*+(?={_LITERAL}\s*+[)\]])""")
_FLAG_IN_LIST = Regex(r"""(["'])--([\w-]{1,100}+)\1\s*+,\s*+(?=["'][^-])""")
# The field of a record that holds its name, and the one that holds its value.
_LABEL_FIELD = Regex(
    r"(?i)\w*(?:name|key)|field|label|id|type|selector|setting|property|variable|header"
    r"|element|locator|placeholder|title|param(?:eter)?|option|attribute"
)
_VALUE_FIELD = Regex(r"(?i)\w*value|val")
# Fields that hold a record's value in some records, and a description in others.
_TEXT_FIELD = Regex(r"(?i)text|content|data|default|input|answer")
# The names of fields that hold a public fact about a credential.
_PUBLIC_FIELD = Regex(r"(?i).*(?:id|name|user|arn|ref|account|address|fingerprint|public.*)")
# A member that says that its record's value is secret, whatever the record's name.
_SECRET_FLAG = Regex(r"""(?i)(?:type["']\s*+:\s*+["']securestring|sensitive["']\s*+:\s*+true)""")
# The fields of an object under a secret name, as in {"password": {"value": ...}}.
_INNER_FIELD = Regex(
    r"(?i)\w*value|val|text|plain|raw|data|first|second|new|old|current|confirm\w*|access|refresh"
)
# Under the bare name `pass`, a number is a count of tests.
_NUMERIC_PASSWORD = Regex(r"(?i)pass(?:w|code|phrase)|pwd|db.?pass")
# How far from a record's name its start and its value are looked for.
_RECORD_REACH = 600
_SCHEMA_KEYWORD = Regex(
    r"\$\w+|type|title|description|default|examples?|enum|const|format|pattern|nullable|items"
    r"|properties|required|additionalProperties|(?:any|one|all)Of|(?:min|max|exclusiveM)\w+"
)
_SCHEMA_TYPES = ("string", "number", "integer", "boolean", "object", "array", "null")

# A name in free text, up to the start of its value: `name=`, `name: `, `name": ` or `name"] = `.
_NAME_AND_SIGN = Regex(
    r"(?<![\w.%\[\]-])(?P<name>[\w.%\[\]-]++)"
    r"(?:(?P<quote>[\"'])\]?)?"
    r"(?:: ?&?(?:str|[sS]tring)(?= ?=))?"  # the type in a declaration
    r"(?P<sign>[ \t]*+(?::=|=>|[:=])(?!=)[ \t]*+)"  # not the == of a comparison
    r"(?:[Nbr](?=[\"']))?"  # a string's prefix
)
# A value with no quotes. A separator ends it only before another pair or a space.
_UNQUOTED_VALUE = Regex(
    r"""(?:[^\s&;,"'`<>\\]++|[&;,](?![\w.%\[\]-]{1,60}+(?: \w{1,20}+){0,2}[=:]|amp;|quot;)"""
    r"""(?=[^\s"'`<>\\]))*+"""
)
# A value in ODBC's braces, in backticks, or on the line after the mark of a YAML block.
_ENCLOSED_VALUE = Regex(r"\{([^{}\s]++)\}(?=;|\Z)|`([^`\s]++)`|[|>][+-]?\r?\n[ \t]++(\S++)(?! )")
_LINE_START = Regex(r"(?:\A|\n|\\n)[ \t>#*+-]*+(?:\d++[:\t→][ \t]*+)?\Z")
_LINE_END = Regex(r"[ \t]*+(?:[\r\n]|\\[rn]|\Z)|[ \t]++#")
_USER_BEFORE = Regex(r"(?i)(?:user(?:name)?|login|e-?mail) ?[:=] ?\S++[ ,/|]++\Z")
_IN_CALL = Regex(r"\([^()]*+(?:\([^()]*+\)[^()]*+)*+\Z")
# What follows the name of a flag or a setting in a text about it.
_WORDS_OF_MANUALS = frozenset(
    {"option", "argument", "parameter", "value", "instead", "switch", "field", "policy", "below"}
    | {"above", "which", "should", "takes", "before", "after", "manager", "prompt", "rules"}
)
_IDENTIFIER = Regex(r"[A-Za-z_]\w*+")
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
# The same where the password holds a character that should have been escaped.
_UNESCAPED_USERINFO = Regex(
    r"://([^\s/?#:\"<>\\\[]*+):"
    r"(?!\d{1,5}+(?:[/?#,;)']|\Z))"  # not a port
    r"([^\s\"<>\\]{1,100}?)@(?=[\w.:-]++(?![^\s/?,\"<>\\]{0,100}@))"
)
# A value that may yet be rejected is read only this far, or some texts would take quadratic time.
_MAX_PEEK = 4096


class SecretFields:
    """A finder of the secret part of a named value. It passes each secret to `remember`."""

    def __init__(self, names: SecretNames, remember: Callable[[str], None]) -> None:
        self._names = names
        self._remember = remember

    def in_value(
        self, name: str, value: str, place: ScanPosition, at_most: Secrecy = Secrecy.SECRET
    ) -> Iterator[Edit]:
        """Find the edits of a plain value, such as a header's.

        `at_most` lowers a built-in name's secrecy, where the syntax leaves doubt that it is a name.
        """
        secrecy = self._names.secrecy(name, place)
        if secrecy is not Secrecy.LISTED:
            secrecy = min(secrecy, at_most)
        if not secrecy:
            return
        name = name.lower()
        if name.endswith(("cookie", "cookie2")) and "=" in value:
            yield from self._in_cookies(name, value)
            return
        start = 0
        if ("auth" in name or "token" in name) and (scheme := _AUTH_SCHEME.compiled.match(value)):
            start = scheme.end()  # Clients need the scheme, so it stays.
            secrecy = max(secrecy, at_most)
        secret = value[start:]
        if not is_blank(secret) and _is_secret(name, secret, secrecy, place):
            # SigV4 signs each request anew, so such a signature is found nowhere else.
            if "Signature=" not in secret:
                self.learn(secret.strip('" '))
            yield Edit(start, len(value))

    def in_field(self, name: str, text: str, at: int) -> Iterator[Edit]:
        """Find the edits of a field's value, which starts at `at` in JSON or in a Python repr."""
        if text.startswith("[", at):
            strings = _ARRAY_OF_STRINGS.compiled.match(text, at)
            if strings:
                yield from self.in_arguments(text, at, strings.end())
            elif pairs := _ARRAY_OF_PAIRS.compiled.match(text, at):
                yield from self.in_pairs(text, at, pairs.end())
        elif label := self._label_of_record(name, text, at):
            for member, start in _members(text, _start_of_object(text, at)):
                is_typed_in = name == "selector" and member == "text"
                if is_typed_in or _VALUE_FIELD.compiled.fullmatch(member):
                    yield from self._in_named(label, text, start)
                elif _TEXT_FIELD.compiled.fullmatch(member) and text.startswith(('"', "'"), start):
                    yield from self.in_quotes(label, text, start, Secrecy.IF_RANDOM)
        yield from self._in_named(name, text, at)

    def in_arguments(self, text: str, start: int, end: int) -> Iterator[Edit]:
        """Find the edits of a command line that is written as a list of strings."""
        for flag in _FLAG_IN_LIST.compiled.finditer(text, start, end):
            yield from self.in_quotes(flag[2], text, flag.end())

    def in_pairs(self, text: str, start: int, end: int) -> Iterator[Edit]:
        """Find the edits of names and values that are written as pairs of strings."""
        for pair in _PAIR.compiled.finditer(text, start, end):
            name = pair[2]
            value = _peek(_STRING, text, pair.end())[1:-1]
            # Two names in a row are more often a list of columns than a name and its value.
            is_setting = (
                name != name.lower() or "-" in name or name[0] == "#" or name == "authorization"
            )
            is_name = value.isupper() or self._names.secrecy(value, "field")
            is_one_word = " " not in value or _AUTH_SCHEME.compiled.match(value)
            if (is_setting and is_one_word and not is_name) or looks_random(value):
                yield from self.in_quotes(name, text, pair.end())

    def in_quotes(
        self, name: str, text: str, at: int, at_most: Secrecy = Secrecy.SECRET
    ) -> Iterator[Edit]:
        """Find the edits of the value whose opening quote is at `at`."""
        match = _QUOTED.compiled.match(text, at)
        assert match
        inner = Unescaped.json_string(match[1] or match[2] or "")
        around = text[max(at - 60, 0) : match.end() + 60]
        if not self._is_model_token(name, around):
            edits = self.in_value(name, inner.text, "field", at_most)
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

    def _in_cookies(self, header: str, value: str) -> Iterator[Edit]:
        """Remove each cookie's value. Sites also keep ids there, which are no secret elsewhere."""
        for cookie in _COOKIE_VALUE.compiled.finditer(value):
            if cookie[2] not in ("", '""') and MARKER not in cookie[2]:
                secret = cookie[2].strip('" ')
                is_key = looks_generated(unquote(secret)) and not is_uuid(secret)
                if is_key or _SESSION_COOKIE.compiled.search(cookie[1] or ""):
                    self.learn(secret)
                yield Edit(*cookie.span(2))
            if header.startswith("set"):  # After its one cookie, Set-Cookie has only attributes.
                return

    def _label_of_record(self, name: str, text: str, at: int) -> str:
        """The secret name that this field gives to its record, as in {"name": "API_KEY", ...}."""
        is_flag = name.lower() in ("type", "sensitive")
        if is_flag and _SECRET_FLAG.compiled.search(text, max(at - 20, 0), at + 14):
            return "secret_value"
        if not _LABEL_FIELD.compiled.fullmatch(name[-40:]):
            return ""
        label = _peek(_STRING, text, at)[1:-1]
        if self._names.secrecy(label, "field"):
            return label
        if name == "name" and _SESSION_COOKIE.compiled.search(label):
            members = {member for member, _ in _members(text, _start_of_object(text, at))}
            if "domain" in members:  # A cookie, as browsers and their drivers export it.
                return "cookie"
        return ""

    def _in_named(self, name: str, text: str, at: int) -> Iterator[Edit]:
        """Find the edits of a value of any type, by its name alone."""
        secrecy = self._names.secrecy(name, "field")
        if not secrecy:
            return
        if text.startswith(('"', "'"), at):
            yield from self.in_quotes(name, text, at)
        elif secrecy is Secrecy.LISTED:
            yield from self._in_non_string(text, at)
        elif strings := _ARRAY_OF_STRINGS.compiled.match(text, at):
            for string in _STRING.compiled.finditer(text, at, strings.end()):
                if string[0].count(" ") < 2:  # Else it is a form's complaint about the field.
                    yield from self.in_quotes(name, text, string.start())
        elif text.startswith("{", at):
            is_collection = name.lower().endswith(("cookies", "keys", "passwords", "secrets"))
            for member, start in _members(text, at):
                holds_value = _INNER_FIELD.compiled.fullmatch(member)
                is_entry = is_collection and not _SCHEMA_KEYWORD.compiled.fullmatch(member)
                if not text.startswith(('"', "'"), start):
                    continue
                if holds_value or is_entry:
                    yield from self.in_quotes(name, text, start)
                elif secrecy >= Secrecy.IF_RANDOM and not _PUBLIC_FIELD.compiled.fullmatch(member):
                    yield from self.in_quotes(name, text, start, Secrecy.IF_GENERATED)
        elif text[at : at + 1].isdigit():
            # In password_min_length, only the last word says what the number is.
            telling = name if secrecy is Secrecy.SECRET else words_of(name)[-1]
            if _NUMERIC_PASSWORD.compiled.search(telling):
                yield from self._in_non_string(text, at)

    def _is_model_token(self, name: str, around: str) -> bool:
        """Whether a field named just `token` holds a piece of a model's text."""
        if name != "token" or self._names.secrecy(name, "field") is Secrecy.LISTED:
            return False
        return "logprob" in around.lower()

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
        if '",' in text or "'," in text:
            yield from self._fields.in_arguments(text, 0, len(text))
            yield from self._fields.in_pairs(text, 0, len(text))
        for mention in find_mentions(text):
            if self._names.secrecy(mention.name, "field"):
                yield from self._in_mention(mention, text)
        at = 0
        while pair := _NAME_AND_SIGN.compiled.search(text, at):
            at = pair.end()
            if pair["quote"] or self._names.secrecy(unquote(pair["name"]), "query"):
                edits = list(self._in_pair(text, pair))
                yield from edits
                at = max([at, *(edit.end for edit in edits if edit.start <= at + 1)])

    def _in_mention(self, mention: Mention, text: str) -> Iterator[Edit]:
        value = text[mention.start : mention.end]
        at_most = Secrecy.SECRET
        if mention.is_loose:
            if not looks_random(value) or is_expression(value):
                return
            if value.lower().rstrip("0123456789") == mention.name.lower().rstrip("0123456789"):
                return  # The next in a list of fields: password1, password2.
            at_most = Secrecy.IF_RANDOM
        elif not mention.is_quoted and not self._may_be_literal(value):
            at_most = Secrecy.IF_GENERATED
        yield from shifted(
            self._fields.in_value(mention.name, value, "field", at_most), mention.start
        )

    def _may_be_literal(self, word: str) -> bool:
        """Whether a word after a name and a space may be its value, and not a manual's text."""
        is_metavariable = word.rstrip("]").replace("_", "").isalpha() and word.isupper()
        is_word = len(word) < 5 or word.rstrip(".").lower() in _WORDS_OF_MANUALS
        return not (is_metavariable or is_word or is_ordinary_word(word) or is_expression(word))

    def _in_pair(self, text: str, pair: re.Match[str]) -> Iterator[Edit]:
        """Find the edits of the value that follows a name and a sign.

        Sentences and source code have such pairs too, so a looser syntax needs more evidence.
        """
        name = unquote(pair["name"])
        sign = pair["sign"]
        at = pair.end()
        before = text[pair.start() - 1 : pair.start()]
        if pair["quote"]:  # "name": value
            if before == pair["quote"]:
                yield from self._fields.in_field(name, text, at)
        elif text.startswith(('"', "'"), at) and before not in ("?", "&"):  # name="value"
            word = _peek(_BARE_VALUE, text, at + 1)
            # In input("Password: "), the quote closes a string, and code comes after it.
            is_text = text[at + 1 : at + 2] not in " ,)+" or sign == "="
            if is_text and _CLOSED_QUOTES.compiled.match(text, at):
                yield from self._fields.in_quotes(name, text, at)
            elif looks_random(word):
                yield from shifted(self._fields.in_value(name, word, "field"), at + 1)
        elif sign == "=" and (before in ("?", "&", "#") or (not before and not name.isupper())):
            yield from self._in_query(name, text, at, in_url=bool(before))  # ?name=value
        elif sign == "=" and before == ";" and name.lower() == "jsessionid":  # /a;jsessionid=value
            value = _peek(_PATH_VALUE, text, at)
            yield from shifted(self._fields.in_value(name, value, "query"), at)
        elif ":" in sign and name.lower().endswith(("authorization", "cookie")):  # Cookie: value
            value = _quoted_header_value(name, text, at)
            yield from shifted(self._fields.in_value(name, value, "header"), at)
        elif not self._names.secrecy(name, "field") or (name, sign) == ("PASS", ": "):
            return  # Test runners print "PASS: name".
        elif before == sign == ":":
            return  # One segment of an ARN, or of a key in Redis.
        elif enclosed := _ENCLOSED_VALUE.compiled.match(text, at, at + _MAX_PEEK):
            group = enclosed.lastindex or 0
            if not is_placeholder(enclosed[0]):
                edits = self._fields.in_value(name, enclosed[group], "field")
                yield from shifted(edits, enclosed.start(group))
        else:  # name: value, NAME=value, or ;name=value in a connection string
            yield from self._in_unquoted(name, text, pair)

    def _in_unquoted(self, name: str, text: str, pair: re.Match[str]) -> Iterator[Edit]:
        at = pair.end()
        word = _without_closing_marks(_peek(_UNQUOTED_VALUE, text, at))
        is_listed = self._names.secrecy(name, "field") is Secrecy.LISTED
        if is_listed and pair["sign"] == "=":
            is_value = True
        elif is_expression(word + text[at + len(word) : at + len(word) + 1].strip(" \n,;)}>\"'\\")):
            is_value = False
        else:
            is_value = looks_random(word) or self._is_setting(word, text, pair)
        if is_value:
            yield from shifted(self._fields.in_value(name, word, "field"), at)

    def _is_setting(self, word: str, text: str, pair: re.Match[str]) -> bool:
        """Whether an unquoted word is a setting's value, and no part of code or of a sentence."""
        name = pair["name"]
        head = text[max(pair.start() - 120, 0) : pair.start()]
        end = pair.end() + len(word)
        after = text[end : end + 1]
        if is_ordinary_word(word) or name.startswith(("self.", "this.")):
            return False
        if pair["sign"] == "=":
            is_argument = after in (",", ")") and _IDENTIFIER.compiled.fullmatch(word)
            return not (is_argument and (_IN_CALL.compiled.search(head) or word in name))
        if after in ('"', "'") and head.endswith(after):  # curl -H "X-Api-Key: value"
            return True
        if not _LINE_END.compiled.match(text, end):
            return False
        # In `password = new_password`, the word is a variable.
        is_compound = len(words_of(word)) > 1 or word == name
        if "=" in pair["sign"] and is_compound and self._names.secrecy(word, "field"):
            return False
        return bool(_LINE_START.compiled.search(head) or _USER_BEFORE.compiled.search(head))

    def _in_query(self, name: str, text: str, at: int, *, in_url: bool) -> Iterator[Edit]:
        if text.startswith(MARKER, at):
            return
        limit = len(text)
        if self._names.secrecy(name, "query") < Secrecy.SECRET:
            limit = at + _MAX_PEEK
        match = _QUERY_VALUE.compiled.match(text, at, limit)
        assert match
        if MARKER in match[0]:
            return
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
        regexes = (_USERINFO, _UNESCAPED_USERINFO)
        for match in (match for regex in regexes for match in regex.compiled.finditer(text)):
            user, password = match.groups()
            # Some services take the key as the user's name, with no password or a dummy.
            user_is_key = len(user) >= 16 and looks_random(user)
            user_is_alone = not password and text.endswith(("http", "https"), 0, match.start())
            secret_groups = [2]
            if user_is_key or user_is_alone:
                secret_groups = [1, 2]
            for group in secret_groups:
                if match[group] and MARKER not in match[group] and not is_placeholder(match[group]):
                    self._fields.learn(unquote(match[group]))
                    yield Edit(*match.span(group))


def _is_secret(name: str, value: str, secrecy: Secrecy, place: ScanPosition) -> bool:
    """Judge a value by the secrecy of its name, which is in lower case."""
    if secrecy is Secrecy.IF_GENERATED:
        is_id = place == "field" and is_uuid(value)
        return looks_generated(value) and not is_id
    if secrecy is Secrecy.IF_RANDOM or (name == "cookie" and place == "field"):
        return looks_random(value)
    if secrecy is Secrecy.LISTED or place == "header":
        return True
    if name in ("pwd", "oldpwd", "old_pwd") and is_path(value):
        return False
    if name == "pass" and (is_ordinary_word(value) or " " in value or len(value) < 4):
        return False
    return not is_placeholder(value)


def _without_closing_marks(word: str) -> str:
    """Drop the full stop or the bracket that belongs to the text around a word."""
    word = word.rstrip(".")
    for opening, closing in ("()", "{}", "[]"):
        if opening not in word:
            word = word.rstrip(closing)
    return word


def _start_of_object(text: str, at: int) -> int:
    """The offset of the brace that opens the object around `at`, or else `at`."""
    earliest = max(at - _RECORD_REACH, 0)
    end = at
    depth = 0
    while (start := text.rfind("{", earliest, end)) >= 0:
        depth += text.count("}", start, end) - 1
        if depth < 0:
            return start
        end = start
    return at


def _members(text: str, at: int) -> Iterator[tuple[str, int]]:
    """List the names of an object's members from `at` on, each with the offset of its value."""
    depth = 0
    if text.startswith("{", at):
        at += 1
    reach = at + 2 * _RECORD_REACH
    for token in _MEMBER_OR_BRACKET.compiled.finditer(text, at, at + _MAX_PEEK):
        if token[0] in ("[", "{"):
            depth += 1
        elif token[0] in ("]", "}"):
            depth -= 1
        elif token[2] and not depth:
            yield token[1][1:-1], token.end()
        if depth < 0 or depth > 2 or token.end() > reach:
            return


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


def _peek(regex: Regex[str], text: str, at: int) -> str:
    """The text that `regex` matches at `at`, up to `_MAX_PEEK` characters, or the empty text."""
    match = regex.compiled.match(text, at, at + _MAX_PEEK)
    return match[0] if match else ""
