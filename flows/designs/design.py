"""One row of the design table."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from kvloom.spec.params import Params

if TYPE_CHECKING:
    from amaranth.lib.wiring import Component

    from kvloom.hw.axi.top import AxiTop
    from kvloom.sim.bench import Bench

P = TypeVar("P", bound=Params)


@dataclass(frozen=True)
class Design(Generic[P]):
    """All that ``generate``, ``cosim``, ``synth`` and the rest need to know about a block.

    Attributes:
        params: Its parameter class. ``--model`` fills the fields ``layers``, ``heads``,
            ``kv_heads`` and ``head_dim``, where the class has them.
        component: Builds the Amaranth component. Its docstring goes into the port table.
        bench: Builds the lock-step bench, twin included, from the parameters and a seed.
        cycles: How long ``cosim`` offers work unless told otherwise.
        monitor: For ``prove``: states assumptions and properties on the ``Monitor`` that it is
            given. The component's own ``Assert``, ``Assume`` and ``Cover`` need none.
        proofs: Of a built-in design, the blocks in it that ``prove`` checks.
        axi: Of a built-in design, builds its AXI top from the parameters and the core's name.
        core: Of a built-in AXI top, the design that it wraps. ``component`` is that one's.
        small: Parameters for ``regress``, where the defaults would take minutes to build.
    """

    name: str
    summary: str
    params: type[P]
    component: "Callable[[P], Component]"
    bench: "Callable[[P, int], Bench]"
    cycles: int = 2000
    monitor: Callable[[Any, P], None] | None = None
    proofs: tuple[str, ...] = ()
    axi: "Callable[[P, str], AxiTop] | None" = None
    core: str | None = None
    small: Mapping[str, Any] = field(default_factory=dict)
