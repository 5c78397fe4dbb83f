"""Questions to ABC, which comes with Yosys: can these literals be true?"""

import re
import signal
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from kvloom.sim.proofs.circuit import Circuit
from kvloom.spec.errors import ToolError
from kvloom.spec.tools import excerpt, require_tool, run_command

Run = list[dict[int, int]]
"""For each cycle, the inputs that are high, in the form that ``Circuit.evaluate`` takes."""


@dataclass(frozen=True)
class Answer:
    """What one search found.

    Attributes:
        reached: For each target that can be true, by position, a cycle in which it is.
        cycles: The other targets are false in every run of this length.
        never: They are false in every run.
        run: When there is one target, the inputs that reach it.
    """

    reached: dict[int, int]
    cycles: int
    never: bool
    run: Run | None


class Solver:
    """Each search gets ``time_limit_s`` of CPU time, so a busy machine changes no verdict."""

    def __init__(self, circuit: Circuit, time_limit_s: int, seed: int) -> None:
        self.circuit, self.time_limit_s, self.seed = circuit, time_limit_s, seed
        self.program = require_tool("yosys").helper("yosys-abc")

    def in_any_state(self, targets: Sequence[int]) -> Answer:
        """One cycle, from any state at all. ``cycles`` is 1 unless time ran out."""
        # On wide comparisons, merging equal nodes and CaDiCaL (-c) each turn minutes into seconds.
        answer = self._ask("ifraig; bmc3 -a -x -v -c -F 1", targets, over_time=False)
        # ABC stops without reporting on the cycle once it has reached every target.
        return replace(answer, cycles=1) if len(answer.reached) == len(targets) else answer

    def within(self, targets: Sequence[int], cycles: int) -> Answer:
        """Bounded model checking, which finds the shortest runs."""
        return self._ask(f"bmc3 {'-a -x' * (len(targets) > 1)} -v -g -F {cycles}", targets)

    def at_random(self, targets: Sequence[int], cycles: int, quiet: Sequence[int]) -> Answer:
        """Simulation of 512 random runs, which finds long ones and rules nothing out."""
        options = f"{'-a' * (len(targets) > 1)} -W 8 -R 1 -F {cycles} -N {self.seed % 1000}"
        return self._ask(f"sim3 {options}", targets, low=quiet)

    def ever(self, target: int, *, merge: bool = False) -> Answer:
        """Property-directed reachability, which searches for an inductive invariant.

        ``merge`` first joins registers that are always equal, as those of two copies of a design
        are. Only ``never`` then means anything.
        """
        # These steps refuse a circuit with no register, and each may remove the last one.
        steps = ["scleanup", "addflop", "lcorr", "addflop", "scorr", "addflop"] if merge else []
        return self._ask("; ".join([*steps, "pdr"]), [target])

    def _ask(
        self, engine: str, targets: Sequence[int], over_time: bool = True, low: Sequence[int] = ()
    ) -> Answer:
        # ABC can crash on an output that is constantly true, so each also needs a free input.
        free = self.circuit.fresh()
        targets = [self.circuit.both(free, target) for target in targets]
        aiger, inputs = self.circuit.aiger(targets, over_time=over_time, low=low)
        script = f"read problem.aig; {engine}"
        script += "; write_cex -a run.txt" * (over_time and len(targets) == 1)
        limited = 'ulimit -c 0; ulimit -S -t "$0"; exec "$@"'
        command = ["sh", "-c", limited, str(self.time_limit_s), self.program, "-s", "-c", script]
        with tempfile.TemporaryDirectory(prefix="kvloom-") as folder:
            Path(folder, "problem.aig").write_bytes(aiger)
            done = run_command(command, cwd=Path(folder), check=False)
            run = _read_run(Path(folder, "run.txt"), inputs)
        log = done.stdout
        if done.returncode not in (0, -signal.SIGXCPU) or re.search(
            r"^\W*(cmd )?error", log, re.I | re.M
        ):
            raise ToolError(f"ABC failed with status {done.returncode}:\n{excerpt(log)}")
        hits = re.findall(r"Output +(\d+) .*?was asserted in frame +(\d+)", log)
        reached = {int(index): int(cycle) for index, cycle in hits}
        finished = [int(cycle) + 1 for cycle in re.findall(r"^ *(\d+) \+ :", log, re.MULTILINE)]
        never = "Property proved." in log or "reachable states are visited" in log
        # That is all that pdr says of a target which has been simplified to false.
        never |= "All outputs solved or timed out" in log and not reached
        return Answer(reached, max(finished, default=0), never, run)


def _read_run(path: Path, inputs: Sequence[int]) -> Run | None:
    """AIGER's witness format: the registers' first values, then a line of inputs a cycle."""
    text = path.read_text(encoding="ascii") if path.exists() else ""
    if "# DONE" not in text:
        return None
    lines = text.partition("#")[0].split()[1:]
    return [
        {node: -1 for node, bit in zip(inputs, row, strict=True) if bit == "1"} for row in lines
    ]
