"""`base=`: a case that starts from another's recording, and so never needs the backend."""

from dataclasses import replace
from pathlib import Path

from replay._cassette import files, paths
from replay._cassette.cassette import Cassette, Origin
from replay._engine.handler import live
from replay._errors import ReplayError
from replay._playback.policy import POLICIES, LanePolicy
from replay._settings import Mode


def load(base: Path, own: Path) -> Cassette:
    """Return the recording at `base`, without the ticket and the capture that are its alone."""
    name = paths.display_path(base)
    if base == own:
        raise ReplayError(f"base= names {name}, which is the case's own cassette. Name another's.")
    if not base.exists():
        raise ReplayError(
            f"{paths.display_path(own)} starts from {name}, which does not exist. Record that "
            "case first, or mend base=."
        )
    with live():  # git may be asked, and is no child of a run that is open around this one.
        cassette = files.load(base)
    old = cassette.origin
    origin = Origin(
        recorded_at=old.recorded_at,
        checked_at=old.checked_at,
        stand_ins=old.stand_ins,
        left_live=old.left_live,
    )
    return replace(cassette, origin=origin)


def policy_from_base(policy: LanePolicy, record: Mode) -> LanePolicy:
    """Return the policy that takes the world from the base, where `policy` would have it live."""
    if not policy.is_all_live:
        return policy
    if record == "new":
        return POLICIES["changed"]
    return POLICIES["model"]
