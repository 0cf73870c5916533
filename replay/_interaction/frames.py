"""AWS's binary event stream.

total length (4) | headers' length (4) | CRC of those (4) | headers | payload | CRC of all (4)
"""

import struct
import zlib
from dataclasses import dataclass

MEDIA_TYPE = "application/vnd.amazon.eventstream"

_PRELUDE = struct.Struct(">III")
_OVERHEAD = _PRELUDE.size + 4
_FIXED_SIZES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}
_STRING = 7


@dataclass(frozen=True, slots=True)
class Frame:
    head: bytes
    payload: bytes

    @property
    def headers(self) -> dict[str, str]:
        """Those that hold strings, such as `:event-type`."""
        head, at, found = self.head, 0, {}
        while at < len(head) and (kind_at := at + 1 + head[at]) < len(head):
            name, kind, at = head[at + 1 : kind_at], head[kind_at], kind_at + 1
            if kind in _FIXED_SIZES:
                at += _FIXED_SIZES[kind]
                continue
            end = at + 2 + int.from_bytes(head[at : at + 2])
            if kind == _STRING:
                found[name.decode(errors="replace")] = head[at + 2 : end].decode(errors="replace")
            at = end
        return found

    def __bytes__(self) -> bytes:
        lengths = struct.pack(">II", _OVERHEAD + len(self.head) + len(self.payload), len(self.head))
        message = lengths + zlib.crc32(lengths).to_bytes(4) + self.head + self.payload
        return message + zlib.crc32(message).to_bytes(4)


def split(body: bytes) -> list[bytes]:
    """Frame by frame; whatever is not a whole frame comes last, in one piece."""
    pieces, at = [], 0
    while _OVERHEAD <= (size := int.from_bytes(body[at : at + 4])) <= len(body) - at:
        pieces.append(body[at : at + size])
        at += size
    return pieces + ([body[at:]] if at < len(body) else [])


def read(piece: bytes) -> Frame | None:
    """The frame, or `None` if its lengths or checksums are wrong."""
    if len(piece) < _OVERHEAD:
        return None
    head_end = _PRELUDE.size + _PRELUDE.unpack_from(piece)[1]
    frame = Frame(piece[_PRELUDE.size : head_end], piece[head_end:-4])
    return frame if bytes(frame) == piece else None
