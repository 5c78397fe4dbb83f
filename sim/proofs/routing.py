"""XY routing as a specification, stated for one destination at a time."""

from typing import Any

from amaranth import Cat, Const, Value

from kvloom.sim.proofs.monitor import Monitor, any_of
from kvloom.spec.noc import EAST, LOCAL, NORTH, PORT_NAMES, SOUTH, WEST
from kvloom.spec.params import Size

PORTS = range(len(PORT_NAMES))


def is_xy_turn(port: int, output: int) -> bool:
    """No flit turns back, and none turns from a column into a row."""
    if LOCAL in (port, output):
        return True
    return port != output and not (port in (NORTH, SOUTH) and output in (EAST, WEST))


class Routing:
    """A router at any one place in the mesh."""

    def __init__(self, monitor: Monitor, mesh: Size) -> None:
        self.monitor = monitor
        x, y = (monitor.constant(len(monitor.net(name))) for name in "xy")
        monitor.assume(x < mesh.width, y < mesh.height)
        monitor.assume(monitor.net("x") == x, monitor.net("y") == y)
        self._hops, self._entries = [], []
        columns = [(x < n, x == n, x > n) for n in range(mesh.width)]
        rows = [(y < n, y == n, y > n) for n in range(mesh.height)]
        for south, level, north in rows:
            for east, here, west in columns:
                self._hops.append(
                    {
                        LOCAL: here & level,
                        EAST: east,
                        WEST: west,
                        SOUTH: here & south,
                        NORTH: here & north,
                    }
                )
                # The ports by which an XY path to this tile can come in.
                self._entries.append(
                    {
                        LOCAL: Const(1),
                        WEST: here | east,
                        EAST: here | west,
                        NORTH: here & (level | south),
                        SOUTH: here & (level | north),
                    }
                )

    def outputs(self, port: int, dests: Any) -> Value:
        """The next hops of those ``dests`` whose XY paths can enter by ``port``."""
        ahead = dests & Cat(entries[port] for entries in self._entries)
        return self.monitor.wire(
            Cat(any_of(ahead & Cat(hops[output] for hops in self._hops)) for output in PORTS)
        )
