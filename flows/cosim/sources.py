"""The Verilog that a run simulates: kvloom's own, or what ``--rtl`` names."""

from pathlib import Path
from typing import Any

from kvloom.flows.designs.design import Design
from kvloom.flows.generate import bundle, verilog_of
from kvloom.flows.inputs.rtl import read_rtl
from kvloom.hw.verilog.emit import Verilog
from kvloom.hw.verilog.names import module_prefix, plain
from kvloom.sim.harness.build import Rtl
from kvloom.spec.errors import InputError
from kvloom.spec.files.manifest import Manifest
from kvloom.spec.params import Params


def as_rtl(verilog: Verilog) -> Rtl:
    return Rtl(verilog.top, {name: text.encode() for name, text in bundle.sources(verilog).items()})


def sources_of(
    design: Design[Any], params: Params, rtl: Path | None, top: str | None, prefix: str = ""
) -> tuple[Rtl, tuple[Path, ...]]:
    """With the files that they were read from. An AXI top is found in its core's folder."""
    if rtl is None:
        if top is not None:
            raise InputError("--top names a module of your own RTL; give --rtl as well")
        return as_rtl(verilog_of(design, params, prefix)), ()
    manifest = Manifest.beside(rtl)
    if manifest and manifest.design == design.core:
        listing = (rtl if rtl.is_dir() else rtl.parent) / "axi" / f"{manifest.top}_axi.f"
        rtl, top = listing, top or f"{manifest.top}_axi_adapters"
    name = plain(module_prefix(prefix) + design.name) + "_adapters" * bool(design.core)
    return read_rtl(rtl, top, default_top=name)
