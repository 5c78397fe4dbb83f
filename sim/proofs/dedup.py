"""Duplicate suppression, followed for any one tag and any one destination."""

from amaranth import Cat, Mux, Signal, Value

from kvloom.sim.proofs.monitor import Monitor, any_of, implies
from kvloom.spec.noc import MeshParams, bloom_taps


def watch_dedup(monitor: Monitor, params: MeshParams) -> None:
    m, net, previous = monitor.m, monitor.net, monitor.previous
    check, dests, fresh = net("check"), net("dests"), net("fresh")
    tag, tile = monitor.constant(params.tag_bits), monitor.constant(range(len(dests)))
    monitor.assume(tile < len(dests))

    # Answers come a cycle late, and so does everything here.
    checked, wanted = previous(check), previous(dests)
    looked_up = previous(check & (net("tag") == tag))
    asked = looked_up & wanted.bit_select(tile, 1)
    passed = fresh.bit_select(tile, 1)
    sent = Signal()
    m.d.sync += sent.eq(sent | asked & passed)

    first = monitor.claim(
        "first-arrival", "A destination is dropped only if it was already sent that very tag."
    )
    first.holds(implies(asked & ~sent, passed))
    first.cover(asked & ~sent & (fresh != wanted) if len(dests) > 1 else asked, asked & ~passed)
    unchecked = monitor.claim(
        "pass-through", "No destination is ever added, and a flit without `check` loses none."
    )
    unchecked.holds(Mux(checked, fresh & ~wanted == 0, fresh == wanted))
    unchecked.cover(~checked & wanted.any())

    live, entry, hit, inserted = map(net, ("live", "entry", "hit", "inserted"))
    tags = [net(f"tag{index}") for index in range(params.tags)]
    is_watched = monitor.wire(Cat(stored == tag for stored in tags))
    monitor.lemma(
        net("wanted") == wanted,
        (net("oldest") < params.tags) & (entry < params.tags),
        implies(hit | inserted, checked & (hit != inserted)),
        implies(hit | inserted, is_watched.bit_select(entry, 1) == looked_up),
    )
    for index, served in enumerate(monitor.words("served")[: params.tags]):
        # A new entry's word is written a cycle late, and a hit may read one that has just died.
        in_use = Mux(entry == index, hit | live[index] & ~inserted, live[index])
        monitor.lemma(implies(in_use & is_watched[index] & served.bit_select(tile, 1), sent))
        for other in range(index):
            monitor.lemma(implies(live[index] & live[other], tags[index] != tags[other]))
    if params.bloom:
        _watch_filter(monitor, params, tag, is_watched)


def _watch_filter(monitor: Monitor, params: MeshParams, tag: Value, is_watched: Value) -> None:
    net = monitor.net
    looked_up = net("check") & (net("tag") == tag)
    in_table = monitor.previous(looked_up & any_of(net("live") & is_watched))
    bloom = monitor.claim("bloom-filter", "The filter never rules out a tag that the table holds.")
    bloom.holds(implies(in_table, ~net("filtered")))
    bloom.cover(in_table, net("filtered"))
    for half, taps in enumerate(bloom_taps(params.bloom_bits)):
        index = monitor.wire(Cat((tag & tap % (1 << params.tag_bits)).xor() for tap in taps))
        grown, old = (net(f"bloom{half}_{age}").bit_select(index, 1) for age in ("grown", "old"))
        monitor.lemma(
            implies(net("live_young") & is_watched, grown),
            implies(net("live_old") & is_watched, Mux(net("turned"), grown, old)),
        )
    monitor.lemma(implies(net("turned"), (net("live_young") == 0) & (net("age") == 0)))
