"""The twin of ``hw.meshkv.fabric``: the mesh with a home and a requester at each tile, and no MAC.

The records of its ports are laid out as a bench's wires are, so every field is a 64-bit ``int``.
"""

from typing import NamedTuple

from kvloom.model.bits import copy_words
from kvloom.model.jit import fragment, kernel
from kvloom.model.meshkv import home, requester
from kvloom.model.meshkv.home import Home
from kvloom.model.meshkv.injection import (
    SEND_DATA,
    SEND_FETCH,
    Injection,
    sender_of,
    step_injection,
)
from kvloom.model.meshkv.requester import RESPONSE_ROW, Requester, new_buffers
from kvloom.model.meshkv.setup import Setup, block_of, new_setup
from kvloom.model.meshkv.takv import Takv, home_of, new_takv
from kvloom.model.noc.channel import place_of
from kvloom.model.noc.flit import handle_of, kind_of
from kvloom.model.noc.mesh import Network, advance, can_inject, inject, new_network
from kvloom.model.noc.router import set_eject_ready
from kvloom.model.records import Ints, Record, Rows, Table, ints, table
from kvloom.spec.fabric import KV_FETCH, FabricParams


class FabricInputs(Record):
    """One tile's. The word that follows these is ``memory_data_word``."""

    request_valid: int
    request_address: int
    request_group: int
    """How many tiles will ask for this chunk at about this time."""
    response_ready: int
    memory_read_ready: int
    memory_data_valid: int
    resend: int
    """Send the data flit that leaves now once more."""


class FabricOutputs(Record):
    """One tile's. The word that follows these is ``response_word``."""

    request_ready: int
    response_valid: int
    response_address: int
    response_index: int
    memory_read_valid: int
    memory_read_address: int
    memory_data_ready: int
    merged: int
    """A fetch has joined a job."""
    discarded: int
    """The data flit that arrives now is a duplicate."""


class Fabric(NamedTuple):
    setup: Setup
    net: Network
    takv: Takv
    homes: Table[Home]
    requesters: Table[Requester]
    buffers: Ints
    injections: Table[Injection]
    takes_fetches: Ints


def new_fabric(params: FabricParams) -> Fabric:
    nodes = params.mesh.nodes
    return Fabric(
        setup=new_setup(params),
        net=new_network(params.mesh_params),
        takv=new_takv(params, swaps=0),
        homes=table(Home(), nodes),
        requesters=table(Requester(), nodes),
        buffers=new_buffers(params, nodes),
        injections=table(Injection(chosen=SEND_FETCH), nodes),
        takes_fetches=ints(nodes, each=1),
    )


@fragment
def _step_tile(
    f: Fabric, node: int, driven: Rows[FabricInputs], shown: Rows[FabricOutputs]
) -> None:
    """A fetch is injected ahead of data."""
    setup, pool, now, router = f.setup, f.net.pool, f.net.state.now, f.net.routers[node]
    h, r, given, out = f.homes[node], f.requesters[node], driven.records[node], shown.records[node]
    injection, has_data = f.injections[node], given.memory_data_valid != 0
    may_go = (r.fetch.valid and can_inject(router, setup.fetch_vn)) << SEND_FETCH
    may_go |= (has_data and can_inject(router, 1)) << SEND_DATA
    sends_fetch = sender_of(injection, may_go) == SEND_FETCH
    may_send_data = injection.chosen == SEND_DATA and can_inject(router, 1)
    step_injection(injection, may_go, False)
    set_eject_ready(router, 0, f.takes_fetches[node] != 0)
    f.takes_fetches[node] = home.has_room(h, setup)

    out.request_ready, out.response_valid = requester.request_ready(r, setup), r.response.valid
    out.response_address, out.response_index = r.response.address, r.response.index
    copy_words(shown.words[node], f.buffers[node, RESPONSE_ROW])
    out.memory_read_valid, out.memory_read_address = h.read_valid, h.read_address
    out.memory_data_ready = may_send_data and not given.resend
    out.merged, out.discarded = h.jobs.merged, False

    if sends_fetch or (may_send_data and has_data):
        if sends_fetch:
            flit = requester.fetch_flit(r, setup, pool, node)
        else:
            flit = home.data_flit(h, setup, pool)
            copy_words(pool.payloads[handle_of(flit)], driven.words[node])
        inject(f.net, node, flit)

    home.step_home(h, setup, now, given.memory_read_ready != 0)
    if has_data and out.memory_data_ready:
        home.word_sent(h, setup)

    has_word = requester.has_word(r)
    r.fetch.valid &= not sends_fetch
    r.response.valid &= not given.response_ready
    if given.request_valid and out.request_ready:
        far = home_of(f.takv, setup, block_of(setup, given.request_address))
        requester.request(r, setup, now, given.request_address, far, given.request_group)
    if has_word and not r.response.valid:
        row = requester.load_response(r, setup)
        copy_words(f.buffers[node, RESPONSE_ROW], f.buffers[node, row])


@fragment
def _deliver(f: Fabric, flit: int, outputs: Table[FabricOutputs]) -> None:
    node, now = place_of(flit)[0], f.net.state.now
    tag, word = f.net.pool.tags[handle_of(flit)], f.net.pool.payloads[handle_of(flit)]
    if kind_of(flit) == KV_FETCH:
        home.take_fetch(f.homes[node], tag, word[0])
        return
    row = requester.receive(f.requesters[node], f.setup, now, tag)
    if row == requester.NONE:
        outputs[node].discarded = True
    else:
        copy_words(f.buffers[node, row], word)


@kernel
def step_fabric(f: Fabric, driven: Rows[FabricInputs], shown: Rows[FabricOutputs]) -> None:
    """Fill ``shown`` with this cycle's outputs, then take the fabric over the clock edge."""
    for node in range(len(f.homes)):
        _step_tile(f, node, driven, shown)
    for i in range(f.net.state.ejected):
        _deliver(f, f.net.ejected[i], shown.records)
    advance(f.net)
