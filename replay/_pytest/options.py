"""The plugin's flags, read from pytest's command line and checked against each other."""

from argparse import Namespace
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import pytest

from replay._cassette import paths
from replay._errors import ReplayError
from replay._experiments.table import EXPERIMENTS, Experiment
from replay._settings import Project, read_project, resolve_config


@dataclass(frozen=True, slots=True)
class Options:
    """The `--replay-*` flags of one pytest session."""

    root: Path
    """pytest's rootdir."""
    project: Project
    """The settings of pyproject.toml, which is read once, under pytest's rootdir."""
    flags: Mapping[str, str]
    """The flags that are settings. They reach every `replay.use` in the process too."""
    samples: int
    """The number of times to run each case against a live model, or 0 to run it as usual."""
    experiment: Experiment | None
    max_calls: int | None
    gate: bool
    prune: bool
    report: Path | None
    replays_only: bool
    """Whether nothing will be live unless a test's own marker says so."""

    @property
    def experiment_flag(self) -> str:
        """The flag that has each case run many times, or "" if there is none."""
        if self.experiment:
            return self.experiment.flag
        return "--replay-samples" if self.samples else ""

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
        experiment = _read_experiment(arguments)
        if experiment:
            flags["record"] = "none"  # Whatever takes no part in it only replays.
        flags = {name: value for name, value in flags.items() if value is not None}

        project = read_project(config.rootpath)._replace(root=config.rootpath)
        record = resolve_config(flags=flags, project=project).settings.record
        if samples and record in ("new", "all"):
            raise ReplayError(
                f"--replay-samples keeps the world frozen, and record={record!r} does not. "
                "Use it alone, or with --replay-record=changed or model."
            )

        report = None
        if arguments.replay_report:
            from replay._reports.page_file import check_replaceable

            report = paths.absolute(arguments.replay_report, config.invocation_params.dir)
            check_replaceable(report, "--replay-report")
        return cls(
            root=config.rootpath,
            project=project,
            flags=flags,
            samples=samples or 0,
            experiment=experiment,
            max_calls=_read_max_calls(arguments, is_used=bool(samples or experiment)),
            gate=arguments.replay_gate,
            prune=arguments.replay_prune,
            report=report,
            replays_only=record == "none" and not experiments_with_model(arguments),
        )


def experiments_with_model(arguments: Namespace) -> bool:
    """Whether pytest's arguments ask for samples, or for an experiment with a live model."""
    names = ["samples", *(each.name for each in EXPERIMENTS if each.calls_model)]
    return any(getattr(arguments, f"replay_{name}", None) for name in names)


def _read_experiment(arguments: Namespace) -> Experiment | None:
    chosen = [each for each in EXPERIMENTS if getattr(arguments, f"replay_{each.name}")]
    if not chosen:
        return None
    experiment = chosen[0]
    others = [each.flag for each in chosen[1:]]
    for name in ("samples", "gate", "prune"):
        if getattr(arguments, f"replay_{name}"):
            others.append(f"--replay-{name}")
    if others:
        raise ReplayError(f"{experiment.flag} runs on its own. Drop {' and '.join(others)}.")
    if arguments.replay_record not in (None, "none"):
        raise ReplayError(f"{experiment.flag} changes no cassette. Drop --replay-record.")
    return experiment


def _read_max_calls(arguments: Namespace, *, is_used: bool) -> int | None:
    most: int | None = arguments.replay_max_calls
    if most is None:
        return None
    if most < 0:
        raise ReplayError(f"--replay-max-calls must be 0 or more, not {most}.")
    if not is_used:
        flags = ", ".join(["--replay-samples", *(each.flag for each in EXPERIMENTS if each.help)])
        raise ReplayError(f"--replay-max-calls limits only these, and needs one of them: {flags}.")
    return most
