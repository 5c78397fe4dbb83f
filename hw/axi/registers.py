"""A register map behind AXI4-Lite."""

from collections.abc import Sequence

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from kvloom.hw.axi.buses import OKAY, PAGE_BITS, SLVERR, AxiLite, axi_lite, passes
from kvloom.hw.logic import named
from kvloom.spec.axi import REGISTER_BITS, Register


def flags_of(register: Register) -> data.StructLayout:
    return data.StructLayout({flag.name: 1 for flag in register.flags})


class Registers(wiring.Component):
    """One read and one write at a time. A place that has no register, and a write to a register
    that is only for reading, get SLVERR.

    Ports:
        A setting is an output. `control` is high for a cycle for each 1 written. `status` and a
        report are read as they are. A counter's port has a bit for each of its `sources`; those
        that are high are added to it three cycles later.
    """

    bus: AxiLite
    control: data.View
    status: data.View

    def __init__(self, registers: Sequence[Register], sources: dict[str, int]) -> None:
        self.registers = registers
        members = {"bus": In(axi_lite())}
        for register in registers:
            flags = flags_of(register)
            ports = {
                "setting": Out(REGISTER_BITS, init=register.value),
                "pulse": Out(flags),
                "status": In(flags),
                "report": In(REGISTER_BITS),
                "counter": In(sources.get(register.name, 1)),
            }
            if register.kind in ports:
                members[register.name] = ports[register.kind]
        super().__init__(members)

    def __getitem__(self, name: str) -> Value:
        """The port of the register of that name."""
        return Value.cast(getattr(self, name))

    def page(self, name: str) -> Value:
        """The page at the address in the registers ``name_low`` and ``name_high``."""
        return Cat(self[f"{name}_low"], self[f"{name}_high"])[PAGE_BITS:]

    def elaborate(self, platform: object) -> Module:
        m = Module()
        self._write(m)
        self._read(m)
        return m

    def _write(self, m: Module) -> None:
        bus = self.bus
        m.d.comb += bus.wready.eq(bus.awready)
        m.d.sync += bus.awready.eq(bus.awvalid & bus.wvalid & ~bus.awready & ~bus.bvalid)
        m.d.sync += self.control.eq(0)
        with m.If(bus.bready):
            m.d.sync += bus.bvalid.eq(0)
        with m.If(bus.awready):
            m.d.sync += [bus.bvalid.eq(1), bus.bresp.eq(OKAY)]
            with m.Switch(bus.awaddr[2:]):
                for register in self.registers:
                    if register.kind in ("setting", "pulse"):
                        with m.Case(register.offset >> 2):
                            self._store(m, self[register.name])
                with m.Default():
                    m.d.sync += bus.bresp.eq(SLVERR)

    def _store(self, m: Module, target: Value) -> None:
        for first in range(0, len(target), 8):
            with m.If(self.bus.wstrb[first // 8]):
                m.d.sync += target[first : first + 8].eq(self.bus.wdata[first : first + 8])

    def _read(self, m: Module) -> None:
        bus = self.bus
        values = {register.offset: self._value(m, register) for register in self.registers}
        m.d.comb += bus.arready.eq(~bus.rvalid)
        with m.If(named(m, "read_taken", passes(bus, "ar"))):
            m.d.sync += [bus.rvalid.eq(1), bus.rresp.eq(OKAY)]
            with m.Switch(bus.araddr[2:]):
                for offset, value in values.items():
                    with m.Case(offset >> 2):
                        m.d.sync += bus.rdata.eq(value)
                with m.Default():
                    m.d.sync += [bus.rdata.eq(0), bus.rresp.eq(SLVERR)]
        with m.Elif(bus.rready):
            m.d.sync += bus.rvalid.eq(0)

    def _value(self, m: Module, register: Register) -> Value:
        if register.kind in ("constant", "pulse"):
            return Const(register.value, REGISTER_BITS)
        port = self[register.name]
        if register.kind != "counter":
            return port
        # The sources may lie all over the chip, so they are registered before they are added.
        events = Signal(len(port), name=f"{register.name}_events")
        rise = Signal(range(len(port) + 1), name=f"{register.name}_rise")
        count = Signal(REGISTER_BITS, name=f"{register.name}_count")
        m.d.sync += [
            events.eq(port),
            rise.eq(_ones(events)),
            count.eq(Mux(self.control.clear, 0, count + rise)),
        ]
        return count


def _ones(bits: Value) -> Value:
    half = len(bits) // 2
    return _ones(bits[:half]) + _ones(bits[half:]) if half else bits
