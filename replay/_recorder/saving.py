"""What becomes of a capture that has ended. `save` runs in the queue's thread."""

import secrets
import time
from collections.abc import Callable, Sequence
from typing import Any

from replay._cassette import files
from replay._errors import ReplayError
from replay._interaction import Interaction
from replay._playback.settings import Settings
from replay._recorder import finishing, names
from replay._recorder.capture import Capture
from replay._recorder.stats import Tally, whereabouts
from replay._recorder.stores import Store
from replay._redaction import Redactor
from replay._trace.trace import Trace

_SECONDS_TO_TRUST_A_KEY = 60
_KEY_BYTES = 32


class Saver:
    def __init__(
        self,
        store: Store,
        settings: Settings,
        sample: float,
        keep: Callable[[Trace], object] | None,
        personal: Sequence[Any],
        tally: Tally,
    ) -> None:
        self._store, self._settings, self._tally = store, settings, tally
        self._sample, self._keep, self._personal = sample, keep, personal
        self._key, self._key_expires = b"", 0.0

    def may_keep(self, capture: Capture) -> bool:
        """Quick enough for a request's path."""
        return self._keep is not None or self._is_wanted(capture)

    def save(self, capture: Capture) -> None:
        interactions = finishing.traffic(capture, self._settings)
        if not (self._is_wanted(capture) or self._is_kept(interactions)):
            self._tally.add("skipped")
            return
        try:
            name, cassette = finishing.redacted(
                capture, interactions, self._settings, self._personal, self._store_key()
            )
            self._store.write(name, files.dumps(cassette, name))
        except ReplayError as error:
            self._tally.add("failed", f"A capture was lost: {Redactor().text(str(error))}")
            return
        self._tally.add("written")
        if why := cassette.origin.cut_short:
            self._tally.add("cut_short", f"{self._store.address(name)} is cut short: {why}.")

    def _is_wanted(self, capture: Capture) -> bool:
        if capture.exception or self._sample in (0, 1):
            return bool(capture.exception or self._sample)
        return int.from_bytes(names.digest(capture.id, b"", b"sample")[:6]) < self._sample * 2**48

    def _is_kept(self, interactions: list[Interaction]) -> bool:
        assert self._keep is not None
        trace = Trace(interactions, output_tools=self._settings.output_tools, hide=Redactor().text)
        try:
            return bool(self._keep(trace))
        except BaseException as error:
            message = f"keep raised {whereabouts(error)}, so a capture was skipped."
            self._tally.add("keep_errors", message)
            return False

    def _store_key(self) -> bytes:
        """Looked up again now and then, and put back if a clean-up of old files has taken it."""
        if time.monotonic() >= self._key_expires:
            if not (keys := self._store.keys()):
                self._store.offer_key(self._key or secrets.token_hex(_KEY_BYTES).encode())
                keys = self._store.keys()
            if not keys or len(keys[0]) < _KEY_BYTES:
                raise ReplayError(f"{self._store.address('.keys')} holds no usable key. Delete it.")
            self._key, self._key_expires = keys[0], time.monotonic() + _SECONDS_TO_TRUST_A_KEY
        return self._key
