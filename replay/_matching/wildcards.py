"""Text in a cassette that stands for something else: redaction markers and stand-ins."""

import re
from collections.abc import Callable, Mapping

from replay._redaction import personal_data
from replay._redaction.scanner import MARKER

# Inside text a marker is one word. If it could span more, it would redact an edit next to it.
_SECRET = r"""[^\s"'&,;<>\\]+"""

# The value that each stand-in has turned out to stand for in this run.
Bindings = dict[str, str]


class Wildcards:
    """The wildcards of one cassette. `kinds` maps each stand-in to its kind of personal data."""

    def __init__(self, stand_ins: Mapping[str, str], redact: Callable[[str], str]) -> None:
        self.kinds = stand_ins
        self._redact = redact
        longest_first = sorted([MARKER, *stand_ins], key=len, reverse=True)
        self._any = re.compile(f"({'|'.join(map(re.escape, longest_first))})")

    def occur_in(self, text: str) -> bool:
        """Whether `text` holds a marker or a stand-in."""
        return bool(self._any.search(text)) if self.kinds else MARKER in text

    def fit(self, recorded: str, live: str, bindings: Bindings) -> bool:
        """Whether `live` is `recorded` with its wildcards filled in. Adds to `bindings`."""
        if self.occur_in(recorded) and (
            self._fill(recorded, live, bindings)
            # A secret of several words has to be recognised as it was when it was recorded.
            or (MARKER in recorded and self._fill(recorded, self._redact(live), bindings))
        ):
            return True
        # A replayed response may have given the agent a marker, which it now passes on.
        return MARKER in live and bool(re.fullmatch(_with_secrets(live), recorded))

    def _fill(self, recorded: str, live: str, bindings: Bindings) -> bool:
        pieces = self._any.split(recorded)
        stand_ins = [piece for piece in pieces[1::2] if piece != MARKER]
        values = stand_ins
        if recorded != live:
            regex = "".join(
                self._pattern(piece) if index % 2 else re.escape(piece)
                for index, piece in enumerate(pieces)
            )
            if not (found := re.fullmatch(regex, live)):
                return False
            values = list(found.groups())
        return all(self._bind(s, v, bindings) for s, v in zip(stand_ins, values, strict=True))

    def _pattern(self, wildcard: str) -> str:
        if wildcard == MARKER:
            return _SECRET
        kind = personal_data.stand_in_pattern(wildcard, self.kinds[wildcard])
        return f"({re.escape(wildcard)}|{kind})"

    def _bind(self, stand_in: str, value: str, bindings: Bindings) -> bool:
        """Bind `stand_in` to `value`, unless either is already bound to something else."""
        kind = self.kinds[stand_in]

        def same(a: str, b: str) -> bool:
            return a == b or personal_data.same_value(a, b, kind)

        if same(stand_in, value):
            # Replayed responses hand the agent the stand-in itself, whatever it is bound to.
            bindings.setdefault(stand_in, value)
            return True
        if any(same(value, other) for other in self.kinds):
            return False
        if any(same(stand_in, s) != same(value, v) for s, v in bindings.items()):
            return False
        bindings[stand_in] = value
        return True


def _with_secrets(text: str) -> str:
    return _SECRET.join(map(re.escape, text.split(MARKER)))
