"""AXI4, AXI4-Lite and AXI4-Stream, each from the side of its manager."""

from typing import Protocol

from amaranth import Cat, Const, Module, Signal, Value
from amaranth.hdl import ShapeLike
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from kvloom.hw.interfaces import Interface
from kvloom.hw.layouts import Spread
from kvloom.hw.queue import Queue
from kvloom.spec.axi import MODIFIABLE, PAGE_BYTES, REGISTER_ADDRESS_BITS, REGISTER_BITS

OKAY, SLVERR = 0b00, 0b10
INCR = 0b01
ADDRESS_BITS = 64
PAGE_BITS = PAGE_BYTES.bit_length() - 1
PAGE_NUMBER_BITS = ADDRESS_BITS - PAGE_BITS

Members = dict[str, wiring.Member]


class AxiStream(Interface, Protocol):
    """``tlast`` exists only if it was asked for."""

    tdata: Signal
    tlast: Signal
    tvalid: Signal
    tready: Signal


class AxiLite(Interface, Protocol):
    awaddr: Signal
    awvalid: Signal
    awready: Signal
    wdata: Signal
    wstrb: Signal
    wvalid: Signal
    wready: Signal
    bresp: Signal
    bvalid: Signal
    bready: Signal
    araddr: Signal
    arvalid: Signal
    arready: Signal
    rdata: Signal
    rresp: Signal
    rvalid: Signal
    rready: Signal


class Axi(AxiLite, Protocol):
    """A bus that only reads, or only writes, lacks the other's channels."""

    awid: Signal
    awlen: Signal
    awsize: Signal
    awburst: Signal
    wlast: Signal
    bid: Signal
    arlen: Signal
    rlast: Signal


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


def describe_bursts(m: Module, bus: Axi, beat_bytes: int, *channels: str) -> None:
    """Every burst is of whole beats, at rising addresses."""
    fixed = {"size": beat_bytes.bit_length() - 1, "burst": INCR, "cache": MODIFIABLE}
    for channel in channels:
        m.d.comb += [getattr(bus, channel + name).eq(value) for name, value in fixed.items()]


def address_in(page: Value, offset: Value | None = None) -> Value:
    start = Cat(Const(0, PAGE_BITS), page)
    return start if offset is None else start + offset


def passes(bus: AxiStream | AxiLite, channel: str = "t") -> Value:
    return getattr(bus, f"{channel}valid") & getattr(bus, f"{channel}ready")


def isolate(m: Module, name: str, payload: ShapeLike) -> Queue:
    """Two words of queue: full rate, with no combinational path from one side to the other."""
    m.submodules[name] = queue = Queue(payload, depth=2)
    return queue


def receive(m: Module, name: str, bus: AxiStream, payload: ShapeLike) -> stream.Interface:
    """An AXI stream as a plain one, behind a queue. The payload is each beat's low bits."""
    queue = isolate(m, name, payload)
    m.d.comb += [
        queue.i.valid.eq(bus.tvalid),
        queue.i.payload.eq(bus.tdata),
        bus.tready.eq(queue.i.ready),
    ]
    return queue.o


def transmit(m: Module, name: str, bus: AxiStream, width: int) -> stream.Interface:
    """A plain stream of ``last`` and ``data`` that feeds an AXI stream through a queue."""
    queue = isolate(m, name, Spread(last=1, data=width))
    m.d.comb += [
        bus.tvalid.eq(queue.o.valid),
        bus.tlast.eq(queue.o.p.last),
        bus.tdata.eq(queue.o.p.data),
        queue.o.ready.eq(bus.tready),
    ]
    return queue.i


def ends_packet(m: Module, size: Value, counted: Value, restart: Value | int = 0) -> Signal:
    """High while the next thing ``counted`` is the last of ``size``; 0 counts as 1."""
    number, last = Signal(len(size), name="place_in_packet", init=1), Signal(name="ends_packet")
    m.d.comb += last.eq(number >= size)
    with m.If(counted & last | restart):
        m.d.sync += number.eq(1)
    with m.Elif(counted):
        m.d.sync += number.eq(number + 1)
    return last
