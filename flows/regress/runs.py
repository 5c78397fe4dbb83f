"""One run of a regression, as a worker does it."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kvloom.flows.cosim import CosimResult, cosim
from kvloom.flows.sweep.identity import code_digest, input_digests
from kvloom.flows.sweep.point import OTHER_CODE, working_in
from kvloom.sim.coverage.points import CoverPoint
from kvloom.spec.errors import KvloomError, ToolError
from kvloom.spec.tools.cache import digest


@dataclass(frozen=True)
class Subject:
    """A design with its parameters, which all seeds share. ``design`` is as the user named it."""

    design: str
    values: Mapping[str, Any]
    cycles: int | None
    simulator: str
    rtl: Path | None
    top: str | None

    def identity(self) -> str:
        return digest(
            code_digest(), repr(sorted(input_digests([self.design, str(self.rtl or "")]).items()))
        )

    def run(self, seed: int, out: Path | None = None) -> CosimResult:
        options = {name: getattr(self, name) for name in ("cycles", "simulator", "rtl", "top")}
        counts = self.simulator == "verilator"
        return cosim(
            self.design,
            self.values,
            seed=seed,
            out=out,
            locate=False,
            code_coverage=counts,
            **options,
        )


@dataclass(frozen=True)
class Job:
    """A worker of another's scheduler checks that it has the same ``identity``."""

    subject: Subject
    seed: int
    folder: str
    identity: str | None


@dataclass(frozen=True)
class Outcome:
    """``problem`` is what failed. If the run ``could_not_run``, it is no verdict on the design."""

    problem: str | None
    could_not_run: bool = False
    cycles: int = 0
    seconds: float = 0.0
    points: tuple[CoverPoint, ...] = ()
    packed_counts: bytes = field(default=zlib.compress(b""), repr=False)

    @property
    def counts(self) -> str:
        return zlib.decompress(self.packed_counts).decode()


def not_run(why: str) -> Outcome:
    return Outcome(why, could_not_run=True)


def run_job(job: Job) -> Outcome:
    try:
        with working_in(job.folder):
            if job.identity and job.identity != job.subject.identity():
                raise ToolError(OTHER_CODE)
            result = job.subject.run(job.seed)
    except KvloomError as error:
        return not_run(str(error))
    problem = None if result.match else str(result.first_divergence or result.failure)
    counts = zlib.compress((result.code_coverage or "").encode(), 1)
    return Outcome(problem, False, result.cycles, result.run_s, result.cover_points, counts)
