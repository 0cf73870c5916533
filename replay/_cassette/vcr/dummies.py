"""What vcrpy's filters leave where a credential was.

Our marker matches any value in its position, and a dummy only itself. So a dummy becomes the
marker, but only under a credential's name: the word "redacted" in a prompt must still match itself.
"""

import re
from urllib.parse import unquote_plus

from replay._interaction import Headers, Request, forms
from replay._redaction import MARKER
from replay._redaction.names import Names, Secrecy
from replay._redaction.scan import Place

_DUMMY = re.compile(
    r"""
    (?:(?:bearer|basic|token)\ )?
    (?: [*<\[_]* (?:redacted|filtered|scrubbed|censored|masked|sanitized|dummy) [*>\]_]*
      | x{4,} | \*{3,} | [a-z-]{1,40}-xxx )
    """,
    re.IGNORECASE | re.VERBOSE,
)
# Such as fake_api_key or <TOKEN>: too ordinary to be taken for a dummy under any other name.
_DUMMY_CREDENTIAL = re.compile(
    r"""
    (?:(?:bearer|basic|token)\ )?
    (?: (?:dummy|fake|test|mock|<) [\w -]{0,40} (?:key|token|secret|password) >? | xxx )
    """,
    re.IGNORECASE | re.VERBOSE,
)
_NAMES = Names(())

_FIELD = re.compile(r"(?<![^&])([^&=#]{1,60})=([^&#]{1,80})(?![^&#])")
_MEMBER = re.compile(rb'("([\w-]{1,60})"\s{0,8}:\s{0,8}")([^"\\]{1,80})(?=")')


def is_dummy(value: str) -> bool:
    return bool(_DUMMY.fullmatch(value))


def marked(request: Request) -> Request:
    """With the marker for each dummy in its query, form or JSON."""
    start, mark, query = request.url.partition("?")
    body = request.body
    if body.lstrip()[:1] in (b"{", b"["):
        body = _MEMBER.sub(_marked_member, body)
    elif request.media_type in (forms.FORM, ""):
        body = _FIELD.sub(_marked_field, body.decode("latin-1")).encode("latin-1")
    url = start + mark + _FIELD.sub(_marked_field, query)
    return Request(request.method, url, request.headers, body)


def marked_headers(headers: Headers) -> Headers:
    """Some projects blank every header. A client would choke on such a content type, so it goes."""
    marked = (
        (name, MARKER if _stands_for_a_credential(name, value, "header") else value)
        for name, value in headers
    )
    return tuple((name, value) for name, value in marked if value == MARKER or not is_dummy(value))


def _stands_for_a_credential(name: str, value: str, place: Place) -> bool:
    dummy = is_dummy(value) or bool(_DUMMY_CREDENTIAL.fullmatch(value))
    return dummy and _NAMES.secrecy(name, place) is not Secrecy.NONE


def _marked_field(found: re.Match[str]) -> str:
    hit = _stands_for_a_credential(unquote_plus(found[1]), unquote_plus(found[2]), "query")
    return f"{found[1]}={MARKER}" if hit else found[0]


def _marked_member(found: re.Match[bytes]) -> bytes:
    hit = _stands_for_a_credential(found[2].decode(), found[3].decode("latin-1"), "field")
    return found[1] + MARKER.encode() if hit else found[0]
