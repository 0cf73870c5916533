"""The plugin's flags, checked against each other."""

from dataclasses import dataclass
from pathlib import Path

import pytest

from replay._errors import ReplayError
from replay._run import config as settings


@dataclass(frozen=True, slots=True)
class Options:
    root: Path
    samples: int
    gate: bool
    prune: bool
    report: Path | None
    # Nothing will be live unless a test's own marker says so.
    replays_only: bool

    @classmethod
    def apply(cls, config: pytest.Config) -> "Options":
        """Also puts the flags that are settings in force, until pytest ends."""
        given = config.option
        flags = {"record": given.replay_record, "live_world": given.replay_live_world}
        samples = given.replay_samples
        if samples is not None and samples < 1:
            raise ReplayError(f"--replay-samples must be 1 or more, not {samples}.")
        if given.replay_gate:
            if samples or flags["record"] not in (None, "none"):
                raise ReplayError(
                    "--replay-gate only replays. Drop --replay-record and --replay-samples."
                )
            flags["record"] = "none"
        before = settings.flags
        config.add_cleanup(lambda: setattr(settings, "flags", before))
        settings.flags = {name: value for name, value in flags.items() if value is not None}
        record = settings.resolve(start=config.rootpath).settings.record
        if samples and record in ("new", "all"):
            raise ReplayError(
                f"--replay-samples keeps the world frozen, and record={record!r} does not. "
                "Use it alone, or with --replay-record=changed or model."
            )
        return cls(
            root=config.rootpath,
            samples=samples or 0,
            gate=given.replay_gate,
            prune=given.replay_prune,
            report=config.invocation_params.dir / given.replay_report
            if given.replay_report
            else None,
            replays_only=record == "none" and not samples,
        )
