"""A prefill run as a Gantt chart, as memory over time, and as a Perfetto timeline."""

from pathlib import Path
from typing import Any

import numpy as np

from kvloom.flows.plots import figure
from kvloom.flows.timeline import Timeline
from kvloom.model.mocap import engine
from kvloom.model.mocap.planner import Prefill

_TRANSFERS = {
    engine.ACTIVATION: "activations",
    engine.SPILL: "spill",
    engine.REMOTE_READ: "remote read",
    engine.MIGRATION: "migration",
}


def write_pictures(prefill: Prefill, out: Path) -> list[Path]:
    gantt, memory = out / "gantt.png", out / "memory.png"
    with figure(gantt, size=(9, 4.5)) as axes:
        draw_gantt(axes, prefill)
    with figure(memory, size=(9, 4.5)) as axes:
        draw_memory(axes, prefill)
    timeline = Timeline()
    add_prefill(timeline, prefill)
    return [gantt, memory, timeline.write(out / "timeline.json", origin=prefill.origin)]


def draw_gantt(axes: Any, prefill: Prefill) -> None:
    """A colour for each job, with alternate chunks paler, and stalls in black."""
    from matplotlib import colormaps
    from matplotlib.collections import PolyCollection

    events = prefill.run.events
    events = events[np.isin(events["kind"], (engine.COMPUTE, engine.STALL))]
    left, right, row = events["start_s"], events["end_s"], events["stage"]
    corners = [(left, row - 0.4), (left, row + 0.4), (right, row + 0.4), (right, row - 0.4)]
    colours = colormaps["tab20"](2 * (events["job"] % 10) + events["chunk"] % 2)
    colours[events["kind"] == engine.STALL] = (0, 0, 0, 1)
    bars: Any = np.transpose(corners, (2, 0, 1))
    axes.add_collection(PolyCollection(bars, facecolors=colours, linewidths=0))
    axes.autoscale_view()
    axes.set(xlabel="time (s)", ylabel="stage", ylim=(len(prefill.stages) - 0.5, -0.5))
    axes.locator_params(axis="y", integer=True)
    axes.set_title("A colour for each batch; black is a stall for memory", fontsize="medium")
    axes.grid(visible=False)


def draw_memory(axes: Any, prefill: Prefill) -> None:
    from matplotlib import colormaps
    from matplotlib.cm import ScalarMappable
    from matplotlib.colors import Normalize

    events = prefill.run.events
    events = events[events["kind"] == engine.MEMORY]
    shades = ScalarMappable(Normalize(0, max(len(prefill.stages) - 1, 1)), colormaps["viridis"])
    for index, stage in enumerate(prefill.stages):
        own = events[events["stage"] == index]
        time_s, used = np.append(0, own["start_s"]), np.append(stage.weight_bytes, own["bytes"])
        colour = shades.to_rgba(np.array(index))
        axes.step(time_s, used / 1e9, where="post", color=colour, linewidth=0.9)
    dies = prefill.run.stage_dies
    capacities = np.unique(dies["capacity"][dies["peak"] > dies["capacity"] / 2])
    for capacity in capacities:
        axes.axhline(capacity / 1e9, color="red", linestyle=":", linewidth=1)
    title = "The dotted line is a die's capacity" if len(capacities) else "Under half of capacity"
    axes.set(xlabel="time (s)", ylabel="memory in use (GB)", ylim=(0, None))
    axes.set_title(title, fontsize="medium")
    axes.figure.colorbar(shades, ax=axes, label="stage")


def add_prefill(timeline: Timeline, prefill: Prefill) -> None:
    """A group for each stage, with its chunks, the transfers into it, and its memory."""
    wafer = prefill.pipeline.wafer
    groups = [f"stage {i}, {wafer.label(stage.node)}" for i, stage in enumerate(prefill.stages)]
    for group, stage in zip(groups, prefill.stages, strict=True):
        timeline.counter(group, "memory", 0, bytes=stage.weight_bytes)
    for kind, stage, source, job, chunk, size, start_s, end_s in prefill.run.events.tolist():
        group = groups[stage]
        if kind == engine.MEMORY:
            timeline.counter(group, "memory", start_s, bytes=size)
        elif kind == engine.COMPUTE:
            timeline.span(group, "compute", f"batch {job}", start_s, end_s, chunk=chunk)
        elif kind == engine.STALL:
            timeline.span(group, "compute", "stall for memory", start_s, end_s, bytes=size)
        else:
            details = {"bytes": size, "from_stage": source}
            timeline.span(group, "transfers in", _TRANSFERS[kind], start_s, end_s, **details)
