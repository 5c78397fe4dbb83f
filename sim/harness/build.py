"""Compiling RTL and its wrapper for a simulator, cached by content."""

import functools
import os
import re
import shutil
import tempfile
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from typing import Literal

from cocotb_tools import config as cocotb_config

from kvloom.sim.frame import Frame
from kvloom.sim.harness import wrapper
from kvloom.spec import progress
from kvloom.spec.errors import InputError, ToolError
from kvloom.spec.tools import Program, excerpt, require_tool, run_command
from kvloom.spec.tools.cache import cache_dir, cached_folder, digest

SIMULATORS = {"verilator": "verilator", "icarus": "iverilog"}
# Inlined into every tile, this many arithmetic units make more C++ than compiles in useful time.
_MANY_UNITS = 64
_VERILATE = (
    *("--cc", "--exe", "--vpi", "--assert", "--no-timing", "--prefix", "Vtop", "-o", "simulator"),
    *("--timescale", "1ns/1ps", "--expand-limit", "4", "--error-limit", "100000"),
    *("--x-assign", "0", "--x-initial", "fast", "--output-split", "0", "-Wno-fatal"),
    *("-LDFLAGS", "-Lcocotb -lcocotbvpi_verilator -Wl,-rpath-link,cocotb"),
)
_TRACE = (
    *("--trace-fst", "--trace-underscore"),
    *("--trace-max-width", "65536", "--trace-max-array", "0"),
)
_COVER = ("--coverage-line", "--coverage-toggle", "--coverage-underscore")
_PLAYER = (
    cocotb_config.share_dir / "lib" / "verilator" / "verilator.cpp",
    Path(__file__).with_name("rows.cpp"),
)
_MISFIT = re.compile(
    r"%Error|PINNOTFOUND|PINMISSING|WIDTH|ASSIGNIN|error:|expects \d+ bit|dangling input|coerced"
)


@dataclass(frozen=True)
class Rtl:
    """A design's sources, by relative path. ``headers`` are included from the ``search`` path."""

    top: str
    sources: Mapping[str, bytes]
    headers: Mapping[str, bytes] = field(default_factory=dict)
    search: tuple[str, ...] = ()
    defines: tuple[str, ...] = ()


@dataclass(frozen=True)
class Build:
    """``direct`` is the wrapper's, and ``absent`` the probes that the RTL turned out to lack."""

    command: tuple[str, ...]
    direct: bool
    absent: frozenset[str]
    reused: bool


def build(
    rtl: Rtl,
    inputs: Frame,
    outputs: Frame,
    simulator: str,
    *,
    probes: Literal["required", "optional", "none"] = "required",
    waves: bool = False,
    coverage: bool = False,
    player: Sequence[Path] = _PLAYER,
) -> Build:
    """Compile ``rtl`` for a bench's frames.

    Only Verilator counts ``coverage``, and ``player`` is the C++ that drives its model.
    """
    if simulator not in SIMULATORS:
        raise InputError(f"unknown simulator {simulator!r}; choose {' or '.join(SIMULATORS)}")
    tool = require_tool(SIMULATORS[simulator])
    direct, extras = simulator == "verilator", _TRACE * waves + _COVER * coverage
    elaborate = functools.partial(_verilate, extras=extras, player=player) if direct else _iverilog
    wrap = functools.partial(wrapper.wrap, rtl.top, inputs, outputs, direct=direct, waves=waves)
    files = {**rtl.headers, **rtl.sources}

    def fill(folder: Path) -> None:
        with progress.task(f"building for {simulator}"), workshop() as name:
            work = Path(name)
            for file, content in files.items():
                (work / "rtl" / file).parent.mkdir(parents=True, exist_ok=True)
                (work / "rtl" / file).write_bytes(content)
            absent = frozenset(w.name for w in outputs.wires if w.probe and probes == "none")
            while True:
                wrapped = wrap(absent)
                (work / wrapper.FILE).write_text(wrapped.text, encoding="utf-8")
                status, log = elaborate(tool, rtl, work)
                missing = _missing_probes(log, wrapped, rtl.top, probes == "required")
                if missing <= absent:
                    break
                absent |= missing
            if status:
                raise InputError(f"{simulator} cannot compile the RTL:\n{excerpt(log)}")
            if simulator == "verilator":
                make(tool, work, optimise="-O0" if coverage else _optimisation(work))
            shutil.move(work / "simulator", folder / "simulator")
            (folder / "absent").write_text("\n".join(sorted(absent)), encoding="utf-8")

    key = digest(
        *(simulator, str(tool.path), tool.version, metadata.version("cocotb"), probes),
        *(file.read_bytes() for file in (Path(__file__), *player)),
        *(wrap().text, *extras, *rtl.defines, *rtl.search),
        *(part for item in files.items() for part in item),
    )
    folder, reused = cached_folder("simulators", key, fill)
    program = str(folder / "simulator")
    if simulator == "verilator":
        command = (program, "+verilator+error+limit+1000000")
    else:
        library = cocotb_config.lib_entry("vpi", "icarus")
        dumps = "-fst" if waves else "-none"
        command = (tool.helper("vvp"), "-n", "-i", "-m", library, program, dumps)
    absent = frozenset((folder / "absent").read_text("utf-8").split())
    return Build(command, direct, absent, reused)


def workshop() -> tempfile.TemporaryDirectory[str]:
    """A scratch folder with no space in its path, which Verilator's makefile cannot bear."""
    parent = "/tmp" if re.search(r"\s", tempfile.gettempdir()) else None
    return tempfile.TemporaryDirectory(prefix="kvloom-", dir=parent)


