"""Checking the blocks inside a design against their own twins, each on the inputs that it got."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from kvloom.sim.bench import Bench
from kvloom.sim.frame import Frame, Wire
from kvloom.sim.harness.divergence import Divergence, describe
from kvloom.sim.harness.engine import Response
from kvloom.sim.harness.packing import Packing, Rows
from kvloom.sim.harness.record import Batch

Instance = tuple[str, ...]


class _Block:
    """``start`` is where its inputs, and then its outputs, lie in a row of all the probes."""

    def __init__(self, instance: Instance, bench: Bench, start: int) -> None:
        self.instance, self.bench = instance, bench
        self.ports = Frame(wire for wire in bench.outputs.wires if not wire.probe)
        self.packing = Packing(self.ports)
        spans = [bench.outputs.spans[wire.name] for wire in self.ports.wires]
        self.port_words = np.concatenate([np.arange(span.start, span.stop) for span in spans])
        self.inputs = slice(start, start + len(bench.inputs.words))
        self.outputs = slice(self.inputs.stop, self.inputs.stop + len(self.ports.words))
        bench.reset()

    @property
    def probes(self) -> list[Wire]:
        wires = (*self.bench.inputs.wires, *self.ports.wires)
        return [
            replace(w, name=".".join((*self.instance, w.name)), probe=True, valid=None)
            for w in wires
        ]

    def check(self, cycle: int, row: Rows, reset: bool) -> Divergence | None:
        self.bench.inputs.words[:] = row[self.inputs]
        self.bench.predict()
        if reset:
            self.bench.reset()
            return None
        both = np.array([self.bench.outputs.words[self.port_words], row[self.outputs]])
        self.packing.mask(both)
        golden, rtl = both
        if (golden == rtl).all():
            return None
        return describe(self.ports, cycle, golden, rtl, np.zeros_like(rtl))


class InnerBlocks:
    """``probes`` are all the ports of the given instances."""

    def __init__(self, benches: Mapping[Instance, Bench]) -> None:
        self._blocks: list[_Block] = []
        for instance in sorted(benches, key=len, reverse=True):
            start = self._blocks[-1].outputs.stop if self._blocks else 0
            self._blocks.append(_Block(instance, benches[instance], start))
        self.probes = Frame(wire for block in self._blocks for wire in block.probes)

    def first_wrong(
        self, run: Iterable[tuple[Batch, Response]]
    ) -> tuple[Instance, Divergence] | None:
        """The innermost block, of those whose outputs are the first to leave their twins'."""
        for batch, response in run:
            for cycle, row in enumerate(response.values, batch.first):
                for block in self._blocks:
                    if wrong := block.check(cycle, row, batch.resets[cycle - batch.first]):
                        return block.instance, wrong
        return None
