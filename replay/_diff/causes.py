"""What the model was sent differently: prompt, tools, model, parameters, input and results."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from replay._align import align, gaps
from replay._diff import behaviour
from replay._diff.behaviour import Pair, Steps, in_full
from replay._diff.fresh_ids import Exchange
from replay._diff.shapes import as_reply, changed_shape
from replay._interaction.json_body import to_text
from replay._matching.json_diff import ABSENT, Difference, differences
from replay._matching.normalize import Rules, without_paths, without_volatile_fields
from replay._providers import registry
from replay._text import Change, changed_lines, shorten
from replay._trace.steps import Step
from replay._trace.timeline import context_of, describe_message

# In the order of their rank: one that comes earlier tends to explain those that follow.
Kind = Literal[
    "provider", "model", "prompt", "tool", "parameter", "shape", "conversation", "input", "result"
]


@dataclass(frozen=True, slots=True)
class Cause:
    """One change in what the model was sent.

    Equal causes in several cassettes are one edit, on whichever line of their prompts it stands.
    """

    kind: Kind
    subject: str
    removed: tuple[str, ...] = ()
    added: tuple[str, ...] = ()
    line: int | None = field(default=None, compare=False)
    # The subject without this case's own values, if it has any.
    topic: str = field(default="", compare=False)

    @property
    def title(self) -> str:
        """The subject, with the line number if there is one."""
        if self.line:
            return f"{self.subject}, line {self.line}"
        return self.subject

    def shown(self, most: int) -> list[str]:
        """Return the signed lines of the change, at most `most` of each sign."""
        return Change(0, self.removed, self.added).shown(most)


def in_prompts(old: Steps, new: Steps, rules: Rules) -> Iterator[Cause]:
    """Yield the changes in the conversations' prompts, tools, parameters and inputs."""
    before = _conversations(old)
    after = _conversations(new)
    partners = behaviour.partners_of(before, after)
    for i in sorted(partners):
        yield from _in_conversation(before[i], after[partners[i]], rules)
    for side, paired, words in (
        (before, set(partners), "a conversation is gone"),
        (after, set(partners.values()), "a conversation is new"),
    ):
        for steps in (steps for at, steps in enumerate(side) if at not in paired):
            opening = steps[0].system or next(_inputs(steps), "")
            subject = words
            if opening:
                subject += f": {shorten(opening, 60)}"
            yield Cause("conversation", subject)


def in_results(pairs: Iterable[Pair], rules: Rules) -> Iterator[Cause]:
    """Yield the changes in the results of equal calls, but for those that `in_shapes` words."""
    for old, new in pairs:
        before, after = old.call.result, new.call.result
        if old.key == new.key and before is not None and after is not None:
            if any(changed_shape(as_reply(before), as_reply(after))):
                continue
            found = _in_text("result", f"result of {in_full(new.call)}", before, after, rules)
            topic = f"result of {shorten(new.call.name)}"
            yield from (replace(cause, topic=topic) for cause in found)


def in_shapes(pairs: Iterable[tuple[Exchange, Exchange]]) -> Iterator[Cause]:
    """Yield each change in the shape of a reply, once though a tool hands the same reply on."""
    seen = set()
    for old, new in pairs:
        change = changed_shape(old.reply, new.reply)
        if any(change) and change not in seen:
            seen.add(change)
            yield Cause("shape", f"{new.label} has another shape", *change)


def provider_name(step: Step) -> str:
    """Return the name of the wire format that a step was sent in."""
    provider = registry.format_of(step.interaction.request)
    return provider.name if provider else ""


def is_imported(step: Step) -> bool:
    """Whether a step is from `replay import`, which knows no wire format and only some fields."""
    return step.interaction.request.url.startswith("imported:")


def in_value(kind: Kind, subject: str, difference: Difference) -> Iterator[Cause]:
    """Yield the causes that show one difference: changed lines for texts, or else both values."""
    subject = shorten(subject, 160)
    if isinstance(difference.old, str) and isinstance(difference.new, str):
        yield from _in_text(kind, subject, difference.old, difference.new, Rules())
    else:
        yield Cause(kind, subject, _as_lines(difference.old), _as_lines(difference.new))


def changed_text(old: str, new: str, rules: Rules) -> list[Change]:
    """Return the changed lines of two texts, or none if the texts are equal under `rules`."""
    if old == new or rules.text(old) == rules.text(new):
        return []
    return changed_lines(_lines(old), _lines(new), rules.text)


def paired_conversations(old: Steps, new: Steps) -> list[tuple[Steps, Steps]]:
    """Return each old conversation that has a partner among the new, with that partner."""
    before = _conversations(old)
    after = _conversations(new)
    return [(before[i], after[j]) for i, j in sorted(behaviour.partners_of(before, after).items())]


