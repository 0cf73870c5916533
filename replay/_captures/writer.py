"""The step from an ended capture to a file in the store: sampling, `keep`, redaction and writing.

All of it but `Saver.may_keep` runs in the write queue's thread, off the path of any request. That
thread calls the user's functions and the store, and leaves the rest to the helper process.
"""

import secrets
import time
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import Any

from replay._captures import capture_file, exchanges, personal_functions, stores
from replay._captures.capture import Capture, Counters, error_location
from replay._captures.capture_file import CaptureFile, Job
from replay._captures.exchanges import Packed
from replay._captures.helper_process import HELPER
from replay._captures.personal_functions import Answers, Finder
from replay._captures.stores import Store
from replay._cassette.cassette import Cassette
from replay._errors import ReplayError
from replay._interaction.messages import Interaction
from replay._redaction.personal_fields import Personal
from replay._settings import Settings
from replay._trace.trace import Trace

_SECONDS_TO_TRUST_A_KEY = 60
_KEY_BYTES = 32
_CONVERSATIONS_REMEMBERED = 1000


class Saver:
    """A recorder's policy of which captures to keep, and the writing of those to its store."""

    def __init__(
        self,
        store: Store,
        settings: Settings,
        sample: float,
        keep: Callable[[Trace], object] | None,
        personal: Sequence[Any],
        counters: Counters,
    ) -> None:
        self._store = store
        self._settings = settings
        self._sample = sample
        self._keep = keep
        self._patterns = [rule for rule in personal if not callable(rule)]
        self._functions: list[Finder] = [rule for rule in personal if callable(rule)]
        self._counters = counters
        self._key = b""
        self._key_expires = 0.0
        # By id, oldest first. A later turn repeats a name without the field that gave it away.
        self._known: dict[str, list[Personal]] = {}

    def may_keep(self, capture: Capture) -> bool:
        """Return whether the capture is worth queueing. This is quick enough for a request."""
        return self._keep is not None or self._is_wanted(capture)

    def save(self, capture: Capture) -> None:
        """Write the capture if it is to be kept, and count that, or raise `ReplayError`."""
        capture.seal()
        traffic = capture.traffic()
        if not (self._is_wanted(capture) or self._is_kept(traffic)):
            self._counters.add("skipped")
            return
        file = self._make_file(self._job(capture), traffic)
        self._remember(capture.id, file.known)
        self._store.write(file.name, file.data)
        self._counters.add("written")
        if why := file.cut_short:
            address = self._store.address(file.name)
            self._counters.add("cut_short", f"{address} is cut short: {why}.")

    def redact(self, capture: Capture, interactions: Sequence[Interaction]) -> tuple[str, Cassette]:
        """Return a new file name and the cassette to store, worked out in the caller's thread."""
        job = self._job(capture)
        name, cassette, known = capture_file.redact(job, interactions, self._functions)
        self._remember(capture.id, known)
        return name, cassette

    def _job(self, capture: Capture) -> Job:
        return Job(
            id=capture.id,
            started=datetime.fromtimestamp(capture.started, UTC).astimezone().isoformat(),
            input=capture.input,
            tags=capture.tags,
            exception=capture.exception,
            gaps=list(capture.gaps),
            given=capture.personal,
            known=self._known.get(capture.id, []),
            patterns=self._patterns,
            settings=self._settings,
            key=self._store_key(),
        )

    def _make_file(self, job: Job, traffic: list[Packed]) -> CaptureFile:
        """Have the helper process make the file, and answer for the `personal` functions."""
        answers: list[Answers] = []
        while True:
            made = HELPER.call(
                capture_file.make, job, traffic, answers if self._functions else None
            )
            if isinstance(made, CaptureFile):
                return made
            answers += [personal_functions.answer(self._functions, batch) for batch in made]

    def _remember(self, id: str, values: list[Personal]) -> None:
        self._known.pop(id, None)
        if values:
            self._known[id] = values
        if len(self._known) > _CONVERSATIONS_REMEMBERED:
            del self._known[next(iter(self._known))]

    def _is_wanted(self, capture: Capture) -> bool:
        """Return whether the capture's block raised or its id is in the sample."""
        if capture.exception or self._sample == 1:
            return True
        if self._sample == 0:
            return False
        # A hash of the id, so that every process samples the same conversations.
        draw = int.from_bytes(stores.digest(capture.id, b"", b"sample")[:6])
        return draw < self._sample * 2**48

    def _is_kept(self, traffic: list[Packed]) -> bool:
        """Ask the user's `keep` function, which runs in this process."""
        assert self._keep is not None
        trace = HELPER.call(exchanges.read_trace, traffic, self._settings)
        try:
            return bool(self._keep(trace))
        except BaseException as error:
            message = f"keep raised {error_location(error)}, so a capture was skipped."
            self._counters.add("keep_errors", message)
            return False

    def _store_key(self) -> bytes:
        """Return the store's key, checked once a minute and put back if a clean-up took it."""
        if time.monotonic() >= self._key_expires:
            keys = self._store.keys()
            if not keys:
                self._store.offer_key(self._key or secrets.token_hex(_KEY_BYTES).encode())
                keys = self._store.keys()
            if not keys or len(keys[0]) < _KEY_BYTES:
                raise ReplayError(f"{self._store.address('.keys')} holds no usable key. Delete it.")
            self._key = keys[0]
            self._key_expires = time.monotonic() + _SECONDS_TO_TRUST_A_KEY
        return self._key


def is_under_way(capture: Capture) -> bool:
    """Return whether a response to a request made inside the block may still be arriving."""
    if not capture.count_unfinished():
        return False
    return HELPER.call(exchanges.lacks_a_response, capture.traffic())
