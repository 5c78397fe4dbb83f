"""Wires that bypass Amaranth, as those of a large mesh do."""

import dataclasses

import pytest
from amaranth import Module
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from kvloom.flows.cosim import cosim
from kvloom.flows.designs import find_design
from kvloom.hw.hierarchy import Shared
from kvloom.hw.verilog import wires
from kvloom.hw.verilog.emit import emit
from kvloom.spec.errors import InputError


class Relay(wiring.Component):
    i: In(2000)
    o: Out(2000)

    def elaborate(self, platform):
        m = Module()
        m.d.comb += self.o.eq(self.i)
        return m


class Wide(wiring.Component):
    def __init__(self):
        super().__init__(
            {"i": In(2000).array(40), "o": Out(2000).array(40), "spare": Out(3, init=5)}
        )

    def elaborate(self, platform):
        m = Module()
        for n in range(40):
            m.submodules[f"relay{n}"] = relay = Shared("relay", Relay())
            m.d.comb += [relay.block.i.eq(self.i[n]), self.o[n].eq(relay.block.o)]
        return m


def test_a_module_may_have_more_input_bits_than_amaranth_allows():
    text = emit(Wide(), "wide").modules["wide"]
    assert "relay relay39 (\n    .clk(clk),\n    .rst(rst),\n    .i(i_39),\n    .o(o_39)\n" in text
    assert "assign spare = 3'h5;" in text


def test_too_many_bits_into_logic_are_refused(monkeypatch):
    monkeypatch.setattr(wires, "MANY_INSTANCES", 99)
    with pytest.raises(InputError, match="65,535 input bits"):
        emit(Wide(), "wide")


def test_the_logic_is_the_same(monkeypatch, toy):
    monkeypatch.setattr(wires, "MANY_INSTANCES", 1)
    assert cosim(toy, simulator="icarus").match
    uncached = dataclasses.replace(find_design("fabric"))
    assert cosim(
        uncached, {"mesh": "2x1", "payload_bits": 64}, simulator="icarus", cycles=150
    ).match
