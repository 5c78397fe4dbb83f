"""The bench of ``takv``: random lookups, many of them of blocks that have been swapped."""

import random
from collections.abc import Mapping

from kvloom.model.meshkv.setup import new_setup
from kvloom.model.meshkv.takv import commit, home_of, new_takv
from kvloom.sim.bench import Bench, BenchError
from kvloom.sim.frame import Frame, Wire
from kvloom.spec.fabric import TakvParams
from kvloom.spec.fields import bits_for, pack, width_of

SWAP_CHANCE = 0.02


def swap_wires(params: TakvParams, port: str) -> list[Wire]:
    fields, tile = params.block_fields, bits_for(params.mesh.nodes)
    wires = [Wire(f"{port}_valid")]
    for side in "ab":
        wires.append(Wire(f"{port}_block_{side}", width_of(fields), fields=fields))
        wires.append(Wire(f"{port}_tile_{side}", tile))
    return wires


class TakvBench(Bench):
    """Besides lock-step: a block stays where it was first seen, until a swap says otherwise."""

    drives_reset, reset_count = True, 8

    def __init__(self, params: TakvParams, seed: int) -> None:
        self.params, self.rng, self.setup = params, random.Random(seed), new_setup(params)
        block = Wire("block", width_of(params.block_fields), fields=params.block_fields)
        self.commit_wires = swap_wires(params, "commit")
        self.inputs = Frame([block, *self.commit_wires])
        self.outputs = Frame([Wire("home", bits_for(params.mesh.nodes))])
        self.moved_lookups = 0
        self.reset_states = ("the table holds a swap",) * bool(params.swaps)
        self.aim_for(
            {
                "a block is found by the formula": 16,
                "a swapped block is looked up": 4 * bool(params.swaps),
                "a block is swapped again": params.swaps > 1,
                "a full table ignores a swap": True,
            }
        )

    def reset(self) -> None:
        self.takv = new_takv(self.params, self.params.swaps)
        self.known: dict[int, int] = {}
        self.moved: list[int] = []

    def _block(self) -> int:
        p, rng = self.params, self.rng
        if self.moved and rng.random() < 0.3:
            return rng.choice(self.moved)
        limits = {"segment": p.segments, "layer": p.layers, "owner": p.batch + 1}
        return pack(p.block_fields, **{name: rng.randrange(n) for name, n in limits.items()})

    def predict(self) -> None:
        self.outputs["home"] = home_of(self.takv, self.setup, self.inputs["block"])
        valid, *swap = (self.inputs[wire.name] for wire in self.commit_wires)
        if valid:
            commit(self.takv, *swap)

    def step(self) -> None:
        self.inputs["block"] = block = self._block()
        a, b = self._block(), self._block()
        tile_a, tile_b = (int(home_of(self.takv, self.setup, block)) for block in (a, b))
        swap = self.rng.random() < SWAP_CHANCE, a, tile_a, b, tile_b
        for wire, value in zip(self.commit_wires, swap, strict=True):
            self.inputs[wire.name] = value
        self.predict()

        home, has_moved = self.outputs["home"], block in self.moved
        if self.known.setdefault(block, home) != home or home >= self.params.mesh.nodes:
            raise BenchError(f"block {block:#x} is said to be at tile {home}, and is not")
        self.moved_lookups += has_moved
        self.cover(
            "a swapped block is looked up" if has_moved else "a block is found by the formula"
        )
        self.progress += 1
        if swap[0] and len(self.moved) == 2 * self.params.swaps:
            self.cover("a full table ignores a swap")
        elif swap[0]:
            self.cover("a block is swapped again", a in self.moved or b in self.moved)
            self.moved += a, b
            self.known[a], self.known[b] = tile_b, tile_a

    def current_states(self) -> tuple[str, ...]:
        return self.reset_states if self.moved else ()

    def drain(self) -> None:
        pass

    @property
    def idle(self) -> bool:
        return True

    def finish(self) -> Mapping[str, int]:
        return {"lookups": self.progress, "lookups_of_swapped_blocks": self.moved_lookups}
