"""The memory of where nothing was found, so that a later pass need not look there again.

A recording is read up to three times: twice to learn its secrets, and once to replace them. What
the finders see in a text depends only on that text and on the secrets remembered so far. So a text
in which they saw nothing stays clean until another secret is remembered.
"""

from collections.abc import Callable, Hashable


class CleanCache:
    """The keys of the texts in which no finder saw anything, not even a value that was spared."""

    def __init__(self, count_remembered: Callable[[], int]) -> None:
        # The rules raise this whenever a finder sees something.
        self.sightings = 0
        self._count_remembered = count_remembered
        self._remembered_then: dict[Hashable, int] = {}

    def __contains__(self, key: Hashable) -> bool:
        return self._remembered_then.get(key) == self._count_remembered()

    def add(self, key: Hashable, sightings_before: int) -> None:
        """Note a text that has just been scanned, unless something was seen in it."""
        if self.sightings == sightings_before:
            self._remembered_then[key] = self._count_remembered()
