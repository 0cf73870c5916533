"""Working inside vcrpy: a persister that keeps its cassettes in our format, and its live cassette.

A file keeps its name, even one that ends in .yaml, since JSON is YAML too. pytest-recording's
`rewrite` deletes the file by that name, and a copy under another name would go on being replayed.

vcrpy compares a live request with the stored one as text, so a redacted request would never match
again. Hence a hook on its comparison: where the stored request is from our format, the suite's own
matchers get a second try, on both requests as we would store them.

vcrpy is imported only inside functions, so that `from replay import *` works without it.
"""

import json
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import wrapt

from replay._cassette import files, formats, vcr
from replay._cassette.cassette import Cassette, in_lanes, redact_cassette
from replay._cassette.validation import FormatError
from replay._errors import ReplayError
from replay._interaction import bodies
from replay._interaction.messages import Interaction, Request, without_noise
from replay._interaction.untyped_bodies import is_json_or_form
from replay._redaction.secrets import redactor_for
from replay._settings import Settings, resolve_config

# The tag that holds what vcrpy's `get_metadata` has stored, as JSON.
_METADATA = "vcrpy metadata"
# The attribute of a loaded request that holds its file's `_storing` function.
_AS_STORED = "_replay_as_stored"


class VcrPersister:
    """A persister that has vcrpy keep its cassettes in replay's format, under their own names.

    Use it as `my_vcr.register_persister(replay.VcrPersister)`. A file in vcrpy's format is read as
    before, until vcrpy next saves it.
    """

    __module__ = "replay"

    @staticmethod
    def load_cassette(cassette_path: str | os.PathLike[str], serializer: Any) -> tuple[Any, ...]:
        """Return vcrpy's requests and responses, and its metadata if there is any."""
        from vcr.persisters.filesystem import CassetteNotFoundError, FilesystemPersister

        path = Path(os.path.expanduser(cassette_path))
        if not path.is_file():
            raise CassetteNotFoundError(f"{path} does not exist.")
        data = files.read_file(path)
        if formats.is_own_json(data):
            return _for_vcrpy(_load(data, path, ".json"), path)
        try:
            return tuple(FilesystemPersister.load_cassette(path, serializer))
        except CassetteNotFoundError:
            raise
        except Exception:
            # A serializer may raise anything, and vcrpy answers some errors by going live.
            # Our reader knows more layouts, and else says what is wrong.
            return _for_vcrpy(_load(data, path, _suffix(path, ".yaml")), path)

    @staticmethod
    def save_cassette(
        cassette_path: str | os.PathLike[str], cassette_dict: Mapping[str, Any], serializer: Any
    ) -> None:
        """Write vcrpy's requests and responses, redacted and atomically."""
        path = Path(os.path.expanduser(cassette_path))
        settings = resolve_config().settings
        pairs = zip(cassette_dict["requests"], cassette_dict["responses"], strict=True)
        suffix = ".msgpack" if _suffix(path, "") == ".msgpack" else ".json"
        try:
            cassette = _redacted(_interactions(pairs), cassette_dict.get("metadata"), settings)
            data = formats.format_of(suffix).dump(cassette)
        except FormatError as error:
            raise ReplayError(f"{path} cannot be saved: {error}") from None
        files.write_atomically(path, data)


def from_vcrpy_cassette(cassette: Any) -> Cassette:
    """Read vcrpy's cassette object. What it has neither played nor recorded becomes a spare.

    So a call that the agent no longer makes is not in the trace.
    """
    try:
        held = list(map(without_noise, _interactions(cassette.data)))
    except FormatError as error:
        raise error.to_replay_error(str(cassette.path)) from None
    loaded = cassette._loaded_count
    # A counter keeps its keys in the order in which they were first counted.
    played = [held[index] for index in cassette.play_counts.elements()]
    unplayed = [
        replace(interaction, spare=True)
        for index, interaction in enumerate(held[:loaded])
        if not cassette.play_counts[index]
    ]
    return Cassette([*played, *held[loaded:], *unplayed], origin=vcr.ORIGIN)


