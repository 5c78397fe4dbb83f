"""How a command does its work on a design, as against the design's own parameters.

Each option is declared once, here. Its flag, its help and the flow's default all follow from that.
"""

from pathlib import Path
from typing import Literal

from pydantic import ConfigDict, ValidationError

from kvloom.spec.describe import describe
from kvloom.spec.params import Count, Params, param

BOARD_DOC = "arty-a7-100t, kv260, zcu104, u55c, u280, ulx3s, or a board's TOML file"


class Options(Params):
    """Only flags set these, so an error names the flag."""

    model_config = ConfigDict(defer_build=True)  # A command uses one, and should start quickly.

    @classmethod
    def _explain(cls, error: ValidationError) -> str:
        problem = error.errors()[0]
        name = str(problem["loc"][0])
        about = describe(cls.model_fields[name])
        reason = problem["msg"].removeprefix("Value error, ")
        if about.choices:
            reason = f"choose from {', '.join(about.choices)}"
        elif about.range and problem["type"].startswith(("greater_", "less_")):
            reason = f"give {about.range} {about.unit}".strip()
        return f"--{name.replace('_', '-')} {problem['input']}: {reason[0].lower()}{reason[1:]}"


class SimulatorOptions(Options):
    simulator: Literal["verilator", "icarus"] = param("verilator", "what runs the Verilog")


class LockstepOptions(SimulatorOptions):
    trace: Literal["window", "all", "none"] = param(
        "window", "what the two VCDs hold; a window is the 500 cycles up to the end or the mismatch"
    )


class BenchOptions(Options):
    cycles: Count | None = param(
        None, "how long work is offered, before the drain; each design has its own default", ge=0
    )


class PrefixOptions(Options):
    prefix: str = param("", "start each module's name with this and an underscore")


class VectorsOptions(BenchOptions, PrefixOptions):
    pass


class CosimOptions(LockstepOptions, BenchOptions, PrefixOptions):
    rtl: Path | None = param(
        None, "edited Verilog, a netlist or your own RTL: a folder, a file, or a file list"
    )
    top: str | None = param(None, "the top module of --rtl")
    check: Literal["cycles", "transactions"] = param(
        "cycles", "compare every wire on all cycles, or only the transactions at the ports"
    )
    waves: bool = param(False, "also dump every inner signal as FST; all cycles with --trace all")
    locate: bool = param(True, "look inside the design for where a failure begins")


class MutateOptions(BenchOptions):
    mutants: Count = param(200, "how many faults to try", ge=1, le=10_000)
    proof_seconds: float = param(
        20.0, "time for each attempt to prove a survivor equivalent; 0 for none", ge=0, le=86_400
    )
    min_score: float = param(0.0, "the share of the faults that must be caught", ge=0, le=1)


class ProveOptions(Options):
    only: tuple[str, ...] = param((), "prove only the properties that match one of these patterns")
    rtl: Path | None = param(None, "edited Verilog from `generate`")
    cycles: Count = param(24, "how far to search when induction fails", ge=1, le=10_000)
    time_limit: Count = param(
        60, "CPU time for each call of the solver", unit="seconds", ge=1, le=86_400
    )


class SynthOptions(Options):
    target: Literal["xcup", "xc7", "ecp5"] | None = param(
        None, "UltraScale+, 7 series, or ECP5 with place and route; the board's, or else xcup"
    )
    board: str | None = param(None, BOARD_DOC)
    frequency: float | None = param(None, "a clock rate to meet", unit="MHz", ge=1, le=1000)
    route: bool = param(True, "place and route on ECP5")
    flatten: bool = param(False, "optimise across repeated modules too (slower)")
    keep: tuple[str, ...] = param((), "map and report this Verilog module on its own")
    block_ram: bool = param(True, "put large memories in block RAM")


class BuildOptions(Options):
    simulator: Literal["verilator", "icarus", "none"] = param(
        "verilator", "what runs the self-test before the board is routed"
    )
    route: bool = param(True, "place and route after the simulation")


class ClusterOptions(Options):
    scheduler: str | None = param(None, "the address of your own Dask scheduler")
    workers: Count | None = param(None, "local workers, if not one for each core", ge=1)


class RegressOptions(ClusterOptions, BenchOptions, SimulatorOptions):
    seeds: Count = param(4, "runs of each design, with seeds from --seed on", ge=1, le=100_000)
    rtl: Path | None = param(None, "edited Verilog or your own RTL, for a single design")
    top: str | None = param(None, "the top module of --rtl")


class SweepOptions(ClusterOptions):
    fresh: bool = param(False, "run finished points again too")
