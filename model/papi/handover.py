"""Moving each prompt's KV cache from the prefill wafer to the decoding system."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kvloom.model.papi.system import System
from kvloom.model.wafer.layout import Wafer


class Handover(NamedTuple):
    start_s: NDArray[np.float64]
    end_s: NDArray[np.float64]
    busy_s: float
    energy_j: float


def hand_over(
    wafer: Wafer, system: System, kv_bytes: NDArray[np.int64], ready_s: NDArray[np.float64]
) -> Handover:
    """One request at a time, over all links at once: along the wafer's rows, then to every GPU's
    attention dies, or to the GPUs themselves in a system with none."""
    into = system.attention_link
    edge, grid = wafer.edge_link or wafer.link, wafer.grid
    row_rate = min(wafer.link.bandwidth, edge.bandwidth)
    time_s = kv_bytes / min(grid.height * row_rate, system.gpus * into.bandwidth)
    # Each transfer ends at the later of its own start and the end of the one before, plus its time.
    done_s = np.cumsum(time_s)
    start_s = np.maximum.accumulate(ready_s - (done_s - time_s)) + done_s - time_s
    latency_s = grid.width * wafer.link.latency_s + into.latency_s
    hops = (grid.width + 1) / 2
    reader, writer = wafer.die(0), system.attention or system.dies["gpu"]
    byte_j = hops * wafer.link.byte_energy_j + into.byte_energy_j
    byte_j += reader.byte_energy_j + writer.byte_energy_j
    end_s = np.maximum.accumulate(np.maximum(start_s, ready_s) + time_s + latency_s)
    return Handover(
        np.maximum(start_s, ready_s), end_s, float(time_s.sum()), kv_bytes.sum(dtype=float) * byte_j
    )


def peak_held(
    sizes: NDArray[np.int64], from_s: NDArray[np.float64], until_s: NDArray[np.float64]
) -> int:
    """The most bytes held at once, if each size is held from one time until another."""
    order = np.argsort(np.concatenate([until_s, from_s]), kind="stable")
    return int(np.concatenate([-sizes, sizes])[order].cumsum().max(initial=0))
