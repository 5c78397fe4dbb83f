"""What a regression found."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kvloom.sim.coverage.points import CoverPoint
from kvloom.sim.coverage.verilator import Hole
from kvloom.spec.results import UNLISTED


@dataclass(frozen=True)
class Coverage:
    """Shares from 0 to 1, merged over the runs that passed. None where nothing was counted."""

    functional: float | None
    line: float | None
    toggle: float | None


@dataclass(frozen=True)
class Run:
    """``traces`` is the folder that a failed run's Verilog and waveforms are kept in."""

    design: str
    seed: int
    cycles: int
    seconds: float
    problem: str | None
    could_not_run: bool
    replay: str
    traces: Path | None


@dataclass(frozen=True)
class DesignCoverage:
    """``holes`` are the lines that never ran, and ``untoggled`` the signals with a still bit."""

    design: str
    parameters: Mapping[str, Any]
    runs: int
    failed: int
    coverage: Coverage
    points: Sequence[CoverPoint]
    holes: Sequence[Hole]
    data: Path | None
    untoggled: Sequence[Hole] = field(metadata=UNLISTED, repr=False)


@dataclass(frozen=True)
class RegressResult:
    runs: int
    failed: Sequence[Run]
    coverage: Coverage
    designs: Sequence[DesignCoverage]
    junit: Path | None
    report: Path | None
