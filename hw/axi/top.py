"""What the AXI tops share."""

from typing import Generic, TypeVar

from amaranth import ClockSignal, Module, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In

from kvloom.hw.axi.buses import AxiLite, Members, axi_lite
from kvloom.hw.axi.registers import Registers
from kvloom.hw.hierarchy import WrittenElsewhere
from kvloom.hw.internals import never_elaborated
from kvloom.spec.axi import HostView

C = TypeVar("C", bound=wiring.Component)


class AxiTop(wiring.Component, Generic[C]):
    """Adapters around the Verilog module ``module``, whose ports are those of ``core``.

    The core is not written again, so the very files that pass in lock-step sit behind the buses.
    """

    s_axi_control: AxiLite

    def __init__(self, view: HostView, core: C, module: str, buses: Members) -> None:
        never_elaborated(core)
        self.view, self.core, self.module = view, core, module
        super().__init__({"s_axi_control": In(axi_lite())} | buses)

    def begin(self, m: Module, core_reset: Value | None = None, **sources: int) -> Registers:
        """Add the core and the registers, and return the registers."""
        registers = Registers(self.view.registers, sources)
        clocking = {} if core_reset is None else {"clk": ClockSignal(), "rst": core_reset}
        m.submodules.core = WrittenElsewhere(self.module, self.core, **clocking)
        m.submodules.registers = registers
        wiring.connect(m, wiring.flipped(self.s_axi_control), registers.bus)
        m.d.comb += registers["cycles"].eq(1)
        return registers


def latch_error(m: Module, registers: Registers, flag: str, event: Value) -> None:
    error = registers.status[flag]
    m.d.sync += error.eq(error & ~registers.control.clear | event)
