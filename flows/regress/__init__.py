"""``kvloom regress``: designs over many seeds, in parallel, with merged coverage."""

import os
import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from kvloom.flows.cosim.sources import sources_of
from kvloom.flows.designs import DESIGN_NAMES, find_design
from kvloom.flows.designs.resolve import configured, resolve
from kvloom.flows.regress.junit import write_junit
from kvloom.flows.regress.result import Coverage, DesignCoverage, RegressResult, Run
from kvloom.flows.regress.runs import Job, Outcome, Subject, not_run, run_job
from kvloom.flows.report.rendering import write_page
from kvloom.flows.sweep.cluster import check_workers, require_dask, run_jobs
from kvloom.hw.verilog.names import plain
from kvloom.sim.coverage import verilator
from kvloom.sim.coverage.points import CoverPoint
from kvloom.sim.coverage.verilator import Score
from kvloom.spec import progress
from kvloom.spec.errors import InputError, hint
from kvloom.spec.files.manifest import Manifest
from kvloom.spec.files.outputs import will_write, writes
from kvloom.spec.files.write import write_text
from kvloom.spec.meshkv import RUN_ONLY
from kvloom.spec.options import RegressOptions

_DEFAULT = RegressOptions()
_JUNIT, _REPORT = "junit.xml", "report.html"


@dataclass
class _Merged:
    """One design's runs so far."""

    subject: Subject
    outcomes: dict[int, Outcome] = field(default_factory=dict)
    counts: Counter[str] = field(default_factory=Counter)
    points: dict[str, CoverPoint] = field(default_factory=dict)

    def add(self, seed: int, outcome: Outcome) -> None:
        self.counts.update(verilator.read_counts(outcome.counts))
        self.outcomes[seed] = replace(outcome, packed_counts=b"")
        for point in outcome.points:
            earlier = self.points.get(point.name)
            self.points[point.name] = replace(
                point, hits=point.hits + (earlier.hits if earlier else 0)
            )


@writes
def regress(
    designs: Sequence[str] = (),
    params: Mapping[str, Any] | None = None,
    *,
    seeds: int = _DEFAULT.seeds,
    cycles: int | None = None,
    simulator: str = _DEFAULT.simulator,
    rtl: Path | None = None,
    top: str | None = None,
    scheduler: str | None = None,
    workers: int | None = None,
    seed: int = 1,
    out: Path | None = None,
    force: bool = False,
) -> RegressResult:
    """Run ``cosim`` on each of ``designs``, or on every built-in one, with ``seeds`` seeds.

    Each design takes those of ``params`` that it has. Local workers import the calling script, so
    call this under ``if __name__ == "__main__":``.
    """
    RegressOptions.of({"seeds": seeds, "cycles": cycles, "simulator": simulator})
    require_dask("regress needs Dask")
    check_workers(scheduler, workers)
    names = _names([designs] if isinstance(designs, str) else designs, rtl, top)
    subjects = [
        Subject(name, values, cycles, simulator, rtl, top)
        for name, values in _values(names, params or {}, rtl).items()
    ]
    will_write(_JUNIT, _REPORT, "coverage/*", "failures/*/*")

    # Each design's first seed comes first, so that the workers build different designs.
    identities = {each.design: each.identity() if scheduler else None for each in subjects}
    jobs = [
        Job(each, n, os.getcwd(), identities[each.design])
        for n in range(seed, seed + seeds)
        for each in subjects
    ]
    merged = {each.design: _Merged(each) for each in subjects}
    arriving = run_jobs(run_job, jobs, failed=not_run, scheduler=scheduler, workers=workers)
    with progress.task(f"runs to do: {len(jobs):,}", len(jobs)) as advance, closing(arriving):
        for job, outcome in arriving:
            merged[job.subject.design].add(job.seed, outcome)
            advance(1)
    outcomes = [outcome for each in merged.values() for outcome in each.outcomes.values()]
    if all(outcome.could_not_run for outcome in outcomes):
        raise InputError(outcomes[0].problem or "")

    runs = [
        _run(each.subject, n, each.outcomes[n], out)
        for each in merged.values()
        for n in sorted(each.outcomes)
    ]
    judged = [_judge(each, out) for each in merged.values()]
    covered = [design for design, _ in judged]
    total = _shares(
        [sum(kind, Score(0, 0)) for kind in zip(*(scores for _, scores in judged), strict=True)]
    )
    result = RegressResult(
        len(runs), [run for run in runs if run.problem], total, covered, None, None
    )
    if out is None:
        return result
    report = write_page(out / _REPORT, "regress.html", result=result)
    return replace(result, junit=write_junit(out / _JUNIT, covered, runs), report=report)


