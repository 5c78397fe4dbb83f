"""The waveforms of a whole hierarchy, and a GTKWave save file that opens them at the fault."""

from fractions import Fraction
from pathlib import Path

from kvloom.flows.cosim.locate import InnerDivergence
from kvloom.sim.frame import Frame
from kvloom.sim.harness import wrapper
from kvloom.sim.harness.build import Rtl
from kvloom.sim.harness.divergence import Divergence
from kvloom.sim.harness.stimulus import Stimulus
from kvloom.sim.trace.gtkw import write_save_file
from kvloom.sim.trace.read import open_trace
from kvloom.sim.trace.write import PERIOD_NS, WINDOW_CYCLES

FILES = ("waves.fst", "waves.gtkw")
_BEFORE, _AFTER, _SHOWN = 24, 4, 40


def write_waves(
    rtl: Rtl,
    outputs: Frame,
    simulator: str,
    stimulus: Stimulus,
    out: Path,
    *,
    whole: bool,
    mismatch: Divergence | None,
    inner: InnerDivergence | None,
) -> tuple[Path, Path]:
    """Unless ``whole``, a window up to the end, which reaches back to before ``inner``."""
    marked = inner.cycle if inner else stimulus.cycles - 1
    start = 0 if whole else max(0, min(stimulus.cycles - WINDOW_CYCLES, marked - _BEFORE))
    waves = stimulus.dump(rtl, outputs, simulator, range(start, stimulus.cycles), out / FILES[0])

    trace = open_trace(waves)
    named = {signal.name.partition(f"{wrapper.TOP}.")[2]: signal for signal in trace.signals}
    wrong = [inner.net] if inner else []
    wrong += [mismatch.signal, *mismatch.others] if mismatch else []
    scopes = {f"dut.{name}".rpartition(".")[0] for name in wrong[:1]} or {"dut"}
    beside = (name for name in named if name.rpartition(".")[0] in scopes)
    red = [f"dut.{name}" for name in wrong]
    listed = [
        name for name in dict.fromkeys(["clk", "cycle", "dut.rst", *red, *beside]) if name in named
    ]

    def seconds(cycle: int) -> Fraction:
        return Fraction(wrapper.FIRST_EDGE_NS + cycle * PERIOD_NS, 10**9)

    span = seconds(max(start, marked - _BEFORE)), seconds(marked + _AFTER)
    signals = [(named[name], name in red) for name in listed[:_SHOWN]]
    return waves, write_save_file(
        out / FILES[1], trace, signals, marker_s=seconds(marked), span_s=span
    )