def _source_arguments(rtl: Rtl) -> list[str]:
    return [
        *(f"-D{define}" for define in rtl.defines),
        *(f"-Irtl/{folder}" for folder in rtl.search),
        wrapper.FILE,
        *(f"rtl/{name}" for name in rtl.sources),
    ]


def _iverilog(tool: Program, rtl: Rtl, work: Path) -> tuple[int, str]:
    flags = ("-g2012", "-Wportbind", "-s", wrapper.TOP, "-o", "simulator")
    done = tool.run(*flags, *_source_arguments(rtl), cwd=work, check=False)
    return done.returncode, done.stdout


def _verilate(
    tool: Program, rtl: Rtl, work: Path, extras: Sequence[str], player: Sequence[Path]
) -> tuple[int, str]:
    copies = [Path(shutil.copy(file, work)).name for file in player]
    (work / "cocotb").unlink(missing_ok=True)
    (work / "cocotb").symlink_to(cocotb_config.libs_dir)
    flags = (*_VERILATE, *extras, "-Mdir", ".", "--top-module", wrapper.TOP, *copies)
    flags += _share_code(rtl, work)
    done = tool.run(*flags, *_source_arguments(rtl), cwd=work, check=False)
    return done.returncode, done.stdout


def _share_code(rtl: Rtl, work: Path) -> tuple[str, ...]:
    """Flags that make Verilator write a repeated module's code once, not once for each instance.

    It merges instances only if their code comes out the same, so it must not optimise across
    their ports or number tables apart. Assertions print their instance's name: a second trigger,
    which does nothing, moves them into functions of their own.
    """
    instances = re.findall(rb"\n  (\w+) \w+ \(\n    \.clk\(clk\)", b"".join(rtl.sources.values()))
    repeated = [module.decode() for module, uses in Counter(instances).items() if uses > 1]
    if not repeated:
        return ()
    for name, content in rtl.sources.items():
        logic, guard, checks = content.partition(b"`ifndef SYNTHESIS\n  always")
        checks = checks.replace(b"(posedge clk) if (!rst)", b"(posedge clk, posedge rst) if (!rst)")
        (work / "rtl" / name).write_bytes(logic + guard + checks)
    rules = "".join(f'public_flat_rd -module "{module}" -port "*"\n' for module in repeated)
    flags = ("repeated.vlt", "-fno-dfg", "-fno-table", "-fno-expand")
    if len(instances) - rtl.sources.get(f"{rtl.top}.v", b"").count(b".clk(clk)") > _MANY_UNITS:
        rules += "".join(f'no_inline -module "{module}"\n' for module in repeated)
        flags += ("-fno-gate",)
    (work / "repeated.vlt").write_text(f"`verilator_config\n{rules}", encoding="utf-8")
    return flags


def _optimisation(work: Path) -> str:
    """A netlist is megabytes of straight-line code, which costs more to optimise than it saves."""
    size = sum(file.stat().st_size for file in work.glob("*.cpp"))
    return "-O0" if size > 2_000_000 and not (work / "repeated.vlt").exists() else "-O1"


def make(tool: Program, work: Path, *, optimise: str = "-O1") -> None:
    """Compile what Verilator wrote into ``work`` with the prefix ``Vtop``."""
    environment = tool.environment(MAKEFLAGS="")
    if tool.fetched:  # For the lz4 and zlib beside it, which writing FST needs.
        prefix = tool.path.parents[1]
        environment |= {"CPATH": str(prefix / "include"), "LIBRARY_PATH": str(prefix / "lib")}
    environment.setdefault("CCACHE_DIR", str(cache_dir("ccache")))
    # Verilator's own runtime, most of a small build, is then compiled once for all designs.
    ccache = "ccache" if shutil.which("ccache", path=environment["PATH"]) else ""
    settings = (
        f"OBJCACHE={ccache}",
        f"OPT_FAST={optimise}",
        "OPT_GLOBAL=-O1",
        "VM_PARALLEL_BUILDS=0",
    )
    jobs = f"-j{min(4, os.cpu_count() or 1)}"
    command = ["make", jobs, "-f", "Vtop.mk", *settings]
    done = run_command(command, cwd=work, env=environment, check=False)
    if done.returncode:
        raise ToolError(f"Verilator's C++ did not compile:\n{excerpt(done.stdout)}")


def _missing_probes(log: str, wrapped: wrapper.Wrapper, top: str, strict: bool) -> frozenset[str]:
    """Read what the compiler says of the wrapper, and raise for a port that does not fit."""
    missing = set()
    for line in log.splitlines():
        place = re.search(rf"{wrapper.FILE}:(\d+):(?:\d+:)? *(?:warning: |error: )?(.*)", line)
        if not place or not _MISFIT.search(line):
            continue
        wire, said = wrapped.wires.get(int(place[1])), re.sub(r"\bport_", "", place[2])
        if named := re.search(r"port ``(\w+)''|Port \d+ \((\w+)\)", line):  # Icarus's way.
            wire = next((w for w in wrapped.wires.values() if w.name in named.groups()), wire)
        if wire is None:
            if re.search("PINMISSING|dangling input", line):
                raise InputError(f"{top} has a port that the bench does not know: {said}")
            if re.search("file containing module|resolve module|Unknown module type", line):
                raise InputError(f"the RTL has no module named {top}; name its top with --top")
        elif wire.probe and not strict:
            missing.add(wire.name)
        else:
            raise InputError(
                f"{'probe' if wire.probe else 'port'} {wire.name} of {top} does not fit the "
                f"bench, which expects {wire.width} bits there: {said}"
            )
    return frozenset(missing)
