"""What is wrong with a document, and where in it."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any, Self, TypeVar

from replay._errors import ReplayError, did_you_mean

T = TypeVar("T")

_KINDS: dict[type, str] = {
    dict: "an object",
    list: "a list",
    str: "a string",
    int: "a whole number",
    float: "a decimal number",
    bool: "true or false",
    bytes: "binary data",
    type(None): "null",
}


class Damage(Exception):
    """Gathers its place on the way out, so that reading a sound file never builds one.

    A cause quotes keys and ids but no values, since a value may be a secret.
    """

    def __init__(self, cause: str, *place: str | int, advice: str = "") -> None:
        self.cause, self.place, self.advice = cause, place, advice

    def within(self, *place: str | int) -> Self:
        self.place = (*place, *self.place)
        return self

    def refusal(self, name: str) -> ReplayError:
        advice = self.advice or "Mend it, restore it from version control, or record it again."
        return ReplayError(f"{name} cannot be loaded: {self}\n{advice}")

    def __str__(self) -> str:
        steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in self.place)
        where = "".join(steps).removeprefix(".").encode(errors="backslashreplace").decode()
        return f"at {where}, {self.cause}" if where else self.cause


def wrong_type(value: object, expected: str, *place: str | int) -> Damage:
    found = _KINDS.get(type(value), type(value).__name__)
    return Damage(f"expected {expected} but found {found}.", *place)


def expect(value: object, kind: type[T], *place: str | int) -> T:
    if type(value) is not kind:  # Not isinstance: true would pass for a number.
        raise wrong_type(value, _KINDS[kind], *place)
    return value


def check_keys(stored: object, known: frozenset[str]) -> None:
    if type(stored) is not dict:
        raise wrong_type(stored, "an object")
    if not known.issuperset(stored):
        key = str(next(key for key in stored if key not in known))[:80]
        hint = did_you_mean(key, known) or f" Known here: {', '.join(sorted(known))}."
        raise Damage(f"the key {key!r} is unknown.{hint}")


def field(stored: Mapping[str, Any], key: str, kind: type[T], default: Any = ...) -> T:
    """The value of a key, which is required unless it has a default."""
    value = stored.get(key, default)
    if type(value) is kind:
        return value
    if value is ...:
        raise Damage(f"the key {key!r} is missing.")
    if value is default:
        return default  # type: ignore[no-any-return]
    raise wrong_type(value, _KINDS[kind], key)


def choice(stored: Mapping[str, Any], key: str, known: Collection[str], default: Any = ...) -> Any:
    value = field(stored, key, str, default)
    if value not in known:
        options = ", ".join(map(repr, known))
        raise Damage(f"expected one of {options}.{did_you_mean(value[:80], known)}", key)
    return value


def strings(value: object, *place: str | int) -> list[str]:
    items = expect(value, list, *place)
    for index, item in enumerate(items):
        if type(item) is not str:
            raise wrong_type(item, "a string", *place, index)
    return items


def repeated_key(pairs: list[tuple[Any, Any]]) -> Damage:
    keys = [key for key, _ in pairs]
    last = {key: index for index, key in enumerate(keys)}
    key = next(key for index, key in enumerate(keys) if last[key] != index)
    return Damage(f"the key {str(key)[:80]!r} appears twice.")


def locate(document: Any) -> Iterator[Damage]:
    """A parser's hook cannot know its place, so it leaves its `Damage` where the value would be."""
    if isinstance(document, Damage):
        yield document
    elif isinstance(document, dict | list):
        for step, child in document.items() if isinstance(document, dict) else enumerate(document):
            for damage in locate(child):
                yield damage.within(step)
