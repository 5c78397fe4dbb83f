"""Placement: how full a tile can get, and what a swap does."""

from itertools import product

import numpy as np
from amaranth import Mux, Signal

from kvloom.sim.proofs.monitor import Monitor, implies
from kvloom.sim.proofs.netlist import Netlist
from kvloom.sim.proofs.table import tabulate
from kvloom.sim.proofs.verdict import Verdict, by_exhaustion
from kvloom.spec.errors import InputError
from kvloom.spec.fabric import TakvParams
from kvloom.spec.fields import shift_of

MAX_BLOCKS = 1 << 24


def watch_swaps(monitor: Monitor, params: TakvParams) -> None:
    if not params.swaps:
        return
    m, net = monitor.m, monitor.net
    block = monitor.constant(len(net("block")))
    commits, moved, home = Signal(range(params.swaps + 1)), Signal(), Signal.like(net("home"))
    with m.If(net("commit_valid") & (commits < params.swaps)):
        m.d.sync += commits.eq(commits + 1)
        for side, other in ("ab", "ba"):
            with m.If(net(f"commit_block_{side}") == block):
                m.d.sync += [moved.eq(1), home.eq(net(f"commit_tile_{other}"))]

    formula = net("tile") + net("column") if params.placement == "paper" else net("tile")
    looked_up = net("block") == block
    swap = monitor.claim(
        "swap", "A swap gives each of its two blocks the other's tile, and moves no other block."
    )
    swap.holds(implies(looked_up, net("home") == Mux(moved, home, formula)))
    swap.cover(looked_up & moved & (commits == params.swaps), looked_up & ~moved & (commits != 0))

    listed, newest = 0, 0
    for entry, side in product(range(params.swaps), "ab"):
        names_it = monitor.wire((commits > entry) & (net(f"block{entry}{side}") == block))
        listed, newest = names_it | listed, Mux(names_it, net(f"home{entry}{side}"), newest)
    monitor.lemma(net("used") == commits, moved == listed, implies(moved, home == newest))


def check_n_max(netlist: Netlist, params: TakvParams) -> Verdict:
    """Look every block of every owner up in the RTL, and count them as the context grows."""
    nodes, shape = params.mesh.nodes, (params.layers, params.segments)
    if (blocks := params.layers * params.segments * (params.batch + 1)) > MAX_BLOCKS:
        raise InputError(
            f"n-max looks up every block, at most {MAX_BLOCKS:,}, and there are {blocks:,}; "
            "lower batch, layers or context"
        )
    layer, segment = np.indices(shape)
    within = layer << shift_of(params.block_fields, "layer") | segment
    limits = -(-params.layers * np.arange(1, params.segments + 1) // nodes)
    problem, tight = None, False
    for owner in range(params.batch + 1):
        names = within | owner << shift_of(params.block_fields, "owner")
        homes = tabulate(netlist, {netlist.net("block"): names}, "home")
        counts = np.zeros((params.segments, max(nodes, homes.max() + 1)), np.int32)
        np.add.at(counts, (segment, homes), 1)
        counts = counts.cumsum(axis=0)
        fullest = counts.max(axis=1)
        tight |= bool((fullest == limits).any())
        if homes.max() >= nodes:
            problem = f"a block's home is tile {homes.max()}, which a {params.mesh} mesh lacks"
        elif len(over := np.flatnonzero(fullest > limits)):
            last = over[-1]
            problem = (
                f"with {last + 1} segments tile {counts[last].argmax()} holds {fullest[last]} "
                f"blocks, and N_max is {limits[last]}"
            )
            problem += "; only the balanced placement promises it" * (
                params.placement != "balanced"
            )
    statement = (
        "At every context length, no tile is home to more than N_max = ceil(layers x segments / "
        "tiles) of one stream's blocks."
    )
    return by_exhaustion("n-max", statement, problem, covered=tight)
