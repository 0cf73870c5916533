"""The result of one case.

A `CaseResult` rides on its test's last report. xdist sends reports between processes and other
plugins write them as JSON, so it travels as plain data, with each cassette packed into a string.
"""

import base64
from dataclasses import asdict, dataclass, field, fields, is_dataclass
from typing import TYPE_CHECKING, Any, NewType

import pytest

from replay._pytest.results import REPORT_ATTRIBUTE

if TYPE_CHECKING:
    from replay._cassette.cassette import Cassette
    from replay._experiments.sampling import Samples
    from replay._trace.trace import Use

PackedCassette = NewType("PackedCassette", str)

_PACKED_NAME = "take.msgpack"  # The suffix picks the encoding.


@dataclass(slots=True)
class Spending:
    """The live traffic of a case, over all its samples."""

    model_calls: int = 0
    world_calls: int = 0
    tokens: int = 0

    def add(self, other: "Spending") -> None:
        """Take in the calls and tokens of `other`."""
        self.model_calls += other.model_calls
        self.world_calls += other.world_calls
        self.tokens += other.tokens


@dataclass(slots=True)
class Saving:
    """The changes that a case made on disk. A sampled case may both write and keep a take."""

    written: bool = False
    """Whether the cassette was created or replaced."""
    unchanged: bool = False
    """Whether the case was allowed to record, and had nothing new to write."""
    kept_take: str | None = None
    """The path of the failed take that was kept aside."""
    take_has_miss: bool = False
    """Whether the kept take lacks whatever the agent would have done after a miss."""
    take_error: str | None = None
    """How a live call of the kept take failed, which makes the take not worth accepting."""


@dataclass(slots=True)
class Escapes:
    """Traffic that no cassette holds."""

    live: list[str] = field(default_factory=list)
    """What is known to have reached a server, each as in "HTTP to localhost:80"."""
    allowed_hosts: list[str] = field(default_factory=list)
    """The hosts that `allow_hosts` let through."""
    unwatched: list[str] = field(default_factory=list)
    """The connections and child processes whose traffic nobody saw."""

    def __bool__(self) -> bool:
        return bool(self.live or self.allowed_hosts or self.unwatched)

    def add(self, other: "Escapes") -> None:
        """Take in all that `other` holds."""
        if not other:
            return
        self.live = sorted({*self.live, *other.live})
        self.allowed_hosts = sorted({*self.allowed_hosts, *other.allowed_hosts})
        self.unwatched = sorted({*self.unwatched, *other.unwatched})


@dataclass(slots=True)
class Versions:
    """The redacted cassettes that the closing diff compares."""

    before: PackedCassette | None = None
    """The cassette as the case found it."""
    written: PackedCassette | None = None
    failed_take: PackedCassette | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    """The case's settings that bear on a comparison, as arguments of `Settings`."""


@dataclass(slots=True)
class Review:
    """The evidence for the release gate and the HTML report. It is empty without either flag."""

    bug: str | None = None
    """The bug that the case guards against, or "production" for a capture that names none."""
    trace_uses: list["Use"] = field(default_factory=list)
    """The ways in which the test looked at its trace."""
    offered_tools: list[str] = field(default_factory=list)
    called_tools: list[str] = field(default_factory=list)
    marker_hosts: list[str] = field(default_factory=list)
    """The hosts that the case's marker lists in `allow_hosts`."""
    traffic: PackedCassette | None = None
    """The run's redacted traffic, for the HTML report."""


