"""The table of experiments. pytest reads it at every start, so it imports none of them."""

from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, cast

if TYPE_CHECKING:
    from replay._experiments.experiment import Logic


@dataclass(frozen=True, slots=True)
class Experiment:
    """One row of the table. `name` gives the flag `--replay-NAME` and `.replay/NAME.md`."""

    name: str
    module: str
    help: str | None
    """The flag's help, or `None` for a flag that only one of our own commands passes."""
    calls_model: bool = True
    """False if the model is never live, so that dummy API keys will do."""
    command: str | None = None
    """Our command that runs it, whose own plugin collects the cases and announces their cost."""

    @property
    def flag(self) -> str:
        return f"--replay-{self.name}"

    def load(self) -> "Logic":
        """Import the experiment's module."""
        return cast("Logic", import_module(self.module))


EXPERIMENTS: list[Experiment] = [
    Experiment(
        "bisect",
        "replay._experiments.bisect",
        "find the edit to a prompt, a tool or a parameter that makes a case fail",
    ),
    Experiment(
        "faults",
        "replay._experiments.faults",
        "fail each recorded world request in turn, and report what the agent does",
    ),
    Experiment(
        "verify",
        "replay._experiments.verify",
        "send each replayed read to the real backend too, and report what has drifted",
        calls_model=False,
    ),
    Experiment("trial", "replay._experiments.trial", help=None, command="replay trial"),
]
