"""``kvloom characterise``: measure a die profile on a golden twin."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from kvloom.model.die import engine, meshkv
from kvloom.model.die.check import KernelCheck, check_kernel
from kvloom.model.die.file import read_die, write_die
from kvloom.model.die.pim import characterise_stack
from kvloom.model.die.profile import Die
from kvloom.model.die.work import Cost
from kvloom.model.pim import stack
from kvloom.spec import progress
from kvloom.spec.characterise import CharacteriseParams
from kvloom.spec.effect import no_effect
from kvloom.spec.files.outputs import will_write, writes
from kvloom.spec.idle import note_idle_hardware
from kvloom.spec.pim.stack import StackParams
from kvloom.spec.results import UNLISTED
from kvloom.spec.tools.cache import cached_folder, digest
from kvloom.spec.tools.sources import source_digest

Twins = dict[str, tuple[Callable[[int, int, int], Cost], float]]
"""For each kernel: its cost on the twin, and the largest product of sizes worth running."""


@dataclass(frozen=True)
class CharacteriseResult:
    profile: Path | None
    name: str
    origin: str
    memory_bytes: int
    peak_flops: float
    checks: list[KernelCheck]
    die: Die = field(metadata=UNLISTED, repr=False, compare=False)


@writes
def characterise(
    params: CharacteriseParams, *, seed: int = 1, out: Path | None = None, force: bool = False
) -> CharacteriseResult:
    """Measure a die, compare the profile with the twin on other shapes, and write it to ``out``."""
    will_write(f"{params.kind}.toml", subject=params.kind)
    note_idle_hardware(params)
    if not params.checks:
        no_effect("seed", because="only the shapes of --checks are random")
    die, twins = (_accelerator if params.kind == "meshkv" else _stack)(params)
    checks = [
        check_kernel(die, kernel, twin, most_work=most_work, count=params.checks, seed=seed)
        for kernel, (twin, most_work) in twins.items()
        if params.checks
    ]
    profile = None if out is None else write_die(die, out / f"{params.kind}.toml")
    return CharacteriseResult(
        profile, die.name, die.origin, die.memory_bytes, die.peak_flops, checks, die
    )


def stack_die(params: StackParams, head_dim: int = 128) -> Die:
    """The profile of one PIM stack. It takes a few seconds the first time."""
    key = source_digest(characterise_stack.__module__), params.model_dump_json(), str(head_dim)
    return _cached(params.device, key, lambda: characterise_stack(params, head_dim))


def _cached(name: str, key: tuple[str, ...], measure: Callable[[], Die]) -> Die:
    def fill(folder: Path) -> None:
        with progress.task(f"characterising {name}"):
            write_die(measure(), folder / "die.toml")

    return read_die(cached_folder("dies", digest(*key), fill)[0] / "die.toml")


def _accelerator(params: CharacteriseParams) -> tuple[Die, Twins]:
    hardware = params.accelerator
    key = source_digest(meshkv.__name__), hardware.model_dump_json()
    die = _cached("meshkv", key, lambda: meshkv.characterise_accelerator(hardware))
    words = 2e6 / hardware.token_words
    twins: Twins = {"decode": (functools.partial(meshkv.attend, hardware), words)}
    if hardware.takes_weights:
        twins["prefill"] = functools.partial(engine.prompt_token, hardware), words / hardware.seats
        twins["gemm"] = functools.partial(engine.gemm, hardware), 3e9
    return die, twins


def _stack(params: CharacteriseParams) -> tuple[Die, Twins]:
    def gemm(inputs: int, outputs: int, tokens: int) -> Cost:
        run = stack.gemv(params.stack, rows=outputs, cols=inputs, reuse=tokens)
        return Cost(run.time_s, run.energy_j)

    def decode(context: int, streams: int, sharing: int) -> Cost:
        sizes = {"context": context, "heads": streams, "queries": sharing}
        run = stack.attention(params.stack, head_dim=params.head_dim, record=False, **sizes)
        return Cost(run.time_s, run.energy_j)

    die = stack_die(params.stack, params.head_dim)
    return die, {"gemm": (gemm, 3e9), "decode": (decode, 3e6)}
