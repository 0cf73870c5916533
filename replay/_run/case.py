"""One case from its file to its file, for `replay.use` and for the pytest plugin.

case = Case(...)            loads the cassette, and picks the policy
case.start()                the agent runs, and the test has `case.run`
case.stop()
case.engine.problem(...)    raise it if there is one
case.save_or_keep(...)      saves the take, or keeps it aside
"""

import hashlib
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import cached_property
from pathlib import Path
from typing import Literal

from replay._adapters import upstream
from replay._cassette import conflicts, files, paths
from replay._cassette.cassette import Cassette, Origin, build_cassette
from replay._engine.engine import Engine, RunResult
from replay._engine.handler import RecordingTap, live
from replay._engine.run import Run
from replay._errors import Mismatch, ReplayError
from replay._interaction import urls
from replay._interaction.messages import Request, Response, without_timing
from replay._matching.classify import background_kind
from replay._matching.equivalence import replays_cancellations, same_traffic
from replay._playback.policy import POLICIES, LanePolicy, RerunHint, policy_for
from replay._proxy.launch import following_children
from replay._redaction.secret_variables import count_secrets
from replay._run import bases
from replay._run.environment import (
    activate,
    bare_thread_check,
    find_caller,
    local_now,
    require_clock_extra,
)
from replay._run.folders import bound_folders
from replay._run.host import current_host
from replay._settings import Config, LiveWorld, Mode
from replay._text import plural, shorten

# The same traffic leaves a file untouched, but for its date once that is this old. Otherwise
# re-recording could not cure `replay check --max-age`.
_DATE_STANDS_FOR = timedelta(days=1)
_NO_TRAFFIC = (
    "the run made no request, so the cassette was left as it was. If a cache answered the agent, "
    "clear it and record again. If the agent needs no request now, delete the cassette."
)


@dataclass(frozen=True, slots=True)
class Saved:
    """What became of a run's take."""

    what: Literal["nothing", "unchanged", "written", "kept"] = "nothing"
    # The cassette, or the failed take that was kept.
    path: Path | None = None
    notes: tuple[str, ...] = ()
    # What was redacted beyond the usual headers. It is no warning, since nothing is wrong.
    redacted: str = ""


class Downloads:
    """One-time downloads, such as a tokenizer's data.

    Whichever test comes first on a cold machine makes the request, so the response is kept beside
    the cassettes and in none of them.
    """

    def __init__(self, project: Path) -> None:
        self._folder = project / paths.CASSETTES_FOLDER / ".downloads"
        self._fetched: list[RecordingTap] = []

    def find(self, request: Request) -> Response | None:
        """Return the download, if an earlier run kept it."""
        file = self._file(request)
        if not file.is_file():
            return None
        return Response(200, body=file.read_bytes())

    def fetch(self, request: Request) -> RecordingTap:
        """Return a tap that holds the download until `save`."""
        tap = RecordingTap(request, "world")
        self._fetched.append(tap)
        return tap

    def save(self) -> None:
        """Write each download that arrived whole."""
        for tap in self._fetched:
            fetched = tap.interaction()
            response = fetched.response
            if response and response.status == 200 and not (response.abandoned or fetched.error):
                self._folder.mkdir(parents=True, exist_ok=True)
                files.write_atomically(self._file(fetched.request), response.body)

    def _file(self, request: Request) -> Path:
        path = urls.split(request.url).path.encode(errors="surrogateescape")
        return self._folder / hashlib.sha256(path).hexdigest()[:16]


