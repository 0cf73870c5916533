"""The plugin's flags, checked against each other."""

import re
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

import pytest

from replay._errors import ReplayError
from replay._run.api_keys import API_KEY_VARIABLES, dummy_api_keys
from replay._settings import resolve_config

# Placeholder keys while tests are imported, since agents often make their client at import.
#
# Other tests must not see them: one that is skipped for want of a key would run instead. So they are
# set only for code that has to do with cases, and never for a variable that the code looks after
# itself.


_USES_REPLAY = re.compile(rb"\bagent_run\b|mark\.replay\b|\breplay\.use\b")


def read_source(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError:
        return b""


def has_cases(code: bytes) -> bool:
    return bool(_USES_REPLAY.search(code))


def dummy_keys_for_conftests(config: pytest.Config) -> AbstractContextManager[None]:
    """These are imported before the flags are read for good."""
    root, given = config.rootpath, config.known_args_namespace
    record = getattr(given, "replay_record", None)
    if not (root / "cassettes").is_dir() or getattr(given, "replay_samples", None):
        return nullcontext()
    with suppress(ReplayError):  # Reported once pytest is configured.
        if (record or resolve_config(start=root).settings.record) == "none":
            named = (Path(arg.partition("::")[0]) for arg in given.file_or_dir)
            folders = {root, *root.glob("test*"), *(f for p in named for f in (p, *p.parents))}
            return dummy_keys_for_code(
                root, [read_source(folder / "conftest.py") for folder in folders]
            )
    return nullcontext()


def dummy_keys_for_collector(
    collector: pytest.Collector, root: Path
) -> AbstractContextManager[None]:
    if isinstance(collector, pytest.Module):
        code = read_source(collector.path)
        return dummy_keys_for_code(root, [code]) if has_cases(code) else nullcontext()
    if isinstance(collector, pytest.Directory | pytest.Session) and (root / "cassettes").is_dir():
        code = read_source(collector.path / "conftest.py")
        return dummy_keys_for_code(root, [code]) if code else nullcontext()
    return nullcontext()


def dummy_keys_for_code(root: Path, sources: Iterable[bytes] = ()) -> AbstractContextManager[None]:
    # python-dotenv leaves a variable alone that is already set.
    theirs = read_source(root / ".env") + b"".join(
        code for code in sources if re.search(rb"skip|environ\.setdefault", code)
    )
    return dummy_api_keys(but=[v for v in API_KEY_VARIABLES if v.encode() in theirs])


@dataclass(frozen=True, slots=True)
class Options:
    root: Path
    # The flags that are settings. They reach every `replay.use` in the process too.
    flags: Mapping[str, str]
    samples: int
    gate: bool
    prune: bool
    report: Path | None
    # Nothing will be live unless a test's own marker says so.
    replays_only: bool

    @classmethod
    def read(cls, config: pytest.Config) -> "Options":
        """Read the flags from pytest's command line, and check them against each other."""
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
        flags = {name: value for name, value in flags.items() if value is not None}
        record = resolve_config(start=config.rootpath, flags=flags).settings.record
        if samples and record in ("new", "all"):
            raise ReplayError(
                f"--replay-samples keeps the world frozen, and record={record!r} does not. "
                "Use it alone, or with --replay-record=changed or model."
            )
        return cls(
            root=config.rootpath,
            flags=flags,
            samples=samples or 0,
            gate=given.replay_gate,
            prune=given.replay_prune,
            report=config.invocation_params.dir / given.replay_report
            if given.replay_report
            else None,
            replays_only=record == "none" and not samples,
        )
