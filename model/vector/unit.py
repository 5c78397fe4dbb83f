"""The twin of ``hw.vector.unit``: its sequencer, and the wires between its blocks.

An instruction is carried out for each seat in turn. A seat takes ``SETUP_CYCLES``, a cycle to
begin, and then as long as the ALU and the sender need.

Within a cycle, read the outputs, fill both records of inputs, and call ``step_unit``; then
``collector.take_product`` if one arrives.
"""

from typing import NamedTuple

import numpy as np

from kvloom.model.bits import words_for
from kvloom.model.jit import fragment, kernel
from kvloom.model.meshkv.setup import Setup
from kvloom.model.meshkv.takv import Takv
from kvloom.model.records import Ints, Record, ints
from kvloom.model.vector import alu, collector, loader, packer, seats, sender
from kvloom.model.vector.alu import RING, Alu
from kvloom.model.vector.collector import Collector, Offer
from kvloom.model.vector.instruction import ATTEND, KEEP, MULTIPLY, PICK, WRITE, Instruction
from kvloom.model.vector.loader import Loader
from kvloom.model.vector.numbers import MOST_PIECES
from kvloom.model.vector.packer import Packer
from kvloom.model.vector.seats import Seats
from kvloom.model.vector.sender import Sender
from kvloom.spec.accelerator import AcceleratorParams
from kvloom.spec.vector import (
    INSTRUCTION,
    INSTRUCTION_BITS,
    SETUP_CYCLES,
    Source,
    VectorShape,
    vector_shape,
)

STOPPED, NEXT, SETUP, BEGIN, WORK = range(5)
_SCRATCH, _HALVES = int(Source.SCRATCH), int(Source.HALVES)


class HostInputs(Record):
    """The ports ``seat``, ``run`` and ``memory``, in the order of a bench's wires."""

    seat_valid: int = 0
    seat_number: int = 0
    seat_stream: int = 0
    seat_position: int = 0
    seat_token: int = 0
    run_valid: int = 0
    run_last_seat: int = 0
    run_instructions: int = 0
    run_steps: int = 0
    read_ready: int = 1
    write_ready: int = 1
    data_valid: int = 0
    data_last: int = 0
    data_word: Ints = ints(MOST_PIECES)


class MeshInputs(Record):
    commands_taken: int = 0
    """The set of columns whose ``command.ready`` is high."""
    result: Offer = Offer()
    busy: bool = False


class Unit(Record):
    state: int = STOPPED
    timer: int = 0
    computing: bool = False
    expected: int = 0
    """The products and heads that have been asked for since reset, and then those stored."""
    collected: int = 0
    quiet: bool = False
    """In the cycle before, those two were equal, and the tiles had no work."""
    retired: int = 0
    """For reports: instructions."""
    loader: Loader
    seats: Seats = Seats()
    alu: Alu = Alu()
    packer: Packer = Packer()
    sender: Sender = Sender()
    collector: Collector = Collector()


class Vector(NamedTuple):
    """``op`` and ``fields`` are two views of the instruction in hand, and ``host`` and ``wires`` of
    those inputs. ``scratch`` is ``[seat, place]``, and empty in a run that only keeps time."""

    shape: VectorShape
    unit: Unit
    op: Instruction
    fields: Ints
    scratch: Ints
    host: HostInputs
    wires: Ints
    mesh: MeshInputs


def new_vector(params: AcceleratorParams, *, payloads: bool = True) -> Vector:
    shape, pieces, fields = (
        vector_shape(params),
        words_for(params.payload_bits),
        ints(len(INSTRUCTION)),
    )
    wires = np.frombuffer(np.asarray(HostInputs()).tobytes(), np.int64).copy()
    return Vector(
        shape=shape,
        unit=Unit(loader=Loader(pieces=pieces)),
        op=fields.view(Instruction.dtype)[0],
        fields=fields,
        scratch=ints(shape.seats * payloads, shape.scratch_words, pieces),
        host=wires.view(HostInputs.dtype)[0],
        wires=wires,
        mesh=MeshInputs(),
    )


@fragment
def is_running(u: Unit) -> bool:
    return u.state != STOPPED


@fragment
def _take_result(v: Vector, now: int) -> None:
    u, op, at = v.unit, v.op, v.unit.alu.finished % RING
    word, place, is_last = u.alu.results[at], u.alu.places[at], alu.is_last_result(u.alu)
    if op.action == KEEP:
        alu.write(u.alu, u.seats.number, place, word)
    else:
        packer.take_result(u.packer, v.shape, op.action, now, word, is_last)
    if op.action == WRITE:
        packer.compare_logits(u.packer, v.shape.lanes, u.seats.number, place, word)
    u.alu.finished, u.computing = u.alu.finished + 1, not is_last


