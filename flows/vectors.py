"""``kvloom vectors``: a design's bench as files that a vendor's simulator can run."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kvloom.flows.designs.design import Design
from kvloom.flows.designs.resolve import resolve, resolve_cycles
from kvloom.flows.generate import generate, verilog_of, write_bundle
from kvloom.sim.bench import Bench
from kvloom.sim.harness.record import Recording
from kvloom.sim.vectors import EXPECTED, STIMULUS, render_testbench, write_vectors
from kvloom.spec import progress
from kvloom.spec.errors import InputError
from kvloom.spec.files.outputs import will_write, writes
from kvloom.spec.files.write import replacing, write_text
from kvloom.spec.params import Params


@dataclass(frozen=True)
class VectorsResult:
    """``top`` is the testbench's module, and ``file_list`` names its sources."""

    design: str
    top: str
    cycles: int
    files: tuple[Path, ...]
    stimulus: Path
    expected: Path
    testbench: Path
    file_list: Path


@writes
def vectors(
    design: Design[Any] | str,
    params: Params | Mapping[str, Any] | None = None,
    *,
    out: Path,
    cycles: int | None = None,
    seed: int = 1,
    prefix: str = "",
    force: bool = False,
) -> VectorsResult:
    """Write the Verilog, the run that ``cosim`` would make, and a testbench that replays it."""
    design, params = resolve(design, params)
    cycles = resolve_cycles(design, cycles)
    verilog = verilog_of(design, params, prefix)
    top = f"{verilog.top}_tb"
    will_write(STIMULUS, EXPECTED, f"{top}.v", f"{top}.f")
    if design.core:
        rtl = write_bundle(verilog, design, params, out / "rtl", prefix)
    else:
        rtl = generate(design, params, out=out / "rtl", prefix=prefix)
    bench = design.bench(params, seed)
    recorded = record_vectors(bench, cycles, out, seed)
    source = write_text(
        out / f"{top}.v", render_testbench(rtl.top, (bench.inputs, bench.outputs), recorded)
    )
    names = [path.relative_to(out).as_posix() for path in (source, *rtl.verilog)]
    file_list = write_text(out / f"{top}.f", "".join(f"{name}\n" for name in names))
    own = (out / STIMULUS, out / EXPECTED, source, file_list)
    return VectorsResult(design.name, top, recorded, (*own, *rtl.files), *own)


def record_vectors(bench: Bench, cycles: int, folder: Path, seed: int = 1) -> int:
    """Run the twin alone into ``folder``'s two vector files, and return the cycles written."""
    recording = Recording(bench, cycles, seed=seed)
    with ExitStack() as stack:
        paths = (stack.enter_context(replacing(folder / name)) for name in (STIMULUS, EXPECTED))
        files = [stack.enter_context(p.open("w", encoding="ascii", newline="\n")) for p in paths]
        stack.enter_context(progress.task("recording the golden model"))
        recorded = write_vectors(recording, (bench.inputs, bench.outputs), *files)
        if failure := recording.failure:
            raise InputError(
                f"the golden model fails its own bench in cycle {failure[0]:,} ({failure[1]}); "
                "try more --cycles, or look into it with `kvloom cosim`"
            )
    return recorded
