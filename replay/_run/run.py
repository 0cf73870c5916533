"""What a test holds while its agent runs."""

from replay._playback import background
from replay._run.traffic import Traffic
from replay._run.world import World
from replay._trace.trace import Trace


class Run:
    """One execution of the agent against a cassette."""

    __module__ = "replay"

    def __init__(self, traffic: Traffic) -> None:
        self._traffic = traffic
        self.world = World(traffic.player)

    @property
    def trace(self) -> Trace:
        """This run so far, never the stored one."""
        traffic = self._traffic
        player = traffic.player
        return Trace(
            (
                i
                for i in traffic.interactions()
                if i.lane == "model" or not background.kind_of(i.request)
            ),
            output_tools=player.settings.output_tools,
            hide=traffic.hide,
            hosts=player.shaper.hosts,
            on_use=traffic.trace_uses.add,
        )

    def __repr__(self) -> str:
        return f"<Run of {self._traffic.name}>"
