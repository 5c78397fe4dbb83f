"""The network's designs."""

from kvloom.flows.designs.design import Design
from kvloom.hw.noc.dedup import Dedup
from kvloom.hw.noc.mesh import Mesh
from kvloom.hw.noc.router import Router
from kvloom.sim.benches.dedup import DedupBench
from kvloom.sim.benches.mesh import MeshBench
from kvloom.sim.benches.router import RouterBench
from kvloom.spec.noc import MeshParams

DESIGNS = (
    Design("router", "five-port credit router", MeshParams, Router, RouterBench, cycles=20_000),
    Design(
        "dedup", "exact tags behind a bloom filter", MeshParams, Dedup, DedupBench, cycles=20_000
    ),
    Design("mesh", "a grid of routers", MeshParams, Mesh, MeshBench),
)
