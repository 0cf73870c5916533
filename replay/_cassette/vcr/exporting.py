"""Interactions as the YAML that vcrpy replays."""

from collections.abc import Iterable
from typing import Any

import yaml

from replay._cassette.headers import by_name
from replay._cassette.limits import check_size
from replay._cassette.vcr.importing import is_text
from replay._interaction import Interaction, Request, Response

_Dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)


def dumps(interactions: Iterable[Interaction]) -> bytes:
    stored, size = [], 0
    for each in interactions:
        if each.response and not (each.error or each.spare or each.request.method == "CALL"):
            request = _request(each.request)
            # vcrpy's format shares nothing, so a small cassette of ours can be a huge one there.
            check_size(size := size + len(request["body"] or "") + len(each.response.body))
            stored.append({"request": request, "response": _response(each.response)})
    # In ASCII, because vcrpy opens the file in the locale's encoding.
    text = yaml.dump({"interactions": stored, "version": 1}, Dumper=_Dumper, width=100)
    return text.encode("ascii")


def _request(request: Request) -> dict[str, Any]:
    return {
        "method": request.method,
        # An undecodable byte in a URL is held as half a surrogate pair, which YAML lacks.
        "uri": request.url.encode(errors="backslashreplace").decode(),
        "headers": by_name(request.headers),
        "body": _body(request.body) or None,
    }


def _response(response: Response) -> dict[str, Any]:
    return {
        "status": {"code": response.status, "message": response.phrase},
        "headers": by_name(response.headers),
        "body": {"string": _body(response.body)},
    }


def _body(body: bytes) -> str | bytes:
    return body.decode() if is_text(body) else body
