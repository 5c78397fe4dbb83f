"""The FPU beside a bank."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, memory, wiring
from amaranth.lib.wiring import In, Out

from kvloom.hw.fp.add import Adder
from kvloom.hw.fp.mul import Multiplier
from kvloom.hw.fp.pipeline import delayed
from kvloom.hw.logic import choose, named
from kvloom.hw.pim.words import operate, split, strobe
from kvloom.spec.fields import bits_for
from kvloom.spec.fp import ADD_LATENCY, FP16
from kvloom.spec.pim.bank import PRODUCT_LATENCY, BankParams


class Fpu(wiring.Component):
    """One multiplier and one adder for each lane, two input buffers and two sets of sums.

    In tree mode all adders but the first reduce the products, and the first adds the outcome to
    one lane of a word of sums. In accumulate mode one input goes to every multiplier, and each
    adder keeps its own lane's sum. An address holds its half in the top bit.

    Ports:
        mac: Starts a MAC; the bank's docstring gives the spacing.
        column: The weights, a cycle after ``mac``.
        write: Stores a word of inputs, for MACs from the next cycle on.
        sums: The word at ``sums_address``, in the same cycle.
    """

    mac: Any
    column: Signal
    write: Any
    sums_address: Signal
    sums: Signal

    def __init__(self, params: BankParams) -> None:
        self.params = p = params
        address, word = bits_for(2 * p.buffer_entries), p.lanes * FP16.width
        mac = strobe(
            accumulate=1,
            clear=1,
            lane=bits_for(p.lanes),
            input_address=address,
            sum_address=address,
        )
        super().__init__(
            {
                "mac": In(mac),
                "column": In(word),
                "write": In(strobe(address=address, data=word)),
                "sums_address": In(address),
                "sums": Out(p.lanes * p.sum_format.width),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        p, fmt = self.params, self.params.sum_format
        products = self._multiply(m)
        reading, adding, writing = self._control(m)

        m.submodules.sums = sums = memory.Memory(
            shape=len(self.sums), depth=2 * p.buffer_entries, init=[]
        )
        write = sums.write_port(granularity=fmt.width)
        read, unload = sums.read_port(domain="comb"), sums.read_port(domain="comb")
        m.d.comb += [unload.addr.eq(self.sums_address), self.sums.eq(unload.data)]

        # The tree is a heap: adder i sums nodes 2i and 2i + 1, and the products are its leaves.
        adders = [Adder(fmt) for _ in range(p.lanes)]
        nodes = [adder.y for adder in adders] + products
        before = [Signal(fmt.width, name=f"before{i}", reset_less=True) for i in range(p.lanes)]
        spread = named(m, "spread", adding.valid & adding.accumulate)
        for i, adder in enumerate(adders):
            a, b = (nodes[2 * i], nodes[2 * i + 1]) if i else (nodes[1], before[0])
            operate(m, f"add{i}", adder, Mux(spread, products[i], a), Mux(spread, before[i], b))

        written = [Mux(writing.accumulate, adder.y, adders[0].y) for adder in adders]
        enables = (writing.accumulate | (writing.lane == i) for i in range(p.lanes))
        m.d.comb += [
            write.addr.eq(writing.address),
            write.data.eq(Cat(written)),
            write.en.eq(Mux(writing.valid, Cat(enables), 0)),
            read.addr.eq(reading.address),
        ]

        # Back-to-back MACs read a sum in the cycle in which it is written, so it is forwarded.
        same_word = named(m, "same_word", reading.address == writing.address)
        stored, fresh = split(read.data, fmt.width), split(write.data, fmt.width)
        latest: list[Value] = [
            named(m, f"latest{i}", Mux(same_word & write.en[i], fresh[i], stored[i]))
            for i in range(p.lanes)
        ]
        latest[0] = choose(named(m, "first_lane", Mux(reading.accumulate, 0, reading.lane)), latest)
        for register, value in zip(before, latest, strict=True):
            m.d.sync += register.eq(Mux(reading.clear, fmt.sign_bit, value))  # x + -0 is x.
        return m

    def _multiply(self, m: Module) -> list[Signal]:
        p = self.params
        m.submodules.inputs = inputs = memory.Memory(
            shape=len(self.column), depth=2 * p.buffer_entries, init=[]
        )
        write, read = inputs.write_port(), inputs.read_port(domain="comb")
        m.d.comb += [
            write.en.eq(self.write.valid),
            write.addr.eq(self.write.address),
            write.data.eq(self.write.data),
            read.addr.eq(self.mac.input_address),
        ]
        entry = split(read.data, FP16.width)
        broadcast = named(m, "broadcast", choose(self.mac.lane, entry))
        products = []
        for i, weight in enumerate(split(self.column, FP16.width)):
            operand = Signal(FP16.width, name=f"operand{i}", reset_less=True)
            with m.If(self.mac.valid):
                m.d.sync += operand.eq(Mux(self.mac.accumulate, broadcast, entry[i]))
            products.append(operate(m, f"mul{i}", Multiplier(FP16, p.sum_format), weight, operand))
        return products

    def _control(self, m: Module) -> tuple[Any, Any, Any]:
        """The MACs that now read their sums, add to them and write them."""
        mac = self.mac
        fields = {"valid": 1, "accumulate": 1, "clear": 1, "lane": len(mac.lane)}
        layout = data.StructLayout(fields | {"address": len(mac.sum_address)})

        def later(value: Any, cycles: int, name: str) -> Any:
            return layout(delayed(m, Value.cast(value), cycles, name=name, reset=True))

        issued = Cat(mac.valid, mac.accumulate, mac.clear, mac.lane, mac.sum_address)
        multiplied = later(issued, PRODUCT_LATENCY - 1, "multiplying")
        in_tree = Mux(multiplied.accumulate, 0, multiplied)
        reduced = later(in_tree, self.params.tree_latency, "reducing")
        direct = multiplied.valid & multiplied.accumulate
        reading = layout(named(m, "reading", Mux(direct, multiplied, reduced)))
        adding = later(reading, 1, "adding")
        return reading, adding, later(adding, ADD_LATENCY, "summing")
