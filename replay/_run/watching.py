"""What a run makes of the connections and child processes that the guard sees."""

from collections.abc import Callable, Collection
from fnmatch import fnmatchcase

from replay._interaction import urls

__tracebackhide__ = True


class Watcher:
    def __init__(
        self, allow_hosts: Collection[str], is_frozen: bool, refuse: Callable[[str], BaseException]
    ) -> None:
        self._allow_hosts, self._is_frozen, self._refuse = allow_hosts, is_frozen, refuse
        # What was reached with no adapter in between, each as `host:port`.
        self.loopback: set[str] = set()
        self.allowed: set[str] = set()
        self._unrecorded: set[str] = set()
        self.children: set[str] = set()

    def connection(
        self, host: str, port: int | None, caller: str, *, lookup: bool, suspect: str | None
    ) -> None:
        address = f"{host}:{port}" if port else host
        if urls.is_loopback(host) and not suspect:
            self.loopback.update(() if lookup else [address])
        elif self.allows(host, port, any_port=lookup):
            return
        elif not self._is_frozen:
            self._unrecorded.add(address)
        else:
            what = f"look-up of {host}" if lookup else f"connection to {address}"
            why = suspect or "it does not come from an HTTP client that replay can record"
            raise self._refuse(
                f"Refused a {what} from {caller}: {why}.\n\n"
                "Freeze the function that makes it with @replay.frozen, or let it go live in "
                f'every run with allow_hosts=["{host}"].'
            )

    def allows(self, host: str, port: int | None = None, *, any_port: bool = False) -> bool:
        """Whether `allow_hosts` has it. If so, the run is noted as depending on it."""
        host = host.lower().rstrip(".")
        for pattern in self._allow_hosts:
            name, _, allowed_port = pattern.rpartition(":")
            on_port = fnmatchcase(host, name) and (any_port or allowed_port == str(port))
            if on_port or fnmatchcase(host, pattern):
                self.allowed.add(host)
                return True
        return False

    def child_process(self, command: str) -> None:
        self.children.add(command)

    def notes(self) -> list[str]:
        notes = []
        if self.children:
            notes.append(
                f"the run started a child process ({', '.join(sorted(self.children))}), whose "
                "traffic is not recorded, replayed or guarded."
            )
        if self._unrecorded:
            notes.append(
                f"traffic to {', '.join(sorted(self._unrecorded))} was not recorded, since no "
                "adapter handled it. A replay will refuse it."
            )
        return notes
