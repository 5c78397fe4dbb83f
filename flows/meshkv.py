"""``kvloom meshkv``: decode steps on the accelerator's golden twin, every cycle simulated."""

import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from kvloom.boards.board import Board, load_board
from kvloom.flows.inputs.boards import lack_of_room, shared_rate, with_board_defaults
from kvloom.flows.inputs.shapes import fit_model
from kvloom.flows.inputs.support import model_for
from kvloom.flows.report.heatmap import draw_link_loads
from kvloom.model.meshkv.cache import bytes_at_homes, bytes_needed
from kvloom.model.meshkv.energy import event_energies_j
from kvloom.model.meshkv.report import (
    Counts,
    binding_limit,
    bisection,
    busiest,
    read_activity,
    read_counts,
)
from kvloom.model.meshkv.session import Session
from kvloom.spec import progress
from kvloom.spec.effect import no_effect
from kvloom.spec.errors import InputError
from kvloom.spec.fabric import KIND_NAMES, KV_DATA
from kvloom.spec.files.outputs import will_write, writes
from kvloom.spec.idle import note_idle_hardware
from kvloom.spec.meshkv import MAX_STEP_FLITS, MeshkvParams
from kvloom.spec.noc import LOCAL
from kvloom.spec.plugins import is_plugin
from kvloom.spec.results import UNLISTED


@dataclass(frozen=True)
class Step:
    """One decode step as simulated, before any scaling; ``swapped`` if a swap came before it."""

    cycles: int
    max_link_load: int
    swapped: bool


@dataclass(frozen=True)
class MeshkvResult:
    """Figures for one whole step, the mean of those run. docs/meshkv.md defines each."""

    cycles: int
    flit_hops: int
    flit_hops_by_kind: Mapping[str, int]
    max_link_load: int
    bisection_utilisation: float
    delivered_bandwidth: float
    mac_utilisation: float
    mac_busy_while_fed: float
    merge_rate: float
    back_pressure_share: float
    tile_time: Mapping[str, float]
    home_time: Mapping[str, float]
    duplicates_suppressed: int
    lookups_avoided: int
    limit: str
    busiest: Mapping[str, float]
    step_s: float
    tokens_per_s: float
    covers: str
    energy_j: float
    energy_by_kind_j: Mapping[str, float]
    board: str | None
    memory_bytes_per_s: float
    memory_utilisation: float
    kv_bytes: int
    fullest_home_bytes: int
    fifo_flits: int
    full_rate_fifo_flits: int
    layers_simulated: int
    layers_in_model: int
    steps: Sequence[Step]
    swaps: int
    swap_flit_hops: int
    simulated_flit_hops: int
    has_rtl: bool
    cpu_s: float
    notes: Sequence[str]
    files: Sequence[Path]
    params: MeshkvParams = field(metadata=UNLISTED)


@writes
def meshkv(
    params: MeshkvParams, *, seed: int = 1, out: Path | None = None, force: bool = False
) -> MeshkvResult:
    """Simulate ``params.steps`` steps. Nothing here is random, so ``seed`` changes nothing."""
    will_write("links.png")
    _note_idle(params)
    board = None if params.board_name is None else load_board(params.board_name)
    p, windows, notes, model_layers = _prepare(params, board)
    session = Session(p)
    session.warm_up()
    began = time.process_time()
    steps, busy, swap_hops = _simulate(session, windows)
    cpu_s = time.process_time() - began

    total, did = read_counts(session), read_activity(session)
    scale = model_layers / p.layers / p.steps
    hops = total.sent[:, :, LOCAL + 1 :].sum(axis=(1, 2))
    crossings, cut_links = bisection(p.mesh, total.sent[KV_DATA])
    tile_cycles = p.mesh.nodes * total.cycles
    step_s = total.cycles * scale / (p.clock_mhz * 1e6)
    held = bytes_at_homes(p.model_copy(update={"layers": model_layers}))
    at_homes = len(held) * p.memory_rate * p.port_bytes_per_s
    deliverable = board.bytes_per_s(p.clock_mhz) if board else at_homes
    needed = sum(bytes_needed(p, p.context + step, windows) for step in range(p.steps)) * scale
    energies = {kind: joules * scale for kind, joules in event_energies_j(p, total).items()}
    energies["idle"] = p.idle_power_w * step_s
    title = f"{p.model}, {p.fabric}: share of cycles in which each link carries a flit"
    return MeshkvResult(
        cycles=round(total.cycles * scale),
        flit_hops=round(hops.sum() * scale),
        flit_hops_by_kind={name: round(hops[kind] * scale) for kind, name in enumerate(KIND_NAMES)},
        max_link_load=round(total.links.max() * scale),
        bisection_utilisation=crossings / max(1, cut_links * total.cycles),
        delivered_bandwidth=float(total.sent[KV_DATA, :, LOCAL].sum() / tile_cycles),
        mac_utilisation=float(total.multiplied.sum() * p.word_elements / (p.lanes * tile_cycles)),
        mac_busy_while_fed=did.busy_while_fed,
        merge_rate=did.merged / max(1, did.fetches),
        back_pressure_share=did.back_pressure,
        tile_time=did.tile_time,
        home_time=did.home_time,
        duplicates_suppressed=round(did.dropped * scale),
        lookups_avoided=round(did.filtered * scale),
        limit=binding_limit(busy, total.cycles),
        busiest={name: cycles / total.cycles for name, cycles in busy.items()},
        step_s=step_s,
        tokens_per_s=p.batch / step_s,
        covers="attention only",
        kv_bytes=int(held.sum()),
        fullest_home_bytes=int(held.max()),
        energy_j=sum(energies.values()),
        energy_by_kind_j=energies,
        board=board.name if board else None,
        memory_bytes_per_s=deliverable,
        memory_utilisation=needed / (deliverable * step_s),
        fifo_flits=p.slots * p.chunk_size,
        full_rate_fifo_flits=p.full_rate_fifo_flits,
        layers_simulated=p.layers,
        layers_in_model=model_layers,
        steps=steps,
        swaps=len(session.swaps),
        swap_flit_hops=swap_hops,
        simulated_flit_hops=int(hops.sum()),
        has_rtl=not is_plugin(p.placement),
        cpu_s=cpu_s,
        notes=notes,
        files=[draw_link_loads(out / "links.png", p.mesh, total.links / total.cycles, title)]
        if out
        else [],
        params=p,
    )


