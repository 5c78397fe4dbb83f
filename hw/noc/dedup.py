"""Duplicate suppression: a table of exact tags behind a bloom filter."""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from kvloom.hw.logic import following, index_of, named
from kvloom.spec.noc import MeshParams, bits_for, bloom_taps


class Dedup(wiring.Component):
    """Takes out of a flit's destinations those that were already sent the same tag.

    Only an exact hit removes anything: a bloom hit alone, a miss and a full table all leave the
    destinations as they are. A tag is remembered for the rest of the bloom generation in which it
    came and for all of the next, and the filter ages with the table, so it never hides a hit.

    Latency: one cycle, a flit every cycle, no stalls.

    Ports:
        check, tag, dests: Look this flit up, and remember it if there is room.
        fresh: Last cycle's ``dests`` less those already served; all of them without ``check``.
        filtered: The bloom filter ruled last cycle's tag out, so the table was not needed.
    """

    check: Signal
    tag: Signal
    dests: Signal
    fresh: Signal
    filtered: Signal

    def __init__(self, params: MeshParams) -> None:
        self.params = params
        nodes = params.mesh.nodes
        super().__init__(
            {
                "check": In(1),
                "tag": In(params.tag_bits),
                "dests": In(nodes),
                "fresh": Out(nodes),
                "filtered": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m, p = Module(), self.params
        age = Signal(range(p.bloom_cycles))
        m.d.sync += age.eq(following(age, p.bloom_cycles))
        turn = named(m, "turn", age == p.bloom_cycles - 1)

        def generations(name: str, added: Value) -> Signal:
            """Bits that are set by ``added`` and fade two generations later."""
            young, old = (Signal(len(added), name=f"{name}_{n}") for n in ("young", "old"))
            grown = named(m, f"{name}_grown", young | added)
            m.d.sync += young.eq(Mux(turn, 0, grown))
            with m.If(turn):
                m.d.sync += old.eq(grown)
            return named(m, name, young | old)

        insert, oldest = Signal(), Signal(bits_for(p.tags))
        live = generations("live", (insert << oldest)[: p.tags])
        tags = [Signal(p.tag_bits, name=f"tag{i}", reset_less=True) for i in range(p.tags)]
        matches = named(m, "hits", live & Cat(tag == self.tag for tag in tags))
        m.d.comb += insert.eq(self.check & ~matches.any() & ~live.bit_select(oldest, 1))
        with m.If(insert):
            m.d.sync += oldest.eq(following(oldest, p.tags))
        for i, tag in enumerate(tags):
            # A dead entry may take any tag, which keeps the lookup off this enable.
            with m.If(~live[i]):
                m.d.sync += tag.eq(self.tag)

        maybe: Value = Const(1)
        for n, taps in enumerate(bloom_taps(p.bloom_bits) if p.bloom else ()):
            mask = (1 << p.tag_bits) - 1
            index = named(m, f"hash{n}", Cat((self.tag & (tap & mask)).xor() for tap in taps))
            half = generations(f"bloom{n}", (insert << index)[: p.bloom_bits // 2])
            maybe = maybe & half.bit_select(index, 1)

        hit, inserted = Signal(), Signal()
        entry, wanted = Signal.like(oldest), Signal.like(self.dests)
        m.d.sync += [
            self.filtered.eq(self.check & ~maybe),
            hit.eq(self.check & matches.any()),
            inserted.eq(insert),
            entry.eq(Mux(matches.any(), index_of(matches), oldest)),
            wanted.eq(self.dests),
        ]

        m.submodules.served = table = Memory(shape=len(wanted), depth=max(2, p.tags), init=[])
        read, write = table.read_port(domain="comb"), table.write_port()
        served = named(m, "served_before", Mux(hit & ~self.filtered, read.data, 0))
        m.d.comb += [
            read.addr.eq(entry),
            self.fresh.eq(wanted & ~served),
            write.addr.eq(entry),
            write.data.eq(wanted | served),
            write.en.eq(hit | inserted),
        ]
        return m
