"""``kvloom synth``: what a design costs on an FPGA, and how fast it clocks."""

from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from kvloom.boards.board import Board, load_board
from kvloom.boards.cell_models import cell_models, has_models
from kvloom.boards.delays import LEFT_OUT, LogicPath, longest_paths, path_report
from kvloom.boards.routing import Timing, place_and_route
from kvloom.boards.synthesis import Netlist, synthesise
from kvloom.boards.targets import ECP5, XC7, XCUP, Resources, Target, find_target
from kvloom.flows.designs.design import Design
from kvloom.flows.designs.resolve import resolve
from kvloom.flows.generate import verilog_of
from kvloom.spec.effect import no_effect
from kvloom.spec.errors import InputError
from kvloom.spec.files.manifest import MANIFEST_NAME, Manifest
from kvloom.spec.files.outputs import will_write, writes
from kvloom.spec.files.write import copy_file, write_text
from kvloom.spec.idle import note_idle_workload
from kvloom.spec.options import SynthOptions
from kvloom.spec.params import Params

_DEFAULT = SynthOptions()
_AIM_MHZ = 100.0
_PATHS = "paths.txt"
_NETLIST = ("cells.v", "netlist.v", MANIFEST_NAME)


@dataclass(frozen=True)
class ModuleUse:
    """One copy of a module that is used ``instances`` times. Its delay is for ``xc7``."""

    name: str
    instances: int
    resources: Resources
    logic_delay_ns: float | None
    critical_path: tuple[str, ...]


@dataclass(frozen=True)
class SynthResult(Resources):
    """Resources of the design alone, without the registers that place and route wraps it in.

    Attributes:
        shares: Each resource, over the ``capacity`` of the board or the target's usual device.
        fmax_mhz: None without place and route.
        logic_delay_ns: On ``xc7``, the most cell delay between two registers. Wires are left out.
        critical_path: The source's signals on the path that sets either of those.
        problem: Why the design does not fit ``device``, or by how much it misses timing.
        netlist: A folder for ``cosim --rtl``; None with a block RAM, which has no model.
    """

    design: str
    target: str
    board: str | None
    device: str
    capacity: Resources
    shares: Mapping[str, float]
    fits: bool
    fmax_mhz: float | None
    logic_delay_ns: float | None
    critical_path: tuple[str, ...]
    problem: str | None
    cells: Mapping[str, int]
    modules: tuple[ModuleUse, ...]
    netlist: Path | None
    logs: tuple[Path, ...]
    notes: tuple[str, ...]


@writes
def synth(
    design: Design[Any] | str,
    params: Params | Mapping[str, Any] | None = None,
    *,
    target: str | None = None,
    board: Board | str | Path | None = None,
    route: bool = _DEFAULT.route,
    frequency_mhz: float | None = None,
    flatten: bool = _DEFAULT.flatten,
    keep: Collection[str] = (),
    block_ram: bool = _DEFAULT.block_ram,
    seed: int = 1,
    out: Path | None = None,
    force: bool = False,
) -> SynthResult:
    """Synthesise with Yosys and, on ``ecp5`` unless ``route`` is off, place and route.

    ``target`` is the board's, or else ``xcup``. The modules in ``keep`` are mapped and reported on
    their own.
    """
    design, params = resolve(design, params)
    name = design.name
    board = None if board is None else load_board(board)
    family = _family(target, board)
    timed = family.name == XC7.name
    route = route and family.name == ECP5.name
    if SynthOptions(frequency=frequency_mhz).frequency and not route:
        raise InputError("--frequency needs place and route, on --target ecp5")
    reports = ["yosys.log", *["nextpnr.log"] * route, *[_PATHS] * timed]
    will_write(*reports, *(f"netlist/{file}" for file in _NETLIST))
    note_idle_workload()
    if not route:
        no_effect("seed", because="only place and route is random")
    if family.name != ECP5.name:
        no_effect("route", because=f"kvloom never routes on {family.name}")
    verilog = verilog_of(design, params)
    netlist = synthesise(verilog, family, flatten=flatten, block_ram=block_ram, keep=keep)
    paths = longest_paths(netlist) if timed else {}
    longest = {module: found[0] for module, found in paths.items() if found}
    used = family.count(netlist.cells[verilog.top])
    shortages = family.shortages(used)

    timing = None
    if route and not shortages:
        timing = place_and_route(netlist, verilog.ports, frequency_mhz or _AIM_MHZ, seed)
        if timing.fmax_mhz is None:
            shortages = ["more room than nextpnr can find, with a register on each port"]
    problem = None
    if shortages:
        problem = (
            f"{name} does not fit the {family.device}: it needs {' and '.join(shortages)}. "
            f"Choose smaller parameters; `kvloom params {design.name}` lists them."
        )
    elif timing and timing.fmax_mhz and frequency_mhz and timing.fmax_mhz < frequency_mhz:
        problem = (
            f"{name} misses timing: it reaches {timing.fmax_mhz:.1f} MHz of the "
            f"{frequency_mhz:g} asked for. Lower --frequency, or try another --seed."
        )
    logs = _keep_logs(netlist, timing, out) if out else ()
    if out and timed:
        logs += (write_text(out / _PATHS, path_report(paths)),)
    delay_ns, path = _delay(longest.get(verilog.top))
    return SynthResult(
        design=name,
        target=family.name,
        board=board.name if board else None,
        device=family.device,
        **asdict(used),
        capacity=family.capacity,
        shares=family.shares(used),
        fits=not shortages,
        fmax_mhz=timing and timing.fmax_mhz,
        logic_delay_ns=delay_ns,
        critical_path=timing.critical_path if timing else path,
        problem=problem,
        cells=dict(sorted(netlist.cells[verilog.top].items())),
        modules=tuple(
            ModuleUse(
                module, netlist.instances[module], family.count(cells), *_delay(longest.get(module))
            )
            for module, cells in netlist.cells.items()
            if module != verilog.top
        ),
        netlist=_keep_netlist(netlist, family, design.name, params, out / "netlist")
        if out
        else None,
        logs=logs,
        notes=(f"The logic delay counts {LEFT_OUT}.",) * timed,
    )


def _family(target: str | None, board: Board | None) -> Target:
    if board is None:
        return find_target(target or XCUP.name)
    if target is not None and find_target(target).name != board.target:
        raise InputError(
            f"the board {board.name} has an FPGA of the family {board.target}, not {target}; "
            "leave out --target or --board"
        )
    return board.family


def _delay(path: LogicPath | None) -> tuple[float | None, tuple[str, ...]]:
    return (path.ns, path.names) if path else (None, ())


def _keep_netlist(
    netlist: Netlist, target: Target, design: str, params: Params, folder: Path
) -> Path | None:
    cells = netlist.cells[netlist.top]
    if not has_models(target, cells):
        return None
    files = [
        write_text(folder / "cells.v", cell_models(target, cells)),
        copy_file(netlist.folder / "netlist.v", folder / "netlist.v"),
    ]
    parameters, names = params.model_dump(mode="json"), [file.name for file in files]
    manifest = Manifest(design=design, top=netlist.top, parameters=parameters, files=names)
    write_text(folder / MANIFEST_NAME, manifest.text)
    return folder


def _keep_logs(netlist: Netlist, timing: Timing | None, out: Path) -> tuple[Path, ...]:
    logs = [netlist.folder / "yosys.log", *([timing.log] if timing else [])]
    return tuple(copy_file(log, out / log.name) for log in logs)
