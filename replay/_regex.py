"""Regexes that cost nothing until they are used."""

import re
from functools import cached_property
from typing import AnyStr, Generic


class Regex(Generic[AnyStr]):
    """A regex that is compiled on first use, since most runs need few and an import needs none."""

    def __init__(self, source: AnyStr, flags: int = 0) -> None:
        self.source: AnyStr = source
        self._flags = flags

    @cached_property
    def compiled(self) -> re.Pattern[AnyStr]:
        """The compiled pattern."""
        return re.compile(self.source, self._flags)
