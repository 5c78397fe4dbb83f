"""Ways in which a series of operations can be wrong, each with the fault that it must raise."""

import random
from collections.abc import Callable

from kvloom.model.meshkv.operations import Operation, operation_bytes
from kvloom.spec.accelerator import AcceleratorParams
from kvloom.spec.axi import bus_bytes
from kvloom.spec.meshkv_axi import header_beats
from kvloom.spec.operations import HEADER_WORDS, OPERATION, Fault, Kind, most_heads


def bad_fields(
    p: AcceleratorParams, good: Operation, frames: int, rng: random.Random
) -> dict[Fault, dict[str, int]]:
    """For each fault, fields that raise it in the ATTEND ``good``, often by the least that will."""
    h, widths = good.header, dict(OPERATION)

    def beyond(name: str, most: int, *others: int) -> dict[str, int]:
        stray_bit = getattr(h, name) | 1 << rng.randrange(most.bit_length(), widths[name])
        return {name: rng.choice((most + 1, stray_bit, *others))}

    too_many = {"kv_heads": p.kv_heads, "group": most_heads(p) // p.kv_heads + 1}
    far = rng.choice((-1, 1)) * rng.choice((16, 17, 64))
    return {
        Fault.SERIAL: {"serial": h.serial ^ 1 << rng.randrange(8)},
        Fault.KIND: rng.choice((beyond("kind", max(Kind), 0), beyond("wait", 1))),
        Fault.STREAM: beyond("stream", p.batch - 1),
        Fault.LAYER: beyond("layer", p.layers - 1),
        Fault.HEAD_SIZE: beyond("vector_beats", p.vector_flits, 0),
        Fault.HEADS: rng.choice(
            (beyond("kv_heads", p.kv_heads, 0), beyond("group", most_heads(p), 0), too_many)
        ),
        Fault.TOKENS: rng.choice(
            (beyond("tokens", p.capacity - h.first, 0), beyond("first", p.capacity - h.tokens))
        ),
        Fault.FRAME: {
            "kind": Kind.MAP,
            "value": rng.choice((frames + 1, 1 << rng.randrange(25, 32))),
        },
        Fault.SCALE: {"value": rng.choice((0, h.value | 1 << 31, h.value + (far << 23)))},
        Fault.SWAP: {"kind": Kind.COPY, "value": 0},
    }


def flips(
    p: AcceleratorParams, good: Operation, rng: random.Random
) -> dict[Fault, Callable[[], bytes]]:
    """The operation with one bit inverted, in its header or after it."""
    data, beat = operation_bytes(p, good), bus_bytes(p.payload_bits)

    def flipped(place: int) -> bytes:
        return data[:place] + bytes([data[place] ^ 1 << rng.randrange(8)]) + data[place + 1 :]

    vectors = range(header_beats(p) * beat, len(data), beat)
    return {
        Fault.CHECK: lambda: flipped(rng.randrange(4 * HEADER_WORDS)),
        Fault.DATA: lambda: flipped(rng.choice(vectors) + rng.randrange(p.payload_bits // 8)),
    }
