"""``kvloom cosim``: a design's RTL in lock-step with its golden twin."""

import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kvloom.flows.cosim import waves as wave_files
from kvloom.flows.cosim.locate import FailedRun, InnerDivergence
from kvloom.flows.cosim.locate import locate as locate_fault
from kvloom.flows.cosim.sources import sources_of
from kvloom.flows.designs.design import Design
from kvloom.flows.designs.resolve import resolve, resolve_cycles
from kvloom.flows.generate import verilog_of, write_bundle
from kvloom.flows.inputs.rtl import unchecked_files
from kvloom.hw.verilog.names import plain
from kvloom.sim.bench import Bench
from kvloom.sim.coverage.points import CoverPoint, cover_points
from kvloom.sim.harness.build import build
from kvloom.sim.harness.divergence import Divergence
from kvloom.sim.harness.record import Recording
from kvloom.sim.harness.run import lock_step, require_check, run
from kvloom.sim.harness.session import Session
from kvloom.sim.harness.stimulus import Stimulus
from kvloom.sim.harness.wrapper import check_ports
from kvloom.sim.trace.write import WINDOW_CYCLES, Stretch, tracing
from kvloom.spec import progress
from kvloom.spec.effect import no_effect
from kvloom.spec.errors import InputError
from kvloom.spec.files.manifest import Manifest
from kvloom.spec.files.outputs import will_write, writes
from kvloom.spec.options import CosimOptions
from kvloom.spec.params import Params
from kvloom.spec.results import UNLISTED

_DEFAULT = CosimOptions()
_WINDOWS = {"window": WINDOW_CYCLES, "all": None, "none": 0}


@dataclass(frozen=True)
class CosimResult:
    """The outcome of one run.

    Attributes:
        match: Every wire matched on every cycle, and no other check failed.
        cycles: Cycles compared, the drain included.
        first_inner_divergence: Where the mismatch begins, if that was found inside the design.
        failure: A failed assertion, a failed end-to-end check or a hang, in words.
        counters: What the bench checked; empty unless the run matched.
        cover_points: The bench's, and ``unreached`` those short of their goals; likewise.
        waves: The whole hierarchy, if that was asked for, and ``waves_view`` its GTKWave file.
        code_coverage: The text of Verilator's ``coverage.dat``, likewise.
        signals: Wires compared on each cycle, holding ``bits`` bits.
        absent_probes: Inner signals that the bench would compare and the given RTL lacks.
        unchecked: Verilog among the given RTL that the top module does not use, such as ``axi/``.
        build_s: Generating and compiling, the twin included; ``build_reused`` if the cache
            had the simulator.
    """

    design: str
    simulator: str
    check: str
    match: bool
    cycles: int
    first_divergence: Divergence | None
    first_inner_divergence: InnerDivergence | None
    failure: str | None
    counters: Mapping[str, Any]
    cover_points: tuple[CoverPoint, ...]
    unreached: tuple[str, ...]
    signals: int
    bits: int
    absent_probes: tuple[str, ...]
    unchecked: tuple[Path, ...]
    golden_trace: Path | None
    rtl_trace: Path | None
    waves: Path | None
    waves_view: Path | None
    verilog: tuple[Path, ...]
    build_s: float
    build_reused: bool
    run_s: float
    code_coverage: str | None = field(metadata=UNLISTED, repr=False)
    params: Params = field(metadata=UNLISTED)


def traced(trace: str, check: str = "cycles") -> tuple[str, ...]:
    """The sides that get a VCD. With no twin running there is no golden side."""
    return () if trace == "none" else ("rtl", "golden") if check == "cycles" else ("rtl",)


