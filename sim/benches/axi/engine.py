"""The bench of ``meshkv-axi``, with all that a core with weights adds to it."""

from collections.abc import Sequence

import numpy as np

from kvloom.model.engine.session import Seat
from kvloom.model.meshkv import operations
from kvloom.model.meshkv.session import Script
from kvloom.sim.benches.axi.memory import Memory
from kvloom.sim.benches.axi.meshkv import MeshkvAxiBench
from kvloom.sim.benches.axi.top import require
from kvloom.sim.benches.decoders import Dialogue, dialogue_goals, new_image
from kvloom.spec import paging
from kvloom.spec.accelerator import AcceleratorParams
from kvloom.spec.axi import PAGE_BYTES, REGISTER_BITS
from kvloom.spec.meshkv_axi import ERRORS
from kvloom.spec.operations import Fault

_DAMAGED, _STRAYS = "an instruction is damaged", "a write strays from the model"
_TWICE, _CUT_SHORT = "a run is started twice", "a reset cuts a run short"
_FAILS = {
    "a read of weights fails": "r",
    "a read of the program fails": "r",
    "a result is lost": "b",
}
_MISHAPS = (_DAMAGED, _STRAYS, _TWICE, _CUT_SHORT, *_FAILS)


def meshkv_axi_bench(params: AcceleratorParams, seed: int) -> MeshkvAxiBench:
    return (EngineAxiBench if params.has_weights else MeshkvAxiBench)(params, seed)


class EngineAxiBench(MeshkvAxiBench):
    """A random model speaks after things have gone wrong with it; then the host attends."""

    def __init__(self, params: AcceleratorParams, seed: int) -> None:
        super().__init__(params, seed)
        self.image, self.model = new_image(params), Memory(self.beat)
        self.memories = {**self.memories, "m_axi_model_": self.model}
        self.model_pages = self.image[0].nbytes // PAGE_BYTES
        self.aim_for({**self.cover_goals, **dict.fromkeys(_MISHAPS, 1), **dialogue_goals(params)})

    def _share_memory(self) -> tuple[int, int]:
        pages = self.model_pages + paging.tile_pages(self.params)
        return paging.most_frames(self.params), pages + self.rng.getrandbits(31)

    def episode(self) -> Script[None]:
        dialogue = Dialogue(self.params, self.image, self.rng)
        yield from self._set_up()
        yield from self._place_model()
        for mishap in _MISHAPS:
            if not self.cover_hits[mishap] or self.rng.random() < 0.2:
                yield from self._spoil_run(mishap, dialogue.program.instructions)
                self.cover(mishap)
        yield from dialogue.hold(self._run, self.counts, self.cover)
        for memory in self.memories.values():
            memory.images = {}
        for _ in range(3 * self.offering):
            yield from super().episode()

    def _place_model(self) -> Script[None]:
        p, size = self.params, self.model_pages * PAGE_BYTES
        for memory, share in zip(self.shares, self.image.view(np.uint8), strict=True):
            memory.images = {memory.spans[0].start - size: share.data[:size]}
            self.model.images |= memory.images
        yield from self.write("model_pages", self.model_pages)
        blocks = min(p.segments, -(-(2 * p.seats + 3) // p.block_tokens))
        maps = (
            operations.map_block(p, s, b, 1 + s * paging.stream_frames(p) + b // p.ring)
            for s, b in np.ndindex(p.batch, blocks)
        )
        self._stream(self._encode(maps))
        yield from self.settle()

    def _begin(self, seats: Sequence[Seat], instructions: int, steps: int) -> Script[None]:
        for number, seat in enumerate(seats):
            for name, value in {"number": number, **seat._asdict()}.items():
                yield from self.write(f"seat_{name}", value)
            yield from self.pulse("seat")
        run = {"last_seat": len(seats) - 1, "instructions": instructions, "steps": steps}
        for name, value in run.items():
            yield from self.write(f"run_{name}", value)
        yield from self.pulse("run")

    def _run(self, seats: Sequence[Seat], instructions: int, steps: int) -> Script[None]:
        yield from self._begin(seats, instructions, steps)
        flags = yield from self._until(lambda flags: flags & {"done", *ERRORS})
        require(flags == {"done"}, f"a run ends with {sorted(flags)}")

    def _spoil_run(self, mishap: str, instructions: int) -> Script[None]:
        code, bit = self.image[0].view(np.uint8), self.rng.randrange(8 * 256)
        flip = (mishap == _DAMAGED) << bit % 8
        code[bit // 8] ^= flip
        if mishap == _STRAYS:
            yield from self._lower_shares(self.model_pages)
        spoilt = self.shares[0] if mishap == "a read of weights fails" else self.model
        spoilt.fails = {_FAILS.get(mishap, "")}
        yield from self._begin([Seat(0, 0, 0)], instructions, 1)
        if mishap == _TWICE:
            yield from self.pulse(self.rng.choice(("run", "start")))
        if mishap == _CUT_SHORT:
            while not self.outputs["m_axi_tile0_arvalid"]:
                yield
        else:
            flags = yield from self._until(lambda flags: flags & {"done", *ERRORS})
            fault = {_DAMAGED: Fault.PROGRAM, _STRAYS: Fault.PROGRAM, _TWICE: Fault.START}
            flag = {"r": "read_error", "b": "write_error"}.get(
                _FAILS.get(mishap, ""), "bad_command"
            )
            require(
                flags.intersection(ERRORS) == {flag}, f"{mishap}, and that sets {sorted(flags)}"
            )
            found = yield from self.read("fault")
            require(found == fault.get(mishap, 0), f"{mishap}, and the core reports fault {found}")
        yield from self._recover()
        code[bit // 8] ^= flip
        spoilt.fails = set()
        if mishap == _STRAYS:
            yield from self._lower_shares(0)

    def _lower_shares(self, pages: int) -> Script[None]:
        """The model stays where it is, but so much of it now counts as cache."""
        base = self.shares[0].spans[0].start - pages * PAGE_BYTES
        yield from self.write("base_high", base >> REGISTER_BITS)
        yield from self.write("base_low", base % (1 << REGISTER_BITS))
        yield from self.write("model_pages", self.model_pages - pages)
