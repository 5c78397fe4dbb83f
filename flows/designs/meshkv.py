"""The accelerator's designs."""

from kvloom.flows.designs.design import Design
from kvloom.hw.meshkv.accelerator import Accelerator
from kvloom.hw.meshkv.pad import Pad
from kvloom.hw.meshkv.tile import Tile
from kvloom.sim.benches.meshkv import MeshkvBench
from kvloom.sim.benches.tile import PadBench, TileBench
from kvloom.spec.accelerator import AcceleratorParams

DESIGNS = (
    Design("pad", "prefetch, multiply and online softmax", AcceleratorParams, Pad, PadBench),
    Design("tile", "router, home, SRAM window and Pad", AcceleratorParams, Tile, TileBench),
    Design("meshkv", "the whole accelerator", AcceleratorParams, Accelerator, MeshkvBench),
)
