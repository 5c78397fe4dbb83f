"""Measuring a matrix product and a prompt's attention on the twin of a core with weights."""

import functools
from collections.abc import Callable

from kvloom.model.die.work import Cost
from kvloom.model.engine.assembler import Assembler, Span
from kvloom.model.engine.layout import Layout
from kvloom.model.engine.session import EngineSession, Seat
from kvloom.model.meshkv.energy import event_energies_j
from kvloom.model.meshkv.report import read_counts
from kvloom.spec.attention import MAX_ROOT_SLOTS
from kvloom.spec.characterise import MeshkvDieParams
from kvloom.spec.fabric import MAX_HEADS
from kvloom.spec.weights import MAX_SEATS


def _run(
    p: MeshkvDieParams, write: Callable[[Assembler], object], seats: int, position: int = 0
) -> Cost:
    """One run of the instructions that ``write`` gives, from their fetch until the core rests."""
    write(asm := Assembler(Layout(p, 1 << 20)))
    session = EngineSession(p)
    session.load(asm.code)
    session.run(session.start([Seat(0, position, 0)] * seats))
    counts, lanes = read_counts(session), asm.lanes
    words = sum(strip.panels * lanes.panel_words(strip.columns) for strip in asm.layout.strips)
    matrix_pj = words * (
        p.memory_bits / 8 * p.memory_byte_pj + seats * lanes.word_elements * p.mac_pj
    )
    energy_j = sum(event_energies_j(p, counts).values()) + matrix_pj * 1e-12
    return Cost(counts.cycles / p.clock_mhz / 1e6, energy_j)


def _in_runs(count: int, most: int, run: Callable[[int], Cost]) -> Cost:
    """The core rests between runs, so runs of one size cost the same."""
    costs = [
        (times, run(size))
        for times, size in ((count // most, most), (1, count % most))
        if times * size
    ]
    time_s, energy_j = (sum(times * cost[n] for times, cost in costs) for n in range(2))
    return Cost(time_s, energy_j)


@functools.lru_cache(MAX_SEATS)  # More tokens than seats repeat these runs.
def _multiply(params: MeshkvDieParams, inputs: int, outputs: int, seats: int) -> Cost:
    p = params.with_weights(hidden=inputs, mlp=-(-outputs // 2), heads=1, kv_heads=1, context=1)

    def write(asm: Assembler) -> None:
        asm.spread(Span(0, asm.shape.words(inputs)))
        asm.multiply(Span(0, -(-outputs // asm.shape.lanes)), "matrix", inputs)

    return _run(p, write, seats)


def gemm(params: MeshkvDieParams, inputs: int, outputs: int, tokens: int) -> Cost:
    """The activations go out to the tiles, and the products come back, a set of seats at a time."""
    run = functools.partial(_multiply, params, inputs, outputs)  # pyright: ignore[reportArgumentType]
    return _in_runs(tokens, params.seats, run)


def prompt_token(params: MeshkvDieParams, context: int, streams: int, sharing: int) -> Cost:
    """One layer's appends and attention, for each token of a full set of seats."""

    def attend(kv_heads: int) -> Cost:
        p = params.with_weights(heads=kv_heads * sharing, kv_heads=kv_heads, context=context)

        def write(asm: Assembler) -> None:
            head = asm.shape.words(p.head_dim)
            for is_v in (False, True):
                asm.append(0, Span(0, head, kv_heads, head), is_v=is_v)
            asm.attend(Span(0, head), 0, Span(0, head, p.heads, head), kv_heads, None)

        return _run(p, write, p.seats, context - 1)

    heads = min(MAX_HEADS, (MAX_ROOT_SLOTS >> (params.seats - 1).bit_length()) * params.mesh.width)
    total = _in_runs(streams, heads // sharing, attend)
    return Cost(total.time_s / params.seats, total.energy_j / params.seats)
