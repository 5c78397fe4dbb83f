"""``kvloom fit``: the fastest accelerator for a model that a board can hold."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import tomli_w

from kvloom.boards.board import PRESETS as BOARDS
from kvloom.boards.board import Board, load_board
from kvloom.boards.targets import RESOURCE_NAMES, Resources
from kvloom.flows.decode.core import on_board
from kvloom.flows.fit.candidates import candidates
from kvloom.flows.fit.search import Core, fastest
from kvloom.flows.fit.workload import driver_notes, longest_context, memory_problem, workload
from kvloom.flows.inputs.checkpoints import load_decoder
from kvloom.flows.meshkv import MeshkvResult, meshkv
from kvloom.flows.synth import synth
from kvloom.model.engine.timing import step_bytes, step_cycles
from kvloom.model.llm.presets import PRESETS as MODELS
from kvloom.model.meshkv.report import BOUND_SHARE
from kvloom.spec.accelerator import AcceleratorParams
from kvloom.spec.effect import no_effect
from kvloom.spec.errors import InputError
from kvloom.spec.files.config import CONFIG_FORMAT
from kvloom.spec.files.outputs import will_write, writes
from kvloom.spec.files.write import write_text
from kvloom.spec.fit import SEARCHED, FitParams
from kvloom.spec.meshkv import MeshkvParams
from kvloom.spec.plugins import is_plugin
from kvloom.spec.results import UNLISTED

_CONFIG = "core.toml"
_OF_WEIGHTS = ("weights", "seats", "head_groups")
_SYNTHESES = 3
_DOUBT = 1.1
"""The smallest core is synthesised even if its estimate is this much too large."""
_MOST_WORDS = 3e8
"""A step that delivers more is timed on some of its layers."""


@dataclass(frozen=True)
class FitResult:
    """If nothing ``fits``, this describes the smallest core, and ``problem`` what to give up.

    Attributes:
        core: The parameters that were searched, or given in their place.
        synthesised: ``resources`` and ``shares`` are Yosys's, and not estimates.
        fullest: The resource of which the core takes the largest share.
        covers: What ``cycles``, the rate and the utilisation are of.
        limit: What sets the pace of a step, or what there is too little of.
    """

    fits: bool
    board: str
    context: int
    core: Mapping[str, Any]
    synthesised: bool
    resources: Resources
    shares: Mapping[str, float]
    fullest: str
    limit: str
    covers: str
    cycles: int | None
    tokens_per_s: float | None
    memory_utilisation: float | None
    clock_mhz: float
    config: Path | None
    considered: int
    problem: str | None
    notes: Sequence[str]
    params: FitParams = field(metadata=UNLISTED)


class _Token(NamedTuple):
    """A whole token of every stream."""

    cycles: int
    tokens_per_s: float
    memory_utilisation: float
    limit: str
    notes: Sequence[str] = ()


@writes
def fit(
    params: FitParams, *, seed: int = 1, out: Path | None = None, force: bool = False
) -> FitResult:
    """Search by estimates, confirm by synthesis and on the twin, and write ``core.toml``."""
    will_write(_CONFIG)
    no_effect("seed", because="nothing in the search is random")
    if is_plugin(params.fixed.get("placement", "")):
        raise InputError("a placement of your own has no RTL, so it cannot be fitted to a board")
    board = load_board(params.board)
    base, window = workload(params, board)
    decoder = load_decoder(params.model) if params.whole_model else None
    cores = [Core(p, board, window, decoder) for p in candidates(base, board)]
    core, real, problem = _choose(cores, params, base)

    resources, p = real or core.resources, core.params
    shares = board.family.shares(resources)
    fullest = max(shares, key=lambda name: shares[name])
    step = None if problem else _time(core, params.board)
    chosen = p.model_dump(mode="json", include={*SEARCHED} - (set() if p.moves_kv else {"reads"}))
    chosen |= p.model_dump(include={*_OF_WEIGHTS}) if decoder else {}
    lacking = "memory size" if memory_problem(p, board) else RESOURCE_NAMES[fullest]
    config = write_text(out / _CONFIG, _config(params, chosen, core)) if out and step else None
    return FitResult(
        fits=step is not None,
        board=board.name,
        context=p.context,
        core={name: chosen[name] for name in (*SEARCHED, *_OF_WEIGHTS) if name in chosen},
        synthesised=real is not None,
        resources=resources,
        shares=shares,
        fullest=fullest,
        limit=step.limit if step else lacking,
        covers="the whole model" if decoder else "attention only",
        cycles=step and step.cycles,
        tokens_per_s=step and step.tokens_per_s,
        memory_utilisation=step and step.memory_utilisation,
        clock_mhz=p.clock_mhz,
        config=config,
        considered=len(cores),
        problem=problem,
        notes=(*step.notes, *driver_notes(p, board)) if step else (),
        params=params,
    )


def _choose(
    cores: Sequence[Core], params: FitParams, base: Mapping[str, Any]
) -> tuple[Core, Resources | None, str | None]:
    """Returns a core, what synthesis found for it, and why it does not fit."""
    board, most = cores[0].board, params.max_share
    problems: dict[object, str | None] = {}

    def has_room(p: MeshkvParams) -> bool:
        if (layout := (p.mesh, p.placement, p.word_bits, p.head_groups)) not in problems:
            problems[layout] = memory_problem(p, board)
        return not problems[layout]

    roomy = [core for core in cores if has_room(core.params)]
    smallest = min(roomy or cores, key=lambda core: max(core.shares().values()))
    if not roomy:
        longest = longest_context(base, board)
        hint = f". It holds --context {longest:,}" if longest and longest < base["context"] else ""
        return smallest, None, f"{memory_problem(smallest.params, board)}{hint}"

    core, real, correction = smallest, None, {}
    for attempt in range(_SYNTHESES):
        fitting = [c for c in roomy if max(c.shares(correction).values()) <= most]
        if not fitting and (attempt or max(smallest.shares().values()) > _DOUBT * most):
            break
        core = fastest(fitting) if fitting else smallest
        real = _synthesise(core)
        if max(board.family.shares(real).values()) <= most:
            return core, real, None
        roomy.remove(core)
        correction = core.correction(real)
    shares = board.family.shares(real or core.resources)
    return core, real, _advice(shares, params, base, board)


def _synthesise(core: Core) -> Resources:
    found = synth("meshkv-axi", core.params.part(AcceleratorParams), board=core.board, route=False)
    return Resources(**{name: getattr(found, name) for name in RESOURCE_NAMES})


def _advice(
    shares: Mapping[str, float], params: FitParams, base: Mapping[str, Any], board: Board
) -> str:
    """What is short, and each single setting without which a core is estimated to fit."""
    most = params.max_share
    short = (
        f"{share:.0%} of the {RESOURCE_NAMES[n]}" for n, share in shares.items() if share > most
    )
    remedies = []
    for name in (name for name in (*SEARCHED, "kv_format", "seats") if name in params.fixed):
        freed = candidates({key: value for key, value in base.items() if key != name}, board)
        if any(max(Core(p, board, p.context).shares().values()) <= most for p in freed):
            remedies.append(f"leave out {name}")
    if max(shares.values()) <= 1:
        remedies.append("raise max_share")
    given = [name for name in SEARCHED if name in params.fixed]
    last_resort = f"leave out {' and '.join(given)}" if len(given) > 1 else "choose a larger board"
    return (
        f"the smallest core tried takes {' and '.join(short)} of {board.name}, and max_share is "
        f"{most:.0%}; {', or '.join(remedies) or last_resort}"
    )


def _time(core: Core, board: str) -> MeshkvResult | _Token:
    p = core.params
    if core.decoder:
        placed = on_board(p, core.board)
        cycles = step_cycles(core.decoder, placed.params)
        share = placed.utilisation(step_bytes(core.decoder, p, p.context), cycles)
        limit = "memory rate" if share >= BOUND_SHARE else "the tiles' ports and the vector unit"
        return _Token(cycles, p.batch * p.clock_mhz * 1e6 / cycles, share, limit)
    layer_words = 2 * p.batch * p.heads * core.window * p.token_words * p.steps
    affordable = max(1, int(_MOST_WORDS / layer_words / p.mesh.width)) * p.mesh.width
    return meshkv(p.replace(board=board, layers=min(p.layers, affordable)))


def _config(params: FitParams, chosen: Mapping[str, Any], core: Core) -> str:
    """The model's shape follows from its name, so that another model can be tried on the core."""

    def anchored(name: str, presets: Container[str]) -> str:
        is_path = name.strip().lower() not in presets and Path(name).exists()
        return str(Path(name).resolve()) if is_path else name

    values = {"format_version": CONFIG_FORMAT, **params.fixed, **chosen}
    values |= core.params.model_dump(include={"context", "memory_latency"})
    values |= {
        "model": anchored(params.model, MODELS),
        "memory": anchored(values.pop("board"), BOARDS),
    }
    users = "decode or pack" if core.decoder else "or meshkv"
    heading = f"# From `kvloom fit`. Pass it with --config to generate, synth, cosim, {users}.\n"
    return heading + tomli_w.dumps(values)
