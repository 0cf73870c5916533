"""cassetter's TOML: vcrpy's layout, with each body as a `body_type` and a `body_content`."""

import json
import tomllib
from collections.abc import Iterator
from typing import Any

from replay._cassette import vcr
from replay._cassette.bodies import by_name
from replay._cassette.cassette import Cassette
from replay._cassette.encodings import decode_text
from replay._cassette.validation import FormatError
from replay._interaction.messages import Request, Response


def loads(data: bytes) -> Any:
    """Parse a TOML document, or raise `FormatError`."""
    try:
        return tomllib.loads(decode_text(data))
    except UnicodeDecodeError as error:
        raise FormatError(f"at byte {error.start}, it is not valid UTF-8.") from None
    except ValueError as error:
        raise FormatError(f"it is not valid TOML: {error}.") from None
    except RecursionError:
        raise FormatError("its values are nested too deeply.") from None


def dumps(cassette: Cassette) -> bytes:
    """Write the TOML that cassetter replays, which holds what vcrpy's format does."""
    lines = []
    for request, response in vcr.exportable(cassette):
        url = vcr.export_request(request)["uri"]
        lines += ["", "[[interactions]]", 'recorded_at = ""']
        lines += _table("request", request, method=request.method, uri=url)
        lines += _table("response", response, status=response.status)
    return "\n".join(["version = 1", *(lines or ["interactions = []"]), ""]).encode()


def _table(name: str, message: Request | Response, **fields: str | int) -> Iterator[str]:
    if not message.body:
        fields |= {"body_type": "none"}
    elif vcr.is_text(message.body):
        fields |= {"body_type": "text", "body_content": message.body.decode()}
    else:
        fields |= {"body_type": "binary", "body_content": message.body.hex()}
    yield f"\n[interactions.{name}]"
    yield from (f"{key} = {_value(value)}" for key, value in fields.items())
    yield f"\n[interactions.{name}.headers]"
    yield from (f"{_value(key)} = {_value(each)}" for key, each in by_name(message.headers).items())


def _value(value: Any) -> str:
    """JSON's strings, numbers and lists are TOML's too, but for the delete character."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
