"""Duplicate suppression: a table of exact tags behind a bloom filter."""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from kvloom.hw.logic import choose, following, index_of, named
from kvloom.spec.fields import bits_for
from kvloom.spec.noc import MeshParams, bloom_taps


class Dedup(wiring.Component):
    """Takes out of a flit's destinations those that were already sent the same tag.

    Only an exact hit removes anything: a bloom hit alone, a miss and a full table all leave the
    destinations as they are. A tag is remembered for the rest of the bloom generation in which it
    came and for all of the next, and the filter ages with the table, so it never hides a hit.

    Latency: one cycle, a flit every cycle, no stalls.

    Ports:
        check, tag, dests: Look this flit up, and remember it if there is room.
        fresh: Last cycle's ``dests`` less those already served; all of them without ``check``.
        filtered: The bloom filter ruled last cycle's tag out. For speed the table is searched
            beside the filter and not after it, so this counts the lookups that could be spared.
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

        young, old = (Signal(p.tags, name=name) for name in ("live_young", "live_old"))
        live = named(m, "live", young | old)
        oldest = Signal(bits_for(p.tags))
        tags = [Signal(p.tag_bits, name=f"tag{i}", reset_less=True) for i in range(p.tags)]
        hits = named(m, "hits", live & Cat(tag == self.tag for tag in tags))
        insert = named(m, "insert", self.check & ~hits.any() & ~live.bit_select(oldest, 1))
        grown = named(m, "live_grown", young | Mux(insert, (Const(1) << oldest)[: p.tags], 0))
        m.d.sync += young.eq(Mux(turn, 0, grown))
        with m.If(turn):
            m.d.sync += old.eq(grown)
        with m.If(insert):
            m.d.sync += oldest.eq(following(oldest, p.tags))
        for i, tag in enumerate(tags):
            # A dead entry may take any tag, which keeps the lookup off this enable.
            with m.If(~live[i]):
                m.d.sync += tag.eq(self.tag)

        hit = Signal()
        inserted = Signal()
        entry = Signal.like(oldest, name="entry")
        wanted = Signal.like(self.dests, name="wanted")
        if p.bloom:
            self._bloom(m, inserted, turn)
        m.d.sync += [
            hit.eq(self.check & hits.any()),
            inserted.eq(insert),
            entry.eq(Mux(hits.any(), index_of(hits), oldest)),
            wanted.eq(self.dests),
        ]

        m.submodules.served = table = Memory(shape=len(wanted), depth=max(2, p.tags), init=[])
        read, write = table.read_port(domain="comb"), table.write_port()
        served = named(m, "served_before", Mux(hit, read.data, 0))
        m.d.comb += [
            read.addr.eq(entry),
            self.fresh.eq(wanted & ~served),
            write.addr.eq(entry),
            write.data.eq(wanted | served),
            write.en.eq(hit | inserted),
        ]
        return m

    def _bloom(self, m: Module, inserted: Value, turn: Value) -> None:
        """Bits are set a cycle late, to keep the table's lookup off their enables, so last
        cycle's hashes are compared as well."""
        p = self.params
        turned = Signal()
        checked = Signal()
        m.d.sync += [turned.eq(turn), checked.eq(self.check)]
        size, mask, found = p.bloom_bits // 2, (1 << p.tag_bits) - 1, []
        for n, taps in enumerate(bloom_taps(p.bloom_bits)):
            index = named(m, f"hash{n}", Cat((self.tag & (tap & mask)).xor() for tap in taps))
            last = Signal.like(index, name=f"last_hash{n}")
            young, old = (Signal(size, name=f"bloom{n}_{age}") for age in ("young", "old"))
            grown = named(m, f"bloom{n}_grown", young | (inserted << last)[:size])
            m.d.sync += [last.eq(index), young.eq(Mux(turned, 0, grown))]
            with m.If(turn):
                m.d.sync += old.eq(0)
            with m.Elif(turned):
                m.d.sync += old.eq(grown)
            half = named(m, f"bloom{n}", young | old)
            # The last step of the lookup waits for the next cycle too.
            pair, recent = Signal(2, name=f"bloom{n}_pair"), Signal(name=f"bloom{n}_recent")
            m.d.sync += [
                pair.eq(choose(index[1:], [half.word_select(i, 2) for i in range(size // 2)])),
                recent.eq(inserted & (last == index)),
            ]
            found.append(pair.bit_select(last[0], 1) | recent)
        m.d.comb += self.filtered.eq(checked & ~Cat(found).all())
