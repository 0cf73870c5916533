"""Responses, uploads and errors of `http.client`, on which urllib and urllib3 both stand.

Both read a body from the response's `fp`, framing and all. So a live body is watched there, and a
replayed one is put there, where the client's own parser reads it and raises its own errors.
"""

from replay._adapters.http_client.errors import to_error, to_failure
from replay._adapters.http_client.replaying import replayed
from replay._adapters.http_client.sending import Upload, check_head, translate_headers
from replay._adapters.http_client.watching import watch

__all__ = [
    "Upload",
    "check_head",
    "replayed",
    "to_error",
    "to_failure",
    "translate_headers",
    "watch",
]
