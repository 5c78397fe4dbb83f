"""The one table of built-in designs. Adding a row gives a block every hardware command."""

import pkgutil
from dataclasses import dataclass, replace
from typing import Any

from kvloom.flows.designs.design import Design
from kvloom.spec.accelerator import AcceleratorParams, EngineParams
from kvloom.spec.attention import AttentionParams
from kvloom.spec.fabric import FabricParams, TakvParams
from kvloom.spec.fp.params import ConvertParams, ProductParams, UnitParams
from kvloom.spec.noc import MeshParams
from kvloom.spec.pim.bank import BankParams
from kvloom.spec.pim.channel import ChannelParams
from kvloom.spec.pim.scheduler import SchedulerParams
from kvloom.spec.quantiser import QuantiserParams


@dataclass(frozen=True)
class Lazy:
    """``module:name`` below ``kvloom``, imported when it is called, so that a command loads only
    the hardware and the twins that it needs. ``first`` are its leading arguments."""

    target: str
    first: tuple[str, ...] = ()

    @property
    def module(self) -> str:
        return f"kvloom.{self.target.partition(':')[0]}"

    def __call__(self, *arguments: Any) -> Any:
        return pkgutil.resolve_name(f"kvloom.{self.target}")(*self.first, *arguments)


def _fp_unit(operation: str, summary: str, params: type[UnitParams]) -> Design[UnitParams]:
    return Design(
        f"fp-{operation}",
        summary,
        params,
        Lazy("hw.fp.units:unit_for", (operation,)),
        Lazy("sim.benches.fp:UnitBench", (operation,)),
    )


