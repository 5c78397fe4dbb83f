"""Flits and swaps between the wires of one tile and its twin."""

from collections.abc import Callable

import numpy as np

from kvloom.model.bits import from_words
from kvloom.model.meshkv import takv
from kvloom.model.meshkv.machine import Machine
from kvloom.model.noc.channel import place_of
from kvloom.model.noc.flit import NO_FLIT, Pool, new_pool
from kvloom.model.noc.wires import FLIT, VALID, new_wiring, read_flit, row_words, show_flit
from kvloom.model.records import Ints, ints
from kvloom.sim.benches.directed import with_kind
from kvloom.sim.benches.takv import swap_wires
from kvloom.sim.frame import Frame, Wire
from kvloom.spec.accelerator import AcceleratorParams
from kvloom.spec.fields import width_of


def _ejected(m: Machine, node: int) -> int:
    flits = m.net.ejected[: m.net.state.ejected].tolist()
    return next((flit for flit in flits if place_of(flit)[0] == node), NO_FLIT)


class TileWires:
    def __init__(self, params: AcceleratorParams) -> None:
        self.mesh = params.mesh_params
        self.wiring, self.commit = new_wiring(self.mesh), swap_wires(params, "commit")
        self._row_words = row_words(self.mesh)

    def flit(self, port: str, masked: bool = False) -> list[Wire]:
        fields, valid = self.mesh.flit_fields, f"{port}_valid"
        return [
            Wire(valid),
            Wire(f"{port}_flit", width_of(fields), valid * masked or None, fields=fields),
        ]

    def bits_of(self, pool: Pool, flit: int) -> int:
        row = ints(self._row_words)
        show_flit(row, self.wiring, pool, flit)
        return from_words(row[FLIT:])

    def offered(self, make_flit: Callable[[Pool], int]) -> int:
        """The bits of a flit that is only on offer, and so takes no handle from the mesh."""
        pool = new_pool(2, self.mesh.mesh.nodes, self.mesh.payload_bits)
        return self.bits_of(pool, make_flit(pool))

    def show_arrival(self, m: Machine, node: int, frame: Frame) -> None:
        frame["arrival_valid"] = arrives = (flit := _ejected(m, node)) != NO_FLIT
        frame["arrival_flit"] = arrives and self.bits_of(m.net.pool, flit)

    def row(self, inputs: Frame, port: str) -> Ints:
        row = ints(self._row_words)
        row[VALID] = inputs[f"{port}_valid"]
        row[FLIT:] = inputs.words[inputs.spans[f"{port}_flit"]].view(np.int64)
        return row

    def read_flit(self, m: Machine, inputs: Frame, port: str) -> int:
        return with_kind(m, read_flit(self.row(inputs, port), self.wiring, m.net.pool))

    def drive_commit(self, inputs: Frame, *values: int) -> None:
        for wire, value in zip(self.commit, values, strict=True):
            inputs[wire.name] = value

    def follow_commit(self, m: Machine, inputs: Frame) -> None:
        if inputs[self.commit[0].name]:
            takv.commit(m.takv, *(inputs[wire.name] for wire in self.commit[1:]))
