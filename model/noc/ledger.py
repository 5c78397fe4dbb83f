"""An audit of delivery in constant memory: everything once, in order, and no worm broken into."""

from typing import Any, NamedTuple

import numpy as np

from kvloom.model.bits import bit, lowest_bit, records
from kvloom.model.jit import fragment, kernel
from kvloom.model.noc.flit import TAIL, Pool, dest_word, handle_of
from kvloom.model.noc.sources import SERIAL_SHIFT
from kvloom.spec.noc import VNS


class Ledger(NamedTuple):
    """``sent`` and ``received`` have a record for each (network, source, destination).

    ``digest`` depends on the order of the serial numbers. ``worm_from[vn, dest]`` is the source,
    plus one, whose packet is part-way in.
    """

    sent: Any
    received: Any
    worm_from: np.ndarray
    broken_worms: np.ndarray

    @property
    def lost(self) -> int:
        """Flits sent and never received. Meaningful once the mesh is empty."""
        return int(abs(self.sent.flits - self.received.flits).sum())

    @property
    def disordered(self) -> int:
        """Flows that arrived in another order, and worms that had a stranger's flit inside."""
        return int((self.sent.digest != self.received.digest).sum() + self.broken_worms[0])


def new_ledger(nodes: int) -> Ledger:
    def flows() -> Any:
        return records(VNS * nodes * nodes, "flits repeats serial digest").reshape(
            VNS, nodes, nodes
        )

    return Ledger(flows(), flows(), np.zeros((VNS, nodes), np.int64), np.zeros(1, np.int64))


@fragment
def _enter(flows: Any, tag: int, dest: int) -> None:
    flow, serial = flows[tag >> 8 & 1, tag & 0xFF, dest], tag >> SERIAL_SHIFT
    if serial == flow.serial:
        flow.repeats += 1
    else:
        flow.flits += 1
        flow.serial = serial
        flow.digest = 31 * flow.digest + serial & (1 << 56) - 1


@kernel
def note_sent(ledger: Ledger, pool: Pool, flit: int) -> None:
    for word in range(pool.dests.shape[1]):
        dests = dest_word(pool, flit, word)
        while dests:
            _enter(ledger.sent, pool.tags[handle_of(flit)], 64 * word + lowest_bit(dests))
            dests &= ~bit(lowest_bit(dests))


@kernel
def note_received(ledger: Ledger, flit: int, tag: int, node: int) -> None:
    _enter(ledger.received, tag, node)
    vn, source = tag >> 8 & 1, (tag & 0xFF) + 1
    ledger.broken_worms[0] += 0 != ledger.worm_from[vn, node] != source
    ledger.worm_from[vn, node] = 0 if flit & TAIL else source
