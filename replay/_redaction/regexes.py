"""Regexes that are compiled when first used: most runs need few of them, and imports none."""

import re
from functools import cached_property


class Regex:
    def __init__(self, source: str) -> None:
        self.source = source

    @cached_property
    def compiled(self) -> re.Pattern[str]:
        return re.compile(self.source)
