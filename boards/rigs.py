"""A design joined to its self-test: all of a board but its pins and its clock."""

from typing import Any

from amaranth import Cat, ClockSignal, Module, ResetInserter, ResetSignal, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from kvloom.boards.selftest import SelfTest, Vectors
from kvloom.hw.axi.meshkv import MeshkvAxi
from kvloom.hw.axi.ram import AxiRam
from kvloom.hw.hierarchy import WrittenElsewhere, flat_ports
from kvloom.hw.layouts import layout, unpacked
from kvloom.hw.logic import following
from kvloom.hw.pim.bank import Bank
from kvloom.spec.axi import bus_bytes
from kvloom.spec.build import MeshkvBoardParams, PimBoardParams
from kvloom.spec.fields import bits_for
from kvloom.spec.meshkv_axi import RESULT_HEADER
from kvloom.spec.paging import share_bytes


class Rig(wiring.Component):
    """``module`` names the design's Verilog, which is not written again."""

    rx: Signal
    tx: Signal
    leds: Signal

    def __init__(self, params: Any, vectors: Vectors, module: str) -> None:
        self.params, self.vectors, self.module = params, vectors, module
        super().__init__({"rx": In(1), "tx": Out(1), "leds": Out(4)})

    def add_test(self, m: Module, name: str) -> tuple[SelfTest, Signal]:
        """Returns the test, and the design's reset."""
        m.submodules.test = test = SelfTest(name, self.vectors, self.params.bit_cycles)
        m.d.comb += [test.rx.eq(self.rx), self.tx.eq(test.tx), self.leds.eq(test.leds)]
        resetting = Signal(init=1, reset_less=True)
        m.d.sync += resetting.eq(test.restart | ResetSignal())
        return test, resetting


class MeshkvRig(Rig):
    """`meshkv_axi`, with a block RAM on each tile's bus, and the test on its two streams."""

    params: MeshkvBoardParams

    def elaborate(self, platform: Any) -> Module:
        m, p = Module(), self.params
        test, resetting = self.add_test(m, "meshkv")
        core = MeshkvAxi(p, self.module)
        clocking = {"aclk": ClockSignal(), "aresetn": ~resetting}
        m.submodules.core = WrittenElsewhere(self.module, core, **clocking)
        for node in range(p.mesh.nodes):
            ram = AxiRam(bus_bytes(p.payload_bits), 1 << bits_for(share_bytes(p)))
            m.submodules[f"ram{node}"] = ResetInserter(resetting)(ram)
            wiring.connect(m, getattr(core, f"m_axi_tile{node}"), ram.bus)

        commands, results, answer = core.s_axis_command, core.m_axis_result, test.answer
        header = unpacked(m, "header", layout(RESULT_HEADER), results.tdata)
        beat = Signal(range(p.result_flits + 1))
        m.d.comb += [
            commands.tvalid.eq(test.stimulus.valid),
            commands.tdata.eq(test.stimulus.p.word),
            test.stimulus.ready.eq(commands.tready),
            results.tready.eq(1),
            answer.valid.eq(results.tvalid & (beat != 0)),
            answer.payload.word.eq(results.tdata),
        ]
        with m.If(resetting):
            m.d.sync += beat.eq(0)
        with m.Elif(results.tvalid):
            m.d.sync += [
                beat.eq(following(beat, p.result_flits + 1)),
                answer.payload.place.eq(answer.payload.place + 1),
            ]
            with m.If(beat == 0):
                # Heads may come in any order, so the ROM holds them by slot and column.
                place = len(answer.payload.place)
                head = header.slot[:place] * p.mesh.width + header.column[:place]
                m.d.sync += answer.payload.place.eq(head * p.result_flits)
        return m


class PimRig(Rig):
    """`pim_bank`, with a row of the test's ROM on all its inputs in each cycle."""

    params: PimBoardParams

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        test, resetting = self.add_test(m, "pim-bank")
        bank, answer = Bank(self.params), test.answer
        m.submodules.bank = WrittenElsewhere(self.module, bank, clk=ClockSignal(), rst=resetting)
        inputs = Cat(pin for _, is_input, pin in flat_ports(bank) if is_input)
        m.d.comb += [
            test.stimulus.ready.eq(1),
            answer.valid.eq(bank.sums.valid),
            answer.payload.word.eq(bank.sums.payload.data),
        ]
        m.d.sync += inputs.eq(test.stimulus.p.word & test.stimulus.valid.replicate(len(inputs)))
        with m.If(resetting):
            m.d.sync += answer.payload.place.eq(0)
        with m.Elif(answer.valid):
            m.d.sync += answer.payload.place.eq(answer.payload.place + 1)
        return m
