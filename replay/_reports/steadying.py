"""Leaves out of a diff what a match leaves out: what is ignored, aliased or volatile."""

import re
from collections.abc import Iterable, Mapping
from decimal import Decimal
from functools import partial
from typing import Any

from replay._interaction import Interaction, Request, urls
from replay._playback import jsonpath, volatile
from replay._playback.matching import IGNORED, without_ignored
from replay._playback.reads import CALL, Reads, operation
from replay._playback.settings import Settings
from replay._playback.shapes import Shaper
from replay._trace.diff import Sent, Steady
from replay._trace.diff.values import steadied
from replay._trace.phrases import shorten
from replay._trace.reading import WorldRequest

_IGNORED = "<ignored>"


class Steadying:
    def __init__(self, settings: Settings) -> None:
        self._shaper = Shaper(settings)
        self._reads = Reads(settings.reads, self._shaper.hosts)

    def for_model(self, interactions: Iterable[Interaction]) -> Steady:
        heads = {(i.request.method, i.request.url) for i in interactions if i.lane == "model"}
        shapes = [self._shaper.shape(Request(*head)) for head in sorted(heads)]
        regexes = tuple(dict.fromkeys(regex for shape in shapes for regex in shape.ignore_text))
        paths = frozenset(path for shape in shapes for path in shape.ignore)

        def fields(given: Mapping[str, Any]) -> Mapping[str, Any]:
            return _pruned(volatile.without_volatile_fields(given, "model"), paths) or {}

        return Steady(partial(_text, regexes=regexes), fields)

    def sent(self, world: WorldRequest) -> Sent:
        request = world.interaction.request
        shape, named = self._shaper.shape(request), operation(request.fields) or ""
        text = partial(_text, regexes=shape.ignore_text)
        body = _pruned(shape.body, shape.ignore)
        if isinstance(body, dict):
            body = {
                name: value
                for name, value in body.items()
                if not (isinstance(value, str) and volatile.is_generated(request, name, value))
            }
        query = _pruned(shape.query, shape.ignore)
        content = {"query": query or {}, "header": shape.headers, "body": body}
        url = urls.without_loopback_port(request.url)
        is_call = request.method == CALL
        label = f"{url.removeprefix(urls.FUNCTION)}()" if is_call else f"{request.method} {url}"
        return Sent(
            request=world,
            is_write=not self._reads.includes(request),
            label=shorten(label + (f" ({named})" if named else ""), 160),
            target=(request.method, shape.origin, text(shape.path), named),
            content=steadied(content, text),
        )


def _text(text: str, regexes: tuple[re.Pattern[str], ...]) -> str:
    text = without_ignored(text, regexes).replace(IGNORED, _IGNORED)
    return urls.LOOPBACK_PORT.sub(r"\1", text)


def _pruned(value: Any, paths: jsonpath.Paths) -> Any:
    if () in paths:
        return None
    if isinstance(value, dict):
        fields = ((name, jsonpath.follow(paths, name)) for name in value)
        return {name: _pruned(value[name], below) for name, below in fields if () not in below}
    if isinstance(value, list):
        items = ((item, jsonpath.follow(paths, at, len(value))) for at, item in enumerate(value))
        return [_pruned(item, below) for item, below in items if () not in below]
    return str(value) if isinstance(value, Decimal) else value
