"""``kvloom sweep``: one command over a grid of flags, on Dask."""

import os
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kvloom.flows.sweep import charts
from kvloom.flows.sweep.cluster import check_workers, require_dask, run_jobs
from kvloom.flows.sweep.commands import Command, find_command
from kvloom.flows.sweep.journal import appending, check_journal, read_journal
from kvloom.flows.sweep.point import Job, Record, key_of, run_point
from kvloom.flows.sweep.summary import Row, as_row, summarise
from kvloom.flows.sweep.tables import write_table
from kvloom.spec import progress
from kvloom.spec.effect import no_effect
from kvloom.spec.errors import InputError, hint
from kvloom.spec.files.outputs import will_write, writes
from kvloom.spec.results import UNLISTED
from kvloom.spec.sweep import COMMANDS, SEED, SweepParams

_TABLES = ("points", "summary", "pareto")


@dataclass(frozen=True)
class SweepResult:
    """The files are ``None`` without an ``out``.

    Attributes:
        reused: Points that an earlier run in ``out`` had finished.
        errors: How many points failed with each message.
        table: A CSV file with the ``rows``, one for each point.
        summary: A CSV file with the ``designs``: means over seeds, and ratios to the baseline.
        front: The designs on the Pareto front, which ``pareto`` holds as a CSV file.
    """

    points: int
    failed: int
    reused: int
    errors: dict[str, int]
    metrics: list[str]
    baseline: Row
    front: list[Row]
    notes: list[str]
    table: Path | None
    parquet: Path | None
    summary: Path | None
    pareto: Path | None
    plots: list[Path]
    rows: list[Row] = field(metadata=UNLISTED, repr=False)
    designs: list[Row] = field(metadata=UNLISTED, repr=False)


@writes
def sweep(
    params: SweepParams,
    *,
    seed: int = 1,
    out: Path | None = None,
    scheduler: str | None = None,
    workers: int | None = None,
    fresh: bool = False,
    force: bool = False,
) -> SweepResult:
    """Run every point that ``out`` does not already hold (all, if ``fresh``), and report.

    Without ``scheduler``, ``workers`` processes start on this machine: by default one a core.
    They import the calling script, so call this under ``if __name__ == "__main__":``.
    """
    require_dask("sweeps need Dask and PyArrow", "pyarrow")
    check_workers(scheduler, workers)
    command, points = find_command(params.command), params.points(seed)
    _check_names(params, command, points)
    jobs = [_job(params, command, point, verify=scheduler is not None) for point in points]
    if all(isinstance(job, Record) for job in jobs):
        raise InputError(f"no point of the sweep is valid: {getattr(jobs[0], 'error', '')}")

    tables = (f"{name}.{kind}" for name in _TABLES for kind in ("csv", "parquet"))
    metrics, pareto = _wanted(params)
    plotted = [*metrics, *["pareto"] * (len(pareto) > 1)]
    will_write(*tables, *(path for name in plotted for path in charts.plot_files(Path(), name)))
    journal = out and out / "journal.jsonl"
    if journal:
        check_journal(journal)
    records = read_journal(journal) if journal and not fresh else {}
    reused = sum(isinstance(job, Job) and job.key in records for job in jobs)
    due = {job.key: job for job in jobs if isinstance(job, Job) and job.key not in records}
    if due and records and not reused:
        progress.note(f"The points in {journal} are for other flags, inputs or another kvloom.")
    if due:
        records |= _run(list(due.values()), journal, scheduler, workers)
    outcomes = [job if isinstance(job, Record) else records[job.key] for job in jobs]
    rows = [_row(point, record) for point, record in zip(points, outcomes, strict=True)]
    finished = [record.no_effect for record in outcomes if record.results]
    for name, reason in finished[0].items() if finished else ():
        if all(name in reasons for reasons in finished):
            no_effect(name, because=reason)
    return _report(params, rows, reused, out)


def _check_names(params: SweepParams, command: Command, points: Sequence[Row]) -> None:
    """Refuse a misspelt name now, and not after hours of work."""
    for design in {repr(point.get("design")): point for point in points}.values():
        values = params.fixed | design
        _require(values, {SEED, *command.flags(values)}, f"a flag of {params.command}")
    named = (*(params.metrics or ()), *(params.pareto or ()))
    wanted = [name.removeprefix("result.").partition(".")[0] for name in named]
    _require(wanted, command.results | params.grid.keys(), f"a result of {params.command}")