@writes
def cosim(
    design: Design[Any] | str,
    params: Params | Mapping[str, Any] | None = None,
    *,
    cycles: int | None = None,
    simulator: str = _DEFAULT.simulator,
    rtl: Path | None = None,
    top: str | None = None,
    check: str = _DEFAULT.check,
    trace: str = _DEFAULT.trace,
    seed: int = 1,
    out: Path | None = None,
    prefix: str = "",
    bench: Callable[[], Bench] | None = None,
    mid_reset: bool = True,
    waves: bool = False,
    locate: bool = _DEFAULT.locate,
    code_coverage: bool = False,
    force: bool = False,
) -> CosimResult:
    """Run a design's bench, or the one that ``bench`` makes, against its Verilog.

    Work is offered for ``cycles`` and then drained. ``rtl`` is a folder, a file or a file list to
    use in place of the generated Verilog; its manifest fills in any parameters not given.
    With ``check="transactions"`` the RTL takes the twin's place and may have other latencies.
    The Verilog and both traces go into ``out``; without it nothing is written. After a
    failure, ``locate`` runs the stimulus again to find where it begins.
    """
    design, params = resolve(design, params, rtl=rtl)
    cycles = resolve_cycles(design, cycles)
    CosimOptions.of({"simulator": simulator, "check": check, "trace": trace})
    traces = {side: Path(out, f"{side}.vcd") for side in traced(trace, check)} if out else {}
    if waves and out is None:
        raise InputError("waves are written to a file; give out as well")
    will_write(*(path.name for path in traces.values()), *wave_files.FILES * waves)
    if rtl and (top or Manifest.beside(rtl)):
        no_effect("prefix", because="the top module of --rtl is already named")

    started = time.perf_counter()
    sources, files = sources_of(design, params, rtl, top, prefix)
    running = bench() if bench else design.bench(params, seed)
    if rtl is None:
        verilog = verilog_of(design, params, prefix)
        files = write_bundle(verilog, design, params, out / "rtl", prefix).verilog if out else ()
        check_ports(verilog.ports, running.inputs, running.outputs)
    elif manifest := Manifest.beside(rtl):
        prefix = manifest.prefix
    frames = running.inputs, running.outputs
    require_check(running, check)
    exact = check == "cycles"
    probes = "required" if exact and rtl is None else "optional" if exact else "none"
    recording = Recording(running, cycles, mid_reset=mid_reset, seed=seed)
    with recording.starting() if exact else nullcontext():
        built = build(sources, *frames, simulator, probes=probes, coverage=code_coverage)
    built_at, detours_before_s = time.perf_counter(), progress.detour_s()

    with ExitStack() as stack:
        scope = plain(design.name)
        writers = {
            side: stack.enter_context(tracing(path, scope, frames, built.absent, _WINDOWS[trace]))
            for side, path in traces.items()
        }
        advance = stack.enter_context(progress.task(f"simulating {design.name}", cycles or None))
        stimulus = Stimulus(stack.enter_context(tempfile.TemporaryFile()), running.inputs)

        def observe(golden: Stretch, seen: Stretch) -> None:
            advance(len(seen.resets))
            if waves or locate:
                stimulus.add(seen)
            for side, writer in writers.items():
                writer.add(golden if side == "golden" else seen)

        with Session(built, *frames) as engine:
            if exact:
                verdict = lock_step(recording, engine, observe)
            else:
                options = {"check": check, "mid_reset": mid_reset, "seed": seed}
                verdict = run(running, engine, cycles, observe=observe, **options)
            counted = engine.end("coverage.dat") if code_coverage and verdict.match else None
            counts = counted and counted.read_text(encoding="utf-8")
        ended_at = time.perf_counter()
        # Parts of a twin may be compiled later than its first step.
        built_at += progress.detour_s() - detours_before_s

        inner, dumped = None, (None, None)
        if locate and exact and not verdict.match and stimulus.cycles:
            with progress.task("looking for where it begins"):
                own = verilog_of(design, params, prefix)
                inner = locate_fault(
                    FailedRun(design, params, running, simulator, stimulus, own, sources, files)
                )
        if waves and out:
            with progress.task("writing the waveforms"):
                dumped = wave_files.write_waves(
                    sources,
                    running.outputs,
                    simulator,
                    stimulus,
                    out,
                    whole=trace == "all",
                    mismatch=verdict.divergence,
                    inner=inner,
                )

    points = cover_points(running, resets=mid_reset) if exact and verdict.match else ()
    compared = [wire for wire in running.outputs.wires if wire.name not in built.absent]
    return CosimResult(
        design=design.name,
        simulator=simulator,
        check=check,
        match=verdict.match,
        cycles=verdict.cycles,
        first_divergence=verdict.divergence,
        first_inner_divergence=inner,
        failure=verdict.failure,
        counters=verdict.counters,
        cover_points=points,
        unreached=tuple(point.name for point in points if not point.reached),
        signals=len(compared),
        bits=sum(wire.width for wire in compared),
        absent_probes=tuple(sorted(built.absent)) if exact else (),
        unchecked=unchecked_files(rtl, sources.top, files) if rtl else (),
        golden_trace=traces.get("golden"),
        rtl_trace=traces.get("rtl"),
        waves=dumped[0],
        waves_view=dumped[1],
        verilog=files,
        build_s=built_at - started,
        build_reused=built.reused,
        run_s=ended_at - built_at,
        code_coverage=counts,
        params=params,
    )
