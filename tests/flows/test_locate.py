"""After a mismatch: the inner net or block at which it begins, and the waveforms that show it."""

import dataclasses
import re
from pathlib import Path

import pytest

from kvloom.flows.cosim import cosim
from kvloom.flows.generate import bundle, generate
from kvloom.sim.trace.read import open_trace

SMALL = {"payload_bits": 64}


def line_of(found):
    return found.file.read_text().splitlines()[found.line - 1]


@pytest.mark.parametrize(
    ("good", "bad", "net"),
    [
        (r"heads_1_outputs & ~", "heads_1_outputs | ~", "vn1_left"),
        (r"vn0_end \+ 1", "vn0_end - 1", "vn0_end"),
        (r"<= flit;", "<= ~flit;", "flits"),
    ],
    ids=["a wire", "a register", "a memory"],
)
def test_an_edit_is_traced_to_its_net_and_line(plant_fault, good, bad, net):
    edit = {"module": "router_input_buffer", "replace": (good, bad)}
    result = plant_fault("router", SMALL, locate=True, **edit)
    found = result.first_inner_divergence
    assert found.net == f"{found.instance}.{net}"
    assert found.instance.endswith("_buffer")
    assert bad in line_of(found)
    assert found.cycle < result.cycles
    assert found.golden != found.rtl


def test_a_net_that_is_wrong_from_power_up_is_not_blamed_on_its_register(plant_fault):
    edit = {"module": "aligner", "replace": (r"(assign v1_size = [^;]*?) & ", r"\1 | ")}
    found = plant_fault("mac", SMALL | {"head_dim": 8}, locate=True, **edit).first_inner_divergence
    assert (found.net, found.cycle) == ("aligner.v1_size", 0)


def test_a_late_fault_is_found_in_its_own_cycle(plant_fault, toy):
    result = plant_fault(toy, port="old", bit=1, after=700, cycles=1000, locate=True)
    found = result.first_inner_divergence
    assert (found.net, found.cycle) == ("old", result.first_divergence.cycle)


def test_unrelated_rtl_is_not_compared_net_by_net(kvloom):
    examples = Path(__file__).parents[2] / "examples"
    rtl = ("--rtl", examples / "own_verilog/my_sum.f", "--top", "my_sum")
    text = (examples / "own_block.py").read_text()
    Path("wrong.py").write_text(text.replace('self.full = bool(inputs["last"])', "self.full = 1"))
    ran = kvloom("cosim", "wrong.py:PACKET_SUM", *rtl, "--simulator", "icarus", "--json")
    assert (ran.status, ran.json["first_inner_divergence"]) == (1, None)


def test_a_fault_in_kvloom_s_own_verilog_names_the_innermost_block(monkeypatch, tmp_path):
    sources = bundle.sources

    def careless(verilog):
        texts = dict(sources(verilog))
        name = next(name for name in texts if name.endswith("dedup.v"))
        texts[name], edits = re.subn("wanted & ~served_before", "wanted & ~16'h0", texts[name])
        assert edits
        return texts

    monkeypatch.setattr(bundle, "sources", careless)
    result = cosim("mesh", SMALL | {"mesh": "2x1"}, simulator="icarus", out=tmp_path)
    found = result.first_inner_divergence
    assert (found.block, found.net.split(".")[-1]) == ("dedup", "fresh")
    assert re.fullmatch(r"router\d\.\w+", found.instance)
    assert "~16'h0" in line_of(found)


@pytest.mark.parametrize("simulator", ["verilator", "icarus"])
def test_waves_hold_the_hierarchy_and_open_at_the_fault(kvloom, toy, toy_name, simulator):
    generate(toy, out=Path("rtl"))
    stage = Path("rtl/stage.v")
    late = "  integer age = 0;\n  always @(posedge clk) age <= age + 1;\n\n  assign"
    text = stage.read_text().replace("  assign", late, 1).replace(" + 1'h1", " + (age < 900)")
    stage.write_text(text)
    flags = ("--rtl", "rtl", "--cycles", 2000, "--simulator", simulator, "--waves", "--json")
    ran = kvloom("cosim", toy_name, *flags).json
    inner = ran["first_inner_divergence"]
    assert inner["net"].endswith(".o_payload")
    assert 890 < inner["cycle"] <= ran["first_divergence"]["cycle"]

    names = {signal.name.partition("dut.")[2] for signal in open_trace(Path(ran["waves"])).signals}
    assert {"count", "first.age", "second.o_payload"} <= names
    view = Path(ran["waves_view"]).read_text()
    assert f"dut.{inner['net']}" in view
    assert f" {(12 + 10 * inner['cycle']) * 1000} " in view  # The marker, in picoseconds.


def test_waves_are_a_window_unless_the_trace_is_whole(toy, tmp_path):
    long = dataclasses.replace(toy, cycles=3000)
    window, whole = (
        cosim(long, waves=True, trace=trace, simulator="icarus", out=tmp_path / trace).waves
        for trace in ("window", "all")
    )
    assert 3 * window.stat().st_size < whole.stat().st_size
