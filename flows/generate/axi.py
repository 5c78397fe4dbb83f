"""A design behind AXI, with the files that bring it into a Vivado project and into software."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from kvloom.flows.designs.design import Design
from kvloom.flows.designs.table import DESIGNS
from kvloom.flows.generate import bundle
from kvloom.flows.report.rendering import render
from kvloom.hw.axi.ports import Bus, buses_of
from kvloom.hw.verilog.emit import Verilog, emit
from kvloom.spec import progress
from kvloom.spec.axi import HostView
from kvloom.spec.errors import InputError
from kvloom.spec.fields import shift_of
from kvloom.spec.params import Params

DEFAULT_PART = "xcu280-fsvh2892-2L-e"
DEFAULT_CLOCK_MHZ = 250
FOLDER = "axi"


@dataclass(frozen=True)
class AxiFiles:
    """``files`` is all that was written, and ``verilog`` the top's sources, the core's included."""

    top: str
    part: str
    files: tuple[Path, ...]
    verilog: tuple[Path, ...]
    file_list: Path
    register_map: Path
    header: Path
    template: Path
    tcl: Path
    constraints: Path


@dataclass(frozen=True)
class AxiVerilog:
    """``sources`` are the files that the top adds to the core's, by name, the top last."""

    top: str
    sources: dict[str, str]
    buses: tuple[Bus, ...]
    view: HostView
    adapters: Verilog


def check_part(part: str | None) -> str:
    """The part's name goes into Tcl, so it must be no more than a name."""
    if part is not None and not re.fullmatch(r"[A-Za-z][A-Za-z0-9_.-]{2,63}", part):
        raise InputError(f"--part {part!r}: give a Vivado part name, such as {DEFAULT_PART}")
    return part or DEFAULT_PART


def axi_verilog(design: str, params: Params, core: Verilog, prefix: str = "") -> AxiVerilog:
    if (build := DESIGNS[design].axi) is None:
        choices = ", ".join(name for name, row in DESIGNS.items() if row.axi)
        raise InputError(f"{design} has no AXI top; choose from {choices}")
    component, top = build(params, core.top), f"{core.top}_axi"
    with progress.task(f"generating {top}"):
        adapters = emit(component, f"{design}_axi_adapters", prefix)
    buses = buses_of(component)
    shell = render(
        "axi/top.v", top=top, inner=adapters, buses=buses, traffic=component.view.traffic
    )
    sources = bundle.sources(adapters) | {f"{top}.v": shell}
    return AxiVerilog(top, sources, buses, component.view, adapters)


def with_axi_top(design: str, params: Params, core: Verilog, prefix: str = "") -> Verilog:
    """The core below its adapters. The outermost module only renames ports, and is left off."""
    top = axi_verilog(design, params, core, prefix).adapters
    return replace(top, modules=core.modules | top.modules, shared=core.shared + top.shared)


def axi_files(
    design: Design[Any],
    params: Params,
    core: Verilog,
    out: Path,
    *,
    prefix: str = "",
    part: str | None = None,
) -> tuple[AxiFiles, dict[Path, str]]:
    """The AXI top's files and their texts, for a folder below ``out``, which holds the core."""
    part = check_part(part)
    axi, folder = axi_verilog(design.name, params, core, prefix), out / FOLDER
    names = [*(f"../{name}" for name in bundle.sources(core)), *axi.sources]
    values = vars(axi) | {
        "core": core.top,
        "names": names,
        "part": part,
        "mhz": DEFAULT_CLOCK_MHZ,
        "shift_of": shift_of,
    }
    texts = {
        ".f": "".join(f"{name}\n" for name in names),
        "_registers.md": render("axi/registers.md", **values),
        ".h": render("axi/registers.h", **values),
        ".veo": render("axi/instance.veo", **values),
        ".tcl": render("axi/import.tcl", **values),
        "_ooc.xdc": render("axi/ooc.xdc", **values),
        ".vlt": bundle.waivers(axi.adapters),
    }
    modules = {folder / name: text for name, text in axi.sources.items()}
    others = {end: folder / f"{axi.top}{end}" for end in texts}
    files = AxiFiles(
        top=axi.top,
        part=part,
        files=(*modules, *others.values()),
        verilog=(*(out / name for name in bundle.sources(core)), *modules),
        file_list=others[".f"],
        register_map=others["_registers.md"],
        header=others[".h"],
        template=others[".veo"],
        tcl=others[".tcl"],
        constraints=others["_ooc.xdc"],
    )
    return files, modules | {others[end]: text for end, text in texts.items()}
