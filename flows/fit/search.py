"""Choosing among the cores that fit, by estimates first and then by the twin."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property

from kvloom.boards.board import Board
from kvloom.boards.estimate import estimate
from kvloom.boards.targets import Resources
from kvloom.flows.fit.pace import rough_cycles, rough_weight_cycles
from kvloom.flows.inputs.boards import shared_rate
from kvloom.model.engine.decoder import Decoder
from kvloom.model.engine.timing import step_cycles
from kvloom.model.meshkv.session import Session
from kvloom.spec import progress
from kvloom.spec.meshkv import MeshkvParams

AS_FAST = 1.02
"""Of the cores within this factor of the fastest, the smallest is chosen."""
_SHORT_LIST, _ROUGHLY_AS_FAST = 12, 1.25
_NO_CORRECTION: Mapping[str, float] = {}


@dataclass(eq=False)
class Core:
    """``window`` is that of the layer by which cores are compared. One with weights has a
    ``decoder``."""

    params: MeshkvParams
    board: Board
    window: int
    decoder: Decoder | None = None

    @cached_property
    def resources(self) -> Resources:
        return estimate(self.params, self.board.family)

    def shares(self, correction: Mapping[str, float] = _NO_CORRECTION) -> dict[str, float]:
        """Estimated. ``correction`` is what synthesis has shown each estimate to be short by."""
        shares = self.board.family.shares(self.resources)
        return {name: share * correction.get(name, 1) for name, share in shares.items()}

    def correction(self, real: Resources) -> dict[str, float]:
        guessed = asdict(self.resources)
        return {
            name: amount / guessed[name] for name, amount in asdict(real).items() if guessed[name]
        }

    @cached_property
    def _one_layer(self) -> MeshkvParams:
        p = self.params.replace(layers=self.params.head_groups if self.decoder else 1)
        return p.replace(memory_rate=shared_rate(p, self.board))

    @cached_property
    def rough_cycles(self) -> float:
        p = self._one_layer
        if not p.has_weights:
            return rough_cycles(p, self.window)
        whole = p.model_copy(update={"kv_heads": p.model_kv_heads})
        return rough_cycles(whole, self.window) / p.head_groups + rough_weight_cycles(p)

    @cached_property
    def cycles(self) -> int:
        if self.decoder:
            layer = replace(self.decoder, layers=1, windows=(self.window,))
            return step_cycles(layer, self._one_layer, head=False)
        session, length = Session(self._one_layer), self.params.context
        session.run(session.append(0, length - 1))
        session.run(session.attend(0, length, self.window))
        return session.now


def fastest(fitting: Sequence[Core]) -> Core:
    """The twin times those that no other beats in both rough cycles and LUTs."""
    front: list[Core] = []
    for core in sorted(_unstarved(fitting), key=lambda c: (c.rough_cycles, c.resources.luts)):
        if not front or core.resources.luts < front[-1].resources.luts:
            front.append(core)
    close = [c for c in front if c.rough_cycles <= _ROUGHLY_AS_FAST * front[0].rough_cycles]
    short_list = close[:: -(-len(close) // _SHORT_LIST)]
    with progress.task("timing cores on the twin", len(short_list)) as advance:
        least = short_list[0].cycles
        for core in short_list:
            least = min(least, core.cycles)
            advance(1)
    return min(
        (c for c in short_list if c.cycles <= AS_FAST * least), key=lambda c: c.resources.luts
    )


def _unstarved(cores: Sequence[Core]) -> list[Core]:
    """A tile gets too few lanes for a word a cycle only where more would not fit. This model may
    leave them idle, but one whose heads share more would not."""

    def outline(p: MeshkvParams) -> tuple[object, ...]:
        return p.fabric, p.mesh, p.payload_bits, p.memory_bits

    most: dict[tuple[object, ...], int] = {}
    for p in (core.params for core in cores):
        most[outline(p)] = max(most.get(outline(p), 0), min(p.lanes, p.word_elements))
    return [core for core in cores if core.params.lanes >= most[outline(core.params)]]
