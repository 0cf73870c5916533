"""What vcrpy's filters leave where a credential was.

Our marker matches any value in its position, and a dummy only itself. So a dummy becomes the
marker, but only under a credential's name: the word "redacted" in a prompt must still match itself.
"""

import re
from urllib.parse import unquote_plus

from replay._interaction import Headers, Request, forms
from replay._redaction import MARKER

_WORDS = "redacted|filtered|scrubbed|censored|masked|sanitized|obscured|removed|hidden|dummy"
_DUMMY = re.compile(
    rf"""
    (?:(?:bearer|basic|token)\ )?
    (?: [*<\[_]* (?:{_WORDS}) [*>\]_]* | x{{3,}} | \*{{3,}} | [a-z-]{{1,40}}-xxx )
    """,
    re.IGNORECASE | re.VERBOSE,
)
# Too ordinary to be taken for a dummy anywhere else.
_DUMMY_CREDENTIAL = re.compile(
    r"""
    (?:(?:bearer|basic|token)\ )?
    (?: (?:dummy|fake|test|mock|placeholder|secret|redacted) (?:[_-][a-z0-9]+){0,6} | <[\w -]+> )
    """,
    re.IGNORECASE | re.VERBOSE,
)
_CREDENTIAL = re.compile(
    r"""
    .* (?: (?:api|access|secret|subscription|private) [_-]? key (?:[_-]?id)?
         | (?:access|refresh|auth|api|session|security|bearer) [_-]? token
         | secret | password | passwd | authorization | credentials? | signature | assertion )
    | id[_-]?token | (?:x-)?token | cookie
    """,
    re.IGNORECASE | re.VERBOSE,
)
# In a JSON body these are ordinary names.
_IN_A_QUERY = ("key", "sig", "appid", "auth")

_FIELD = re.compile(r"(?<![^?&])([^?&=#]{1,60})=([^&#]{1,80})(?![^&#])")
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
    return tuple(
        (name, MARKER if _stands_for_a_credential(name, value) else value)
        for name, value in headers
        if value == MARKER or not is_dummy(value) or _CREDENTIAL.fullmatch(name)
    )


def _stands_for_a_credential(name: str, value: str) -> bool:
    return bool(_CREDENTIAL.fullmatch(name)) and (
        is_dummy(value) or bool(_DUMMY_CREDENTIAL.fullmatch(value))
    )


def _marked_field(found: re.Match[str]) -> str:
    name = "api_key" if found[1].lower() in _IN_A_QUERY else unquote_plus(found[1])
    hit = _stands_for_a_credential(name, unquote_plus(found[2]))
    return f"{found[1]}={MARKER}" if hit else found[0]


def _marked_member(found: re.Match[bytes]) -> bytes:
    hit = _stands_for_a_credential(found[2].decode(), found[3].decode("latin-1"))
    return found[1] + MARKER.encode() if hit else found[0]
