"""Where two JSON values differ."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from replay._align import align, gaps
from replay._diff import behaviour
from replay._diff.behaviour import Pair, Steps, in_full
from replay._diff.values import ABSENT, Difference, Steady, differences, steadied
from replay._interaction.json_body import to_text
from replay._text import Change, shorten
from replay._trace.steps import Step
from replay._trace.timeline import context_of, recalled

# What the model was told differently: prompt, tools, model, parameters, input and results.


Kind = Literal["prompt", "tool", "model", "parameter", "input", "result", "conversation"]


@dataclass(frozen=True, slots=True)
class Cause:
    """Equal causes in several cassettes are one edit, wherever in their prompts it stands."""

    kind: Kind
    subject: str
    removed: tuple[str, ...] = ()
    added: tuple[str, ...] = ()
    line: int | None = field(default=None, compare=False)

    @property
    def title(self) -> str:
        return f"{self.subject}, line {self.line}" if self.line else self.subject

    def shown(self, most: int) -> list[str]:
        return Change(0, self.removed, self.added).shown(most)


def in_prompts(old: Steps, new: Steps, steady: Steady) -> Iterator[Cause]:
    before, after = _conversations(old), _conversations(new)
    partners = behaviour.partners_of(before, after)
    for i in sorted(partners):
        yield from _in_conversation(before[i], after[partners[i]], steady)
    for side, paired, words in (
        (before, set(partners), "a conversation is gone"),
        (after, set(partners.values()), "a conversation is new"),
    ):
        for steps in (steps for at, steps in enumerate(side) if at not in paired):
            opening = steps[0].system or next(_inputs(steps), "")
            yield Cause("conversation", f"{words}: {shorten(opening, 60)}" if opening else words)


def in_results(pairs: Iterable[Pair], steady: Steady) -> Iterator[Cause]:
    """Where the same call got another result, the world has moved."""
    for old, new in pairs:
        before, after = old.call.result, new.call.result
        if old.key == new.key and before is not None and after is not None:
            yield from _in_text("result", f"result of {in_full(new.call)}", before, after, steady)


def changed_text(old: str, new: str, steady: Steady) -> Iterator[Change]:
    if old == new or steady.text(old) == steady.text(new):
        return
    a, b = (text.split("\n") if text else [] for text in (old, new))
    matches = align(list(map(steady.text, a)), list(map(steady.text, b)))
    for gone, came in gaps(matches, len(a), len(b)):
        if gone or came:
            yield Change(came.start + 1, tuple(a[i] for i in gone), tuple(b[j] for j in came))


def _conversations(steps: Steps) -> list[list[Step]]:
    found: dict[int, list[Step]] = {}
    for step in steps:
        found.setdefault(step.conversation, []).append(step)
    return list(found.values())


def _in_conversation(old: Steps, new: Steps, steady: Steady) -> Iterator[Cause]:
    systems, setups = None, None
    # Most steps are set up as the one before, which need not be compared again.
    for a, b in zip(old, new, strict=False):
        if systems != (systems := (a.system, b.system)):
            yield from _in_text("prompt", "system prompt", *systems, steady)
        if setups != (setups := (_setup(a), _setup(b))):
            yield from _in_setup(*(steadied(steady.fields(s), steady.text) for s in setups))
    for subject, told in (("earlier messages", _context), ("input", _inputs)):
        before, after = list(told(old)), list(told(new))
        for gone, came in gaps(align(before, after), len(before), len(after)):
            texts = "\n".join(before[i] for i in gone), "\n".join(after[j] for j in came)
            found = _in_text("input", subject, *texts, steady)
            # The lines are counted from the message, which a reader cannot tell.
            yield from (replace(cause, line=None) for cause in found)


def _context(steps: Steps) -> Iterator[str]:
    """The history that the conversation began with, such as worked examples."""
    for message in (message for step in steps for message in context_of(step)):
        yield recalled(message)


def _inputs(steps: Steps) -> Iterator[str]:
    for step in steps:
        messages = step.messages[len(context_of(step)) :]
        yield from (message.text for message in messages if message.role == "user" and message.text)


def _setup(step: Step) -> dict[str, Any]:
    prompt = step.prompt
    tools = {**prompt.hosted_tools, **prompt.tools}
    return {**prompt.parameters, "model": prompt.model, "tools": tools}


def _in_setup(old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[Cause]:
    old, new = dict(old), dict(new)
    yield from _in_tools(old.pop("tools", {}), new.pop("tools", {}))
    was, now = old.pop("model", None), new.pop("model", None)
    if was != now:
        yield Cause("model", "model", (was,) if was else (), (now,) if now else ())
    for difference in differences(old, new):
        yield from _in_value("parameter", f"parameter {difference.path}", difference)


def _in_tools(old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[Cause]:
    if [name for name in old if name in new] != [name for name in new if name in old]:
        yield Cause("tool", "the tools are offered in another order")
    for name in {**old, **new}:
        if name not in old:
            yield Cause("tool", f"tool {shorten(name)} is now offered")
        elif name not in new:
            yield Cause("tool", f"tool {shorten(name)} is no longer offered")
        else:
            for difference in differences(old[name], new[name]):
                yield from _in_value("tool", f"tool {name}, {difference.path}", difference)


def _in_value(kind: Kind, subject: str, difference: Difference) -> Iterator[Cause]:
    old, new, subject = difference.old, difference.new, shorten(subject, 160)
    if isinstance(old, str) and isinstance(new, str):
        yield from _in_text(kind, subject, old, new, Steady())
    else:
        yield Cause(kind, subject, _as_lines(old), _as_lines(new))


def _as_lines(value: Any) -> tuple[str, ...]:
    return () if value is ABSENT else (to_text(value),)


def _in_text(kind: Kind, subject: str, old: str, new: str, steady: Steady) -> Iterator[Cause]:
    has_lines = kind == "prompt" or "\n" in old or "\n" in new
    for change in changed_text(old, new, steady):
        yield Cause(kind, subject, change.removed, change.added, change.line if has_lines else None)
