"""Measuring the MeshKV accelerator, as one die, on its cycle-level twin."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from kvloom.model.die import engine
from kvloom.model.die.lattice import Lattice
from kvloom.model.die.ownership import with_assumptions
from kvloom.model.die.profile import Die
from kvloom.model.die.surface import Surface, axis_of
from kvloom.model.die.work import Cost
from kvloom.model.meshkv.energy import event_energies_j
from kvloom.model.meshkv.report import read_counts
from kvloom.model.meshkv.session import Session
from kvloom.spec.attention import MAX_ROOT_SLOTS
from kvloom.spec.characterise import WORKLOAD, MeshkvDieParams
from kvloom.spec.elements import GROUP
from kvloom.spec.kv import OPERAND_BITS
from kvloom.spec.matrix import PANEL_PLACES
from kvloom.spec.weights import MAX_COLUMNS

_MOST_CONTEXT, _MOST_STREAMS, _MOST_SHARING = 1 << 15, 64, 16
_MOST_TOKENS = 1 << 20


def attend(params: MeshkvDieParams, context: int, streams: int, sharing: int) -> Cost:
    """One layer's attention, with each stream a request of one KV head and ``sharing`` heads."""
    shape = {"layers": 1, "context": context, "batch": streams, "kv_heads": 1, "heads": sharing}
    session = Session(params.replace(root_slots=MAX_ROOT_SLOTS, **shape))
    session.run(session.attend(0, context))
    counts = read_counts(session)
    energy_j = sum(event_energies_j(params, counts).values())
    return Cost(counts.cycles / params.clock_mhz / 1e6, energy_j)


def characterise_accelerator(params: MeshkvDieParams) -> Die:
    """One whose widths allow no matrix lanes has the roofline of its multipliers as its GEMM."""
    tiles, clock_hz = params.mesh.nodes, params.clock_mhz * 1e6
    attention, lanes = _attention(params, attend, (1, 2, 4, 8, 16)), params.lanes
    kernels: dict[str, Any] = {"prefill_kernel": attention, "decode_kernel": attention}
    if params.takes_weights:
        prefill = _attention(params, engine.prompt_token, (1, 2, 4)).replace(query_by_query=True)
        kernels |= {"gemm_kernel": _gemm(params), "prefill_kernel": prefill}
        lanes += params.seats * params.memory_bits // OPERAND_BITS
    die = Die(
        name="meshkv",
        source=f"A {params.mesh} accelerator with the {params.fabric} fabric, measured on its twin",
        memory_bytes=params.memory_bytes,
        peak_flops=2 * tiles * lanes * clock_hz,
        memory_bandwidth=tiles * params.memory_rate * params.memory_bits / 8 * clock_hz,
        flop_energy_j=params.mac_pj / 2 * 1e-12,
        byte_energy_j=params.memory_byte_pj * 1e-12,
        sources={"memory_bytes": "the parameter memory_bytes"},
        latent_attention=False,
        parameters=params.model_dump(mode="json", exclude=set(WORKLOAD), exclude_none=True),
        **kernels,
    )
    return with_assumptions(die)


def _gemm(params: MeshkvDieParams) -> Lattice:
    """Rows are padded to whole groups, panels are dealt round the tiles, and seats fill in turn."""
    panel, tiles, seats = params.result_elements, params.mesh.nodes, params.seats
    panels = 1, *(tiles * quarters // 4 or 1 for quarters in (2, 4)), tiles + 1
    rounds = 2, 3, 4, 8, 16, PANEL_PLACES, PANEL_PLACES + 16  # The pace settles once queues fill.
    axes = (
        axis_of(GROUP, (1, 2, 4, 8, 16, 32, 64, 128)),
        axis_of(panel, (*panels, *(tiles * n for n in rounds)), period=tiles),
        axis_of(1, (*range(1, 2 * seats + 1), 3 * seats), period=seats),
    )
    measure = functools.cache(functools.partial(engine.gemm, params))
    return Lattice(
        operand_bytes=OPERAND_BITS // 8,
        ranges=((GROUP, MAX_COLUMNS), (1, 2 * MAX_COLUMNS), (1, _MOST_TOKENS)),
        time_s=Surface.measure(axes, lambda *at: measure(*at).time_s),
        energy_j=Surface.measure(axes, lambda *at: measure(*at).energy_j),
    )


def _attention(
    params: MeshkvDieParams,
    twin: Callable[[MeshkvDieParams, int, int, int], Cost],
    measured_streams: Sequence[int],
) -> Lattice:
    """Blocks are dealt round the tiles, so time climbs over one block in each round of them."""
    block, contexts = params.block_tokens, params.contexts
    lap = block * params.mesh.nodes
    first_block = 1, params.chunk_tokens, block // 4, block // 2, block
    first_lap = (
        *first_block,
        2 * block,
        3 * block,
        *(lap * eighths // 8 for eighths in (2, 3, 4, 6)),
    )
    later = lap, lap + 1, lap + block // 2, lap + block, lap + lap // 4, 2 * lap, 3 * lap
    lengths, chunk = [max(n, 1) for n in (*first_lap, *later)], params.chunk_tokens
    others = (
        axis_of(1, measured_streams),
        axis_of(1, (*range(1, 2 * contexts + 1), 3 * contexts), period=contexts),
    )
    # The multipliers set the time, token by token. Memory sets the energy, and reads whole chunks.
    by_token = axis_of(1, lengths, period=lap)
    by_chunk = axis_of(chunk, (-(-n // chunk) for n in lengths), period=lap // chunk)
    measure = functools.cache(functools.partial(twin, params))
    # Every head of a launch needs a slot at a column's root.
    streams = min(_MOST_STREAMS, MAX_ROOT_SLOTS * params.mesh.width // _MOST_SHARING)
    return Lattice(
        operand_bytes=4 * params.head_dim,
        ranges=((1, _MOST_CONTEXT), (1, streams), (1, _MOST_SHARING)),
        time_s=Surface.measure((by_token, *others), lambda *at: measure(*at).time_s),
        energy_j=Surface.measure((by_chunk, *others), lambda *at: measure(*at).energy_j),
    )
