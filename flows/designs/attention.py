"""The arithmetic of attention: a tile's MAC array, and a column's reduce root."""

from kvloom.flows.designs.design import Design
from kvloom.hw.meshkv.mac import Mac
from kvloom.hw.meshkv.reduce import Reduce
from kvloom.sim.bench import Bench
from kvloom.spec.attention import AttentionParams


def _mac_bench(params: AttentionParams, seed: int) -> Bench:
    from kvloom.sim.benches.mac import MacBench

    return MacBench(params, seed)


def _reduce_bench(params: AttentionParams, seed: int) -> Bench:
    from kvloom.sim.benches.reduce import ReduceBench

    return ReduceBench(params, seed)


DESIGNS = (
    Design(
        "mac", "MAC array, online softmax and scratchpad", AttentionParams, Mac, _mac_bench, 4000
    ),
    Design("reduce", "Merges and normalises parts", AttentionParams, Reduce, _reduce_bench, 4000),
)
