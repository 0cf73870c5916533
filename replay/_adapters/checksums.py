"""AWS sends a checksum of the body in a header, and botocore rejects a body that differs.

A replayed body does differ once it has been redacted, decompressed or edited by hand.
"""

import hashlib
import zlib
from base64 import b64encode
from collections.abc import Callable

from replay._adapters.contract import Answer, is_bodiless
from replay._interaction import Headers

_S3 = "x-amz-checksum-"
_SUMS: dict[str, Callable[[bytes], str]] = {
    "x-amz-crc32": lambda body: str(zlib.crc32(body)),  # DynamoDB's.
    f"{_S3}crc32": lambda body: b64encode(zlib.crc32(body).to_bytes(4)).decode(),
    f"{_S3}sha1": lambda body: b64encode(hashlib.sha1(body).digest()).decode(),
    f"{_S3}sha256": lambda body: b64encode(hashlib.sha256(body).digest()).decode(),
}


def mended(method: str, answer: Answer) -> Headers:
    """The answer's headers, with each checksum of its body worked out again."""
    response, headers = answer.response, answer.headers(method)
    assert response
    if answer.error or response.abandoned or is_bodiless(method, response.status):
        return headers
    return tuple(
        (name, _SUMS[name](response.body) if _is_of_body(method, name, value) else value)
        for name, value in headers
    )


def _is_of_body(method: str, name: str, value: str) -> bool:
    if name.startswith(_S3):  # The answer to an upload has the upload's; a "-" means of parts.
        return name in _SUMS and method == "GET" and "-" not in value
    return name in _SUMS