_SMALL_FABRIC = {
    "mesh": "3x3", "payload_bits": 64, "head_dim": 16, "heads": 12, "kv_heads": 3, "layers": 3,
    "block_tokens": 8, "context": 100, "chunk_flits": 8, "memory_latency": 6, "jobs": 8,
    "group_timeout": 100,
}  # fmt: skip
_SMALL_TILES = _SMALL_FABRIC | {"mesh": "3x2", "lanes": 4, "root_slots": 8, "batch": 2}
_SMALL_ENGINE = {
    "mesh": "3x2", "payload_bits": 128, "head_dim": 16, "heads": 6, "kv_heads": 2, "layers": 2,
    "hidden": 64, "mlp": 96, "seats": 3, "batch": 2, "block_tokens": 4, "context": 40,
    "memory_latency": 6,
}  # fmt: skip
_NETWORK_PROOFS = ("router", "dedup", "mesh", "takv")
_ROWS: tuple[Design[Any], ...] = (
    Design(
        "router",
        "five-port credit router",
        MeshParams,
        Lazy("hw.noc.router:Router"),
        Lazy("sim.benches.router:RouterBench"),
        cycles=20_000,
        proofs=("router",),
        small={"payload_bits": 64},
    ),
    Design(
        "dedup",
        "exact tags behind a bloom filter",
        MeshParams,
        Lazy("hw.noc.dedup:Dedup"),
        Lazy("sim.benches.dedup:DedupBench"),
        cycles=60_000,
        proofs=("dedup",),
    ),
    Design(
        "mesh",
        "a grid of routers",
        MeshParams,
        Lazy("hw.noc.mesh:Mesh"),
        Lazy("sim.benches.mesh:MeshBench"),
        proofs=("mesh",),
        small={"mesh": "3x3", "payload_bits": 64},
    ),
    Design(
        "takv",
        "block placement",
        TakvParams,
        Lazy("hw.meshkv.takv:placement_unit"),
        Lazy("sim.benches.takv:TakvBench"),
        proofs=("takv",),
    ),
    Design(
        "fabric",
        "mesh, TaKV, homes and requesters",
        FabricParams,
        Lazy("hw.meshkv.fabric:Fabric"),
        Lazy("sim.benches.fabric:FabricBench"),
        proofs=_NETWORK_PROOFS,
        axi=Lazy("hw.axi.fabric:FabricAxi"),
        cycles=6000,
        small=_SMALL_FABRIC,
    ),
    Design(
        "mac",
        "fixed-point MAC array with its online softmax",
        AttentionParams,
        Lazy("hw.attention.mac:Mac"),
        Lazy("sim.benches.mac:MacBench"),
        cycles=64_000,
        small={"payload_bits": 128, "head_dim": 32},
    ),
    Design(
        "quantiser",
        "16-bit K and V to fp8 or q8_0",
        QuantiserParams,
        Lazy("hw.attention.quantiser:Quantiser"),
        Lazy("sim.benches.quantiser:QuantiserBench"),
        cycles=10_000,
    ),
    Design(
        "reduce",
        "merges and normalises parts",
        AttentionParams,
        Lazy("hw.attention.reduce:Reduce"),
        Lazy("sim.benches.reduce:ReduceBench"),
        cycles=60_000,
    ),
    Design(
        "pad",
        "prefetch, multiply and online softmax",
        AcceleratorParams,
        Lazy("hw.meshkv.pad:Pad"),
        Lazy("sim.benches.pad:PadBench"),
        cycles=16_000,
        small=_SMALL_TILES,
    ),
    Design(
        "tile",
        "router, home, SRAM window and Pad",
        AcceleratorParams,
        Lazy("hw.meshkv.tile:Tile"),
        Lazy("sim.benches.tile.bench:TileBench"),
        cycles=120_000,
        small=_SMALL_TILES,
        proofs=("router", "dedup", "takv"),
    ),
    Design(
        "matrix",
        "a tile's lanes for matrix products",
        EngineParams,
        Lazy("hw.matrix.matrix:Matrix"),
        Lazy("sim.benches.matrix:MatrixBench"),
        cycles=40_000,
        small=_SMALL_ENGINE,
    ),
    Design(
        "vector",
        "runs a model's program: norms, RoPE, SiLU, argmax",
        EngineParams,
        Lazy("hw.vector.unit:VectorUnit"),
        Lazy("sim.benches.vector:VectorBench"),
        cycles=40_000,
        small=_SMALL_ENGINE,
    ),
    Design(
        "meshkv",
        "the whole accelerator",
        AcceleratorParams,
        Lazy("hw.meshkv.accelerator:Accelerator"),
        Lazy("sim.benches.engine:meshkv_bench"),
        proofs=_NETWORK_PROOFS,
        axi=Lazy("hw.axi.meshkv:MeshkvAxi"),
        cycles=8000,
        small=_SMALL_TILES,
    ),
    _fp_unit("add", "IEEE 754 adder", UnitParams),
    _fp_unit("mul", "IEEE 754 multiplier, optionally widening to FP32", ProductParams),
    _fp_unit("fma", "IEEE 754 fused multiply-add, optionally accumulating in FP32", ProductParams),
    _fp_unit("convert", "conversion between FP16, BF16 and FP32", ConvertParams),
    _fp_unit("compare", "IEEE 754 comparison and maximum", UnitParams),
    _fp_unit("exp", "exponential, within one unit in the last place", UnitParams),
    _fp_unit("recip", "reciprocal, within one unit in the last place", UnitParams),
    Design(
        "pim-bank",
        "DRAM banks with the FPUs that share their column latch",
        BankParams,
        Lazy("flows.designs.pim:bank"),
        Lazy("sim.benches.pim_bank:BankBench"),
        cycles=20_000,
        small={"lanes": 4},
    ),
    Design(
        "pim-channel",
        "an HBM3 PIM channel: sequencer, banks, accumulators and softmax",
        ChannelParams,
        Lazy("flows.designs.pim:channel"),
        Lazy("flows.designs.pim:channel_bench"),
        cycles=12_000,  # Long enough for a refresh after the mid-run reset.
        proofs=("sequencer",),
        axi=Lazy("hw.axi.pim:PimAxi"),
        small={"lanes": 4, "groups": 2, "banks": 2},
    ),
    Design(
        "papi-scheduler",
        "PAPI's choice between FC-PIM and the GPU",
        SchedulerParams,
        Lazy("hw.pim.scheduler:Scheduler"),
        Lazy("sim.benches.papi_scheduler:SchedulerBench"),
    ),
)
_AXI_BENCHES = {
    "fabric": "fabric:FabricAxiBench",
    "meshkv": "engine:meshkv_axi_bench",
    "pim-channel": "pim:PimAxiBench",
}


def _behind_axi(core: Design[Any]) -> Design[Any]:
    return replace(
        core,
        name=f"{core.name}-axi",
        summary=f"{core.name} behind AXI",
        bench=Lazy(f"sim.benches.axi.{_AXI_BENCHES[core.name]}"),
        cycles=40_000 if core.name == "meshkv" else 12_000,
        proofs=(),
        axi=None,
        core=core.name,
    )


DESIGNS: dict[str, Design[Any]] = {
    design.name: design for design in (*_ROWS, *(_behind_axi(row) for row in _ROWS if row.axi))
}