def _note_idle(p: MeshkvParams) -> None:
    note_idle_hardware(p)
    no_effect("seed", because="nothing in a decode step is random")
    no_effect("number_format", because="both formats take the same cycles")
    if p.board_name is not None:
        no_effect("memory_rate", because="the board's memory sets the rate")
    if p.steps <= p.swap_steps:
        no_effect("swaps", "swap_steps", because="the run ends before a swap is due")
    elif not p.swaps:
        no_effect("swap_steps", because="swaps is 0")


def _prepare(
    params: MeshkvParams, board: Board | None
) -> tuple[MeshkvParams, list[int | None], list[str], int]:
    """Fill in what follows from the model, and say what a reader of the figures should know."""
    model_layers = model_for("hardware", params.model).layers
    p, windows, notes = fit_model(params, params.model, params.window)
    if p.layers > model_layers:
        raise InputError(f"--layers {p.layers}: {p.model} has only {model_layers}")
    if board:
        p = with_board_defaults(p, board)
        whole = p.model_copy(update={"layers": model_layers})
        if problem := lack_of_room(whole, board):
            raise InputError(problem)
        p = p.replace(memory_rate=shared_rate(whole, board))

    tokens = sum(min(window or p.capacity, p.capacity) for window in windows)
    flits = 2 * p.steps * p.batch * p.heads * tokens * p.token_words
    if (flits := flits * (p.kv_heads if p.whole_blocks else 1)) > MAX_STEP_FLITS:
        raise InputError(
            f"this run would deliver {flits:.1e} flits and the limit is {MAX_STEP_FLITS:.0e}; "
            "simulate fewer --layers or --steps"
        )
    if p.layers < model_layers:
        notes.append(f"{p.layers} of {model_layers} layers are simulated, and the figures scaled.")
        if p.placement == "paper" and p.layers % p.mesh.width:
            notes.append(
                f"The paper's placement puts a layer in one column, so {p.layers} layers load the "
                f"mesh unevenly; use a multiple of {p.mesh.width}."
            )
    if is_plugin(p.placement):
        notes.append(f"The placement {p.placement} has no RTL counterpart.")
    return p, windows, notes, model_layers


def _simulate(
    session: Session, windows: Sequence[int | None]
) -> tuple[list[Step], Counter[str], int]:
    """Returns the steps, each resource's busy cycles summed over layers, and the swaps' traffic."""
    p = session.params
    steps, busy, swap_hops = [], Counter[str](), 0
    last: Counts = read_counts(session)

    def since_last() -> Counts:
        nonlocal last
        before, last = last, read_counts(session)
        return last - before

    with progress.task("simulating layers", p.steps * p.layers) as advance:
        for step in range(p.steps):
            length, due = p.context + step, step > 0 and step % p.swap_steps == 0
            swapped = due and session.run(session.swap(length, windows))
            swap_hops += int(since_last().links.sum())
            start = last
            for layer, window in enumerate(windows):
                session.run(session.append(layer, length - 1))
                session.run(session.attend(layer, length, window))
                busy += busiest(since_last(), p)
                advance(1)
            whole = last - start
            steps.append(Step(whole.cycles, int(whole.links.max()), swapped))
    return steps, busy, swap_hops
