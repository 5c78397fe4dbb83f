"""The twin of ``hw.meshkv.accelerator``: one cycle of the whole machine."""

from kvloom.model.bits import add_member, bit, lowest_bit
from kvloom.model.jit import fragment, kernel
from kvloom.model.meshkv.column import step_column, take_part
from kvloom.model.meshkv.fabric import accept_data, accept_fetch
from kvloom.model.meshkv.machine import HOMES, PADS, STORES, Machine
from kvloom.model.meshkv.pad import note_fifo, step_pad, take_command
from kvloom.model.meshkv.sampling import sample
from kvloom.model.meshkv.takv import commit
from kvloom.model.meshkv.tile import step_home, step_store, take_append
from kvloom.model.noc.flit import kind_of
from kvloom.model.noc.mesh import advance, node_of
from kvloom.spec.accelerator import SAMPLE_CYCLES
from kvloom.spec.fabric import APPEND, KV_DATA, KV_FETCH, PART


@fragment
def _step_blocks(m: Machine, now: int) -> bool:
    """In the order of their claims on a tile's write port and router. True if a column ran."""
    control, awake = m.control[0], m.awake
    for word in range(awake.shape[1]):
        left = awake[STORES, word]
        while left:
            node = 64 * word + lowest_bit(left) & 0xFF
            left &= ~bit(node)
            awake[STORES, word] ^= bit(node) * (not step_store(m, node, now))
        left = still = awake[PADS, word]
        while left:
            node = 64 * word + lowest_bit(left) & 0xFF
            left &= ~bit(node)
            still ^= bit(node) * (not step_pad(m, node, now))
        awake[PADS, word] = still
    left = columns = control.columns_awake
    while left:
        x = lowest_bit(left) & 0xFF
        left &= ~bit(x)
        control.columns_awake ^= bit(x) * (not step_column(m, x, now))
    for word in range(awake.shape[1]):
        left = still = awake[HOMES, word]
        while left:
            node = 64 * word + lowest_bit(left) & 0xFF
            left &= ~bit(node)
            still ^= bit(node) * (not step_home(m, node, now))
        awake[HOMES, word] = still
    return columns != 0


@fragment
def _deliver(m: Machine, now: int) -> None:
    f = m.fabric
    for i in range(f.net.state[0].ejected):
        flit = f.net.ejected[i]
        node, kind = node_of(flit), kind_of(flit)
        if kind == KV_DATA:
            accept_data(f, node, flit, m.control[0].payloads != 0)
            note_fifo(m.tiles[node], f.requesters[node], now)
            add_member(m.awake[PADS], node)
        elif kind == KV_FETCH:
            accept_fetch(f, node, flit)
            add_member(m.awake[HOMES], node)
        elif kind == PART:
            take_part(m, node, flit)
        elif kind == APPEND:
            take_append(m, node, flit)
        else:
            take_command(m.tiles[node], m.walkers[node], m.data.macs, f.net.pool, node, flit)
            add_member(m.awake[PADS], node)


@fragment
def _judge(m: Machine) -> None:
    c = m.control[0]
    busier = m.tiles[c.tile_a].load > m.tiles[c.tile_b].load
    c.accepted = busier and m.fabric.takv.used[0] < 2 * c.swaps


@fragment
def _swap(m: Machine) -> None:
    """The host never proposes and commits at once, and keeps a proposal's fields until then."""
    c = m.control[0]
    if c.commit and c.accepted:
        commit(m.fabric.takv, c.block_a, c.tile_a, c.block_b, c.tile_b)
        c.accepted = False
    for node in range(len(m.tiles) if c.propose else 0):
        m.tiles[node].load = 0
    c.propose = c.commit = False


@fragment
def _settled(m: Machine) -> bool:
    """Whether the host has sent all its commands, seen ``busy`` low, and had all its results."""
    c = m.control[0]
    if c.columns_awake or c.results < c.expected or c.propose or c.commit:
        return False
    waiting = 0
    for column in m.columns:
        waiting |= column.working | column.end - column.next
        for count in column.unstored:
            waiting |= count
    return waiting == 0


@fragment
def _wake_all(m: Machine) -> None:
    m.control[0].columns_awake = (1 << len(m.columns)) - 1
    for node in range(len(m.tiles)):
        for blocks in m.awake:
            add_member(blocks, node)


@kernel
def run_until(m: Machine, end: int) -> bool:
    """Take at least one cycle. Stop at cycle ``end``, or return True once the machine settles."""
    control, net = m.control[0], m.fabric.net
    while True:
        now = net.state[0].now
        if control.wake_all:
            _wake_all(m)
        if control.propose:
            _judge(m)
        if now == control.sample_at:
            sample(m)
            control.sample_at += SAMPLE_CYCLES
        columns_ran = _step_blocks(m, now)
        if control.propose or control.commit:
            _swap(m)
        _deliver(m, now)
        advance(net)
        if columns_ran and _settled(m):
            return True
        if now + 1 >= end:
            return False
