"""Small random models for the benches of a core with weights, checked against float64."""

import random
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from kvloom.model.engine.compiler import Program
from kvloom.model.engine.decoder import Checkpoint, Decoder, Rows
from kvloom.model.engine.exact import exact_logits
from kvloom.model.engine.packer import pack
from kvloom.model.engine.session import Seat, picked_tokens, read_row
from kvloom.model.meshkv.session import Script
from kvloom.model.records import Ints, ints
from kvloom.sim.bench import BenchError
from kvloom.spec.accelerator import AcceleratorParams

_BOUNDS = {"fp16": 0.01, "bf16": 0.08, "q8_0": 0.08, "fp8": 0.6}
"""By the cache's format: the largest error allowed, as a share of the largest logit."""
IMAGE_BYTES = 1 << 21
"""A share of this size holds any of these models."""


class RandomCheckpoint(Checkpoint):
    def __init__(self, decoder: Decoder, rng: np.random.Generator) -> None:
        self.decoder, self.tensors = decoder, dict[str, NDArray[np.float32]]()
        for name, shape in decoder.tensors():
            values = rng.normal(size=shape) / np.sqrt(shape[1] if len(shape) > 1 else 16)
            self.tensors[name] = (values + name.endswith("norm")).astype(np.float32)

    def read(self, name: str, rows: Rows) -> NDArray[np.float32]:
        return self.tensors[name][rows]


def random_decoder(p: AcceleratorParams, pick: random.Random) -> Decoder:
    """Any size up to the core's, but small enough that a token takes a few thousand cycles."""
    unit, kv_heads = p.flit_operands, pick.randint(1, min(p.model_kv_heads, 2))
    head_dim = unit * pick.randint(1, max(1, min(p.head_dim, 32) // unit))
    layers, matrices = (
        min(p.model_layers, pick.choice((1, 1, 2))),
        ["q", "k", "v", "o", "gate", "up", "down"],
    )
    return Decoder(
        name="a random model",
        layers=layers,
        hidden=pick.randint(min(p.hidden, 8), min(p.hidden, 48)),
        heads=kv_heads * pick.randint(1, min(p.heads // kv_heads, p.contexts + 1)),
        kv_heads=kv_heads,
        head_dim=head_dim,
        mlp=pick.randint(1, min(p.mlp, 80)),
        vocabulary=pick.randint(2, 150),
        windows=tuple(pick.choice((None, pick.randint(1, 6))) for _ in range(layers)),
        biased=frozenset(pick.sample(matrices, pick.choice((0, 3, len(matrices))))),
        head_norms=pick.random() < 0.4,
        epsilon=pick.choice((1e-6, 0.01)),
        frequencies=tuple(100.0 ** (-2 * n / head_dim) for n in range(head_dim // 2)),
        rope_gain=pick.choice((1, 1.1)),
    )


def new_image(p: AcceleratorParams) -> Ints:
    """Room for a random model on this core, whose tables grow with its context."""
    tables = p.capacity * (2 * p.head_dim * 4 + (p.seats + 2) * 2 * p.payload_bits)
    return ints(p.mesh.nodes, (IMAGE_BYTES + tables) // 8)


def pack_into(image: Ints, checkpoint: Checkpoint, p: AcceleratorParams) -> Program:
    shares = image.view(np.uint8)

    def store(share: int, place: int, data: bytes) -> None:
        shares[share, place : place + len(data)] = np.frombuffer(data, np.uint8)

    image[:] = 0
    program = pack(checkpoint, p, store)
    store(0, 0, program.code)
    return program


class Start(Protocol):
    def __call__(self, seats: Sequence[Seat], instructions: int, steps: int, /) -> Script[None]: ...


class Dialogue:
    """A new model: prompts for some streams, and then tokens for all of them at once."""

    def __init__(self, p: AcceleratorParams, image: Ints, pick: random.Random) -> None:
        self.params, self.image, self.pick = p, image, pick
        rng = np.random.default_rng(pick.getrandbits(32))
        self.checkpoint = RandomCheckpoint(random_decoder(p, pick), rng)
        self.program = pack_into(image, self.checkpoint, p)

    def hold(
        self, start: Start, counts: Counter[str], cover: Callable[[str, object], None]
    ) -> Script[None]:
        p, pick, program = self.params, self.pick, self.program
        counts["dialogues"] += 1
        is_whole = not counts["tokens_checked"]  # The first reaches every cover point.
        steps, most = min(p.capacity, 2 if is_whole else pick.randint(1, 2)), min(p.batch, p.seats)
        streams = pick.sample(range(p.batch), min(most, 2) if is_whole else pick.randint(1, most))
        lengths = [p.seats + 1 if is_whole else pick.randint(1, 2 * p.seats + 1), *[1] * most]
        texts = {
            stream: pick.choices(
                range(program.decoder.vocabulary), k=min(n, p.capacity - steps + 1)
            )
            for stream, n in zip(streams, lengths, strict=False)
        }
        waiting = [Seat(s, *each) for s, text in texts.items() for each in enumerate(text[:-1])]
        for at in range(0, len(waiting), p.seats):
            yield from start(waiting[at : at + p.seats], program.prompt_instructions, 1)
        last = [Seat(stream, len(text) - 1, text[-1]) for stream, text in texts.items()]
        yield from start(last, program.instructions, steps)

        picked = picked_tokens(program, self.image, steps * len(texts)).reshape(steps, -1)
        for seat, text in enumerate(texts.values()):
            self._check(seat, [*text, *picked[:, seat].tolist()])
        counts["tokens_checked"] += len(texts)
        cover("a prompt fills every seat", len(waiting) >= p.seats)
        cover("a token is fed back", steps > 1)
        cover("streams share the weights", len(texts) > 1)

    def _check(self, seat: int, text: list[int]) -> None:
        p, program = self.params, self.program
        got = read_row(self.image, program.logits, seat, program.decoder.vocabulary)
        exact = exact_logits(self.checkpoint, p.weights, text[:-1])[-1]
        error = abs(got - exact).max() / max(1, abs(exact).max())
        if not error <= max(_BOUNDS[p.kv_format], _BOUNDS[p.number_format]):
            raise BenchError(f"the logits are {error:.3g} of their largest away from float64")
        if text[-1] != got.argmax():
            raise BenchError(f"token {text[-1]} was picked, and {got.argmax()} has the top logit")


def dialogue_goals(p: AcceleratorParams) -> dict[str, bool]:
    return {
        "a prompt fills every seat": p.capacity > p.seats + 1,
        "a token is fed back": p.capacity > 1,
        "streams share the weights": min(p.batch, p.seats) > 1,
    }
