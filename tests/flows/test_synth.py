import dataclasses
from pathlib import Path

import pytest
from amaranth import Module
from amaranth.lib import memory, wiring
from amaranth.lib.wiring import In, Out

from kvloom.boards.board import load_board
from kvloom.flows.cosim import cosim
from kvloom.flows.synth import synth


class Store(wiring.Component):
    def __init__(self, address_bits=10, width=32):
        super().__init__({"address": In(address_bits), "word": In(width), "found": Out(width)})

    def elaborate(self, platform):
        m = Module()
        shape, depth = len(self.word), 1 << len(self.address)
        m.submodules.words = words = memory.Memory(shape=shape, depth=depth, init=[])
        read, write = words.read_port(), words.write_port()
        m.d.comb += [read.addr.eq(self.address), self.found.eq(read.data)]
        m.d.comb += [write.addr.eq(~self.address), write.data.eq(self.word), write.en.eq(1)]
        return m


def test_xcup_counts_lut_ram_and_its_netlist_passes_the_bench(kvloom, toy_name):
    result = kvloom("synth", toy_name, "--json").json
    assert result["ffs"] == 2 * 101 + 8 + 2
    assert result["luts"] > result["lut_rams"] == 8 * result["cells"]["RAM32M16"]
    assert result["fmax_mhz"] is None
    assert [(module["name"], module["instances"]) for module in result["modules"]] == [("stage", 2)]
    assert (
        kvloom("cosim", toy_name, "--rtl", result["netlist"], "--simulator", "icarus").status == 0
    )


def test_ecp5_reports_its_clock_and_missed_timing(kvloom, toy_name):
    ran = kvloom("synth", toy_name, "--target", "ecp5", "--frequency", 900, "--json")
    assert ran.status == 1
    assert 50 < ran.json["fmax_mhz"] < 900
    assert "misses timing" in ran.json["problem"]
    assert ran.json["ffs"] == 2 * 101 + 8 + 2  # The shell's registers are not counted.
    assert ran.json["critical_path"]


def test_a_design_that_does_not_fit_is_not_routed(toy):
    result = synth(toy, board=load_board("ulx3s").replace(ffs=200))
    assert result.shares["ffs"] == 212 / 200
    assert (result.fits, result.fmax_mhz) == (False, None)
    assert "it needs 212 flip-flops of 200" in result.problem


def test_block_ram_is_counted_and_leaves_no_netlist(toy, tmp_path):
    design = dataclasses.replace(toy, component=lambda _: Store())
    result = synth(design, target="ecp5", route=False, out=tmp_path)
    assert (result.brams, result.netlist) == (2, None)


@pytest.mark.long
def test_a_part_without_ultraram_gets_none(toy):
    design, board = dataclasses.replace(toy, component=lambda _: Store(12, 72)), load_board("kv260")
    with_it, without = synth(design, board=board), synth(design, board=board.replace(urams=0))
    assert (with_it.urams, with_it.brams, with_it.shares["urams"]) == (1, 0, 1 / 64)
    assert (without.urams, without.brams, without.shares["urams"]) == (0, 8, 0)


def test_xc7_names_its_longest_path_and_what_is_left_out(kvloom, toy_name):
    result = kvloom("synth", toy_name, "--board", "arty-a7-100t", "--json").json
    assert result["target"] == "xc7"
    assert 0.3 < result["modules"][0]["logic_delay_ns"] < result["logic_delay_ns"] + 0.3
    assert result["critical_path"][-1] in Path(result["logs"][-1]).read_text()
    assert "wires" in result["notes"][0]


def test_a_target_that_is_not_the_boards_is_refused(kvloom, toy_name):
    assert "family xcup" in kvloom("synth", toy_name, "--board", "u280", "--target", "xc7").err


@pytest.mark.long
def test_an_axi_top_is_its_core_and_more(kvloom):
    flags = ("--mesh", "1x1", "--set", "payload_bits=64", "--json")
    core, top = (kvloom("synth", name, *flags).json for name in ("fabric", "fabric-axi"))
    assert (top["design"], top["netlist"]) == ("fabric-axi", None)
    assert top["ffs"] > core["ffs"]


def test_a_design_without_an_axi_top_says_which_have_one(kvloom):
    assert "meshkv-axi" in kvloom("synth", "router-axi").err


@pytest.mark.parametrize("target", ["ecp5", pytest.param("xcup", marks=pytest.mark.long)])
def test_a_netlist_with_a_multiplier_passes_its_bench(target, tmp_path):
    result = synth("fp-mul", target=target, route=False, out=tmp_path)
    assert result.dsps == 1
    assert cosim("fp-mul", rtl=result.netlist, simulator="icarus", cycles=300).match


@pytest.mark.long
@pytest.mark.parametrize("design", ["router", "pim-bank"])
def test_the_netlists_of_the_main_blocks_pass_their_benches(design, tmp_path):
    assert cosim(design, rtl=synth(design, block_ram=False, out=tmp_path).netlist).match
