"""``kvloom build``: a bitstream that tests itself, or a vendor's project."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from kvloom.boards.rigs import MeshkvRig, PimRig
from kvloom.boards.selftest import Vectors
from kvloom.boards.targets import ECP5, Resources
from kvloom.boards.ulx3s import TOP, board_files, make_bitstream
from kvloom.flows.build.self_tests import attention_vectors, bank_vectors
from kvloom.flows.designs.resolve import resolve
from kvloom.flows.generate import bundle, verilog_of
from kvloom.flows.generate.axi import axi_verilog
from kvloom.hw.verilog.emit import emit
from kvloom.sim.board import Transcript, simulate_board
from kvloom.spec.build import MeshkvBoardParams, VivadoParams, find_board
from kvloom.spec.effect import no_effect
from kvloom.spec.files.outputs import will_write, writes
from kvloom.spec.files.write import copy_file, write_texts
from kvloom.spec.idle import note_idle_hardware
from kvloom.spec.options import BuildOptions
from kvloom.spec.params import Params

_DEFAULT = BuildOptions()


@dataclass(frozen=True)
class BuildResult:
    """Nothing here has run on a physical board.

    Attributes:
        bitstream: None unless the self-test passed in simulation and timing is met.
        project: The Tcl script that makes a vendor's project, or the folder of a board's sources.
        self_test: What the simulated board printed.
        problem: Why there is no bitstream, if one was asked for.
    """

    board: str
    project: Path
    clock_mhz: int
    bitstream: Path | None = None
    fmax_mhz: float | None = None
    resources: Resources | None = None
    critical_path: tuple[str, ...] = ()
    self_test: Transcript | None = None
    problem: str | None = None
    notes: tuple[str, ...] = ()


def board_params(
    board: str, params: Params | Mapping[str, Any] | None = None, *, model: str | None = None
) -> Any:
    """Each overrides the last: the board's own settings, ``model``, ``params``."""
    entry = find_board(board)
    shape = resolve(entry.design, model=model)[1].model_dump(exclude_unset=True) if model else {}
    given = params.model_dump(exclude_unset=True) if isinstance(params, Params) else params
    return entry.params.of(entry.settings, shape, given or {})


@writes
def build(
    board: str,
    params: Params | Mapping[str, Any] | None = None,
    *,
    out: Path,
    simulator: str | None = _DEFAULT.simulator,
    route: bool = _DEFAULT.route,
    seed: int = 1,
    force: bool = False,
) -> BuildResult:
    """``params`` override the board's own. ``simulator=None`` skips the simulated self-test, and
    ``route=False`` stops after it. ``seed`` is the placer's; the test's data never change."""
    p = board_params(board, params)
    will_write(f"{board}/*", subject=board)
    note_idle_hardware(p)
    if isinstance(p, VivadoParams):
        no_effect("seed", "simulator", "route", because=f"{board} only writes a project")
        from kvloom.flows.build.vivado import write_project

        script, notes = write_project(board, p, out)
        return BuildResult(board, script, p.clock_mhz, notes=notes)

    bitstream = out / f"{board}.bit"
    if route:
        will_write(bitstream.name, f"{board}/yosys.log", f"{board}/nextpnr.log")
    else:
        no_effect("seed", because="only place and route is random")
    files, vectors = board_sources(board, p)
    write_texts({out / board / name: text for name, text in files.items()})
    result = BuildResult(board, out / board, p.clock_mhz)
    if simulator:
        sources = {name: text for name, text in files.items() if name.endswith(".v")}
        test_s = vectors.patience / (p.clock_mhz * 1e6)
        seen = simulate_board(sources, baud=p.baud, test_s=test_s, simulator=simulator)
        result = replace(result, self_test=seen)
        if not seen.passed:
            return replace(
                result, problem="the self-test fails in simulation, so nothing is routed"
            )
    if not route:
        return result

    routed = make_bitstream(files, seed)
    for log in routed.folder.glob("*.log"):
        copy_file(log, out / board / log.name)
    result = replace(
        result, resources=routed.used, fmax_mhz=routed.fmax_mhz, critical_path=routed.critical_path
    )
    if routed.fmax_mhz is None:
        problem = (
            f"this does not fit the {ECP5.device}: it needs {' and '.join(routed.shortages)}. "
            "Choose smaller parameters."
        )
    elif routed.fmax_mhz < p.clock_mhz:
        problem = (
            f"this misses timing: it reaches {routed.fmax_mhz:.1f} MHz of {p.clock_mhz}. "
            "Try another --seed, smaller parameters or a lower clock_mhz."
        )
    else:
        return replace(result, bitstream=copy_file(routed.folder / f"{TOP}.bit", bitstream))
    return replace(result, problem=problem)


def board_sources(board: str, params: Any) -> tuple[dict[str, str], Vectors]:
    """A ULX3S's Verilog and pin constraints by file name, and the vectors in its ROMs."""
    design, _ = resolve(find_board(board).design)
    own = params.part(design.params)
    if isinstance(params, MeshkvBoardParams):
        vectors = attention_vectors(own, seed=1)
        core = verilog_of(design, own)
        axi = axi_verilog(design.name, own, core)
        rig = MeshkvRig(params, vectors, axi.top)
        files = bundle.sources(core) | axi.sources
    else:
        core = verilog_of(design, own)
        vectors = bank_vectors(own, core.ports, seed=1)
        rig, files = PimRig(params, vectors, core.top), bundle.sources(core)
    tested = emit(rig, "rig")
    return files | bundle.sources(tested) | board_files(tested.top, params.clock_mhz), vectors
