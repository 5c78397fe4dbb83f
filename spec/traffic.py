"""The parameters of ``kvloom noc``."""

import math
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, model_validator

from kvloom.spec.noc import NetworkParams
from kvloom.spec.params import Count, param

Pattern = Literal[
    "uniform", "transpose", "bitcomp", "tornado", "neighbor", "shuffle", "bitrev", "hotspot"
]
MAX_RATES = 200
MAX_PACKET_FLITS = 1 << 16
SOAK_CYCLES = 100_000_000


def parse_rates(text: str) -> tuple[float, ...]:
    """``0.3`` is one rate and ``0.1:0.5:0.1`` a range with both its ends."""
    try:
        numbers = [float(part) for part in text.split(":")]
    except ValueError:
        numbers = []
    if len(numbers) not in (1, 3) or not all(1e-6 <= number <= 1 for number in numbers):
        raise ValueError(
            f"rate {text!r}: give flits per node per cycle, above 0 and at most 1, as R or A:B:STEP"
        )
    if len(numbers) == 1:
        return (numbers[0],)
    start, stop, step = numbers
    count = math.floor((stop - start) / step + 1e-9) + 1
    if not 1 <= count <= MAX_RATES:
        raise ValueError(f"rate {text!r}: A:B:STEP needs A <= B and at most {MAX_RATES} points")
    return tuple(round(start + i * step, 9) for i in range(count))


class NocParams(NetworkParams):
    pattern: Pattern = param("uniform", "where each tile sends")
    rate: Annotated[str, BeforeValidator(str)] = param(
        "0.1", "offered load, or A:B:STEP for a curve", unit="flits/node/cycle"
    )
    traffic: Annotated[str, BeforeValidator(str)] = param(
        "", "a CSV file of packets, in place of a pattern"
    )
    soak: bool = param(False, "saturate with worms, multicast and duplicates, and audit delivery")
    packet_flits: Count = param(1, "length of a packet", unit="flits", ge=1, le=MAX_PACKET_FLITS)
    fanout: int = param(1, "destinations of a packet; all but the first are random", ge=1)
    cycles: Count = param(
        0, "cycles to measure; 0 is 20,000, a whole traffic file, or 100 million for a soak",
        unit="cycles", ge=0, le=10**12,
    )  # fmt: skip
    warmup: Count = param(
        5000, "cycles before a pattern is measured", unit="cycles", ge=0, le=10**9
    )
    networks: int = param(1, "virtual networks that share a pattern's load", ge=1, le=2)
    hotspot: int = param(0, "the tile that the hotspot pattern favours", ge=0)
    hotspot_share: float = param(0.2, "share of packets sent to it", source="assumed", ge=0, le=1)
    multicast_worms: bool = param(
        False, "send a multicast packet as one worm, as the paper does; this deadlocks"
    )

    @property
    def rates(self) -> tuple[float, ...]:
        return parse_rates(self.rate)

    @model_validator(mode="after")
    def _check_traffic(self) -> Self:
        parse_rates(self.rate)
        mesh = self.mesh
        if self.soak and self.traffic:
            raise ValueError("a soak makes its own traffic: give either --soak or --traffic")
        if self.fanout > mesh.nodes:
            raise ValueError(f"fanout {self.fanout} is more than the {mesh.nodes} tiles of {mesh}")
        if self.hotspot >= mesh.nodes:
            raise ValueError(f"hotspot {self.hotspot}: {mesh} has tiles 0 to {mesh.nodes - 1}")
        if self.pattern == "transpose" and mesh.width != mesh.height:
            raise ValueError(f"transpose needs a square mesh, not {mesh}")
        if self.pattern in ("shuffle", "bitrev") and mesh.nodes & (mesh.nodes - 1):
            raise ValueError(f"{self.pattern} needs a power of two tiles; {mesh} has {mesh.nodes}")
        return self
