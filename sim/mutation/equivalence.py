"""Proving that no legal input can tell a mutant from the design, so no bench could catch it."""

import math
from pathlib import Path

from kvloom.sim.frame import Frame
from kvloom.sim.mutation.aig import Aig
from kvloom.sim.mutation.faults import SELECT
from kvloom.spec.tools import require_tool, run_command


class Prover:
    """Compares the ports of ``work/mutants.il`` as a bench does: a payload only while valid."""

    def __init__(self, work: Path, outputs: Frame) -> None:
        yosys = require_tool("yosys")
        self._environment = yosys.environment()
        self._work = work
        script = (
            "read_rtlil mutants.il; memory_map; opt_clean; dffunmap; techmap; opt_expr -keepdc; "
            "setundef -zero -undriven; aigmap; opt_clean -purge; "
            "write_aiger -no-startoffset -map mutants.map mutants.aig"
        )
        yosys.run("-q", "-p", script, cwd=work)
        self._design = Aig.read(work / "mutants.aig")

        bits: dict[str, dict[int, int]] = {}
        for line in (work / "mutants.map").read_text(encoding="utf-8").splitlines():
            kind, index, bit, name = line.split(maxsplit=3)
            if kind in ("input", "output"):
                bits.setdefault(name, {})[int(bit)] = int(index)
        self._select = {index: bit for bit, index in bits[SELECT].items()}
        literals = self._design.outputs
        self._compared = [
            (literals[index], literals[bits[wire.valid][0]] if wire.valid else 1)
            for wire in outputs.wires
            if not wire.probe
            for index in bits.get(wire.name, {}).values()
        ]
        self._reset = 2 + 2 * bits["rst"][0]

    def is_equivalent(self, mutant: int, seconds: float) -> bool:
        """False also if the proof takes too long."""
        # Most harmless faults never change a register, which is far easier to show.
        if self._holds(self._miter(mutant, same_state=True), "scleanup", seconds):
            return True
        return self._holds(self._miter(mutant, same_state=False), "scleanup; lcorr; scorr", seconds)

    def _miter(self, mutant: int, *, same_state: bool) -> Aig:
        """A circuit whose one output rises when a legal run has told the two apart."""
        design, count = self._design, len(self._design.latches)
        miter = Aig(design.inputs, [(0, 0)] * (count * (1 if same_state else 2) + 1))
        sides = []
        for number, first in ((0, 0), (mutant, 0 if same_state else count)):
            sources = [
                number >> self._select[index] & 1 if index in self._select else 2 + 2 * index
                for index in range(design.inputs)
            ]
            sources += [miter.latch(first + index) for index in range(count)]
            sides.append(miter.copy_of(design, sources))
        good, faulty = sides
        broken = miter.latch(len(miter.latches) - 1)
        legal = miter.every([broken ^ 1, *(good[literal] for literal in design.constraints)])

        shown = (miter.both(miter.differ(good[y], faulty[y]), good[v]) for y, v in self._compared)
        alike = miter.both(miter.every(bit ^ 1 for bit in shown) ^ 1, self._reset ^ 1) ^ 1
        if same_state:
            states = (miter.differ(good[state], faulty[state]) for state, _ in design.latches)
            alike = miter.both(alike, miter.every(bit ^ 1 for bit in states))
        copies = sides[:1] if same_state else sides
        latches = [(side[state], initial) for side in copies for state, initial in design.latches]
        miter.latches = [*latches, (legal ^ 1, 0)]
        miter.outputs = [miter.both(legal, alike ^ 1)]
        return miter

    def _holds(self, miter: Aig, reductions: str, seconds: float) -> bool:
        """Whether the miter's output stays low: the reductions may show it, or else PDR."""
        if miter.outputs == [0]:
            return True
        miter.write(self._work / "miter.aig")
        reduced = self._work / "reduced.aig"
        reduced.unlink(missing_ok=True)
        script = f"read miter.aig; {reductions}; write_aiger {reduced.name}; pdr"
        # A limit on CPU time, so that a busy machine reaches the same verdict.
        limit = f'ulimit -c 0; ulimit -t {math.ceil(seconds)}; exec yosys-abc -s -c "$0"'
        command = ["sh", "-c", limit, script]
        done = run_command(command, cwd=self._work, env=self._environment, check=False)
        if done.returncode:  # Out of time.
            return False
        return "Property proved" in done.stdout or (
            reduced.exists() and Aig.read(reduced).outputs == [0]
        )
