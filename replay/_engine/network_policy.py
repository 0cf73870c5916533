"""What a run makes of the connections and child processes that the guard sees."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Literal

from replay._errors import ReplayError
from replay._interaction import urls
from replay._interaction.messages import Request
from replay._matching.classify import DUMMY_KEY

__tracebackhide__ = True

# Each is worded to come before "to" and a peer. "a call" is that of a frozen function.
WireProtocol = Literal["HTTP", "WebSocket", "MCP", "a call"]


def dummy_key_error(request: Request) -> ReplayError | None:
    """Return the error to raise instead of sending the request live, if it holds a dummy key."""
    content = request.content
    if not (
        DUMMY_KEY in request.url
        or any(DUMMY_KEY in value for _, value in request.headers)
        or (isinstance(content, bytes) and DUMMY_KEY.encode() in content)
    ):
        return None
    return ReplayError(
        f"A request to {urls.split(request.url).host} was not sent, because its key is the "
        "placeholder that a replay uses when the real one is unset. Set the provider's key (such "
        "as OPENAI_API_KEY) in the environment before the client is made."
    )


@dataclass(frozen=True, slots=True)
class NetworkUse:
    """What a run reached with no cassette in between."""

    # Hosts that `allow_hosts` let through.
    allowed: frozenset[str] = frozenset()
    # Loopback addresses, each as `host:port`, at which nothing of `live` was seen.
    loopback: frozenset[str] = frozenset()
    # The programs that it started and nothing watched, each with the reason if there is one.
    children: frozenset[str] = frozenset()
    # Other addresses, which only a run that freezes nothing may reach.
    unrecorded: frozenset[str] = frozenset()
    # The programs that were given the proxy and may not have used it, each with the reason.
    may_bypass: frozenset[str] = frozenset()
    # Traffic that is known to have reached a server, each as in "HTTP to localhost:80".
    live: frozenset[str] = frozenset()

    def unwatched(self) -> list[str]:
        """Name each connection and child process whose traffic nobody saw."""
        children = (f"child process {name}" for name in sorted(self.children | self.may_bypass))
        return [*sorted(self.loopback | self.unrecorded), *children]

    def notes(self) -> list[str]:
        """Return a warning for each kind of traffic that the cassette lacks."""
        notes = []
        if self.children:
            notes.append(
                f"the run started a child process ({', '.join(sorted(self.children))}), whose "
                "traffic is not recorded, replayed or guarded."
            )
        if self.unrecorded:
            notes.append(
                f"traffic to {', '.join(sorted(self.unrecorded))} was not recorded, since no "
                "adapter handled it. A replay will refuse it."
            )
        return notes


class NetworkPolicy:
    """One run's verdict on each connection and child process that the guard reports."""

    def __init__(
        self, allow_hosts: Collection[str], is_frozen: bool, refuse: Callable[[str], BaseException]
    ) -> None:
        self._allow_hosts = allow_hosts
        self._is_frozen = is_frozen
        self._refuse = refuse
        self._loopback: set[str] = set()
        self._allowed: set[str] = set()
        self._unrecorded: set[str] = set()
        self._children: set[str] = set()
        self._may_bypass: set[str] = set()
        self._live: set[tuple[WireProtocol, str]] = set()

    def connection(
        self, host: str, port: int | None, caller: str, *, lookup: bool, deny_reason: str | None
    ) -> None:
        """Note a connection or a look-up, or raise a miss if a frozen run must not make it."""
        address = f"{host}:{port}" if port else host
        if urls.is_loopback(host) and not deny_reason:
            if not lookup:
                self._loopback.add(address)
        elif self.allows(host, port, any_port=lookup):
            return
        elif not self._is_frozen:
            self._unrecorded.add(address)
        else:
            what = f"look-up of {host}" if lookup else f"connection to {address}"
            why = deny_reason or "it does not come from an HTTP client that replay can record"
            raise self._refuse(
                f"Refused a {what} from {caller}: {why}.\n\n"
                "Freeze the function that makes it with @replay.frozen, or let it go live in "
                f'every run with allow_hosts=["{host}"].'
            )

    def allows(self, host: str, port: int | None = None, *, any_port: bool = False) -> bool:
        """Whether `allow_hosts` names the host. If so, note that the run depends on it."""
        host = host.lower().rstrip(".")
        for pattern in self._allow_hosts:
            name, _, allowed_port = pattern.rpartition(":")
            on_port = fnmatchcase(host, name) and (any_port or allowed_port == str(port))
            if on_port or fnmatchcase(host, pattern):
                self._allowed.add(host)
                return True
        return False

    def child_process(self, command: str, reason: str | None = None) -> None:
        """Note that the run started the program `command`, and that nothing watches it."""
        self._children.add(f"{command}: {reason}" if reason else command)

    def child_may_bypass(self, command: str, reason: str) -> None:
        """Note that the program `command` was given the proxy, and why it may not use it."""
        self._may_bypass.add(f"{command}: {reason}")

    def live_traffic(self, protocol: WireProtocol, peer: str) -> None:
        """Note traffic that reached a server and is in no cassette.

        `peer` is `host:port` or the name of a program or a function, since a path or an argument
        may hold a secret.
        """
        self._live.add((protocol, peer))

    def use(self) -> NetworkUse:
        """Return what the run has reached so far."""
        live = frozenset(self._live)
        return NetworkUse(
            allowed=frozenset(self._allowed),
            loopback=frozenset(self._loopback).difference(peer for _, peer in live),
            children=frozenset(self._children),
            unrecorded=frozenset(self._unrecorded),
            may_bypass=frozenset(self._may_bypass),
            live=frozenset(f"{protocol} to {peer}" for protocol, peer in live),
        )