class Case:
    """A cassette's file, and the engine of one run against it.

    `command` words the command that runs the case again in another mode. `run_name` is what the
    test calls its run. `named` is whether the user picked this very case, and so may replace a
    capture from production. `policy` takes the place of the one that the settings ask for.
    `find_base` gives the file that the setting `base` names. `source` is what a recording says
    that it came from.
    """

    def __init__(
        self,
        path: Path,
        config: Config,
        command: Callable[[Mode, LiveWorld], str],
        *,
        run_name: str = "run",
        named: bool = False,
        policy: LanePolicy | None = None,
        find_base: Callable[[str], Path] = paths.absolute,
        source: Literal["test", "command"] = "test",
    ) -> None:
        files.check_suffix(path)
        self.path = path
        self.settings = config.settings
        self.name = paths.display_path(path)
        self.cassette: Cassette | None = None
        self._conflict: conflicts.Conflict | None = None
        if path.exists() or path.is_symlink():
            self._load()
        self._root = config.root
        self._source = source
        self._notes: list[str] = []
        self.policy = policy or self._choose_policy(named)
        if self._conflict and self.policy.is_offline:
            cure = (current_host().suite_command or command)("changed", "none")
            self.cassette = conflicts.chosen_side(
                self._conflict, self.name, pinned=config.pinned, command=cure
            )
        self._base: Cassette | None = None
        played = self.name
        if self.settings.base and (self.cassette is None or self.policy.is_all_live):
            base = find_base(self.settings.base)
            self._base = bases.load(base, path)
            self.policy = bases.policy_from_base(self.policy, self.settings.record)
            played = f"{paths.display_path(base)} (the base of this case)"
        self._started_at = local_now()
        self._agent_time = self._choose_agent_time()
        self._downloads = Downloads(paths.project_folder(path, self._root))
        self.engine = Engine(
            self._recording,
            self.settings,
            self.policy,
            RerunHint(played, run_name, command, config.pinned),
            downloads=self._downloads,
            mismatch=current_host().mismatch,
            in_bare_thread=bare_thread_check(),
            find_caller=find_caller,
            send=upstream.send,
        )
        self.run = Run(self.engine)
        self._stack = ExitStack()

    def start(self, *, is_test: bool = False) -> None:
        """Send this context's requests to the engine. A test's run takes over from all others."""
        clock = self._agent_time if self.settings.clock else None
        self._stack.enter_context(
            activate(self.engine, dummy_keys=self.policy.is_offline, clock=clock, is_test=is_test)
        )
        self._stack.enter_context(bound_folders(self.engine.bindings, self._root))
        children = following_children(self.engine, self.settings, self._notes.append)
        self._stack.enter_context(children)

    def stop(self, error: BaseException | None = None) -> None:
        """End the run, which `error` did if there is one. This may be called more than once."""
        self.engine.close(error)
        self._stack.close()

    @cached_property
    def result(self) -> RunResult:
        """What the run did. Read it only after `stop`."""
        return self.engine.result()

    @cached_property
    def take(self) -> Cassette | None:
        """The run's traffic as a redacted cassette, or `None` if there is nothing to save."""
        interactions = self.result.take
        if interactions is None and self._conflict and self.cassette and self.policy.may_save:
            interactions = self.cassette.interactions
        if interactions is None and self._base and self.policy.may_save:
            interactions = self._base.interactions
        if interactions is None or (not interactions and self._recording is None):
            return None
        interactions = list(map(without_timing, interactions))  # The old file may be a capture.
        redactor = self.engine.redactor
        redactor.learn(self.result.interactions)  # A stub's answer may name a secret.
        revision = self.cassette.revision + 1 if self.cassette else 1
        bindings = self.engine.bindings
        return build_cassette(
            bindings.for_storage(interactions),
            self.settings,
            redactor,
            self._origin(),
            revision,
            known=bindings.known_secrets(),
            taken=bindings.recorded_names(),
        )

    def save_or_keep(self, *, passed: bool) -> Saved:
        """Save the take of a run that passed. Keep aside that of one that went live and failed."""
        if not self.policy.is_offline:
            self._downloads.save()
        if self._would_empty_cassette():
            return Saved(notes=(_NO_TRAFFIC,) if passed else ())
        if self.take is None:
            return Saved()
        if passed:
            return self._save(self.take)
        if self.result.live:
            return self._keep(self.take)
        return Saved()

    def would_replace_cassette(self) -> bool:
        """Whether saving the take would change what an existing cassette holds."""
        if self.cassette is None or self.take is None or self._would_empty_cassette():
            return False
        return not self._is_same(self.take, self.cassette)

    def notes(self, saved: Saved) -> list[str]:
        """Return what the user should hear of, though the run does not fail for it."""
        notes = (*self._notes, *self.result.warnings, *self.result.network.notes(), *saved.notes)
        return [f"{self.name}: {note}" for note in notes]

    @property
    def _recording(self) -> Cassette | None:
        """The cassette that answers the run."""
        return self._base or self.cassette

    def _load(self) -> None:
        with live():  # git may be asked, and is no child of a run that is open around this one.
            found = conflicts.load(self.path)
        if isinstance(found, conflicts.Conflict):
            self._conflict = found
            from replay._playback.merging import merge

            found = merge(found.ours, found.theirs, found.base, self.settings)
        self.cassette = found

    def _would_empty_cassette(self) -> bool:
        """Whether a recording saw no traffic, as when a warm cache answers the agent."""
        if self.take is None or self.cassette is None or not self.cassette.interactions:
            return False
        return all(background_kind(seen.request) for seen in self.result.interactions)

    def _choose_policy(self, named: bool) -> LanePolicy:
        policy = policy_for(self.settings.record, has_cassette=self.cassette is not None)
        is_capture = self.cassette is not None and self.cassette.origin.source == "production"
        if policy.is_all_live and is_capture and not named:
            self._notes.append(
                "it came from production, so it was replayed and left alone. To replace it, "
                "delete it, or name its test on pytest's command line."
            )
            return POLICIES["none"]
        return policy

    def _choose_agent_time(self) -> datetime:
        """Return the time that the agent sees, which `clock=True` puts back to the recording's."""
        if not self.settings.clock:
            return self._started_at
        require_clock_extra()
        if self._recording is None or self.policy.is_all_live:
            return self._started_at
        if self._recording.origin.recorded_at is None:
            raise ReplayError(
                f"{self.name} does not say when it was recorded, which clock=True needs. "
                'Re-record it with record="all".'
            )
        return self._recording.origin.recorded_at

    def _origin(self) -> Origin:
        old = self._recording.origin if self._recording else Origin()
        old = replace(old, imported=None)  # A take holds whole requests.
        bug = self.settings.bug or old.bug
        if self.policy.is_all_live:
            return Origin(self._source, recorded_at=self._agent_time, bug=bug)
        if not any(interaction.lane == "model" for interaction in self.result.live):
            return replace(old, recorded_at=old.recorded_at or self._agent_time, bug=bug)
        origin = replace(old, recorded_at=self._agent_time, checked_at=None, bug=bug)
        if self._started_at != self._agent_time:
            origin = replace(origin, checked_at=self._started_at)
        if origin.source != "production":
            origin = replace(origin, source=self._source)
        return origin

    def _save(self, take: Cassette) -> Saved:
        old = self.cassette
        if old is not None and self._is_same(take, old):
            saved = Saved("unchanged", self.path)
            self._renew_date(old, take.origin.date)
        else:
            files.write(take, self.path)
            saved = Saved("written", self.path, self._warnings(take), self._redaction_note())
        self._discard_failed_take()
        return saved

    def _redaction_note(self) -> str:
        """Say what a recording has redacted, unless the cassette that it replaces had as much."""
        redactor = self.engine.redactor
        names = redactor.numbered
        if not names or (self.cassette and len(names) <= count_secrets(self.cassette.interactions)):
            return ""
        listed = ", ".join(dict.fromkeys(redactor.text(name) or "unnamed" for name in names))
        return (
            f"{self.name}: redacted {plural(len(names), 'value')} ({shorten(listed, 200)}). If one "
            "is no secret, list its name in not_secret, so that a change to it fails the test."
        )

    def _is_same(self, take: Cassette, old: Cassette) -> bool:
        return (
            self._conflict is None
            and (take.origin.source == "production") == (old.origin.source == "production")
            and take.origin.bug == old.origin.bug
            and take.output_tools == old.output_tools
            and same_traffic(take.interactions, old.interactions, self.settings.match_headers)
            and replays_cancellations(old.interactions, take.interactions)
        )

    def _renew_date(self, old: Cassette, now: datetime | None) -> None:
        checked = old.origin.date
        if checked and now and now - checked >= _DATE_STANDS_FOR:
            files.write(replace(old, origin=replace(old.origin, checked_at=now)), self.path)

    def _warnings(self, take: Cassette) -> tuple[str, ...]:
        """Return what `replay check` would hold against the file that was just written."""
        from replay._cassette import lint

        findings = lint.check_saved(take, self.path, self.settings)
        return tuple(finding.warning for finding in findings)

    def _keep(self, take: Cassette) -> Saved:
        kept = paths.failed_take_path(self.path, self._root)
        if isinstance(self.engine.problem(finished=False), Mismatch):
            take = replace(take, origin=replace(take.origin, cut_short="a miss ended the run"))
        files.write(take, kept)
        paths.ignore_in_git(kept)
        return Saved("kept", kept)

    def _discard_failed_take(self) -> None:
        """Remove a take from before a run that passed, lest it be accepted by mistake."""
        try:
            paths.failed_take_path(self.path, self._root).unlink(missing_ok=True)
        except NotADirectoryError:
            return
        except OSError as error:
            raise ReplayError(f"{error.filename} cannot be removed: {error.strerror}.") from None
