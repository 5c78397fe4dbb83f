"""What a core with weights has besides the accelerator's twin, and the wires that join the two.

Each tile's matrix lanes send through the port by which, in row 0, the column's controller does; the
controller goes first. While it runs, the vector unit takes the host's place at every column.
"""

from typing import NamedTuple

from kvloom.model.bits import add_member, copy_words
from kvloom.model.engine.memory import ModelMemory, new_model_memory
from kvloom.model.jit import fragment
from kvloom.model.matrix import matrix
from kvloom.model.matrix.matrix import Matrix
from kvloom.model.matrix.matrix_math import MatrixMath, new_matrix_math
from kvloom.model.meshkv import column
from kvloom.model.meshkv.column import CommandPort
from kvloom.model.meshkv.machine import Machine
from kvloom.model.noc.flit import KIND_SHIFT, TAIL, handle_of, kind_of, unicast
from kvloom.model.records import Ints, Record, Table, ints, table_of
from kvloom.model.vector import collector
from kvloom.model.vector.unit import Vector, new_vector, step_unit
from kvloom.spec.accelerator import AcceleratorParams
from kvloom.spec.fabric import PRODUCT
from kvloom.spec.matrix import matrix_shape


class Control(Record):
    """No part of the hardware."""

    is_served: bool = True
    """``memory`` drives the inputs. If not, a bench has set them."""


class Engine(NamedTuple):
    """``taken_at`` is the last cycle in which each tile took a product."""

    control: Control
    matrices: Table[Matrix]
    math: MatrixMath
    taken_at: Ints
    vector: Vector
    memory: ModelMemory


def new_engine(params: AcceleratorParams, image: Ints, *, payloads: bool = True) -> Engine:
    nodes = params.mesh.nodes
    return Engine(
        control=Control(),
        matrices=table_of(Matrix, [Matrix(tile=node) for node in range(nodes)]),
        math=new_matrix_math(matrix_shape(params), nodes * payloads),
        taken_at=ints(nodes, each=-1),
        vector=new_vector(params, payloads=payloads),
        memory=new_model_memory(params, image),
    )


@fragment
def wake(m: Machine, e: Engine) -> None:
    """The tiles and columns for which the engine has something in this cycle."""
    u, schedule = e.vector.unit, m.schedule
    schedule.columns_awake |= u.sender.pending
    for node in range(len(e.matrices)):
        if e.matrices[node].product_valid:
            add_member(schedule.tiles_awake, node)
    if not (m.tiles[0].takes_flits and collector.has_room(u.collector)):
        add_member(schedule.tiles_awake, 0)
    e.vector.mesh.commands_taken, e.vector.mesh.result.valid = 0, False


@fragment
def product_flit(m: Machine, e: Engine, node: int, now: int) -> int:
    e.taken_at[node] = now
    flit = unicast(m.net.pool, 0, PRODUCT << KIND_SHIFT | TAIL, e.matrices[node].product_tag)
    copy_words(m.net.pool.payloads[handle_of(flit)], e.matrices[node].product_word)
    return flit


@fragment
def drive_column(m: Machine, e: Engine, x: int, now: int) -> tuple[CommandPort, bool]:
    """The vector unit's ``command`` and ``result.ready`` for a column, and what it sees in turn."""
    this, u, seen = m.columns[x], e.vector.unit, e.vector.mesh
    command = CommandPort(u.sender.pending >> x & 1 != 0, u.sender.tag, u.sender.rows[x])
    if column.command_ready(this, command):
        copy_words(m.column_rams.offers[x], u.sender.word)
        seen.commands_taken |= 1 << x
    if x != u.collector.column:
        return command, False
    seen.result.valid, seen.result.slot, seen.result.last = column.result(this, now)
    if seen.result.valid and m.setup.payloads:
        column.result_word(this, m.column_rams, seen.result.word[:])
    return command, collector.takes_result(u.collector)


@fragment
def step_engine(m: Machine, e: Engine, now: int, columns_moved: bool) -> None:
    """The clock edge, after that of the columns."""
    for node in range(len(e.matrices)):
        port, word = e.memory.ports[node], e.memory.words[node]
        is_taken = e.taken_at[node] == now
        matrix.step_matrix(
            e.matrices[node], e.math, now, port.read_ready, port.valid, word, is_taken
        )
    step_unit(e.vector, m.setup, m.takv, now)
    if columns_moved:
        e.vector.mesh.busy = False
        for x in range(len(m.columns)):
            e.vector.mesh.busy |= column.is_busy(m.columns[x])


@fragment
def deliver(m: Machine, e: Engine, node: int, flit: int, now: int) -> None:
    tag, word = m.net.pool.tags[handle_of(flit)], m.net.pool.payloads[handle_of(flit)]
    if kind_of(flit) == PRODUCT:
        collector.take_product(e.vector.unit.collector, tag, word)
    else:
        matrix.take_flit(e.matrices[node], e.math, now, tag, word)
