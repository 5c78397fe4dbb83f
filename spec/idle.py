"""The hardware parameters that other parameters leave without effect."""

from kvloom.spec.accelerator import AcceleratorParams
from kvloom.spec.characterise import MeshkvDieParams
from kvloom.spec.effect import no_effect
from kvloom.spec.fabric import FabricParams
from kvloom.spec.noc import NetworkParams
from kvloom.spec.params import Params
from kvloom.spec.plugins import is_plugin
from kvloom.spec.weights import WEIGHT_SHAPE

_FOR_MOVING_KV = (
    "dedup", "swaps", "swap_steps", "jobs", "reads", "fetch_vn", "coalescing", "coalescing_cycles",
    "control_cycles", "group_timeout",
)  # fmt: skip


def note_idle_hardware(params: Params) -> None:
    if not isinstance(params, NetworkParams):
        return
    if isinstance(params, AcceleratorParams) and not params.moves_kv:
        no_effect(*_FOR_MOVING_KV, because="the near fabric moves no KV")
    if isinstance(params, AcceleratorParams) and not params.has_weights:
        seats = () if isinstance(params, MeshkvDieParams) else ("seats",)
        no_effect(*WEIGHT_SHAPE, *seats, "head_groups", because="the core has no weights")
    if not params.dedup:
        no_effect("tags", "bloom", "bloom_bits", because="dedup is off")
    if not params.bloom:
        no_effect("bloom_bits", because="bloom is off")
    if not isinstance(params, FabricParams):
        if not params.dedup:  # A fabric also sizes its tags by it.
            no_effect("bloom_cycles", because="dedup is off")
        return
    if not params.multicast:
        no_effect("coalescing", "group_timeout", because="multicast is off")
    if params.coalescing == "window":
        no_effect("group_timeout", because="fetches merge in the window only")
    if params.placement != "central" and not is_plugin(params.placement):
        no_effect("ports", "port_tile", because="the placement is not central")


def note_idle_workload() -> None:
    """For a command that makes hardware and runs nothing on it."""
    names = "whole_blocks", "swap_steps", "memory_rate", "gemv", "attention"
    no_effect(*names, because="it describes a run, and not the hardware")
