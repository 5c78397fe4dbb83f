"""A rough count of one layer's cycles. It only picks the cores that the twin then times."""

import math

from kvloom.spec.accelerator import AcceleratorParams
from kvloom.spec.attention import MERGE_LATENCY
from kvloom.spec.image import layer_shapes
from kvloom.spec.matrix import matrix_shape
from kvloom.spec.quantiser import PIECE_ELEMENTS

_COMMAND_CYCLES = 2
_MESH_EFFICIENCY = 0.5
"""Assumed: the share of its bisection that a mesh sustains."""


def rough_cycles(p: AcceleratorParams, tokens: int) -> float:
    """For attention over ``tokens``, with the ``memory_rate`` that a board gives ``p``."""
    group = p.heads // p.kv_heads * (p.batch if p.shared_prefix > 0.5 else 1)
    blocks = -(-tokens // p.block_tokens)
    homes = min(blocks, p.mesh.height if p.placement == "paper" else p.mesh.nodes)
    words = 2 * p.chunk_size * -(-tokens // p.chunk_tokens)
    home_words = words * -(-blocks // homes) / blocks
    if p.moves_kv:
        heads_on_tile = -(-p.heads * p.batch // p.mesh.nodes)
        bundle = min(p.contexts, heads_on_tile, group)
        turns = -(-heads_on_tile // bundle)
        reads = p.heads * p.batch / (group if p.multicast else 1)
        crossings = words * p.heads * p.batch / bundle / 2 * (p.mesh.nodes > 1)
        cycles = max(
            turns * (words * _word_cycles(p, bundle) + _task_cycles(p, bundle)),
            reads * home_words / p.word_rate,
            crossings / (2 * min(p.mesh) * _MESH_EFFICIENCY),
        )
    else:
        bundle = min(p.contexts, group)
        tasks = p.heads * p.batch // group * math.ceil(group / bundle)
        each = home_words * max(1 / p.word_rate, _word_cycles(p, bundle)) + _task_cycles(p, bundle)
        merging = bundle * homes * (p.result_flits * p.word_steps + MERGE_LATENCY)
        cycles = tasks * max(each, merging / p.mesh.width) + merging / min(bundle, p.mesh.width)
    flit_cycles = p.flit_operands / PIECE_ELEMENTS if p.quantises else _COMMAND_CYCLES
    return cycles + 2 * p.batch * p.kv_heads * p.append_flits * max(flit_cycles, _COMMAND_CYCLES)


def rough_weight_cycles(p: AcceleratorParams) -> float:
    """For a layer's matrices, and for what the vector unit does while the tiles wait."""
    shape, q, kv = matrix_shape(p), p.heads * p.head_dim, p.model_kv_heads * p.head_dim
    words = sum(
        -(-rows // (shape.panel_rows * shape.tiles)) * shape.panel_words(columns)
        for rows, columns in layer_shapes(p)
    )
    alone = (4 * p.hidden + 2 * q + kv + p.mlp) / shape.panel_rows
    return -(-p.batch // p.seats) * words / p.memory_rate + p.batch * alone


def _word_cycles(p: AcceleratorParams, heads: int) -> float:
    return max(1, math.ceil(heads / p.units) * p.word_slices / 2)


def _task_cycles(p: AcceleratorParams, heads: int) -> int:
    """From the first query until the last part has left, less the words themselves."""
    each = _COMMAND_CYCLES * p.vector_flits + p.convert_cycles + p.flush_latency + p.part_flits
    return heads * each + p.round_trip_cycles + p.weight_latency