def _suffix(path: Path, default: str) -> str:
    file_format = formats.find_format(path)
    return file_format.suffix if file_format else default


def _load(data: bytes, path: Path, suffix: str) -> Cassette:
    try:
        return files.parse(data, suffix)
    except FormatError as error:
        raise error.to_replay_error(str(path)) from None


def _redacted(interactions: list[Interaction], metadata: Any, settings: Settings) -> Cassette:
    origin = vcr.ORIGIN
    if metadata:
        origin = replace(origin, tags={_METADATA: vcr.as_json(metadata, "metadata").decode()})
    redactor = redactor_for(settings)
    redactor.learn(interactions)  # A header that is about to be dropped may name a secret.
    quiet = [without_noise(interaction, settings.match_headers) for interaction in interactions]
    cassette = Cassette(in_lanes(quiet, settings), 1, origin, settings.output_tools)
    return redact_cassette(cassette, redactor)


def _interactions(pairs: Iterable[tuple[Any, Any]]) -> list[Interaction]:
    stored = [
        {"request": _request_fields(request), "response": response} for request, response in pairs
    ]
    return vcr.to_interactions(vcr.read_interactions({"interactions": stored}))


def _request_fields(request: Any) -> dict[str, Any]:
    from vcr.util import read_body

    return {
        "method": str(request.method),
        "uri": str(request.uri),
        "headers": dict(request.headers),
        "body": read_body(request),
    }


def _vcrpy_request(request: Request) -> Any:
    from vcr.request import Request as VcrRequest

    return VcrRequest(**vcr.export_request(request))


def _for_vcrpy(cassette: Cassette, path: Path) -> tuple[Any, ...]:
    _hook_comparison()
    as_stored = _storing(resolve_config().settings)
    requests = []
    responses = []
    for request, response in vcr.exportable(cassette):
        requests.append(_vcrpy_request(request))
        setattr(requests[-1], _AS_STORED, as_stored)
        fields = vcr.export_response(response)
        fields["body"] = {"string": response.body}
        fields["headers"].setdefault("content-length", [str(len(response.body))])
        responses.append(fields)
    if _METADATA not in cassette.origin.tags:
        return requests, responses
    try:
        return requests, responses, json.loads(cassette.origin.tags[_METADATA])
    except ValueError:
        fault = FormatError("expected JSON.", "origin", "tags", _METADATA)
        raise fault.to_replay_error(str(path)) from None


def _storing(settings: Settings) -> Callable[[Any], list[Any]]:
    """Make the function that lists the forms that one of vcrpy's requests may have in a file."""
    redactor = redactor_for(settings)

    @lru_cache(maxsize=256)
    def stored(request: Request) -> Any:
        interaction = Interaction(vcr.cleaned_request(request))
        redactor.learn([interaction])
        quiet = without_noise(interaction, settings.match_headers).request
        clean = _vcrpy_request(redactor.request(quiet))
        clean.body = clean.body or b""
        return clean

    def forms(request: Any) -> list[Any]:
        read = vcr.read_request(_request_fields(request))
        if not is_json_or_form(read):
            return [stored(read)]
        # Where aiohttp has followed a redirect, vcrpy does store the content type.
        fields = _request_fields(request)
        fields["headers"]["content-type"] = bodies.FORM
        return [stored(read), stored(vcr.read_request(fields))]

    return forms


@cache
def _hook_comparison() -> None:
    wrapt.wrap_function_wrapper("vcr.cassette", "requests_match", _requests_match)


def _requests_match(wrapped: Any, instance: Any, args: Any, kwargs: Any) -> bool:
    live, recorded, matchers = args
    as_stored = getattr(recorded, _AS_STORED, None)
    if wrapped(live, recorded, matchers):
        return True
    if as_stored is None:
        return False
    try:
        stored = as_stored(recorded)[0]
        return any(wrapped(form, stored, matchers) for form in as_stored(live))
    except FormatError:  # A body that cannot be stored is not the stored one.
        return False