def _lines(text: str) -> list[str]:
    if not text:
        return []
    return text.split("\n")


def _conversations(steps: Steps) -> list[list[Step]]:
    found: dict[int, list[Step]] = {}
    for step in steps:
        found.setdefault(step.conversation, []).append(step)
    return list(found.values())


def _in_conversation(old: Steps, new: Steps, rules: Rules) -> Iterator[Cause]:
    last_systems = last_setups = None
    # Most steps are set up as the one before, which need not be compared again.
    for old_step, new_step in zip(old, new, strict=False):
        providers = provider_name(old_step), provider_name(new_step)
        imported = [step for step in (old_step, new_step) if is_imported(step)]
        if providers[0] != providers[1] and not imported:
            yield Cause("provider", "provider", providers[:1], providers[1:])
        systems = old_step.system, new_step.system
        if systems != last_systems:
            yield from _in_text("prompt", "system prompt", *systems, rules)
        setups = _setup(old_step), _setup(new_step)
        if setups != last_setups:
            was, now = (_normalize_setup(setup, rules) for setup in setups)
            if providers[0] != providers[1] or imported:
                was, now = _portable(was, now), _portable(now, was)
            if any("tools" not in step.interaction.request.fields for step in imported):
                was["tools"] = now["tools"] = {}
            yield from _in_setup(was, now)
        last_systems = systems
        last_setups = setups
    for subject, read_texts in (("earlier messages", _context), ("input", _inputs)):
        before = list(read_texts(old))
        after = list(read_texts(new))
        for gone, came in gaps(align(before, after), len(before), len(after)):
            texts = "\n".join(before[i] for i in gone), "\n".join(after[j] for j in came)
            found = _in_text("input", subject, *texts, rules)
            # The lines are counted from the message, which a reader cannot tell.
            yield from (replace(cause, line=None) for cause in found)


def _context(steps: Steps) -> Iterator[str]:
    """The history that the conversation began with, such as worked examples."""
    for message in (message for step in steps for message in context_of(step)):
        yield describe_message(message)


def _inputs(steps: Steps) -> Iterator[str]:
    for step in steps:
        messages = step.messages[len(context_of(step)) :]
        yield from (message.text for message in messages if message.role == "user" and message.text)


def _setup(step: Step) -> dict[str, Any]:
    prompt = step.prompt
    tools = {**prompt.hosted_tools, **prompt.tools}
    return {**prompt.parameters, "model": prompt.model, "tools": tools}


def _normalize_setup(setup: dict[str, Any], rules: Rules) -> Any:
    return rules.value(without_paths(without_volatile_fields(setup, "model"), rules.ignore) or {})


def _portable(setup: Mapping[str, Any], other: Mapping[str, Any]) -> dict[str, Any]:
    """Return what of a setup can be compared with that of another provider's format."""
    portable = {
        name: value
        for name, value in setup.items()
        if name in other and not any(isinstance(v, dict | list) for v in (value, other[name]))
    }
    portable["tools"] = {
        name: {
            "description": _outermost(tool, "description") or "",
            "arguments": sorted(_outermost(tool, "properties") or ()),
        }
        for name, tool in setup.get("tools", {}).items()
    }
    return portable


def _outermost(tool: Any, name: str) -> Any:
    """Return a field of a tool's definition, at whatever depth its format keeps it."""
    level = [tool]
    while level := [each for each in level if isinstance(each, dict)]:
        for holder in level:
            if isinstance(holder.get(name), str | dict):
                return holder[name]
        level = [item for each in level for key, item in each.items() if key != "properties"]
    return None


def _in_setup(old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[Cause]:
    old, new = dict(old), dict(new)
    yield from _in_tools(old.pop("tools", {}), new.pop("tools", {}))
    was = old.pop("model", None) or ""
    now = new.pop("model", None) or ""
    if was != now:
        yield Cause("model", "model", tuple(_lines(was)), tuple(_lines(now)))
    for difference in differences(old, new):
        yield from in_value("parameter", f"parameter {difference.path}", difference)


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
                yield from in_value("tool", f"tool {name}, {difference.path}", difference)


def _as_lines(value: Any) -> tuple[str, ...]:
    return () if value is ABSENT else (to_text(value),)


def _in_text(kind: Kind, subject: str, old: str, new: str, rules: Rules) -> Iterator[Cause]:
    has_lines = kind == "prompt" or "\n" in old or "\n" in new
    for change in changed_text(old, new, rules):
        yield Cause(kind, subject, change.removed, change.added, change.line if has_lines else None)
