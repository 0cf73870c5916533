"""Large attachments in a miss's message, where a size and a checksum stand for each.

Nobody can read an image as text, and searching one for secrets takes seconds. What is not shown
need not be searched.
"""

import zlib
from dataclasses import replace
from operator import is_
from typing import Any

from replay._interaction import bodies
from replay._interaction.json_body import Json
from replay._interaction.messages import Request
from replay._matching.json_diff import Difference
from replay._regex import Regex

# No secret is this long, so a checksum gives none away.
_LARGE = 50_000
# Base64 in both its alphabets.
_DIGIT = "[A-Za-z0-9+/_-]"
_BASE64 = Regex(f"(?<!{_DIGIT}){_DIGIT}{{{_LARGE},}}+=*+")
_CHECKSUM = ", checksum "


def with_short_attachments(request: Request) -> Request:
    """Return `request` with a summary in place of each large piece of base64 or binary data."""
    content = request.content
    if isinstance(content, Json):
        value = _shortened(content.value)
        if value is content.value:
            return request
        return replace(request, content=Json(value, content.style))
    if len(content) < _LARGE:
        return request
    parts = [part.content for part in bodies.read_multipart(request) or ()]
    for data in parts or [content]:
        if len(data) >= _LARGE and b"\0" in data and request.charset == "utf-8":
            content = content.replace(data, _summary(data, "binary data").encode())
    content = _shortened(content.decode("latin-1")).encode("latin-1")
    if content == request.content:
        return request
    return replace(request, content=content)


def is_summarized(difference: Difference) -> bool:
    """Whether a summary is in one of two texts that differ."""
    texts = (text for text in (difference.old, difference.new) if isinstance(text, str))
    return any(_CHECKSUM in text for text in texts)


def _shortened(value: Any) -> Any:
    """Return a JSON value with its base64 summarized. What has none stays the same object."""
    if isinstance(value, str) and len(value) >= _LARGE:
        return _BASE64.compiled.sub(lambda found: _summary(found[0].encode(), "base64"), value)
    if isinstance(value, list):
        items = list(map(_shortened, value))
        if not all(map(is_, items, value)):
            return items
    if isinstance(value, dict):
        items = list(map(_shortened, value.values()))
        if not all(map(is_, items, value.values())):
            return dict(zip(value, items, strict=True))
    return value


def _summary(data: bytes, kind: str) -> str:
    # In lower case the checksum would be taken for an id that the user may want to ignore.
    return f"<{len(data):,} bytes of {kind}{_CHECKSUM}{zlib.crc32(data):08X}>"
