"""Each memory lands in the kind of RAM that it was sized for."""

import pytest

from kvloom.boards.synthesis import synthesise
from kvloom.boards.targets import ECP5, XCUP
from kvloom.hw.meshkv.window import Window
from kvloom.hw.noc.buffer import InputBuffer
from kvloom.hw.verilog.emit import emit
from kvloom.spec.accelerator import AcceleratorParams
from kvloom.spec.fields import width_of
from kvloom.spec.noc import MeshParams

targets = pytest.mark.parametrize("target", [XCUP, ECP5], ids=lambda target: target.name)


def cost(block, target):
    return target.count(synthesise(emit(block, "block"), target).cells["block"])


@targets
def test_a_window_takes_the_ram_that_suits_its_size(target):
    small, large = (
        cost(
            Window(AcceleratorParams(payload_bits=64, head_dim=64, chunk_flits=flits), n),
            target,
        )
        for n, flits in ((2, 16), (8, 128))
    )
    assert (small.brams + small.urams, large.lut_rams) == (0, 0)
    assert small.lut_rams >= 32
    assert large.brams + large.urams > 0
    assert max(small.ffs, large.ffs) < 3 * 64  # On ECP5, Yosys adds a word of bypass.


def test_a_window_of_thousands_of_words_takes_ultraram():
    used = cost(Window(AcceleratorParams(payload_bits=64, chunk_flits=128), 32), XCUP)
    assert (used.urams, used.brams, used.lut_rams) == (1, 0, 0)


@targets
def test_router_buffers_map_to_lut_ram(target):
    params = MeshParams(payload_bits=64)
    used = cost(InputBuffer(params), target)
    assert used.brams == used.urams == 0
    assert used.lut_rams >= width_of(params.flit_fields) / 2
    assert used.ffs < width_of(params.flit_fields)
