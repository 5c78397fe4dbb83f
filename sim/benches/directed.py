"""The twins of the accelerator and of one tile, driven by a bench's input wires alone.

In a random run, the machine's own host and memories make the inputs. Here they are stand-ins that
repeat whatever the wires say.
"""

import numpy as np

from kvloom.model.bits import copy_words
from kvloom.model.jit import kernel
from kvloom.model.meshkv.host_ports import HostPorts, Queued
from kvloom.model.meshkv.machine import Machine, new_machine
from kvloom.model.meshkv.memory import Memories
from kvloom.model.meshkv.setup import kind_in
from kvloom.model.noc.flit import KIND_SHIFT, handle_of
from kvloom.model.records import Rows, table
from kvloom.sim.benches.ports import FromHost, FromMemory
from kvloom.spec.accelerator import AcceleratorParams
from kvloom.spec.fields import width_of


def directed_machine(params: AcceleratorParams) -> Machine:
    """Each memory has one block, beyond all real ones, whose first word is what it gives next.
    Whatever is written is thrown away."""
    nodes, m = params.mesh.nodes, new_machine(params, frames=1 + params.mesh.nodes)
    frames = np.zeros((nodes, 1 + (1 << width_of(params.block_fields))), np.int32)
    frames[:, -1] = 1 + np.arange(nodes)
    m.schedule.never_sleep = True
    hosts = m.hosts._replace(commands=table(Queued(), params.mesh.width + 1))
    return m._replace(memories=m.memories._replace(frames=frames), hosts=hosts)


def follow_memories(m: Machine, driven: Rows[FromMemory], first: int = 0) -> None:
    """The rows are those of the tiles from ``first`` on."""
    beyond = m.memories.frames.shape[1] - 1 << m.setup.segment_at
    _follow_memories(m.memories, driven, first, beyond)


@kernel
def _follow_memories(memories: Memories, driven: Rows[FromMemory], first: int, beyond: int) -> None:
    block_flits = len(memories.storage) // (1 + len(memories.ports))
    for row in range(len(driven.records)):
        port, given = memories.ports[first + row], driven.records[row]
        port.read_ready, port.write_ready = given.read_ready != 0, given.write_ready != 0
        port.resend, port.may_answer = given.resend != 0, given.data_valid != 0
        port.asked, port.served, port.index, port.next_tick = 1, 0, 0, 0
        port.addresses[0], port.due[0] = beyond, 0
        copy_words(memories.storage[(1 + first + row) * block_flits], driven.words[row])


@kernel
def follow_hosts(hosts: HostPorts, driven: Rows[FromHost]) -> None:
    for x in range(len(driven.records)):
        port, queued, given = hosts.ports[x], hosts.commands[x], driven.records[x]
        port.next, port.end = x, x + given.command_valid
        port.result_ready = given.result_ready != 0
        queued.tag, queued.rows = given.command_tag, given.command_rows
        copy_words(queued.word[: driven.words.shape[1]], driven.words[x])


def with_kind(m: Machine, flit: int) -> int:
    """A flit that was read off wires has its kind only in its tag."""
    return flit | kind_in(int(m.net.pool.tags[handle_of(flit)])) << KIND_SHIFT
