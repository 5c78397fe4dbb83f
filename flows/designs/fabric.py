"""The KV fabric's designs."""

from kvloom.flows.designs.design import Design
from kvloom.hw.meshkv.fabric import Fabric
from kvloom.hw.meshkv.takv import Takv
from kvloom.sim.benches.fabric import FabricBench
from kvloom.sim.benches.takv import TakvBench
from kvloom.spec.fabric import FabricParams, TakvParams

DESIGNS = (
    Design("takv", "block placement", TakvParams, lambda p: Takv(p, p.swaps), TakvBench),
    Design("fabric", "mesh, TaKV, homes and requesters", FabricParams, Fabric, FabricBench),
)
