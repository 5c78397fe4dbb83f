"""Where inside the design a failed run went wrong."""

import re
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kvloom.flows.cosim.sources import as_rtl
from kvloom.flows.designs import find_design, is_built_in
from kvloom.flows.designs.design import Design
from kvloom.flows.diff import diff
from kvloom.flows.generate import bundle
from kvloom.hw.verilog.emit import Verilog
from kvloom.sim.bench import Bench
from kvloom.sim.frame import Frame
from kvloom.sim.harness import wrapper
from kvloom.sim.harness.build import Rtl, build
from kvloom.sim.harness.session import Session
from kvloom.sim.harness.stimulus import Stimulus
from kvloom.sim.locate.blocks import InnerBlocks
from kvloom.sim.locate.lines import assigning_line, changed_line
from kvloom.sim.locate.nets import Hierarchy, Net
from kvloom.sim.trace.write import PERIOD_NS
from kvloom.spec.diff import DiffParams
from kvloom.spec.errors import InputError
from kvloom.spec.fabric import FabricParams, TakvParams
from kvloom.spec.files.text import read_text
from kvloom.spec.params import Params

_FIRST_CYCLES, _GROWTH = 256, 4
_ICARUS_CYCLES = 4096
"""Icarus builds at once and runs slowly, so it looks at the start of any run."""
_INNER_DESIGNS = (
    "dedup", "router", "takv", "mac", "reduce", "quantiser", "pad", "tile", "fabric", "meshkv",
    "pim-bank", "pim-channel",
)  # fmt: skip


@dataclass(frozen=True)
class InnerDivergence:
    """``net`` is a dotted path below the top, in ``instance``; its value should be ``golden``.

    Attributes:
        block: If kvloom's own Verilog failed, the design that the instance is one of.
        file: None if the Verilog was not written out.
    """

    net: str
    instance: str
    block: str | None
    file: Path | None
    line: int
    cycle: int
    golden: str
    rtl: str


@dataclass(frozen=True)
class FailedRun:
    """``own`` is kvloom's Verilog, and ``rtl`` what ran, from ``files``."""

    design: Design[Any]
    params: Params
    bench: Bench
    simulator: str
    stimulus: Stimulus
    own: Verilog
    rtl: Rtl
    files: Sequence[Path]


def locate(run: FailedRun) -> InnerDivergence | None:
    texts = {name.removesuffix(".v"): text for name, text in bundle.sources(run.own).items()}
    hierarchy, given = Hierarchy(texts, run.own.top), b"".join(run.rtl.sources.values()).decode()
    if all(text in given for text in texts.values()):
        return _first_block(run, hierarchy)
    # In RTL that was written afresh, a net of the same name may mean something else.
    ours, theirs = _statements("".join(texts.values())), _statements(given)
    return _first_net(run, hierarchy) if 2 * len(ours & theirs) > len(ours) else None


def _statements(text: str) -> set[str]:
    return {each for each in re.sub(r"//.*|\s", "", text).split(";") if "=" in each}


def _first_net(run: FailedRun, hierarchy: Hierarchy) -> InnerDivergence | None:
    """Run both on the same stimulus, for longer and longer, and compare every net."""
    quick = "icarus"
    for cycles in _windows(run.stimulus.cycles):
        try:
            differing = _differences(
                run, quick if cycles.stop <= _ICARUS_CYCLES else run.simulator, cycles
            )
        except InputError:  # Icarus reads less of SystemVerilog.
            differing = _differences(run, quick := run.simulator, cycles)
        known = {
            net: found for net, found in differing.items() if hierarchy.module_name(net.instance)
        }
        if known:
            cycle = min(found[0] for found in known.values())
            root = hierarchy.root({net for net, found in known.items() if found[0] == cycle})
            net, file, line = _place(run, hierarchy, root)
            when = max(0, cycle), *known[root][1:]
            return InnerDivergence(str(net), ".".join(net.instance), None, file, line, *when)
    return None


