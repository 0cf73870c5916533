"""The user's `personal` functions, which stay in the service's process while redaction does not.

They may be closures with state, so they cannot go to the helper process, and a round trip for each
text would be too slow. Redaction therefore runs with a table of their answers, and notes each text
that the table lacks. The service's process answers those, and redaction starts again. Only a run
that met no such text counts.

Texts and answers travel in pickled batches, so that the service never holds many objects at once.
"""

import pickle
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from replay._redaction.personal_data import call_finder

Finder = Callable[[str], Iterable[str]]

_TEXTS_A_BATCH = 500
_CHARACTERS_A_BATCH = 2**16


class Answers(NamedTuple):
    """A pickled list of texts, and a pickled list of the values found in each."""

    texts: bytes
    values: bytes


class AnswerTable:
    """A finder that looks up what the user's functions have said, and notes what they have not."""

    def __init__(self, answers: Iterable[Answers]) -> None:
        self._values: dict[str, list[str]] = {}
        self._unanswered: dict[str, None] = {}
        for texts, values in answers:
            self._values.update(zip(pickle.loads(texts), pickle.loads(values), strict=True))

    def __call__(self, text: str) -> list[str]:
        if text in self._values:
            return self._values[text]
        self._unanswered[text] = None
        return []

    def questions(self) -> list[bytes]:
        """Return the texts that had no answer, in batches for `answer`."""
        return list(map(pickle.dumps, _batches(self._unanswered)))


def answer(functions: Sequence[Finder], batch: bytes) -> Answers:
    """Call the functions with each text. Raise `ReplayError` if one of them fails."""
    found = []
    for text in pickle.loads(batch):
        values = (value for function in functions for value in call_finder(function, text))
        found.append(list(map(str.__str__, values)))  # The helper process lacks any subclass.
    time.sleep(0)  # Under gevent nothing else runs until this greenlet waits.
    return Answers(batch, pickle.dumps(found))


def _batches(texts: Iterable[str]) -> Iterator[list[str]]:
    batch: list[str] = []
    size = 0
    for text in texts:
        batch.append(text)
        size += len(text)
        if len(batch) >= _TEXTS_A_BATCH or size >= _CHARACTERS_A_BATCH:
            yield batch
            batch = []
            size = 0
    if batch:
        yield batch
