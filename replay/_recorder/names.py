"""A capture's file name, which tells its time and its conversation without the file being read.

    20260131T093000.123456Z-5f0c1e7a9b3d4c62-9e107d9d.msgpack
    when it began, in UTC   the id's mark    random

The id is the user's text, so only a hash of it is used. If the id had to be redacted the hash is
keyed, or it would confirm a guess, and the capture holds the redacted id followed by `~` and the
mark: two ids may be redacted alike.
"""

import hashlib
import hmac
import os
import re
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import NamedTuple

SUFFIX = ".msgpack"

_NAME = re.compile(r"(?:^|[/\\])(\d{8}T\d{6}\.\d{6}Z)-([0-9a-f]{16})-[0-9a-f]{8}\.msgpack$")
_MARKED = re.compile(r"~([0-9a-f]{16})$")


class Name(NamedTuple):
    stamp: str
    mark: str


def stamp(moment: datetime) -> str:
    """Stamps sort as their times do."""
    moment = moment.astimezone(UTC)
    return f"{moment.year:04}{moment:%m%dT%H%M%S.%f}Z"


def write(moment: datetime, mark: str) -> str:
    return f"{stamp(moment)}-{mark}-{os.urandom(4).hex()}{SUFFIX}"


def read(path: str) -> Name | None:
    """`None` for a file that has been renamed."""
    found = _NAME.search(path)
    return Name(found[1], found[2]) if found else None


def digest(id: str, key: bytes = b"", purpose: bytes = b"name") -> bytes:
    return hmac.digest(key, purpose + b":" + id.encode("utf-8", "surrogatepass"), hashlib.sha256)


def mark(id: str, key: bytes = b"") -> str:
    return digest(id, key)[:8].hex()


def marks(id: str, keys: Iterable[bytes] = ()) -> set[str]:
    """Those that a capture may have, given its id as the service knew it or as it is stored."""
    return {mark(id), *(mark(id, key) for key in keys), *_MARKED.findall(id)}
