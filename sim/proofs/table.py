"""Combinational logic evaluated for many inputs at once."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from kvloom.sim.proofs.circuit import Circuit, look_up
from kvloom.sim.proofs.netlist import Netlist


def tabulate(
    netlist: Netlist, forced: Mapping[tuple[int, ...], NDArray[np.integer]], net: str
) -> NDArray[np.int64]:
    """The value of ``net`` after reset, for arrays of values ``forced`` onto groups of bits.

    The arrays broadcast against one another. Inputs that are not forced are zero.
    """
    shape = np.broadcast_shapes(*(values.shape for values in forced.values()))
    cases = int(np.prod(shape))
    circuit, driven, given = Circuit(), {}, {}
    for bits, values in forced.items():
        for place, bit in enumerate(bits):
            column = np.broadcast_to((values >> place & 1).astype(bool), shape)
            node = circuit.fresh()
            driven[bit & ~1] = node ^ bit & 1
            given[node] = int.from_bytes(np.packbits(column, bitorder="little").tobytes(), "little")
    placed = circuit.add(netlist, driven)
    wanted = [look_up(placed, bit) for bit in netlist.net(net)]
    values = circuit.evaluate(circuit.cone(wanted), given)
    result = np.zeros(cases, np.int64)
    for place, bit in enumerate(wanted):
        packed = (values[bit] & (1 << cases) - 1).to_bytes(-(-cases // 8), "little")
        column = np.unpackbits(np.frombuffer(packed, np.uint8), count=cases, bitorder="little")
        result |= column.astype(np.int64) << place
    return result.reshape(shape)
