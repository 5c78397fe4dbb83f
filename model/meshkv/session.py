"""A host and the accelerator's twin, together.

The operations are generators that yield whenever the machine must run until it settles.
``Session.run`` does that at full speed; a lock-step bench does it one cycle at a time.
"""

from collections.abc import Generator, Sequence
from typing import TypeVar

import numpy as np

from kvloom.model.attention.storage import Stored, store
from kvloom.model.meshkv.accelerator import run_until
from kvloom.model.meshkv.cache import block_bytes
from kvloom.model.meshkv.host import Host, Phase, Swap
from kvloom.model.meshkv.host_ports import with_commands
from kvloom.model.meshkv.machine import new_machine
from kvloom.model.meshkv.memory import ABSENT, last_word_at
from kvloom.model.meshkv.swapper import all_loads
from kvloom.model.meshkv.swaps import best_swap
from kvloom.model.records import Ints
from kvloom.spec.accelerator import AcceleratorParams
from kvloom.spec.errors import InputError

T = TypeVar("T")
Script = Generator[None, None, T]

MAX_PAYLOAD_BYTES = 8 << 30
SLICE_CYCLES = 200_000
"""Cycles between returns to Python, which notices Ctrl-C and a machine that has stopped."""


class Session:
    """With ``payloads`` the twin computes real values; without, it only keeps time.

    Tensors are 16-bit patterns in the parameters' number format. Outputs are float32.
    """

    def __init__(self, params: AcceleratorParams, *, payloads: bool = False) -> None:
        self.params, self.host, self.payloads = params, Host(params), payloads
        blocks = [
            self.host.block(owner, layer, segment)
            for layer in range(params.layers if payloads else 0)
            for segment in range(params.segments)
            for owner in {
                self.host.owner(s, segment * params.block_tokens) for s in range(params.batch)
            }
        ]
        if (size := len(blocks) * params.block_flits * params.word_bits // 8) > MAX_PAYLOAD_BYTES:
            raise InputError(
                f"this KV cache takes {size / 2**30:.1f} GiB, and a run with real values holds at "
                f"most {MAX_PAYLOAD_BYTES >> 30}; use fewer layers, streams or tokens"
            )
        self.machine = new_machine(params, len(blocks) + 3 if payloads else 0)
        for frame, block in enumerate(blocks, start=ABSENT + 1):
            self.machine.memories.frames[self.host.home(block), block] = frame
        storage = self.machine.memories.storage
        self.frames = storage.reshape(-1, params.block_flits, storage.shape[1])
        self.spare_frames = [len(blocks) + 1, len(blocks) + 2]
        self.swaps: list[Swap] = []

    @property
    def now(self) -> int:
        return int(self.machine.net.state.now)

    @property
    def activity(self) -> int:
        """About when a flit last moved, or a memory last gave a word."""
        return max(int(self.machine.net.state.moved_at), last_word_at(self.machine.memories))

    def run_until(self, end: int) -> bool:
        """Take at least one cycle. Stop at cycle ``end``, or return True once it settles."""
        return run_until(self.machine, end)

    def loads(self) -> Ints:
        """How full each tile's links have been since the last proposal of a swap."""
        return all_loads(self.machine.swapper)

    def warm_up(self) -> None:
        """Load or compile the twin now, so that a timed run does not pay for it."""
        run_until(new_machine(self.params), 1)

    def preload(self, layer: int, k: np.ndarray, v: np.ndarray, first_block: int = 0) -> None:
        """Put a prefill's ``[batch, kv_heads, tokens, dim]`` straight into the homes' memories."""
        p, memories = self.params, self.machine.memories
        both = np.stack([k, v], axis=2)
        for stream, start in np.ndindex(p.batch, -(-k.shape[2] // p.block_tokens)):
            first, segment = start * p.block_tokens, first_block + start
            owner = self.host.owner(stream, segment * p.block_tokens)
            if stream and owner == p.prefix_owner:
                continue
            block = self.host.block(owner, layer, segment)
            frame = self.frames[memories.frames[self.host.home(block), block]]
            stored = store(p, p.operand_format, both[stream, :, :, first : first + p.block_tokens])
            given = Stored(*(np.invert(np.zeros_like(each)) for each in stored))
            words = block_bytes(p, stored)
            np.copyto(
                frame.view(np.uint8).reshape(words.shape), words, where=block_bytes(p, given) > 0
            )

    def append(
        self, layer: int, token: int, k: np.ndarray | None = None, v: np.ndarray | None = None
    ) -> Script[None]:
        """Send each stream's token number ``token``, ``[batch, kv_heads, dim]``, to its home."""
        yield from self.carry_out(self.host.append(layer, token, k, v))

    def attend(
        self, layer: int, length: int, window: int | None = None, q: np.ndarray | None = None
    ) -> Script[np.ndarray]:
        """Attention for ``q``, ``[batch, heads, dim]``. All zeros without payloads."""
        p = self.params
        phases, returns = self.host.attention(layer, length, window, q)
        for phase in phases:
            yield from self.carry_out(phase)
        output = np.zeros((p.batch, p.heads, p.head_dim), np.float32)
        for head, (root, slot, _) in returns.items() if self.payloads else ():
            output[head] = self.result(root, slot)
        return output

    def result(self, root: int, slot: int) -> np.ndarray:
        """The last that the slot gave."""
        words = self.machine.hosts.results[root, slot]
        return words.view(np.float32).ravel()[: self.params.head_dim]

    def swap(self, length: int, windows: Sequence[int | None]) -> Script[bool]:
        """Propose the best swap for the next step and, if the hardware agrees, make it."""
        if len(self.swaps) >= self.params.swaps:
            return False
        swap = best_swap(self.host, length, windows)
        return swap is not None and (yield from self.try_swap(swap))

    def try_swap(self, swap: Swap, tokens: range | None = None) -> Script[bool]:
        port, frames = self.machine.swap, self.machine.memories.frames
        new = port.proposal
        new.block_a, new.tile_a, new.block_b, new.tile_b = swap
        port.propose = True
        yield from self.carry_out(Phase([]))
        if not self.machine.swapper.accepted:
            return False
        old = [swap.tile_a, swap.tile_b], [swap.block_a, swap.block_b]
        if self.payloads:
            frames[old[0][::-1], old[1]] = self.spare_frames
            self.frames[self.spare_frames] = 0
        yield from self.carry_out(self.host.copy(swap, tokens))
        port.commit = True
        yield from self.carry_out(Phase([]))
        if self.payloads:
            self.spare_frames, frames[old] = frames[old].tolist(), ABSENT
        self.host.commit(swap)
        self.swaps.append(swap)
        return True

    def carry_out(self, phase: Phase) -> Script[None]:
        m = self.machine
        m.schedule.results_due += phase.results
        m.schedule.columns_awake = (1 << len(m.columns)) - 1
        self.machine = m._replace(hosts=with_commands(m.hosts, phase.commands))
        yield

    def run(self, script: Script[T]) -> T:
        """Carry out an operation, such as ``session.run(session.attend(0, 100, q=q))``."""
        while True:
            try:
                next(script)
            except StopIteration as end:
                return end.value
            while not self.run_until(self.now + SLICE_CYCLES):
                if self.now - self.activity > SLICE_CYCLES // 2:
                    raise RuntimeError(f"the twin has stood still since cycle {self.activity}")
