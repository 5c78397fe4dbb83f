"""One Verilator build that replays recorded vectors against any of the mutants."""

import re
from pathlib import Path

from kvloom.sim.frame import Frame, Wire
from kvloom.sim.harness.build import make
from kvloom.sim.mutation.faults import SELECT, SELECT_BITS
from kvloom.sim.vectors import render_testbench
from kvloom.spec.errors import ToolError
from kvloom.spec.tools import excerpt, require_tool, run_command

_VERILATE = (
    *("--cc", "--exe", "--main", "--timing", "--prefix", "Vtop", "-o", "replay", "-Mdir", "."),
    *("--timescale", "1ns/1ps", "--x-assign", "0", "--x-initial", "fast", "--expand-limit", "4"),
    *("--output-split", "0", "--no-assert", "-Wno-fatal", "-Wno-lint"),
)


class Runner:
    """Builds ``work/mutants.v`` under the plain testbench. The vectors must be in ``work``."""

    def __init__(self, work: Path, top: str, frames: tuple[Frame, Frame], cycles: int) -> None:
        self._work = work
        bench = render_testbench(top, frames, cycles, [Wire(SELECT, SELECT_BITS)])
        (work / "replay.v").write_text(bench, encoding="utf-8")
        verilator = require_tool("verilator")
        verilator.run(*_VERILATE, "--top-module", f"{top}_tb", "replay.v", "mutants.v", cwd=work)
        make(verilator, work, optimise="-O0")  # Most mutants die within a few cycles.

    def caught_at(self, mutant: int) -> int | None:
        """The first cycle in which an output is wrong, or None if the mutant survives."""
        command = [self._work / "replay", f"+{SELECT}={mutant}"]
        log = run_command(command, cwd=self._work, check=False).stdout
        if caught := re.search(r"^FAIL: cycle (\d+): \w+ is ", log, re.MULTILINE):
            return int(caught[1])
        if "PASS" not in log:
            raise ToolError(f"the simulation of mutant {mutant} gave no verdict:\n{excerpt(log)}")
        return None
