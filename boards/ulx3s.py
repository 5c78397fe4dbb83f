"""The ULX3S with an LFE5U-85F: its pins and clock, and the way from Verilog to its bitstream."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from amaranth import (
    Cat,
    ClockDomain,
    ClockSignal,
    Elaboratable,
    Instance,
    Module,
    ResetSignal,
    Signal,
)
from amaranth.lib import io
from amaranth.lib.cdc import ResetSynchronizer
from amaranth_boards.ulx3s import ULX3S_85F_Platform

from kvloom.boards.routing import DEVICE, read_report, run_nextpnr
from kvloom.boards.targets import ECP5, Resources
from kvloom.spec import progress
from kvloom.spec.build import OSCILLATOR_MHZ
from kvloom.spec.tools import require_tool
from kvloom.spec.tools.cache import cached_folder, digest

TOP = "top"
_VCO_MHZ = 600
_IN, _OUT = io.Direction.Input, io.Direction.Output
_OUTSIDE_THE_FABRIC = ("EHXPLLL", "IB", "OB", "OBZ", "TRELLIS_IO", "$scopeinfo")


class Top(Elaboratable):
    """The PLL, and the Verilog module ``rig`` on the serial port and the first four LEDs."""

    def __init__(self, rig: str, clock_mhz: int) -> None:
        self.rig, self.clock_mhz = rig, clock_mhz

    def elaborate(self, platform: Any) -> Module:
        m, locked, leds = Module(), Signal(), Signal(4)
        m.domains.sync = ClockDomain("sync")
        uart = platform.request("uart", dir="-")
        m.submodules.oscillator = oscillator = io.Buffer(_IN, platform.request("clk25", dir="-"))
        m.submodules.rx, m.submodules.tx = rx, tx = (
            io.Buffer(_IN, uart.rx),
            io.Buffer(_OUT, uart.tx),
        )
        lamps = [io.Buffer(_OUT, platform.request("led", i, dir="-")) for i in range(len(leds))]
        for index, lamp in enumerate(lamps):
            m.submodules[f"led{index}"] = lamp
        m.d.comb += Cat(lamp.o for lamp in lamps).eq(leds)
        m.submodules.pll = Instance(
            "EHXPLLL",
            a_FREQUENCY_PIN_CLKI=str(OSCILLATOR_MHZ),
            a_FREQUENCY_PIN_CLKOP=str(self.clock_mhz),
            a_ICP_CURRENT="12",
            a_LPF_RESISTOR="8",
            a_MFG_ENABLE_FILTEROPAMP="1",
            a_MFG_GMCREF_SEL="2",
            p_FEEDBK_PATH="CLKOP",
            p_CLKI_DIV=1,
            p_CLKFB_DIV=self.clock_mhz // OSCILLATOR_MHZ,
            p_CLKOP_DIV=_VCO_MHZ // self.clock_mhz,
            p_CLKOP_CPHASE=_VCO_MHZ // self.clock_mhz - 1,
            i_CLKI=oscillator.i,
            i_CLKFB=ClockSignal(),
            i_RST=0,
            i_STDBY=0,
            o_CLKOP=ClockSignal(),
            o_LOCK=locked,
        )
        m.submodules.reset = ResetSynchronizer(~locked)
        pins: Any = dict(
            i_clk=ClockSignal(), i_rst=ResetSignal(), i_rx=rx.i, o_tx=tx.o, o_leds=leds
        )
        m.submodules.rig = Instance(self.rig, **pins)
        return m


def board_files(rig: str, clock_mhz: int) -> dict[str, str]:
    """The top level as Verilog, and its pin constraints from amaranth-boards."""
    plan: Any = ULX3S_85F_Platform().prepare(Top(rig, clock_mhz), TOP)
    netlist = re.sub(r"(?m)^ *attribute \\src .*\n", "", plan.files[f"{TOP}.il"])
    yosys = require_tool("yosys")
    script = f"read_rtlil {TOP}.il; proc; flatten -noscopeinfo; opt_clean -purge; "
    script += f"hierarchy -top {TOP}; write_verilog {TOP}.v"

    def fill(folder: Path) -> None:
        (folder / f"{TOP}.il").write_text(netlist, encoding="utf-8")
        yosys.run("-q", "-p", script, cwd=folder)

    folder, _ = cached_folder("boards", digest(yosys.version, netlist, script), fill)
    top = (folder / f"{TOP}.v").read_text(encoding="utf-8")
    return {f"{TOP}.v": top, f"{TOP}.lpf": plan.files[f"{TOP}.lpf"]}


@dataclass(frozen=True)
class Routed:
    """``folder`` holds the logs and, unless there are ``shortages``, the bitstream."""

    folder: Path
    used: Resources
    shortages: list[str]
    fmax_mhz: float | None = None
    critical_path: tuple[str, ...] = ()


def make_bitstream(files: Mapping[str, str], seed: int) -> Routed:
    """Synthesise, place, route and pack, whether or not timing is met."""
    yosys, nextpnr, ecppack = map(require_tool, ("yosys", "nextpnr-ecp5", "ecppack"))
    source = "\n".join(text for name, text in files.items() if name.endswith(".v"))
    script = (
        f"read_verilog design.v; {ECP5.script()} -top {TOP} -json design.json; "
        "tee -q -o cells.json stat -json"
    )

    def synthesise(folder: Path) -> None:
        (folder / "design.v").write_text(source, encoding="utf-8")
        with progress.task("synthesising for the ULX3S"):
            yosys.run("-q", "-l", "yosys.log", "-p", script, cwd=folder)

    mapped, _ = cached_folder("boards", digest(yosys.version, source, script), synthesise)
    cells = json.loads((mapped / "cells.json").read_text("utf-8"))["design"]["num_cells_by_type"]
    used = ECP5.count({cell: n for cell, n in cells.items() if cell not in _OUTSIDE_THE_FABRIC})
    if shortages := ECP5.shortages(used):
        return Routed(mapped, used, shortages)

    pins = files[f"{TOP}.lpf"]
    flags = (*DEVICE, "--seed", str(seed), "--timing-allow-fail", "--json", "design.json")
    flags += ("--lpf", "pins.lpf", "--textcfg", "design.config")

    def route(folder: Path) -> None:
        (folder / "pins.lpf").write_text(pins, encoding="utf-8")
        for name in ("design.json", "yosys.log"):
            (folder / name).write_bytes((mapped / name).read_bytes())
        with progress.task("placing and routing (minutes)"):
            fits = run_nextpnr(folder, *flags)
        if fits:
            ecppack.run("--compress", "design.config", f"{TOP}.bit", cwd=folder)
        for name in ("design.json", "design.config"):
            (folder / name).unlink(missing_ok=True)

    folder, _ = cached_folder("boards", digest(mapped.name, nextpnr.version, pins, *flags), route)
    if not (folder / f"{TOP}.bit").exists():
        return Routed(folder, used, ["more room than nextpnr can find"])
    return Routed(folder, used, [], *read_report(folder / "report.json"))
