"""The tidied Verilog of every built-in design is proved equal to Yosys's own."""

import re

import pytest
from amaranth import Module, Signal
from amaranth.lib import memory, wiring
from amaranth.lib.wiring import In, Out

from kvloom.flows.designs.resolve import resolve
from kvloom.flows.designs.table import DESIGNS
from kvloom.flows.generate import verilog_of
from kvloom.hw.hierarchy import Shared
from kvloom.hw.verilog.emit import Draft
from kvloom.sim.proofs.tidying import differences

SMALL = {"mesh": "2x2", "payload_bits": 64}
QUICK = ("router", "pim-bank", "papi-scheduler")
AXI = [name for name, design in DESIGNS.items() if design.axi]


def small(name):
    fields = DESIGNS[name].params.model_fields
    return resolve(name, {key: value for key, value in SMALL.items() if key in fields})


def assert_proved(component, name, library=()):
    draft = Draft(component, name.replace("-", "_"))
    assert differences(draft, draft.tidied().modules, library) == []


@pytest.mark.parametrize("name", QUICK)
def test_a_small_design(name):
    design, params = small(name)
    assert_proved(design.component(params), name)


@pytest.mark.long
@pytest.mark.parametrize("name", DESIGNS)
def test_a_design_with_its_defaults(name):
    design, params = resolve(name)
    assert_proved(design.component(params), name)


@pytest.mark.long
@pytest.mark.parametrize("name", AXI)
def test_an_axi_top(name):
    design, params = small(name)
    core = verilog_of(design, params)
    assert_proved(design.axi(params, core.top), "adapters", [*core.modules.values()])


class Negate(wiring.Component):
    i: In(8)
    o: Out(8)

    def elaborate(self, platform):
        m = Module()
        m.d.comb += self.o.eq(-self.i)
        return m


class Store(wiring.Component):
    at: In(2)
    value: In(8)
    write: In(1)
    stored: Out(8)
    total: Out(8, init=5)

    def elaborate(self, platform):
        m = Module()
        m.submodules.words = words = memory.Memory(shape=8, depth=4, init=[7] * 4)
        m.submodules.negate = negate = Shared("negate", Negate())
        writer, reader = words.write_port(), words.read_port()
        following = Signal(2)
        m.d.comb += [writer.addr.eq(self.at), writer.data.eq(negate.block.o)]
        m.d.comb += [writer.en.eq(self.write), negate.block.i.eq(self.value)]
        m.d.comb += [following.eq(self.at + 1), reader.addr.eq(following)]
        m.d.comb += self.stored.eq(reader.data)
        m.d.sync += self.total.eq(self.total + self.value)
        return m


@pytest.fixture(scope="module")
def store():
    return Draft(Store(), "store")


def test_the_faultless_store_is_proved(store):
    assert differences(store, store.tidied().modules) == []


@pytest.mark.parametrize(
    ("pattern", "fault", "finding"),
    [
        (r"total \+ value", "total - value", "total.D can differ"),
        (r"total = 8'h5", "total = 8'h4", "total starts at another value"),
        (r"= 8'h7;", "= 8'h6;", "words starts at another value"),
        (r"index < 4", "index < 3", "words starts at another value"),
        (r"at \+ 1'h1", "at + 2'h2", "words.RD_ADDR can differ"),
        (r"words\[(\w+)\] <=", r"words[~\1] <=", "words.WR_ADDR can differ"),
        (r"(words\[\w+\] <=) (\w+)", r"\1 ~\2", "words.WR_DATA can differ"),
        (r"if \((\w+)\)(\s+words)", r"if (!\1)\2", "words.WR_EN can differ"),
        (r"\.i\(\w+\)", ".i(8'hx)", "negate.i can differ"),
        (r"words \[3:0\]", "words [4:0]", "words is of another kind or size"),
        (r"posedge", "negedge", "is of another kind or size"),
    ],
)
def test_a_planted_fault_is_found(store, pattern, fault, finding):
    modules = store.tidied().modules
    modules["store"], planted = re.subn(pattern, fault, modules["store"], count=1)
    assert planted, modules["store"]
    assert any(finding in each for each in differences(store, modules))
