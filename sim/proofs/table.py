"""Combinational logic evaluated for many inputs at once."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from kvloom.sim.proofs.circuit import Circuit, look_up
from kvloom.sim.proofs.netlist import Netlist

_CASES_AT_ONCE = 1 << 16


def tabulate(
    netlist: Netlist, forced: Mapping[tuple[int, ...], NDArray[np.integer]], net: str
) -> NDArray[np.int64]:
    """The value of ``net`` after reset, for arrays of values ``forced`` onto groups of bits.

    The arrays broadcast against one another. Inputs that are not forced are zero.
    """
    shape = np.broadcast_shapes(*(values.shape for values in forced.values()))
    circuit = Circuit()
    pins = {bits: [circuit.fresh() for _ in bits] for bits in forced}
    driven = {
        bit & ~1: pin ^ bit & 1
        for bits in forced
        for bit, pin in zip(bits, pins[bits], strict=True)
    }
    placed = circuit.add(netlist, driven)
    wanted = [look_up(placed, bit) for bit in netlist.net(net)]
    cone, result = circuit.cone(wanted), np.zeros(np.prod(shape), np.int64)
    for start in range(0, len(result), _CASES_AT_ONCE):
        part, given = result[start : start + _CASES_AT_ONCE], {}
        for bits, array in forced.items():
            cases = np.broadcast_to(array, shape).flat[start : start + len(part)]
            given |= {pin: _packed(cases >> place & 1) for place, pin in enumerate(pins[bits])}
        values = circuit.evaluate(cone, given)
        for place, bit in enumerate(wanted):
            part |= _unpacked(values[bit], len(part)) << place
    return result.reshape(shape)


def _packed(bits: NDArray[np.integer]) -> int:
    return int.from_bytes(np.packbits(bits, bitorder="little").tobytes(), "little")


def _unpacked(number: int, count: int) -> NDArray[np.int64]:
    data = np.frombuffer((number & (1 << count) - 1).to_bytes(-(-count // 8), "little"), np.uint8)
    return np.unpackbits(data, count=count, bitorder="little").astype(np.int64)
