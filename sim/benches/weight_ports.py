"""The ports through which a core reads its model, as rows of a bench's frames."""

from collections.abc import Mapping

from kvloom.model.bits import copy_words
from kvloom.model.engine.engine import Engine
from kvloom.model.jit import fragment, kernel
from kvloom.model.records import Record, Rows
from kvloom.model.vector import sender
from kvloom.model.vector.unit import Vector, is_running
from kvloom.sim.frame import Wire
from kvloom.spec.accelerator import AcceleratorParams
from kvloom.spec.matrix import BURST_WORDS, PLACE_WORD
from kvloom.spec.vector import ADDRESS_BITS
from kvloom.spec.vector_ports import read_fields, run_fields, seat_fields


class FromWeights(Record):
    """Followed by the word of ``weights_data``."""

    read_ready: int
    data_valid: int


class ToWeights(Record):
    read_valid: int
    read_burst: int
    read_words: int


class ToModel(Record):
    """Followed by the word of ``memory_write``."""

    running: int
    fault: int
    read_valid: int
    read_share: int
    read_address: int
    read_words: int
    write_valid: int
    write_address: int


def weight_wires(
    params: AcceleratorParams, prefixes: Mapping[str, str]
) -> tuple[list[Wire], list[Wire]]:
    """Rows of ``FromWeights`` and of ``ToWeights``. ``prefixes`` maps the start of each tile's port
    names to the tile in words."""
    inputs, outputs = [], []
    for tile, where in prefixes.items():
        port, valid = f"{tile}weights", f"{tile}weights_read_valid"
        inputs += [Wire(f"{port}_read_ready"), Wire(f"{port}_data_valid")]
        inputs.append(Wire(f"{port}_data_word", params.memory_bits))
        outputs += [
            Wire(valid, where=where),
            Wire(f"{port}_read_burst", dict(PLACE_WORD)["burst"], valid, where=where),
            Wire(f"{port}_read_words", BURST_WORDS.bit_length(), valid, where=where),
        ]
    return inputs, outputs


def model_wires(params: AcceleratorParams, prefix: str = "") -> tuple[list[Wire], list[Wire]]:
    """The fields of ``HostInputs``, and a row of ``ToModel``."""
    memory, word, where = f"{prefix}memory", params.payload_bits, "the vector unit"
    read, write = f"{memory}_read_valid", f"{memory}_write_valid"
    inputs = [
        Wire(f"{prefix}{port}_{name}", width)
        for port, fields in (("seat", seat_fields(params)), ("run", run_fields(params)))
        for name, width in (("valid", 1), *fields)
    ]
    inputs += (
        Wire(f"{memory}_{n}") for n in ("read_ready", "write_ready", "data_valid", "data_last")
    )
    outputs = [
        *(Wire(name, where=where) for name in (f"{prefix}running", f"{prefix}fault", read)),
        *(Wire(f"{memory}_read_{n}", bits, read, where=where) for n, bits in read_fields(params)),
        Wire(write, where=where),
        Wire(f"{memory}_write_address", ADDRESS_BITS, write, where=where),
        Wire(f"{memory}_write_word", word, write, where=where),
    ]
    return [*inputs, Wire(f"{memory}_data_word", word)], outputs


@kernel
def show_model_ports(v: Vector, now: int, shown: Rows[ToModel]) -> None:
    u, out = v.unit, shown.records[0]
    out.running, out.fault, out.read_valid = is_running(u), u.loader.fault, u.loader.read_valid
    out.read_share, out.read_address = u.loader.read_share, u.loader.read_address
    out.read_words, out.write_address = u.loader.read_words, u.sender.address
    out.write_valid = sender.write_valid(u.sender, v.op, u.packer, now)
    if out.write_valid:
        sender.write_word(v.op, u.seats, u.packer, shown.words[0])


@fragment
def show_weight_ports(e: Engine, driven: Rows[FromWeights], shown: Rows[ToWeights]) -> None:
    for node in range(len(e.matrices)):
        given, out, asks = driven.records[node], shown.records[node], e.matrices[node].streamer
        given.read_ready, given.data_valid = (
            e.memory.ports[node].read_ready,
            e.memory.ports[node].valid,
        )
        copy_words(driven.words[node], e.memory.words[node])
        out.read_valid, out.read_burst, out.read_words = (
            asks.read_valid,
            asks.read_burst,
            asks.read_words,
        )
