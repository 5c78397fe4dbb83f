"""Text out of a serial port."""

from amaranth import Cat, Module, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

_FRAME_BITS = 10


class Transmitter(wiring.Component):
    """Eight data bits, no parity and one stop bit. A byte is taken when `valid` and `ready`."""

    byte: Signal
    valid: Signal
    ready: Signal
    tx: Signal

    def __init__(self, bit_cycles: int) -> None:
        self.bit_cycles = bit_cycles
        super().__init__({"byte": In(8), "valid": In(1), "ready": Out(1), "tx": Out(1, init=1)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        timer = Signal(range(self.bit_cycles))
        left = Signal(range(_FRAME_BITS + 1))
        bits = Signal(8)
        m.d.comb += self.ready.eq(left == 0)
        with m.If(self.ready):
            with m.If(self.valid):
                m.d.sync += [self.tx.eq(0), bits.eq(self.byte), left.eq(_FRAME_BITS)]
        with m.Elif(timer == self.bit_cycles - 1):
            m.d.sync += [Cat(self.tx, bits).eq(Cat(bits, 1)), left.eq(left - 1), timer.eq(0)]
        with m.Else():
            m.d.sync += timer.eq(timer + 1)
        return m
