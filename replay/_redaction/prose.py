"""Named credentials outside JSON: in URLs, forms, XML, logs, source code and sentences.

Whatever is removed from a prompt can change unnoticed, so a value ends as early as it may.
"""

from collections.abc import Iterator
from urllib.parse import unquote, unquote_plus

from replay._redaction.edits import MARKER, Edit, shifted
from replay._redaction.escapes import Unescaped
from replay._redaction.named import SCHEME, NamedSecrets, looks_random
from replay._redaction.names import Names, Secrecy
from replay._redaction.regexes import Regex

_PAIR = Regex(
    r"(?<![\w.%\[\]-])(?P<name>[\w.%\[\]-]++)(?P<quote>[\"']?)(?P<sign>[ \t]*+[:=](?!=)[ \t]*+)"
)
_IN_QUERY = Regex(r"[^\s&#\"<>\\]*+")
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


class Prose:
    def __init__(self, names: Names, named: NamedSecrets) -> None:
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
        found = _IN_QUERY.compiled.match(text, at, at + _PEEK if doubtful else len(text))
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
