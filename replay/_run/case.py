"""One run from start to finish, for `replay.use` and for the pytest plugin.

case = Case(...)
case.start()            the agent runs, and the test has `case.run`
case.stop()
case.problem(...)       raise it if there is one
case.settle(...)        save the take, or keep it aside
"""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from datetime import datetime
from functools import partial
from pathlib import Path

from replay import _errors
from replay._cassette import files
from replay._cassette.cassette import Cassette
from replay._cassette.provenance import Origin
from replay._errors import ReplayError
from replay._interaction.noise import without_noise
from replay._playback import background, takes
from replay._playback.misses import Voice
from replay._playback.settings import LiveWorld, Mode
from replay._run import clock, placeholders, places, routing, saving
from replay._run.config import Config
from replay._run.downloads import Downloads
from replay._run.run import Run
from replay._run.saving import Saved
from replay._run.traffic import Traffic


class Case:
    def __init__(
        self,
        path: Path,
        config: Config,
        command: Callable[[Mode, LiveWorld], str],
        *,
        run_name: str = "run",
        named: bool = False,
    ) -> None:
        """`named` is whether the user picked this very case, and so may replace a capture."""
        files.check_suffix(path)
        self.path, self.root, self.settings = path, config.root, config.settings
        self.name = places.shown(path)
        self.cassette = files.load(path) if path.exists() or path.is_symlink() else None
        self._notes: list[str] = []
        self.mode = self._mode(named)
        self._started_at = clock.now()
        self._agent_time = self._clock_time() if self.settings.clock else self._started_at
        self._downloads = Downloads(places.home(path, self.root))
        voice = Voice(self.name, run_name, command, config.pinned)
        self.traffic = Traffic(self.cassette, self.settings, self.mode, voice, self._downloads)
        self.run = Run(self.traffic)
        self._stack = ExitStack()

    def _mode(self, named: bool) -> Mode:
        mode = self.settings.record
        if mode == "new":
            return "none" if self.cassette else "all"
        if mode == "all" and self.cassette and self.cassette.origin.source == "production":
            if named:
                return mode
            self._notes.append(
                "it came from production, so it was replayed and left alone. To replace it, "
                "delete it, or name its test on pytest's command line."
            )
            return "none"
        return mode

    def _clock_time(self) -> datetime:
        clock.require()
        if self.cassette is None or self.mode == "all":
            return self._started_at
        if self.cassette.origin.recorded_at is None:
            raise ReplayError(
                f"{self.name} does not say when it was recorded, which clock=True needs. "
                'Re-record it with record="all".'
            )
        return self.cassette.origin.recorded_at

    def start(self, *, is_test: bool = False) -> None:
        with ExitStack() as stack:
            if self.mode == "none":
                stack.enter_context(placeholders.offered())
            if self.settings.clock:
                stack.enter_context(clock.stopped_at(self._agent_time))
            token = routing.enter(self.traffic, is_test=is_test)
            stack.callback(partial(routing.leave, self.traffic, token))
            self._stack = stack.pop_all()

    def stop(self) -> None:
        self.traffic.is_over = True
        self._stack.close()

    def problem(self, *, finished: bool) -> BaseException | None:
        """What fails the run. One that has not `finished` is not blamed for what it left out."""
        traffic = self.traffic
        if traffic.problems:
            return traffic.problems[0]
        checks_unplayed = finished and self.mode == "none" and not self.settings.allow_unplayed
        if checks_unplayed and (unplayed := traffic.player.unplayed()):
            traffic.learn()
            return _errors.mismatch_class(traffic.misses.unplayed(unplayed))
        return None

    def take(self) -> Cassette | None:
        """The run's traffic as a redacted cassette, unless it is what the old one holds."""
        if self.mode == "none" or not self._differs():
            return None
        traffic, old, settings = self.traffic, self.cassette, self.settings
        spares = traffic.player.world.spares() if self.mode != "all" else []
        interactions = takes.assemble(traffic.so_far(), spares)
        if not interactions and old is None:
            return None
        traffic.redactor.learn(traffic.interactions())  # A stub or a dropped header may hold one.
        interactions = [without_noise(i, settings.match_headers) for i in interactions]
        return Cassette(
            traffic.redactor.interactions(interactions),
            revision=old.revision + 1 if old else 1,
            origin=self._origin(),
            output_tools=settings.output_tools,
        )

    def settle(self, take: Cassette | None, *, passed: bool) -> Saved:
        if self.mode != "none":
            self._downloads.save()
        if take is None:
            return Saved()
        if passed:
            return saving.save(take, self.cassette, self.path, self.root, self.settings)
        return saving.keep(take, self.path, self.root) if self.traffic.live() else Saved()

    def notes(self, saved: Saved) -> list[str]:
        """What the user should hear of, though the run does not fail for it."""
        notes = (*self._notes, *self.traffic.watcher.notes(), *saved.notes)
        return [f"{self.name}: {note}" for note in notes]

    def _differs(self) -> bool:
        player = self.traffic.player
        # Which test happens to fetch a token is chance, and no reason to rewrite its file.
        went_live = any(not background.kind_of(i.request) for i in self.traffic.live())
        if self.mode == "all" or went_live or player.unplayed():
            return True
        shelf = player.shelf
        used_spare = any(
            i.spare and p for i, p in zip(shelf.interactions, shelf.played, strict=True)
        )
        return used_spare or player.has_repeated

    def _origin(self) -> Origin:
        old = self.cassette.origin if self.cassette else Origin()
        bug = self.settings.bug or old.bug
        if self.mode == "all":
            return Origin(recorded_at=self._agent_time, bug=bug)
        if not any(interaction.lane == "model" for interaction in self.traffic.live()):
            return replace(old, recorded_at=old.recorded_at or self._agent_time, bug=bug)
        later = self._started_at if self._started_at != self._agent_time else None
        old = old if old.source == "production" else replace(old, source="test")
        return replace(old, recorded_at=self._agent_time, checked_at=later, bug=bug)
