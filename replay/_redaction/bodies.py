"""Finds the text in each kind of body, and puts it back as it was encoded."""

import binascii
import codecs
from dataclasses import replace

from replay._interaction import Request, Response, events, forms, frames
from replay._redaction import deltas
from replay._redaction.edits import apply
from replay._redaction.regexes import Regex
from replay._redaction.scan import Rules, scan

_MAX_MULTIPART_DEPTH = 4
_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
_SSE_DATA = Regex(r"((?:^\ufeff?|[\r\n])data: ?)([^\r\n]*+)")
_WRAPPED = Regex(r'(\{\s*"bytes":\s*")([A-Za-z0-9+/]++={0,2})(".*)')
_CONTENT_TYPE = Regex(r"(?im)^content-type:[ \t]*([^\r\n]*)")


def rewrite(message: Request | Response, body: bytes, rules: Rules, depth: int = 0) -> bytes:
    """The very same object if there is nothing to change."""
    if not body:
        return body
    media_type = message.media_type
    if media_type == frames.MEDIA_TYPE:
        edited = _frames(body, rules)
    elif depth < _MAX_MULTIPART_DEPTH and (parts := forms.read_multipart(message)):
        edited = _multipart(body, parts, rules, depth)
    else:
        edited = _encoded(body, message.charset, media_type, rules)
    return body if edited == body else edited


def _encoded(body: bytes, charset: str, media_type: str, rules: Rules) -> bytes:
    text, codec = _decode(body, charset)
    if "\0" in text:
        edited = apply(text, rules.in_binary(text))
    elif media_type == events.SSE or text.startswith(("data:", "event:")):
        edited = _sse(text, rules)
    elif media_type in events.JSON_LINES:
        edited = "\n".join(deltas.rewrite(text.split("\n"), rules))
    elif _holds_fragments(text):
        [edited] = deltas.rewrite([text], rules)
    else:
        edited = apply(text, scan(text, rules))
    return body if edited is text else edited.encode(codec, "surrogateescape")


def _holds_fragments(text: str) -> bool:
    """Log probabilities list a reply token by token; Gemini streams a JSON array if not asked."""
    return '"logprob"' in text or (text.startswith("[") and '"candidates"' in text)


def _decode(body: bytes, charset: str) -> tuple[str, str]:
    """The text, and a codec that gives exactly these bytes again."""
    if charset != "utf-8" or body[0] in b"\xff\xfe\0":
        marked = [codec for mark, codec in _BOMS if body.startswith(mark)]
        if charset in ("utf-16", "utf-32"):
            charset += "-be" if body[0] == 0 else "-le"
        for codec in (*marked, charset):
            try:
                if (text := body.decode(codec)).encode(codec) == body:
                    return text, codec
            except (LookupError, ValueError):
                continue
    return _text(body), "utf-8"


def _sse(text: str, rules: Rules) -> str:
    pieces = _SSE_DATA.compiled.split(text)
    between = {piece: apply(piece, scan(piece, rules)) for piece in dict.fromkeys(pieces[::3])}
    pieces[::3] = [between[piece] for piece in pieces[::3]]
    pieces[2::3] = deltas.rewrite(pieces[2::3], rules)
    return "".join(pieces)


def _multipart(body: bytes, parts: list[forms.Part], rules: Rules, depth: int) -> bytes:
    pieces: list[bytes] = []
    at = 0
    for part in parts:
        whole = part.head + b"\r\n\r\n" + part.content
        start = body.index(whole, at)
        head = _text(part.head)
        pieces += body[at:start], _bytes(apply(head, scan(head, rules))), b"\r\n\r\n"
        pieces.append(_part(part, head, rules, depth))
        at = start + len(whole)
    return b"".join(pieces) + body[at:]


def _part(part: forms.Part, head: str, rules: Rules, depth: int) -> bytes:
    content = _text(part.content)
    if edits := list(rules.in_named(part.name, content, "query")):
        return _bytes(apply(content, edits))
    declared = _CONTENT_TYPE.compiled.search(head)
    inner = Response(200, (("content-type", declared[1]),) if declared else (), part.content)
    return rewrite(inner, part.content, rules, depth + 1)


def _frames(body: bytes, rules: Rules) -> bytes:
    pieces = frames.split(body)
    read = [frames.read(piece) for piece in pieces]
    payloads = [_text(f.payload if f else piece) for f, piece in zip(read, pieces, strict=True)]
    inner = [_unwrap(payload) for payload in payloads]
    for number, edited in enumerate(deltas.rewrite(inner, rules)):
        payload = _bytes(_wrap(payloads[number], inner[number], edited))
        if frame := read[number]:
            payload = bytes(replace(frame, head=_frame_head(frame, rules), payload=payload))
        pieces[number] = payload
    return b"".join(pieces)


def _frame_head(frame: frames.Frame, rules: Rules) -> bytes:
    head = frame.head
    for value in frame.headers.values():
        if (edited := apply(value, scan(value, rules))) is not value:
            old, new = _bytes(value), _bytes(edited)[:0xFFFF]
            head = head.replace(len(old).to_bytes(4)[2:] + old, len(new).to_bytes(2) + new)
    return head


def _unwrap(payload: str) -> str:
    """Bedrock's InvokeModel sends each of the model's own events in base64, under `bytes`."""
    found = _WRAPPED.compiled.fullmatch(payload)
    return _text(binascii.a2b_base64(found[2])) if found and len(found[2]) % 4 == 0 else payload


def _wrap(payload: str, inner: str, edited: str) -> str:
    if edited == inner:
        return payload
    if inner is payload or not (found := _WRAPPED.compiled.fullmatch(payload)):
        return edited
    return found[1] + binascii.b2a_base64(_bytes(edited), newline=False).decode() + found[3]


def _text(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")


def _bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")
