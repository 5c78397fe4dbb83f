"""The twins of the accelerator and of one tile, driven by a bench's input wires alone.

In a random run, the machine's own host and memories make the inputs. Here they are stand-ins that
repeat whatever the wires say.
"""

import numpy as np

from kvloom.model.bits import copy_words
from kvloom.model.meshkv.host_ports import Queued
from kvloom.model.meshkv.machine import Machine, new_machine
from kvloom.model.meshkv.setup import kind_in
from kvloom.model.noc.flit import KIND_SHIFT, handle_of
from kvloom.model.records import Ints, Rows, table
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


def follow_memory(
    m: Machine, params: AcceleratorParams, node: int, given: FromMemory, word: Ints
) -> None:
    port = m.memories.ports[node]
    port.read_ready, port.write_ready = bool(given.read_ready), bool(given.write_ready)
    port.resend, port.may_answer = bool(given.resend), bool(given.data_valid)
    port.asked, port.served, port.index, port.next_tick = 1, 0, 0, 0
    port.addresses[0], port.due[0] = 1 << width_of(params.address_fields), 0
    copy_words(m.memories.storage[(1 + node) * params.block_flits], word)


def follow_hosts(m: Machine, driven: Rows[FromHost]) -> None:
    for x, given in enumerate(driven.records):
        port, queued = m.hosts.ports[x], m.hosts.commands[x]
        port.next, port.end, port.result_ready = (
            x,
            x + given.command_valid,
            bool(given.result_ready),
        )
        queued.tag, queued.rows = given.command_tag, given.command_rows
        queued.word[: driven.words.shape[1]] = driven.words[x]


def with_kind(m: Machine, flit: int) -> int:
    """A flit that was read off wires has its kind only in its tag."""
    return flit | kind_in(int(m.net.pool.tags[handle_of(flit)])) << KIND_SHIFT