def _names(designs: Sequence[str], rtl: Path | None, top: str | None) -> list[str]:
    manifest = rtl and not designs and Manifest.beside(rtl)
    names = list(dict.fromkeys([manifest.design] if manifest else designs or DESIGN_NAMES))
    if rtl and len(names) != 1:
        raise InputError("--rtl is the Verilog of one design; name that design alone")
    if top and not rtl:
        raise InputError("--top names a module of your own RTL; give --rtl as well")
    return names


def _values(
    names: Sequence[str], params: Mapping[str, Any], rtl: Path | None
) -> dict[str, dict[str, Any]]:
    """Without any parameters or RTL of the user's, a large design runs at its ``small`` size."""
    designs = {name: find_design(name) for name in names}
    known = {field for design in designs.values() for field in design.params.model_fields}
    if stray := sorted(params.keys() - known - (RUN_ONLY if "fabric" in known else set())):
        raise InputError(
            f"none of these designs has a parameter {stray[0]!r}; {hint(stray[0], known)}"
        )
    values = {}
    for name, design in designs.items():
        given = {
            k: v for k, v in configured(design, params).items() if k in design.params.model_fields
        }
        values[name] = given if given or rtl else dict(design.small)
        resolve(design, values[name], rtl=rtl)
    return values


def _label(subject: Subject) -> str:
    return plain(find_design(subject.design).name)


def _run(subject: Subject, seed: int, outcome: Outcome, out: Path | None) -> Run:
    """A failure is run again here, for its traces: a worker may have no way to hand over files."""
    traces = None
    if out and outcome.problem and not outcome.could_not_run:
        subject.run(seed, traces := out / "failures" / f"{_label(subject)}-{seed}")
    flags = {"seed": seed, "cycles": subject.cycles, "rtl": subject.rtl, "top": subject.top}
    flags["simulator"] = subject.simulator if subject.simulator != _DEFAULT.simulator else None
    words = [
        word
        for name, value in flags.items()
        if value is not None
        for word in (f"--{name}", str(value))
    ]
    words += [
        word for name, value in subject.values.items() for word in ("--set", f"{name}={value}")
    ]
    replay = shlex.join(["kvloom", "cosim", subject.design, *words])
    return Run(
        subject.design,
        seed,
        outcome.cycles,
        outcome.seconds,
        outcome.problem,
        outcome.could_not_run,
        replay,
        traces,
    )


def _judge(merged: _Merged, out: Path | None) -> tuple[DesignCoverage, list[Score]]:
    subject, points = merged.subject, list(merged.points.values())
    design, params = resolve(subject.design, subject.values, rtl=subject.rtl)
    sources = (
        sources_of(design, params, subject.rtl, subject.top)[0].sources if merged.counts else {}
    )
    code = verilator.judge(merged.counts, sources)
    scores = [Score(sum(point.reached for point in points), len(points)), code.lines, code.toggles]
    data = out and write_text(
        out / "coverage" / f"{_label(subject)}.dat",
        verilator.as_text(merged.counts, points, _label(subject)),
    )
    failed = sum(outcome.problem is not None for outcome in merged.outcomes.values())
    counts = len(merged.outcomes), failed
    return DesignCoverage(
        subject.design,
        subject.values,
        *counts,
        _shares(scores),
        points,
        code.holes,
        data,
        code.untoggled,
    ), scores


def _shares(scores: Sequence[Score]) -> Coverage:
    return Coverage(*(score.share if score.total else None for score in scores))
