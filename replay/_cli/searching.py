"""Going through a store for `replay find`, reading no more of it than the query needs."""

from collections.abc import Callable, Iterator
from datetime import UTC, datetime

from replay._cassette import files
from replay._cli import captures, queries
from replay._cli.listings import Found
from replay._cli.queries import Query
from replay._cli.skimming import skim
from replay._errors import ReplayError, did_you_mean
from replay._playback.settings import Settings
from replay._recorder import names
from replay._recorder.stores import Store
from replay._trace.phrases import plural

# So many are read whole, the newest, which tells what tools are on offer and checks every field.
_READ_WHOLE = 250


class Search:
    def __init__(self, store: Store, id: str | None, query: Query, settings: Settings) -> None:
        self._store, self._query, self._settings = store, query, settings
        self._conversation = None if id is None else captures.Conversation(store, id)
        self.paths = captures.listed(store)
        self._stored = len(self.paths)
        if self._conversation:
            self.paths = list(filter(self._conversation.may_hold, self.paths))
        if query.since:
            first = names.stamp(query.since)
            self.paths = [p for p in self.paths if not (n := names.read(p)) or n.stamp >= first]
        # A summary knows nothing of the endpoints that this project counts as a model's.
        may_skim = not settings.model_urls and not query.is_only_text()
        self._to_skim = set(self.paths[:-_READ_WHOLE] if may_skim else ())
        self._faults: list[str] = []
        self._tools: set[str] = set()

    def run(self, advance: Callable[[], None]) -> list[Found]:
        found = []
        for _, each in captures.each(self._store, self.paths, self._examine):
            advance()
            if isinstance(each, ReplayError):
                self._faults.append(captures.fault(each))
            elif each:
                found.append(each)
        last = datetime.max.replace(tzinfo=UTC)
        return sorted(found, key=lambda each: each.time or last)

    def _examine(self, store: Store, path: str) -> Found | None:
        data, query = store.read(path), self._query
        skimmed = skim(data) if path in self._to_skim else None
        if skimmed:
            origin = skimmed[0]
            tools = tuple(name for name in skimmed[1] if name not in self._settings.output_tools)
            self._tools.update(tools)
        if not skimmed or (query.text and query.fits(origin, tools)):
            cassette = files.loads(data, store.address(path))
            origin, steps = cassette.origin, queries.steps_of(cassette, self._settings)
            tools = tuple(call.name for call in queries.calls_of(steps))
            self._tools.update(queries.offered_in(steps))
            if not query.fits_text(origin, steps):
                return None
        is_other = self._conversation and not self._conversation.holds(path, origin)
        if is_other or not query.fits(origin, tools):
            return None
        return Found(
            file=store.address(path),
            id=origin.id,
            time=origin.recorded_at,
            tags=dict(origin.tags),
            input=origin.input,
            tools=tools,
            exception=origin.exception,
            cut_short=origin.cut_short,
        )

    def remarks(self, count: int) -> Iterator[str]:
        yield from (f"Skipped: {fault}" for fault in self._faults)
        for tool in (*self._query.called, *self._query.not_called):
            if self._tools and tool not in self._tools:
                yield f"No tool named {tool} was seen.{did_you_mean(tool, self._tools)}"
        skipped = f"; {len(self._faults):,} skipped" if self._faults else ""
        if self._stored:
            yield f"{count:,} of {plural(self._stored, 'capture')}{skipped}."
        else:
            yield f"{self._store.address()} holds no capture."
