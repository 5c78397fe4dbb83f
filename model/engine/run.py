"""Running the twin of a core with weights, against the memory that holds its model."""

from kvloom.model.bits import copy_words
from kvloom.model.engine import memory
from kvloom.model.engine.engine import Engine
from kvloom.model.jit import fragment, kernel
from kvloom.model.meshkv.accelerator import cycle, is_settled
from kvloom.model.meshkv.machine import Machine
from kvloom.model.vector import sender
from kvloom.model.vector.unit import is_running
from kvloom.spec.matrix import BURST_WORDS


@fragment
def serve(e: Engine, now: int) -> None:
    """Give this cycle's words, and take its reads and its write."""
    store, nodes, v, u = e.memory, len(e.matrices), e.vector, e.vector.unit
    for node in range(nodes + 1):
        memory.answer(store, node, now)
    for node in range(nodes):
        port, asked = store.ports[node], e.matrices[node].streamer
        if asked.read_valid and port.read_ready:
            memory.take_read(port, now, node, asked.read_burst * BURST_WORDS, asked.read_words)

    port, host, asks = store.ports[nodes], v.host, u.loader
    host.read_ready, host.data_valid, host.data_last = port.read_ready, port.valid, port.last
    if port.valid:
        copy_words(host.data_word[: port.pieces], store.words[nodes])
    if asks.read_valid and port.read_ready:
        memory.take_read(port, now, asks.read_share, asks.read_address, asks.read_words)
    if len(v.scratch) and host.write_ready and sender.write_valid(u.sender, v.op, u.packer, now):
        first = u.sender.address * port.pieces
        sender.write_word(v.op, u.seats, u.packer, store.image[0, first : first + port.pieces])


@kernel
def run_engine(m: Machine, e: Engine, end: int) -> bool:
    """Like ``run_until``. The host holds ``seat`` and ``run`` high for one cycle."""
    while True:
        if e.control.is_served:
            serve(e, m.net.state.now)
        cycle(m, e, m.net.state.now)
        e.vector.host.seat_valid = e.vector.host.run_valid = 0
        if not is_running(e.vector.unit) and is_settled(m):
            return True
        if m.net.state.now >= end:
            return False
