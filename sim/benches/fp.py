"""The lock-step bench of every floating-point unit."""

from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from kvloom.model.fp.units import FLAGS, compute
from kvloom.sim.bench import Bench, BenchError
from kvloom.sim.fp.corners import corners
from kvloom.sim.fp.oracles import Oracle, find_oracle
from kvloom.sim.fp.stimulus import aimed
from kvloom.sim.frame import Frame, Wire
from kvloom.spec import progress
from kvloom.spec.errors import ToolError
from kvloom.spec.fp import LATENCIES
from kvloom.spec.fp.params import UnitParams

_VECTORS_AT_ONCE = 1024
_LOAD = 0.85

Ports = dict[str, int]


class UnitBench(Bench):
    """Offers aimed operands with gaps, and has an outside oracle judge the twin's results."""

    drives_reset, reset_count, reset_states = True, 8, ("every stage is full",)

    def __init__(self, operation: str, params: UnitParams, seed: int) -> None:
        self._operation, self._formats = operation, params.formats(operation)
        self._rng = np.random.default_rng(seed)
        self._oracle: Oracle | None = None
        try:
            self._oracle = find_oracle(operation, *self._formats)
        except ToolError as error:
            progress.note(f"comparing with the twin alone, since {error}")
        result = self._formats[1]
        fields = (
            ("fraction", result.fraction_bits),
            ("exponent", result.exponent_bits),
            ("sign", 1),
        )
        operands = (Wire(port, fmt.width) for port, fmt in params.operands(operation).items())
        flags = (Wire(flag, valid="out_valid") for flag in FLAGS if operation == "compare")
        self.inputs = Frame([Wire("in_valid"), *operands])
        self.outputs = Frame(
            [Wire("out_valid"), Wire("y", result.width, "out_valid", fields=fields), *flags]
        )
        self._operands = params.operands(operation)
        nothing = dict.fromkeys([*self._operands, "y", *FLAGS], np.zeros(0, np.uint32))
        self.aim_for(dict.fromkeys(corners(operation, self._operands, result, nothing, nothing), 2))
        self._vectors = self._generate()
        self._offering = True
        self.reset()

    def _generate(self) -> Iterator[tuple[Ports, Ports, list[str]]]:
        while True:
            operands = aimed(self._operation, *self._formats, _VECTORS_AT_ONCE, self._rng)
            results = compute(self._operation, *self._formats, operands)
            wrong = self._oracle.judge(operands, results).wrong if self._oracle else None
            reached = corners(self._operation, self._operands, self._formats[1], operands, results)
            for at in range(_VECTORS_AT_ONCE):
                given = {port: int(column[at]) for port, column in operands.items()}
                if wrong is not None and wrong[at]:
                    shown = ", ".join(f"{port}={bits:#x}" for port, bits in given.items())
                    raise BenchError(f"the twin and its oracle differ on {shown}")
                got = {port: int(column[at]) for port, column in results.items()}
                yield given, got, [point for point, hits in reached.items() if hits[at]]

    def reset(self) -> None:
        self._stages: deque[Ports | None] = deque([None] * LATENCIES[self._operation])

    def step(self) -> None:
        valid = self._offering and self._rng.random() < _LOAD
        operands, results, points = next(self._vectors)
        for port, bits in {"in_valid": valid, **operands}.items():
            self.inputs[port] = bits
        for point in points if valid else ():
            self.cover(point)
        self._advance(results if valid else None)

    def predict(self) -> None:
        operands = {port: np.array([self.inputs[port]]) for port in self._operands}
        results = compute(self._operation, *self._formats, operands)
        got = {port: int(column[0]) for port, column in results.items()}
        self._advance(got if self.inputs["in_valid"] else None)

    def current_states(self) -> tuple[str, ...]:
        return self.reset_states if all(self._stages) else ()

    def _advance(self, entering: Ports | None) -> None:
        leaving = self._stages.popleft()
        self._stages.append(entering)
        self.outputs["out_valid"] = leaving is not None
        if leaving is not None:
            self.progress += 1
            for port, bits in leaving.items():
                self.outputs[port] = bits

    def drain(self) -> None:
        self._offering = False

    @property
    def idle(self) -> bool:
        return not any(self._stages)

    def finish(self) -> Mapping[str, Any]:
        if not self.progress:
            raise BenchError("no result came out; run more cycles")
        return {"results": self.progress, "oracle": self._oracle and self._oracle.name}
