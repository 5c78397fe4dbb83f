"""AXI4, AXI4-Lite and AXI4-Stream, each from the side of its manager."""

from typing import Any

from amaranth import Cat, Module, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.fifo import SyncFIFO
from amaranth.lib.wiring import In, Out

from kvloom.spec.axi import REGISTER_ADDRESS_BITS, REGISTER_BITS

OKAY, SLVERR = 0b00, 0b10
INCR = 0b01
ADDRESS_BITS = 64

Members = dict[str, wiring.Member]


def _channel(letters: str, forward: bool, **fields: int) -> Members:
    way, back = (Out, In) if forward else (In, Out)
    members = {name: way(width) for name, width in (fields | {"valid": 1}).items()}
    return {letters + name: member for name, member in (members | {"ready": back(1)}).items()}


def axi_stream(data_bytes: int, *, last: bool = False) -> wiring.Signature:
    return wiring.Signature(_channel("t", True, data=8 * data_bytes, **{"last": 1} if last else {}))


def axi_lite() -> wiring.Signature:
    return wiring.Signature(
        _channel("aw", True, addr=REGISTER_ADDRESS_BITS)
        | _channel("w", True, data=REGISTER_BITS, strb=REGISTER_BITS // 8)
        | _channel("b", False, resp=2)
        | _channel("ar", True, addr=REGISTER_ADDRESS_BITS)
        | _channel("r", False, data=REGISTER_BITS, resp=2)
    )


def axi(
    data_bytes: int,
    *,
    reads: bool = True,
    writes: bool = True,
    address_bits: int = ADDRESS_BITS,
    id_bits: int = 1,
) -> wiring.Signature:
    burst = dict(id=id_bits, addr=address_bits, len=8, size=3, burst=2, cache=4, prot=3)
    members: Members = {}
    if writes:
        members |= _channel("aw", True, **burst)
        members |= _channel("w", True, data=8 * data_bytes, strb=data_bytes, last=1)
        members |= _channel("b", False, id=id_bits, resp=2)
    if reads:
        members |= _channel("ar", True, **burst)
        members |= _channel("r", False, id=id_bits, data=8 * data_bytes, resp=2, last=1)
    return wiring.Signature(members)


def passes(bus: Any, channel: str = "t") -> Value:
    return getattr(bus, f"{channel}valid") & getattr(bus, f"{channel}ready")


def isolate(m: Module, name: str, width: int) -> SyncFIFO:
    """Two words of queue: full rate, with no combinational path from one side to the other."""
    m.submodules[name] = queue = SyncFIFO(width=width, depth=2)
    return queue


def receive(m: Module, name: str, bus: Any, width: int) -> SyncFIFO:
    """The low ``width`` bits of a stream's beats, behind a queue."""
    queue = isolate(m, name, width)
    m.d.comb += [queue.w_en.eq(bus.tvalid), queue.w_data.eq(bus.tdata), bus.tready.eq(queue.w_rdy)]
    return queue


def transmit(m: Module, name: str, bus: Any, valid: Value, data: Value, last: Value) -> SyncFIFO:
    """Offer beats to a stream through a queue, whose ``w_rdy`` says that one is taken."""
    queue = isolate(m, name, 1 + len(data))
    m.d.comb += [
        queue.w_en.eq(valid),
        queue.w_data.eq(Cat(last, data)),
        bus.tvalid.eq(queue.r_rdy),
        Cat(bus.tlast, bus.tdata).eq(queue.r_data),
        queue.r_en.eq(bus.tready),
    ]
    return queue


def ends_packet(m: Module, size: Value, counted: Value) -> Signal:
    """High while the next thing ``counted`` is the last of ``size``; 0 counts as 1."""
    number, last = Signal(len(size), name="place_in_packet", init=1), Signal(name="ends_packet")
    m.d.comb += last.eq(number >= size)
    with m.If(counted & last):
        m.d.sync += number.eq(1)
    with m.Elif(counted):
        m.d.sync += number.eq(number + 1)
    return last
