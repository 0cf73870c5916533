"""A document as MessagePack."""

import re
from typing import Any

import msgpack

from replay._cassette.damage import Damage, locate, repeated_key
from replay._cassette.limits import nested_too_deeply

# JSON's integers have no bound, so those past 64 bits are decimal digits in this extension type.
_BIG_INTEGER = 1
# JSON's strings may hold half a surrogate pair.
_ERRORS = "surrogatepass"


def dumps(document: dict[str, Any]) -> bytes:
    data: bytes = msgpack.packb(document, default=_write_extension, unicode_errors=_ERRORS)
    return data


def _write_extension(value: object) -> Any:
    if not isinstance(value, int):
        raise TypeError(f"JSON has no {type(value).__name__}")
    return msgpack.ExtType(_BIG_INTEGER, b"%d" % value)


def loads(data: bytes) -> Any:
    faults: list[Damage] = []

    def fault(damage: Damage) -> Damage:
        faults.append(damage)
        return damage

    def read_map(pairs: Any) -> Any:
        pairs = list(pairs)  # Without its C extension, msgpack passes a generator.
        value = dict(pairs)
        return value if len(value) == len(pairs) else fault(repeated_key(pairs))

    def read_extension(code: int, digits: bytes) -> Any:
        if code == _BIG_INTEGER and re.fullmatch(rb"-?\d{1,4300}", digits):
            return int(digits)
        return fault(Damage(f"there is an unknown extension value of type {code}."))

    try:
        # Room for a list is set aside by the length that it claims, so check the claims first.
        _unpacker(data).skip()
        document = msgpack.unpackb(
            data, object_pairs_hook=read_map, ext_hook=read_extension, unicode_errors=_ERRORS
        )
        if faults:
            raise next(locate(document))
    except (msgpack.StackError, RecursionError):
        raise nested_too_deeply() from None
    except (ValueError, OverflowError, msgpack.UnpackException):
        raise _syntax_error(data) from None
    return document


def _unpacker(data: bytes) -> Any:
    unpacker = msgpack.Unpacker(max_buffer_size=len(data), unicode_errors=_ERRORS)
    unpacker.feed(data)
    return unpacker


def _syntax_error(data: bytes) -> Damage:
    """Reads again with the streaming parser, which can tell how far it came."""
    if re.search(rb"(?m)^<{7} ", data[:4096]) and b"\n>>>>>>> " in data:
        return Damage("it has an unresolved merge conflict.")
    if data.lstrip(b"\xef\xbb\xbf \r\n").startswith(b"{"):
        return Damage("it holds JSON, not MessagePack.", advice="Rename it to end in .json.")
    for read in (msgpack.Unpacker.skip, msgpack.Unpacker.unpack):
        unpacker = _unpacker(data)
        try:
            read(unpacker)
        except msgpack.OutOfData:
            return Damage(f"it is cut short at byte {len(data)}.")
        except (ValueError, OverflowError, msgpack.UnpackException):
            break
    return Damage(f"it is not valid MessagePack near byte {unpacker.tell()}.")
