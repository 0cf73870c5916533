"""Regexes that cost nothing until they are used."""

import re
from functools import cached_property


class Regex:
    """A regex that is compiled on first use, since most runs need few and an import needs none."""

    def __init__(self, source: str) -> None:
        self.source = source

    @cached_property
    def compiled(self) -> re.Pattern[str]:
        """The compiled pattern."""
        return re.compile(self.source)