def _windows(cycles: int) -> Iterator[range]:
    """A register that has no reset takes a wrong value even before cycle 0."""
    start, end = wrapper.POWER_UP, _FIRST_CYCLES
    while start < cycles:
        yield range(start, min(end, cycles))
        start, end = end, end * _GROWTH


def _differences(run: FailedRun, simulator: str, cycles: range) -> dict[Net, tuple[int, str, str]]:
    """For each net that differs: the first cycle in which it does, and both values."""
    with tempfile.TemporaryDirectory(prefix="kvloom-") as folder:
        b, a = (
            run.stimulus.dump(rtl, run.bench.outputs, simulator, cycles, Path(folder, name))
            for rtl, name in ((run.rtl, "given.fst"), (as_rtl(run.own), "own.fst"))
        )
        found = diff(DiffParams(a=a, b=b)).divergences
    differences = {}
    for each in found:
        _, below, path = (each.signal or "").partition(f"{wrapper.TOP}.dut.")
        if below and each.reason == "value":
            *instance, name = path.split(".")
            cycle = (round(each.time_s * 1e9) - wrapper.FIRST_EDGE_NS) // PERIOD_NS
            differences[Net(tuple(instance), name)] = cycle, each.a, each.b
    return differences


def _source(run: FailedRun, module: str) -> tuple[Path | None, str]:
    for file in run.files:
        if re.search(rf"\bmodule\s+{module}\b", text := read_text(file, "Verilog file")):
            return file, text
    return None, bundle.sources(run.own).get(f"{module}.v", "")


def _place(run: FailedRun, hierarchy: Hierarchy, root: Net) -> tuple[Net, Path | None, int]:
    """The line that was edited, if one of the net's was; otherwise the line that drives it."""
    for net, lines in hierarchy.statements(root):
        module = hierarchy.module_name(net.instance) or ""
        file, text = _source(run, module if net.instance else run.rtl.top)
        if line := changed_line(hierarchy.modules[module].text, text, lines):
            return net, file, line
    module = hierarchy.module_name(root.instance) if root.instance else run.rtl.top
    file, text = _source(run, module or "")
    return root, file, assigning_line(text, module or "", root.name)


def _first_block(run: FailedRun, hierarchy: Hierarchy) -> InnerDivergence | None:
    """None if every block inside is right, which leaves the design's own logic or its twin."""
    designs = {
        instance: design
        for instance, module in (hierarchy.instances() if is_built_in(run.design) else ())
        for design in map(find_design, _INNER_DESIGNS)
        if f"_{module}".endswith(f"_{design.name}".replace("-", "_"))
    }
    if not designs:
        return None
    inner = InnerBlocks(
        {path: each.bench(_params_for(each, run.params), 1) for path, each in designs.items()}
    )
    inputs, cycles = run.bench.inputs, run.stimulus.cycles
    simulator = "icarus" if cycles <= _FIRST_CYCLES else run.simulator
    outputs = Frame([*inner.probes.wires, *(w for w in run.bench.outputs.wires if not w.probe)])
    with Session(build(run.rtl, inputs, outputs, simulator), inputs, outputs) as engine:
        found = inner.first_wrong(run.stimulus.play(engine, outputs, cycles))
    if found is None:
        return None
    instance, wrong = found
    module = hierarchy.module_name(instance) or ""
    file, text = _source(run, module)
    place = str(Net(instance, wrong.signal)), ".".join(instance), designs[instance].name, file
    return InnerDivergence(
        *place, assigning_line(text, module, wrong.signal), wrong.cycle, wrong.golden, wrong.rtl
    )


def _params_for(block: Design[Any], outer: Params) -> Params:
    if isinstance(outer, block.params):
        return outer
    if isinstance(outer, FabricParams) and block.name in ("router", "dedup"):
        return outer.mesh_params
    inner = outer.part(block.params)
    return inner.replace(swaps=0) if isinstance(inner, TakvParams) else inner  # A fabric has none.
