"""Reading a session's counters: how busy each resource was, and which one set the pace."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from kvloom.model.meshkv.session import Session
from kvloom.spec.fabric import KIND_NAMES
from kvloom.spec.noc import EAST, LOCAL, NORTH, PORT_NAMES, SOUTH, VNS, WEST
from kvloom.spec.params import Size

BOUND_SHARE = 0.6
"""A resource that is busy for less than this share of the time is not what limits the run."""
LATENCY = "latency of fetches"


class Counts(NamedTuple):
    """Totals since reset; subtract two to get a stretch.

    ``sent[kind, tile, port]`` is flits that left a router. The other arrays are for each tile.
    """

    cycles: int
    sent: np.ndarray
    injected: np.ndarray
    read: np.ndarray
    multiplied: np.ndarray

    def __sub__(self, before: "Counts") -> "Counts":
        return Counts(*(a - b for a, b in zip(self, before, strict=True)))  # type: ignore

    @property
    def links(self) -> np.ndarray:
        """``[tile, side]`` is all flits that left by each link: east, west, south, north."""
        return self.sent[:, :, LOCAL + 1 :].sum(axis=0)


def read_counts(session: Session) -> Counts:
    m = session.machine
    net, channels = m.fabric.net, VNS * len(PORT_NAMES)
    by_channel = net.sent[: len(KIND_NAMES)].reshape(len(KIND_NAMES), -1, 16)[:, :, :channels]
    return Counts(
        cycles=session.now,
        sent=by_channel.reshape(*by_channel.shape[:2], -1, VNS).sum(axis=3),
        injected=net.ends.reshape(-1, 16)[:, :VNS].sum(axis=1),
        read=np.array(m.tiles.refilled),
        multiplied=np.array(m.tiles.beats),
    )


def busiest(counts: Counts, memory_rate: float) -> Counter[str]:
    """For each kind of resource, the cycles for which the most used one was busy."""
    ideal_memory = memory_rate == 1  # It then keeps pace with the injection port, by definition.
    return Counter(
        {
            "links": int(counts.links.max()),
            "injection at the homes": int(counts.injected.max()),
            "ejection at the readers": int(counts.sent[:, :, LOCAL].sum(axis=0).max()),
            "backing memory": 0 if ideal_memory else int(counts.read.max() / memory_rate),
            "multipliers": int(counts.multiplied.max()),
        }
    )


def binding_limit(busy: Counter[str], cycles: int) -> str:
    name, most = busy.most_common(1)[0]
    return name if most >= BOUND_SHARE * cycles else LATENCY


def bisection(mesh: Size, sent: np.ndarray) -> tuple[int, int]:
    """From one kind's ``[tile, port]``: the flits over both middle cuts, and their links."""
    grid, x, y = sent.reshape(mesh.height, mesh.width, -1), mesh.width // 2, mesh.height // 2
    cuts = []
    if x:
        cuts += [grid[:, x - 1, EAST], grid[:, x, WEST]]
    if y:
        cuts += [grid[y - 1, :, SOUTH], grid[y, :, NORTH]]
    return sum(int(cut.sum()) for cut in cuts), sum(map(len, cuts))