@dataclass(slots=True)
class CaseResult:
    """The result of one test that used cassettes, apart from whether the test passed."""

    test: str
    """pytest's id of the test."""
    is_case: bool = True
    """False for a test that only opens cassettes of its own with `replay.use`."""
    cassette: str | None = None
    """The path of the case's cassette, or `None` if the case was skipped or refused first."""
    other_cassettes: list[str] = field(default_factory=list)
    """The paths that the test opened with `replay.use`."""
    other_runs: list["CaseResult"] = field(default_factory=list)
    """The results of the `replay.use` blocks that ended during the test."""
    escapes: Escapes = field(default_factory=Escapes)
    """What left the case's run, and the test's own `replay.use` blocks, unrecorded."""
    sources: list[str] = field(default_factory=list)
    """The wider fixtures and the late work whose traffic counts against this test."""
    by_source: dict[str, Escapes] = field(default_factory=dict)
    """What such sources were seen to do during this test, whichever tests they serve."""
    replayed: bool = False
    """Whether the case ran against its cassette with no live lane."""
    is_stale: bool = False
    """Whether the agent's requests were not those of the cassette."""
    notes: list[str] = field(default_factory=list)
    """Warnings for the closing summary."""
    remarks: list[str] = field(default_factory=list)
    """What the summary should say of the run, though nothing is amiss."""
    spending: Spending = field(default_factory=Spending)
    saving: Saving = field(default_factory=Saving)
    versions: Versions = field(default_factory=Versions)
    review: Review = field(default_factory=Review)
    samples: "Samples | None" = None
    """The pass rate under `--replay-samples`."""
    observations: list[dict[str, Any]] | None = None
    """The fields of each `Observation`, if the case took part in an experiment."""
    stopped: bool = False
    """Whether the session stopped before it had finished its samples or its experiment."""

    def add_attempt(self, earlier: "CaseResult") -> None:
        """Count what an earlier attempt at the same test sent live."""
        self.spending.add(earlier.spending)
        for run in earlier.other_runs:
            self.spending.add(run.spending)
        self.escapes.add(earlier.escapes)
        for source, escapes in earlier.by_source.items():
            self.add_escapes(source, escapes)

    def add_escapes(self, source: str | None, escapes: Escapes) -> None:
        """Take in the unrecorded traffic of `source`, or else of the test itself."""
        if source is None:
            self.escapes.add(escapes)
        else:
            self.by_source.setdefault(source, Escapes()).add(escapes)

    def attach(self, report: pytest.TestReport) -> None:
        """Put a copy of this result on `report`, as plain data."""
        setattr(report, REPORT_ATTRIBUTE, self._to_values())

    @classmethod
    def from_report(cls, report: pytest.TestReport) -> "CaseResult | None":
        """Return the result that was attached to `report`, if there is one."""
        values = getattr(report, REPORT_ATTRIBUTE, None)
        return cls._from_values(values) if values else None

    def _to_values(self) -> dict[str, Any]:
        """Return the fields that are not at their defaults. pytest keeps them to the end."""
        return {
            name: _plain(value)
            for name, default in _DEFAULTS.items()
            if (value := getattr(self, name)) != default
        }

    @classmethod
    def _from_values(cls, values: dict[str, Any]) -> "CaseResult":
        result = cls(**values)
        for name in values.keys() & _PARTS:
            setattr(result, name, _PARTS[name](**values[name]))
        result.other_runs = list(map(cls._from_values, values.get("other_runs", ())))
        result.by_source = {
            name: Escapes(**seen) for name, seen in values.get("by_source", {}).items()
        }
        if "samples" in values:
            from replay._experiments.sampling import Samples

            result.samples = Samples(**values["samples"])
        return result


_DEFAULTS = {each.name: getattr(CaseResult(""), each.name) for each in fields(CaseResult)}
_PARTS: dict[str, type] = {
    name: type(default) for name, default in _DEFAULTS.items() if is_dataclass(default)
}


def _plain(value: Any) -> Any:
    if isinstance(value, CaseResult):
        return value._to_values()
    if isinstance(value, list):
        return list(map(_plain, value))
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if is_dataclass(value) and not isinstance(value, type):
        return asdict(value)
    return value


def pack(cassette: "Cassette | None") -> PackedCassette | None:
    """Encode a cassette as a string that can ride on a report."""
    from replay._cassette import files

    if cassette is None:
        return None
    return PackedCassette(base64.b64encode(files.dumps(cassette, _PACKED_NAME)).decode())


def unpack(packed: PackedCassette | None) -> "Cassette | None":
    """Decode the cassette that `pack` encoded."""
    from replay._cassette import files

    if packed is None:
        return None
    return files.loads(base64.b64decode(packed), _PACKED_NAME)
