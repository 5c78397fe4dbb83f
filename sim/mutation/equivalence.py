"""Proving that no legal input can tell a mutant from the design, so no bench could catch it."""

import math
from collections.abc import Iterator, Mapping
from pathlib import Path

from kvloom.sim.frame import Frame
from kvloom.sim.mutation.faults import SELECT
from kvloom.sim.proofs.circuit import FALSE, TRUE, Circuit, look_up
from kvloom.sim.proofs.netlist import WRITE_GATES, read_gates
from kvloom.sim.proofs.solver import Solver
from kvloom.spec.tools import require_tool

# Registers and memories start at zero, as they do in the simulator. A deep memory would be most of
# the gates, so it is left out: both sides read the same from it, if they use its ports alike.
# A fault on a register's output leaves its first value on a plain wire, so all are set afresh.
_LOWER = (
    "read_rtlil mutants.il; expose -evert t:$mem_v2 r:SIZE>16 %i; memory_map; opt_clean; dffunmap; "
    "techmap; setundef -zero -init; zinit; setattr -unset init w:*; opt_expr -keepdc; "
    "setundef -zero -undriven; aigmap; opt_clean -purge; setundef -zero -init"
)


class Prover:
    """Compares the ports of ``work/mutants.il`` as a bench does: a payload only while valid."""

    def __init__(self, work: Path, outputs: Frame) -> None:
        require_tool("yosys").run("-q", "-p", f"{_LOWER}; {WRITE_GATES}", cwd=work)
        self._design = design = read_gates(work)
        self._compared = [
            (bit, design.net(wire.valid)[0] if wire.valid else TRUE)
            for wire in outputs.wires
            if wire.width and not wire.probe
            for bit in design.net(wire.name)
        ]
        self._memories = [
            name.removesuffix(".WR_EN") for name in design.nets if name.endswith(".WR_EN")
        ]

    def is_equivalent(self, mutant: int, seconds: float) -> bool:
        """False also if the proof takes too long."""
        # Most harmless faults never change a register, which is far easier to show.
        for same_state in (True, False):
            circuit = Circuit()
            told_apart = self._miter(circuit, mutant, same_state=same_state)
            solver = Solver(circuit, math.ceil(seconds), seed=1)
            if told_apart == FALSE or solver.ever(told_apart, merge=not same_state).never:
                return True
        return False

    def _ones_after_reset(self, select: Mapping[int, int]) -> set[int]:
        """Every run starts with a cycle of reset, in which the other inputs are zero."""
        design = self._design
        zeros = dict.fromkeys((*design.inputs, *design.registers), FALSE)
        values = Circuit().add(design, {**zeros, **select, design.net("rst")[0]: TRUE})
        return {node for node, after in design.registers.items() if look_up(values, after) == TRUE}

    def _miter(self, circuit: Circuit, mutant: int, *, same_state: bool) -> int:
        """A literal that rises when a legal run has told the mutant from the design."""
        design = self._design
        shared = {node: circuit.fresh() for node in design.inputs}

        def copy(number: int) -> dict[int, int]:
            select = {node: number >> place & 1 for place, node in enumerate(design.net(SELECT))}
            ones = () if same_state else self._ones_after_reset(select)
            return circuit.add(design, shared | select, ones)

        good = copy(0)
        if same_state:
            shared |= {register: good[register] for register in design.registers}
        faulty = copy(mutant)

        def differs(literal: int) -> int:
            return circuit.differ(look_up(good, literal), look_up(faulty, literal))

        def signs() -> Iterator[int]:
            running = look_up(good, design.net("rst")[0]) ^ 1
            for bit, valid in self._compared:
                yield circuit.all([differs(bit), look_up(good, valid), running])
            for memory in self._memories:
                enables, *written, read = (
                    design.net(f"{memory}.{port}")
                    for port in ("WR_EN", "WR_ADDR", "WR_DATA", "RD_ADDR")
                )
                writes = circuit.any(look_up(good, bit) for bit in enables)
                yield from map(differs, enables + read)
                yield from (circuit.both(writes, differs(bit)) for net in written for bit in net)
            if same_state:
                yield from map(differs, design.registers.values())

        legal = circuit.always(circuit.all(look_up(good, each) for each in design.assumed))
        return circuit.both(legal, circuit.any(signs()))
