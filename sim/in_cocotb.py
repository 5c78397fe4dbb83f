"""kvloom's benches inside a cocotb test of your own.

``run_bench`` is the whole thing. ``Driver`` and ``Monitor`` move a frame to and from the ports, for
a test that steps a bench or a twin itself.
"""

from collections import deque
from collections.abc import Mapping
from typing import Any

import numpy as np
from cocotb.task import bridge, resume
from cocotb.triggers import FallingEdge, RisingEdge
from numpy.typing import NDArray

from kvloom.hw.verilog.names import plain
from kvloom.sim.bench import Bench, BenchError
from kvloom.sim.frame import Frame, Wire, misfit
from kvloom.sim.harness.divergence import describe
from kvloom.sim.harness.engine import Engine, Response
from kvloom.sim.harness.packing import Packing, Rows
from kvloom.sim.harness.run import run
from kvloom.spec.errors import InputError

_KNOWN = str.maketrans("01xXzZ", "010000")
_UNKNOWN = str.maketrans("01xXzZ", "001111")


def _handles(dut: Any, frame: Frame) -> dict[Wire, Any]:
    """The handle of each wire. A probe that the RTL lacks is left out."""
    handles = {}
    for wire in filter(lambda wire: wire.width, frame.wires):
        handle = dut
        for name in map(plain, wire.name.split(".")) if wire.probe else [wire.name]:
            handle = getattr(handle, name, None)
        if handle is not None and len(handle) == wire.width:
            handles[wire] = handle
        elif not wire.probe:
            raise InputError(f"the bench needs a port {wire.name} of {wire.width} bits")
    return handles


class Driver:
    """``drive()`` writes each wire of ``frame`` to the port of its name."""

    def __init__(self, dut: Any, frame: Frame) -> None:
        self.frame, self._handles = frame, _handles(dut, frame)

    def drive(self) -> None:
        for wire, handle in self._handles.items():
            if (value := self.frame[wire.name]) >> wire.width:
                raise misfit(wire.name, value, wire.width)
            handle.value = value


class Monitor:
    """``sample()`` reads the ports and probes of ``wires`` into ``frame``.

    An X or Z reads as zero there, and as one in ``unknown``.
    """

    def __init__(self, dut: Any, wires: Frame) -> None:
        self.frame, self.unknown = Frame(wires.wires), Frame(wires.wires)
        self._wires, self._packing, self._checked = wires, Packing(wires), 0
        self._handles = _handles(dut, wires)
        self.absent = frozenset(wire.name for wire in wires.wires if wire not in self._handles)

    def sample(self) -> Frame:
        for wire, handle in self._handles.items():
            bits = str(handle.value)
            self.frame[wire.name] = int(bits.translate(_KNOWN), 2)
            self.unknown[wire.name] = int(bits.translate(_UNKNOWN), 2)
        return self.frame

    def check(self) -> None:
        """Sample, and raise ``BenchError`` unless that equals what ``wires`` holds, as lock-step
        compares them: a payload only while it is valid, and no probe that the RTL lacks."""
        rows = np.array([self._wires.words, self.sample().words])
        for name in self.absent:
            rows[:, self._wires.spans[name]] = 0
        self._packing.mask(rows)
        self._checked += 1
        if (rows[0] != rows[1]).any() or self.unknown.words.any():
            found = describe(self._wires, self._checked - 1, rows[0], rows[1], self.unknown.words)
            raise BenchError(str(found))


class _CocotbEngine(Engine):
    def __init__(self, dut: Any, bench: Bench) -> None:
        self._dut = dut
        self._driver = Driver(dut, Frame(bench.inputs.wires))
        self._monitor = Monitor(dut, bench.outputs)
        self._batches: deque[tuple[NDArray[np.bool_], Rows]] = deque()
        self.absent = self._monitor.absent

    async def cycle(self, reset: bool) -> None:
        self._dut.rst.value = int(reset)
        self._driver.drive()
        await FallingEdge(self._dut.clk)
        self._monitor.sample()
        await RisingEdge(self._dut.clk)

    async def _play(self, resets: NDArray[np.bool_], inputs: Rows) -> Response:
        values = np.zeros((len(inputs), len(self._monitor.frame.words)), np.uint64)
        unknown = values.copy()
        for row, reset in enumerate(resets.tolist()):
            self._driver.frame.words[:] = inputs[row]
            await self.cycle(reset)
            values[row], unknown[row] = self._monitor.frame.words, self._monitor.unknown.words
        return Response(values, unknown if unknown.any() else None)

    def submit(self, resets: NDArray[np.bool_], inputs: Rows) -> None:
        self._batches.append((resets, inputs))

    def collect(self) -> Response:
        return resume(self._play)(*self._batches.popleft())


async def run_bench(
    dut: Any, bench: Bench, cycles: int, *, check: str = "cycles", mid_reset: bool = True
) -> Mapping[str, Any]:
    """Reset ``dut``, run ``bench`` on it, and return the counters or raise ``BenchError``.

    ``dut`` has the design's ports, with ``clk`` already running.
    """
    engine = _CocotbEngine(dut, bench)
    await engine.cycle(reset=True)
    verdict = await bridge(run)(bench, engine, cycles, check=check, mid_reset=mid_reset)
    return verdict.require_match()
