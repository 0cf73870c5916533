"""The variables of a cassette that is compared with another cassette, and not with a run."""

from collections.abc import Callable, Mapping

from replay._matching.variables import Variables


class Wildcards(Variables):
    """Variables that no run gives values to, so that a stand-in matches any value of its kind."""

    def __init__(self, stand_ins: Mapping[str, str], redact: Callable[[str], str]) -> None:
        super().__init__(stand_ins, redact, loose=True)