def _require(names: Collection[str], known: Collection[str], what: str) -> None:
    for name in names:
        if name not in known:
            raise InputError(f"{name!r} is not {what}; {hint(name, known)}")


def _job(params: SweepParams, command: Command, point: Row, *, verify: bool) -> Job | Record:
    """The work for a point; or its failure, if its flags are refused."""
    values = params.fixed | point
    seed = values.pop(SEED)
    try:
        key = key_of(params.command, command.resolve(values), seed)
    except InputError as error:
        return Record(error=str(error))
    return Job(params.command, values, seed, key, os.getcwd(), verify)


def _run(
    jobs: list[Job], journal: Path | None, scheduler: str | None, workers: int | None
) -> dict[str, Record]:
    records = {}
    with ExitStack() as stack:
        append = stack.enter_context(appending(journal)) if journal else None
        advance = stack.enter_context(progress.task(f"points to run: {len(jobs):,}", len(jobs)))
        arriving = run_jobs(
            run_point,
            jobs,
            failed=lambda why: Record(error=why),
            scheduler=scheduler,
            workers=workers,
        )
        for job, record in stack.enter_context(closing(arriving)):
            records[job.key] = record
            if append and record.results:  # A point that raised is tried again next time.
                append(job.key, record)
            advance(1)
    return records


def _row(point: Row, record: Record) -> Row:
    results = {_column(name, point): value for name, value in record.results.items()}
    return point | {"error": record.error} | results


def _column(result: str, flags: Collection[str]) -> str:
    """``cycles``, say, is both a flag and a result; in a grid, the flag keeps the name."""
    return f"result.{result}" if result in flags or result in (SEED, "error") else result


def _report(params: SweepParams, rows: list[Row], reused: int, out: Path | None) -> SweepResult:
    axes = {name: values for name, values in params.axes.items() if name != SEED}
    columns = list({name: None for row in rows for name in row})
    metrics, pareto, notes = _chosen(params, rows)
    given = params.baseline or {name: values[0] for name, values in axes.items()}
    baseline = {name: axes[name][axes[name].index(value)] for name, value in given.items()}
    designs = summarise(rows, list(axes), metrics, baseline, pareto)
    summary = [as_row(design) for design in designs]
    front = [row for row in summary if row["pareto"]]

    table = summary_file = front_file = None
    plots: list[Path] = []
    if out:
        table = write_table(out / "points.csv", rows, columns)
        summary_file = write_table(out / "summary.csv", summary, list(summary[0]))
        front_file = write_table(out / "pareto.csv", front, list(summary[0]))
        x = (params.x or "").replace("-", "_") or charts.choose_x(axes or params.axes)
        drawn = designs if x != SEED else summarise(rows, [*axes, SEED], metrics, baseline, {})
        label = charts.label_of(baseline) or "each point itself"
        for metric in metrics:
            plots += charts.plot_metric(out, drawn, metric, x, params.axes[x], label)
        if len(pareto) > 1 and front:
            plots += charts.plot_front(out, designs, pareto)

    errors = Counter(row["error"] for row in rows if row["error"])
    return SweepResult(
        points=len(rows),
        failed=errors.total(),
        reused=reused,
        errors=dict(errors.most_common()),
        metrics=metrics,
        baseline=baseline,
        front=front,
        notes=notes,
        table=table,
        parquet=table and table.with_suffix(".parquet"),
        summary=summary_file,
        pareto=front_file,
        plots=plots,
        rows=rows,
        designs=summary,
    )


def _wanted(params: SweepParams) -> tuple[list[str], dict[str, Any]]:
    """The metrics and objectives that the file names, or else the command's own."""
    defaults = COMMANDS[params.command]
    pareto = params.pareto
    if pareto is None:
        pareto = {_column(name, params.grid): goal for name, goal in defaults.pareto.items()}
    named = defaults.metrics if params.metrics is None else params.metrics
    wanted = [_column(name, params.grid) for name in named]
    wanted += [name for name in pareto if name not in params.grid]
    return list(dict.fromkeys(wanted)), pareto


def _chosen(params: SweepParams, rows: list[Row]) -> tuple[list[str], dict[str, Any], list[str]]:
    """The metrics and objectives that have numbers, and a note for each that has none."""
    wanted, pareto = _wanted(params)
    numeric = {
        name for row in rows for name, value in row.items() if isinstance(value, int | float)
    }
    lacking = [name for name in dict.fromkeys([*wanted, *pareto]) if name not in numeric]
    notes = [f"no point has a number for {name}" for name in lacking]
    return [name for name in wanted if name in numeric], pareto, notes
