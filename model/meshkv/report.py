"""Reading a session's counters: how busy each resource was, and which one set the pace."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from kvloom.model.meshkv.sampling import HOME_STATES, MAC_STATES
from kvloom.model.meshkv.session import Session
from kvloom.model.noc.mesh import flits_injected, flits_sent
from kvloom.model.records import Ints
from kvloom.spec.accelerator import AcceleratorParams
from kvloom.spec.noc import EAST, LOCAL, NORTH, SOUTH, WEST
from kvloom.spec.params import Size

BOUND_SHARE = 0.6
"""A resource that is busy for less than this share of the time is not what limits the run."""
LATENCY = "latency of fetches"


class Counts(NamedTuple):
    """Totals since reset; subtract two to get a stretch.

    ``sent[kind, tile, port]`` is flits that left a router. The other arrays are for each tile.

    Attributes:
        read: Words from its memory's port.
        multiplied: Words that its MAC array took, once for each head.
        multiplying: The cycles for which those kept the whole array busy.
    """

    cycles: int
    sent: np.ndarray
    injected: np.ndarray
    read: np.ndarray
    multiplied: np.ndarray
    multiplying: np.ndarray

    def __sub__(self, before: "Counts") -> "Counts":
        return Counts(*(a - b for a, b in zip(self, before, strict=True)))  # type: ignore

    @property
    def links(self) -> np.ndarray:
        """``[tile, side]`` is all flits that left by each link: east, west, south, north."""
        return self.sent[:, :, LOCAL + 1 :].sum(axis=0)


def read_counts(session: Session) -> Counts:
    m = session.machine
    return Counts(
        cycles=session.now,
        sent=flits_sent(m.net),
        injected=flits_injected(m.net),
        read=np.array([tile.window.refilled + tile.pad.reader.window.refilled for tile in m.tiles]),
        multiplied=np.array([tile.pad.multiplied for tile in m.tiles]),
        multiplying=np.array([tile.pad.passes * tile.pad.mac.word_slices / 2 for tile in m.tiles]),
    )


class Activity(NamedTuple):
    """What the blocks have done since reset, over all tiles.

    Attributes:
        merged: Fetches that joined a job.
        dropped, filtered: Duplicates that routers dropped, and lookups that bloom filters spared.
        discarded: Duplicates that reached a requester.
        busy_while_fed: How busy the MAC arrays were while their tiles had words in hand.
        faults: Words read or written at a tile that does not hold their block.
        back_pressure: Of the links that data waited for, the share that had no credit.
        tile_time, home_time: The share of the time that went on each state.
    """

    fetches: int
    merged: int
    dropped: int
    filtered: int
    discarded: int
    busy_while_fed: float
    faults: int
    back_pressure: float
    tile_time: dict[str, float]
    home_time: dict[str, float]


def read_activity(session: Session) -> Activity:
    m = session.machine

    def shares(names: tuple[str, ...], counts: Ints) -> dict[str, float]:
        return dict(zip(names, (counts / max(1, counts.sum())).tolist(), strict=True))

    return Activity(
        fetches=sum(int(tile.home.jobs.fetches) for tile in m.tiles),
        merged=sum(int(tile.home.jobs.joined) for tile in m.tiles),
        dropped=sum(int(dedup.dropped) for dedup in m.net.dedups.tables),
        filtered=sum(int(dedup.filtered) for dedup in m.net.dedups.tables),
        discarded=sum(int(tile.pad.requester.discarded) for tile in m.tiles),
        busy_while_fed=float(m.samples.halves_busy / max(1, m.samples.halves_fed)),
        faults=sum(int(port.faults) for port in m.memories.ports),
        back_pressure=float(m.samples.links_blocked / max(1, m.samples.links_wanted)),
        tile_time=shares(MAC_STATES, m.samples.mac_states),
        home_time=shares(HOME_STATES, m.samples.home_states),
    )


def busiest(counts: Counts, p: AcceleratorParams) -> Counter[str]:
    """For each kind of resource, the cycles for which the most used one was busy."""
    ideal_memory = p.word_rate == 1 and p.moves_kv  # It keeps pace with the injection port.
    return Counter(
        {
            "links": int(counts.links.max()),
            "injection at the homes": int(counts.injected.max()),
            "ejection at the readers": int(counts.sent[:, :, LOCAL].sum(axis=0).max()),
            "backing memory": 0 if ideal_memory else int(counts.read.max() / p.word_rate),
            "multipliers": int(counts.multiplying.max()),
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
