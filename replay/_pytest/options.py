"""The plugin's flags, read from pytest's command line and checked against each other."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import pytest

from replay._errors import ReplayError
from replay._settings import resolve_config


@dataclass(frozen=True, slots=True)
class Options:
    """The `--replay-*` flags of one pytest session."""

    root: Path
    """pytest's rootdir."""
    flags: Mapping[str, str]
    """The flags that are settings. They reach every `replay.use` in the process too."""
    samples: int
    """The number of times to run each case against a live model, or 0 to run it as usual."""
    gate: bool
    prune: bool
    report: Path | None
    replays_only: bool
    """Whether nothing will be live unless a test's own marker says so."""

    @classmethod
    def read(cls, config: pytest.Config) -> "Options":
        """Read the flags. Raise `ReplayError` if they contradict each other or the settings."""
        arguments = config.option
        samples = arguments.replay_samples
        if samples is not None and samples < 1:
            raise ReplayError(f"--replay-samples must be 1 or more, not {samples}.")

        flags = {"record": arguments.replay_record, "live_world": arguments.replay_live_world}
        if arguments.replay_gate:
            if samples or flags["record"] not in (None, "none"):
                raise ReplayError(
                    "--replay-gate only replays. Drop --replay-record and --replay-samples."
                )
            flags["record"] = "none"
        flags = {name: value for name, value in flags.items() if value is not None}

        record = resolve_config(start=config.rootpath, flags=flags).settings.record
        if samples and record in ("new", "all"):
            raise ReplayError(
                f"--replay-samples keeps the world frozen, and record={record!r} does not. "
                "Use it alone, or with --replay-record=changed or model."
            )

        report = None
        if arguments.replay_report:
            from replay._reports.page_file import check_replaceable

            report = config.invocation_params.dir / arguments.replay_report
            check_replaceable(report, "--replay-report")
        return cls(
            root=config.rootpath,
            flags=flags,
            samples=samples or 0,
            gate=arguments.replay_gate,
            prune=arguments.replay_prune,
            report=report,
            replays_only=record == "none" and not samples,
        )
