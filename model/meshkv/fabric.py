"""The twin of ``hw.meshkv.fabric``, stepped through its ports: a row of words for each tile."""

from typing import Any, NamedTuple

import numpy as np

from kvloom.model.bits import copy_words
from kvloom.model.jit import fragment, kernel
from kvloom.model.meshkv import home as homes
from kvloom.model.meshkv import requester as requesters
from kvloom.model.meshkv.setup import address_in, index_in, new_setup
from kvloom.model.meshkv.takv import Takv, home_of, new_takv
from kvloom.model.noc.flit import handle_of, kind_of
from kvloom.model.noc.mesh import Network, advance, allow, can_inject, inject, new_network, node_of
from kvloom.spec.fabric import KV_FETCH, FabricParams

INPUTS = (
    "request_valid", "request_address", "request_group", "response_ready", "memory_read_ready",
    "memory_data_valid", "resend", "memory_data_word",
)  # fmt: skip
OUTPUTS = (
    "request_ready", "response_valid", "response_address", "response_index", "memory_read_valid",
    "memory_read_address", "memory_data_ready", "merged", "discarded", "response_word",
)  # fmt: skip
"""The columns of a tile's two rows. The last port of each takes the rest of the row."""
ASKS, ADDRESS, GROUP, TAKES, READ_READY, DATA_VALID, RESEND, DATA = range(len(INPUTS))
(
    ASK_READY, ANSWERS, ANSWER_ADDRESS, ANSWER_INDEX, READS, READ_ADDRESS, DATA_READY, MERGED,
    DISCARDED, ANSWER,
) = range(len(OUTPUTS))  # fmt: skip


class Fabric(NamedTuple):
    """``buffers[tile]`` is a requester's RAM; its last row is the response register."""

    setup: Any
    net: Network
    takv: Takv
    homes: Any
    requesters: Any
    buffers: np.ndarray


def new_fabric(params: FabricParams, swaps: int = 0) -> Fabric:
    nodes, rows = params.mesh.nodes, params.slots * params.chunk_size + 1
    return Fabric(
        setup=new_setup(params),
        net=new_network(params.mesh_params),
        takv=new_takv(params, swaps),
        homes=homes.new_homes(nodes),
        requesters=requesters.new_requesters(nodes),
        buffers=np.zeros((nodes, rows, params.payload_bits // 64), np.int64),
    )


@fragment
def send_fetch(f: Fabric, node: int, with_payload: bool) -> None:
    pool = f.net.pool
    flit = requesters.fetch_flit(f.requesters[node], f.setup[0], pool, node)
    for word in range(1, pool.payloads.shape[1] if with_payload else 0):
        pool.payloads[handle_of(flit), word] = 0
    inject(f.net, node, flit)


@fragment
def accept_fetch(f: Fabric, node: int, flit: int) -> bool:
    """Returns whether it merged. Fetches on network 1 never wait, so only 0 is ever held back."""
    setup, pool, now, home = f.setup[0], f.net.pool, f.net.state[0].now, f.homes[node]
    if homes.places(home, setup, now) < 2:
        allow(f.net, node, 0, False)
    address = address_in(setup, pool.tags[handle_of(flit)])
    return homes.take_fetch(home, setup, now, address, pool.payloads[handle_of(flit), 0])


@fragment
def accept_data(f: Fabric, node: int, flit: int, with_payload: bool) -> bool:
    """Returns whether it was wanted."""
    setup, pool, now = f.setup[0], f.net.pool, f.net.state[0].now
    tag = pool.tags[handle_of(flit)]
    row = requesters.receive(
        f.requesters[node], setup, now, address_in(setup, tag), index_in(setup, tag)
    )
    if with_payload and row != requesters.NONE:
        copy_words(f.buffers[node, row], pool.payloads[handle_of(flit)])
    return row != requesters.NONE


@fragment
def _step_tile(f: Fabric, node: int, driven: np.ndarray, shown: np.ndarray) -> None:
    setup, net, now = f.setup[0], f.net, f.net.state[0].now
    home, r = f.homes[node], f.requesters[node]
    fetches = r.fetching != 0 and can_inject(net, node, setup.fetch_vn)
    may_send = not fetches and can_inject(net, node, 1)
    shown[ASK_READY], shown[ANSWERS] = requesters.can_request(r, setup), r.valid
    shown[ANSWER_ADDRESS], shown[ANSWER_INDEX] = r.out_address, r.out_index
    copy_words(shown[ANSWER:], f.buffers[node, -1])
    shown[READS], shown[READ_ADDRESS] = home.reading, home.read_address
    shown[DATA_READY] = may_send and not driven[RESEND]
    shown[MERGED] = shown[DISCARDED] = 0
    allow(net, node, 0, homes.places(home, setup, now) > 0)

    homes.schedule(home, setup, now, driven[READ_READY] != 0)
    if fetches:
        send_fetch(f, node, True)
    elif may_send and driven[DATA_VALID]:
        flit = homes.data_flit(home, setup, net.pool)
        copy_words(net.pool.payloads[handle_of(flit)], driven[DATA:])
        inject(net, node, flit)
        if not driven[RESEND]:
            homes.word_sent(home, setup)

    has_word = requesters.has_word(r)
    if driven[ASKS] and shown[ASK_READY]:
        far = home_of(f.takv, setup, driven[ADDRESS] >> setup.segment_at)
        requesters.request(r, setup, now, driven[ADDRESS], far, driven[GROUP], 0)
    if driven[TAKES]:
        r.valid = False
    if has_word and not r.valid:
        copy_words(f.buffers[node, -1], f.buffers[node, requesters.read_word(r, setup)])


@kernel
def step_fabric(f: Fabric, driven: np.ndarray, shown: np.ndarray) -> None:
    """Fill ``shown`` with this cycle's outputs, then take the fabric over the clock edge."""
    for node in range(len(driven)):
        _step_tile(f, node, driven[node], shown[node])
    for i in range(f.net.state[0].ejected):
        flit, node = f.net.ejected[i], node_of(f.net.ejected[i])
        if kind_of(flit) == KV_FETCH:
            shown[node, MERGED] = accept_fetch(f, node, flit)
        else:
            shown[node, DISCARDED] = not accept_data(f, node, flit, True)
    advance(f.net)
