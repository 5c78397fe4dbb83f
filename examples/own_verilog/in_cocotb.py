"""Use a kvloom bench and twin inside a cocotb test of your own.

This one starts Icarus from PATH through cocotb's runner; a cocotb makefile does as well.

usage: python examples/own_verilog/in_cocotb.py
"""

import sys
from pathlib import Path

import cocotb
from cocotb.clock import Clock
from cocotb.triggers import FallingEdge, RisingEdge
from cocotb_tools.runner import get_results, get_runner

from kvloom import Driver, Monitor, run_bench
from kvloom.spec.plugins import load_plugin

HERE = Path(__file__).absolute().parent
# For a built-in design: kvloom.find_design("router").
DESIGN = load_plugin(f"{HERE.parent / 'own_block.py'}:PACKET_SUM")


@cocotb.test()
@cocotb.parametrize(check=["cycles", "transactions"])
async def whole_bench(dut, check):
    Clock(dut.clk, 10, "ns").start()
    counters = await run_bench(dut, DESIGN.bench(DESIGN.params(), 1), cycles=300, check=check)
    assert counters["packets"] > 10


@cocotb.test()
async def own_stimulus_against_the_twin(dut):
    bench = DESIGN.bench(DESIGN.params(), 1)
    driver, monitor = Driver(dut, bench.inputs), Monitor(dut, bench.outputs)
    Clock(dut.clk, 10, "ns").start(start_high=False)
    dut.rst.value = 1
    await RisingEdge(dut.clk)
    dut.rst.value = 0
    bench.reset()

    for word, last in ((0xFFFF, 0), (3, 1), (0, 0)):
        bench.inputs["words_valid"], bench.inputs["last"] = 1, last
        bench.inputs["words_payload"] = word
        driver.drive()
        bench.predict()
        await FallingEdge(dut.clk)
        monitor.check()
        await RisingEdge(dut.clk)
    assert monitor.frame["sums_payload"] == 2


if __name__ == "__main__":
    runner = get_runner("icarus")
    sources = [HERE / "my_sum_pkg.sv", HERE / "my_sum.sv"]
    folder = Path("build/in_cocotb").absolute()
    runner.build(sources=sources, hdl_toplevel="my_sum", build_dir=folder, timescale=("1ns", "1ps"))
    _, failed = get_results(runner.test("in_cocotb", "my_sum"))
    sys.exit(failed)
