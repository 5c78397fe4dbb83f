"""The cocotb test that runs in the simulator. It plays batches of stimulus and records outputs.

Each request is a line that starts with a number of cycles. A direct wrapper moves its own rows, so
the player only lets that time pass. For any other the line also names two files: the stimulus, a
bit string for each cycle, and where to append the outputs. A byte on the reply pipe says "done".
"""

import ctypes
import os
from typing import Any

import cocotb
from cocotb.clock import Clock
from cocotb.triggers import Timer

from kvloom.sim.internals import bit_string_reader, bit_string_writer

PERIOD_NS = 10


@cocotb.test()
async def play(dut: Any) -> None:
    requests, replies = map(int, os.environ["KVLOOM_PLAYER"].split())
    flush = ctypes.CDLL(None).fflush

    # Inputs change at 0 ns, the clock rises at 2 ns, and outputs are sampled at 7 ns.
    dut.clk.value = 0
    if "KVLOOM_RINGS" not in os.environ:
        bit_string_writer(dut.stimulus)("1".ljust(len(dut.stimulus), "0"))
    await Timer(2, "ns")
    Clock(dut.clk, PERIOD_NS, "ns", impl="gpi").start()
    await Timer(PERIOD_NS - 2, "ns")

    with open(requests, closefd=False) as lines:
        for line in lines:
            cycles, *files = map(int, line.split())
            if files:
                await _play_strings(dut, cycles, *files)
            elif cycles:
                await Timer(cycles * PERIOD_NS, "ns")
            flush(None)  # A failed assertion's message must be in the log before the reply.
            os.write(replies, b".")


async def _play_strings(dut: Any, cycles: int, stimulus: int, observed: int) -> None:
    width, cycle = len(dut.stimulus), Timer(PERIOD_NS, "ns")
    write, read = bit_string_writer(dut.stimulus), bit_string_reader(dut.observed)
    bits = os.pread(stimulus, cycles * width, 0).decode("ascii")
    for start in range(0, len(bits), width):
        write(bits[start : start + width])
        await cycle
        os.write(observed, read().encode("ascii"))
