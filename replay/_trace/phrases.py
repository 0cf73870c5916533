"""A trace in plain words, for assertion messages and for a cassette's summary."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import zip_longest
from typing import Any

from replay._interaction import urls
from replay._interaction.jsonbody import to_text
from replay._trace.reading import Entry, FailedStep, Step, WorldRequest

Hide = Callable[[str], str]

# Recorded text must not steer a terminal, or reorder the line around it.
_UNPRINTABLE = [*range(0x20), *range(0x7F, 0xA0), *range(0xD800, 0xE000), 0x2028, 0x2029]
_BIDI = [*range(0x202A, 0x202F), *range(0x2066, 0x206A)]
_ESCAPES = {code: ascii(chr(code))[1:-1] for code in _UNPRINTABLE + _BIDI}


def printable(text: str) -> str:
    """One line, with control characters spelled out."""
    return text if text.isprintable() else text.translate(_ESCAPES)


def shorten(text: str, width: int = 120) -> str:
    return printable(text if len(text) <= width else text[: width - 3] + "...")


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


class Phrases:
    """Secrets are hidden before text is shortened, since half a secret is not recognised."""

    def __init__(self, hide: Hide = str) -> None:
        self._hide = hide

    def text(self, text: str, width: int = 120) -> str:
        return shorten(self._hide(text), width)

    def call(self, name: str, args: Any = None, width: int = 160) -> str:
        if args is None:
            return self.text(name)
        if isinstance(args, Mapping):
            inside = ", ".join(self._argument(str(key), value) for key, value in args.items())
        elif isinstance(args, str):
            inside = f"not JSON: {self._hide(args)}"
        else:
            inside = self._hide(to_text(args))
        return f"{self.text(name)}({shorten(inside, width)})"

    def _argument(self, name: str, value: Any) -> str:
        if not isinstance(value, str | int | float | list | dict | None):
            return self._hide(f"{name}={value!r}")  # A matcher, such as pytest.approx.
        key, _, hidden = self._hide(to_text({name: value}))[1:-1].partition(": ")
        return f"{key[1:-1]}={hidden}"

    def request(self, request: WorldRequest) -> str:
        error = request.interaction.error
        outcome = request.status or (error.kind if error else "no response")
        url = urls.without_loopback_port(request.url)
        return f"{self.text(request.method)} {self.text(url, 160)} -> {outcome}"

    def outline(self, entries: Sequence[Entry], *, results: bool = True) -> list[str]:
        """A line for each thing that happened, labelled if there are several conversations."""
        steps = [entry for entry in entries if isinstance(entry, Step)]
        several = len({step.conversation for step in steps}) > 1
        lines, current = [], None
        for entry in entries:
            if isinstance(entry, WorldRequest):
                lines.append(f"  {self.request(entry)}")
            elif isinstance(entry, FailedStep):
                lines.append(f"model error: {self.text(entry.cause)}")
            else:
                if several and entry.conversation != current:
                    current = entry.conversation
                    lines.append(f"[{self.conversation(entry)}]")
                lines += self._step(entry, results)
        return lines

    def conversation(self, step: Step) -> str:
        label = f"conversation {step.conversation}"
        return f"{label}: {self.text(step.system, 50)}" if step.system else label

    def _step(self, step: Step, results: bool) -> Iterator[str]:
        if question := last_input(step):
            yield f"user: {self.text(question)}"
        if step.reply.text:
            yield f"{'says' if step.calls else 'answer'}: {self.text(step.reply.text)}"
        for call in step.hosted_calls:
            yield f"hosted call: {self.call(call.name, call.args)}"
        for call in step.calls:
            line = f"{'parallel call' if len(step.calls) > 1 else 'call'}: "
            line += self.call(call.name, call.args)
            if results:
                line += " -> " + ("no result" if call.result is None else self.text(call.result))
            yield line
        for output in step.outputs:
            yield f"output: {self.text(to_text(output))}"
        if step.reply.error:
            yield f"model error: {self.text(step.reply.error)}"


def last_input(step: Step) -> str | None:
    """What the user said to bring this step about, unless a tool's result did."""
    for message in reversed(step.messages):
        if not message.is_input:
            return None
        if message.text:
            return message.text
    return None


def side_by_side(expected: Sequence[str], actual: Sequence[str], rows: Sequence[str]) -> list[str]:
    """Two columns under their headings, with a remark after each row."""
    table = [("expected", "actual", ""), *zip_longest(expected, actual, rows, fillvalue="")]
    left, right = (max(len(row[column]) for row in table) for column in (0, 1))
    return [f"{a:<{left}}   {b:<{right}}   {remark}".rstrip() for a, b, remark in table]
