"""Duplicate suppression: a table of exact tags behind a bloom filter."""

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from kvloom.hw.logic import following, index_of, named, one_hot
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

    def elaborate(self, platform: object) -> Module:
        m, p = Module(), self.params
        age = Signal(range(p.bloom_cycles))
        turn = named(m, "turn", age == p.bloom_cycles - 1)
        m.d.sync += age.eq(Mux(turn, 0, age + 1))

        young, old = (Signal(p.tags, name=name) for name in ("live_young", "live_old"))
        live = named(m, "live", young | old)
        oldest = Signal(bits_for(p.tags))
        tags = [Signal(p.tag_bits, name=f"tag{i}", reset_less=True) for i in range(p.tags)]
        hits = named(m, "hits", live & Cat(tag == self.tag for tag in tags))
        known = named(m, "known", hits.any())
        insert = named(m, "insert", self.check & ~known & ~live.bit_select(oldest, 1))
        grown = named(m, "live_grown", young | Mux(insert, one_hot(oldest, p.tags), 0))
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
        entry = Signal.like(oldest, name="entry", reset_less=True)
        wanted = Signal.like(self.dests, name="wanted")
        if p.bloom:
            self._bloom(m, inserted, turn)
        hit_entry = named(m, "hit_entry", index_of(hits))
        m.d.sync += [
            hit.eq(self.check & known),
            inserted.eq(insert),
            entry.eq(Mux(known, hit_entry, oldest)),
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
        size, found = p.bloom_bits // 2, []
        for n, taps in enumerate(bloom_taps(p.bloom_bits)):
            index = named(m, f"hash{n}", Cat(_parity(self.tag, tap) for tap in taps))
            last = Signal.like(index, name=f"last_hash{n}", reset_less=True)
            young, old = (Signal(size, name=f"bloom{n}_{age}") for age in ("young", "old"))
            grown = named(m, f"bloom{n}_grown", young | (inserted << last)[:size])
            m.d.sync += [last.eq(index), young.eq(Mux(turned, 0, grown))]
            with m.If(turn):
                m.d.sync += old.eq(0)
            with m.Elif(turned):
                m.d.sync += old.eq(grown)
            rest = named(m, f"bloom{n}", young | old)
            for bit in index[:0:-1]:  # Each bit of the hash halves what is left to search.
                half = len(rest) // 2
                rest = named(m, f"bloom{n}_nearest{half}", Mux(bit, rest[half:], rest[:half]))
            # The last step of the lookup waits for the next cycle too.
            pair, recent = Signal(2, name=f"bloom{n}_pair"), Signal(name=f"bloom{n}_recent")
            m.d.sync += [pair.eq(rest), recent.eq(inserted & (last == index))]
            found.append(named(m, f"bloom{n}_found", pair.bit_select(last[0], 1) | recent))
        m.d.comb += self.filtered.eq(checked & ~Cat(found).all())


def _parity(tag: Signal, taps: int) -> Value:
    chosen = [bit for place, bit in enumerate(tag) if taps >> place & 1]
    return Cat(chosen).xor() if chosen else Const(0, 1)
