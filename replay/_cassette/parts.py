"""The parts of a model request as text: each top-level value, or item of a top-level list."""

from collections.abc import Callable
from typing import Any

Texts = dict[str, str | list[str]]


class PartTexts:
    """Writes each part of a shared history once. Equal texts are one object."""

    def __init__(self, write: Callable[[Any], str]) -> None:
        self._write = write
        self._by_identity: dict[int, str] = {}
        self._interned: dict[str, str] = {}
        self._alive: list[Any] = []  # An id means one object only while that object lives.

    def of(self, body: dict[str, Any]) -> Texts:
        return {
            name: self._texts(value) if isinstance(value, list) else self._texts([value])[0]
            for name, value in body.items()
        }

    def _texts(self, values: list[Any]) -> list[str]:
        texts: list[Any] = list(map(self._by_identity.get, map(id, values)))
        if not all(texts):
            for at in [at for at, text in enumerate(texts) if text is None]:
                text = self._write(values[at])
                texts[at] = self._interned.setdefault(text, text)
                self._by_identity[id(values[at])] = texts[at]
                self._alive.append(values[at])
        return texts
