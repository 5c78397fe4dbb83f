import dataclasses

import pytest
from amaranth import Module
from amaranth.lib import memory, wiring
from amaranth.lib.wiring import In, Out

from kvloom.boards import targets
from kvloom.flows.cosim import cosim
from kvloom.flows.synth import synth


class Store(wiring.Component):
    address: In(10)
    word: In(32)
    found: Out(32)

    def elaborate(self, platform):
        m = Module()
        m.submodules.words = words = memory.Memory(shape=32, depth=1024, init=[])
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


def test_a_design_that_does_not_fit_is_not_routed(toy, monkeypatch):
    tiny = dataclasses.replace(targets.ECP5, capacity=targets.Resources(999, 99, 200, 0, 0, 0))
    monkeypatch.setitem(targets.TARGETS, "ecp5", tiny)
    result = synth(toy, target="ecp5")
    assert (result.fits, result.fmax_mhz) == (False, None)
    assert "it needs 212 flip-flops of 200" in result.problem


def test_block_ram_is_counted_and_leaves_no_netlist(toy, tmp_path):
    design = dataclasses.replace(toy, component=lambda _: Store())
    result = synth(design, target="ecp5", route=False, out=tmp_path)
    assert (result.brams, result.netlist) == (2, None)


@pytest.mark.parametrize("target", ["ecp5", pytest.param("xcup", marks=pytest.mark.long)])
def test_a_netlist_with_a_multiplier_passes_its_bench(target, tmp_path):
    result = synth("fp-mul", target=target, route=False, out=tmp_path)
    assert result.dsps == 1
    assert cosim("fp-mul", rtl=result.netlist, simulator="icarus", cycles=300).match


@pytest.mark.long
@pytest.mark.parametrize("design", ["router", "pim-bank"])
def test_the_netlists_of_the_main_blocks_pass_their_benches(design, tmp_path):
    assert cosim(design, rtl=synth(design, block_ram=False, out=tmp_path).netlist).match