@fragment
def _compute(v: Vector, setup: Setup, now: int) -> None:
    """The ALU, and the collector, which has the scratch memory whenever no result is kept."""
    u, placed = v.unit, v.unit.collector.placed
    if u.alu.active:
        alu.issue(u.alu, v.shape, v.op, v.scratch, u.seats.number, u.loader.operands, now)
    alu.finish_write(u.alu, v.scratch)
    if alu.has_result(u.alu, now):
        _take_result(v, now)
    stored = placed.full and not u.alu.writes
    if stored:
        alu.write(u.alu, placed.seat, placed.place, placed.word[:])
        u.collected += placed.ends
    collector.step_collector(u.collector, v.shape, setup.width, v.mesh.result, stored)


@fragment
def _send(v: Vector, setup: Setup, now: int) -> None:
    u, s, word_leaves = v.unit, v.unit.sender, False
    was_pending, s.pending = s.pending, s.pending & ~v.mesh.commands_taken
    if s.state == sender.WRITING:
        if v.host.write_ready and sender.write_valid(s, v.op, u.packer, now):
            word_leaves = sender.word_written(s, v.op)
    elif s.state != sender.IDLE and not was_pending:
        word_leaves = sender.send(s, v.shape, setup, v.op, u.seats, u.packer, now)
    u.packer.sent += word_leaves
    u.alu.unsent -= word_leaves


@fragment
def _begin(v: Vector, setup: Setup, takv: Takv, now: int) -> None:
    u, op = v.unit, v.op
    sender.begin(u.sender, v.shape, setup, takv, op, u.seats, now)
    if op.action == MULTIPLY or op.action == ATTEND:
        u.expected += op.words if op.action == MULTIPLY else op.rows
        u.collector.start = op.d
    if op.action != MULTIPLY and op.action != PICK:
        u.computing, u.alu.active, u.alu.row, u.alu.word = True, True, 0, 0
        if op.source != _SCRATCH:
            share, address = seats.memory_place(u.seats, op, v.shape.table_bits)
            loader.begin(u.loader.operands, share, address, op.words >> (op.source == _HALVES))


@fragment
def _listen(u: Unit, host: HostInputs) -> None:
    at = u.seats
    if host.seat_valid:
        at.streams[host.seat_number], at.tokens[host.seat_number] = (
            host.seat_stream,
            host.seat_token,
        )
        at.positions[host.seat_number] = host.seat_position
    if host.run_valid:
        u.state, at.last, at.picks, u.loader.steps = NEXT, host.run_last_seat, 0, host.run_steps
        u.loader.program_words = host.run_instructions * INSTRUCTION_BITS // 64 // u.loader.pieces


@fragment
def _finish_seat(u: Unit, op: Instruction) -> None:
    at = u.seats
    if op.action == PICK:
        at.tokens[at.number] = u.packer.best_tokens[at.number]
        at.positions[at.number] += 1
        at.picks += 1
    u.retired += at.number == at.last
    u.state, at.number = (NEXT, 0) if at.number == at.last else (SETUP, at.number + 1)


@kernel
def step_unit(v: Vector, setup: Setup, takv: Takv, now: int) -> None:
    """The clock edge."""
    u, op, host = v.unit, v.op, v.host
    is_done = u.state == WORK and not u.computing and u.sender.state == sender.IDLE
    may_start = u.loader.has_instruction and (u.quiet or not op.waits)
    may_stop = u.quiet and loader.is_exhausted(u.loader)
    u.quiet = u.expected == u.collected and not v.mesh.busy and not u.sender.pending

    loader.step_loader(
        u.loader, v.fields, host.read_ready != 0, is_done and u.seats.number == u.seats.last
    )
    _compute(v, setup, now)
    _send(v, setup, now)
    if host.data_valid:
        loader.take_word(u.loader, host.data_word[:], host.data_last != 0)

    if u.state == STOPPED:
        _listen(u, host)
    elif u.state == NEXT:
        u.state = SETUP if may_start else STOPPED if may_stop else NEXT
    elif u.state == SETUP:
        u.timer = (u.timer + 1) % SETUP_CYCLES
        u.state = SETUP if u.timer else BEGIN
    elif u.state == BEGIN:
        _begin(v, setup, takv, now)
        u.state = WORK
    elif is_done:
        _finish_seat(u, op)
