"""The twin of ``hw.meshkv.accelerator``: the wires between its blocks, and one cycle of them all.

In a cycle, each block's outputs are read before it steps. Tiles go first, since their columns need
to hear from them; then the columns and the swapper; then the flits that routers eject arrive; and
last the mesh steps. Only the blocks that are awake are visited.

The ``Engine`` is None in a core without weights, and all that concerns it is then not compiled.
"""

from kvloom.model.bits import INDEX, add_member, bit
from kvloom.model.engine import engine
from kvloom.model.engine.engine import Engine
from kvloom.model.intrinsics import lowest_bit
from kvloom.model.jit import fragment, kernel
from kvloom.model.meshkv import column, memory, swapper, takv, tile
from kvloom.model.meshkv.column import ColumnInputs, CommandPort
from kvloom.model.meshkv.host_ports import command_at, command_word
from kvloom.model.meshkv.injection import SEND_COMMAND, SEND_NOTHING, sender_of
from kvloom.model.meshkv.machine import Machine
from kvloom.model.meshkv.sampling import probe
from kvloom.model.meshkv.tile import TileInputs
from kvloom.model.noc.channel import place_of
from kvloom.model.noc.flit import kind_of
from kvloom.model.noc.mesh import advance, can_inject, inject
from kvloom.model.noc.router import occupancy, set_eject_ready
from kvloom.model.vector import collector
from kvloom.model.vector.unit import is_running
from kvloom.spec.accelerator import SAMPLE_CYCLES
from kvloom.spec.fabric import MATRIX, PART


@fragment
def tile_inputs(m: Machine, e: Engine | None, node: int) -> TileInputs:
    """From its router, its memory and, in row 0, its column's controller."""
    router, port = m.net.routers[node], m.memories.ports[node]
    command_valid, command_vn, root_has_room = False, 0, True
    if node < m.setup.width:
        above = m.columns[node]
        command_valid, command_vn = above.offer_valid, column.offer_vn(above)
        root_has_room = column.has_room(above)
    if e is not None:
        command_vn *= command_valid
        command_valid |= e.matrices[node].product_valid
        root_has_room &= node != 0 or collector.has_room(e.vector.unit.collector)
    return TileInputs(
        inject_ready=can_inject(router, 0) * 0b01 | can_inject(router, 1) * 0b10,
        command_valid=command_valid,
        command_vn=command_vn,
        root_has_room=root_has_room,
        memory_read_ready=port.read_ready,
        memory_write_ready=port.write_ready,
        resend=port.resend,
    )


@fragment
def _command_flit(m: Machine, e: Engine | None, node: int, now: int) -> int:
    if e is not None:  # noqa: SIM102, as Numba leaves out only a branch that tests nothing else.
        if node >= m.setup.width or not m.columns[node].offer_valid:
            return engine.product_flit(m, e, node, now)
    m.wires[node].offer_taken_at = now
    return column.offer_flit(m.columns[node], m.column_rams, m.setup, m.net.pool)


@fragment
def _step_tile(m: Machine, e: Engine | None, node: int, now: int) -> bool:
    setup, this, rams, port = m.setup, m.tiles[node], m.tile_rams, m.memories.ports[node]
    given, shown = tile_inputs(m, e, node), tile.tile_outputs(this, setup, now)

    set_eject_ready(m.net.routers[node], 0, this.takes_flits)
    offers = tile.may_go(this, setup, now, given)
    sender = sender_of(this.injection, offers)
    if sender != SEND_NOTHING:
        if sender == SEND_COMMAND:
            flit = _command_flit(m, e, node, now)
        else:
            flit = tile.own_flit(this, rams, setup, m.net.pool, sender)
        inject(m.net, node, flit)

    if shown.done | shown.written:
        y, x = divmod(node, setup.width)
        m.wires[x].done |= shown.done << y
        m.wires[x].written |= shown.written << y
        m.schedule.columns_awake |= 1 << x

    may_read = tile.may_read(this, setup)
    if may_read and shown.memory_read_valid and given.memory_read_ready:
        memory.take_read(port, now, shown.memory_read_address)
    if setup.payloads and shown.memory_write.valid and given.memory_write_ready:
        _, address, index = shown.memory_write
        tile.write_word(this, rams, setup, now, m.word)
        picked = tile.written_bits(this, setup, now)
        memory.take_write(m.memories, setup, node, address, index, m.word, picked)

    stays_awake = tile.step_tile(this, rams, setup, m.takv, now, given, offers)
    if may_read and memory.has_word(port, now):
        if setup.payloads:
            memory.next_word(m.memories, setup, node, m.word)
        tile.take_word(this, rams, setup, m.word)
        memory.word_given(port, setup, now)
    return stays_awake


@fragment
def _host_drives(m: Machine, x: int, now: int) -> tuple[CommandPort, bool]:
    """The host's ``command`` and ``result.ready`` for a column. It also acts on both."""
    this, host, command = m.columns[x], m.hosts.ports[x], command_at(m.hosts, x)
    if column.command_ready(this, command):
        command_word(m.hosts, x, m.column_rams.offers[x])
        host.next += 1

    result = column.result(this, now)
    if result.valid and host.result_ready:
        if m.setup.payloads:
            column.result_word(this, m.column_rams, m.hosts.results[x, result.slot, host.index])
        host.index = 0 if result.last else host.index + 1
        host.results += result.last
    return command, host.result_ready


@fragment
def _drive_column(m: Machine, e: Engine | None, x: int, now: int) -> tuple[CommandPort, bool]:
    if e is not None:  # noqa: SIM102
        if is_running(e.vector.unit):
            return engine.drive_column(m, e, x, now)
    return _host_drives(m, x, now)


@fragment
def _step_column(m: Machine, e: Engine | None, x: int, now: int) -> bool:
    wires, host = m.wires[x], m.hosts.ports[x]
    command, result_ready = _drive_column(m, e, x, now)
    given = ColumnInputs(
        command, wires.offer_taken_at == now, result_ready, wires.done, wires.written
    )
    wires.done = wires.written = 0
    stays_awake = column.step_column(m.columns[x], m.column_rams, m.setup, now, given)
    return stays_awake or (host.next != host.end and not host.may_send)


@fragment
def _step_swapper(m: Machine, now: int) -> None:
    """The host holds ``propose`` and ``commit`` high for one cycle."""
    if swapper.writes_tables(m.swapper, m.swap):
        moved = m.swapper.table
        takv.commit(m.takv, moved.block_a, moved.tile_a, moved.block_b, moved.tile_b)
    swapper.step_swapper(m.swapper, m.swap, now)
    m.swap.propose = m.swap.commit = False


@fragment
def _deliver(m: Machine, e: Engine | None, flit: int, now: int) -> None:
    node = place_of(flit)[0]
    if e is not None:  # noqa: SIM102
        if kind_of(flit) >= MATRIX:
            engine.deliver(m, e, node, flit, now)
            return
    if kind_of(flit) == PART:
        column.take_part(m.columns[node], m.column_rams, m.setup, m.net.pool, flit)
        m.schedule.columns_awake |= 1 << node
    else:
        tile.take_flit(m.tiles[node], m.tile_rams, m.setup, m.net.pool, now, flit)
        add_member(m.schedule.tiles_awake, node)


@fragment
def cycle(m: Machine, e: Engine | None, now: int) -> bool:
    """Returns whether any column was awake."""
    schedule = m.schedule
    if schedule.never_sleep:
        schedule.columns_awake = (1 << len(m.columns)) - 1
        for node in range(len(m.tiles)):
            add_member(schedule.tiles_awake, node)
            this = m.tiles[node]
            this.pad_awake = this.home_awake = this.store_awake = True
    if now == schedule.sample_at:
        schedule.sample_at += SAMPLE_CYCLES
        for node in range(len(m.tiles)):
            router = m.net.routers[node]
            swapper.add_sample(m.swapper, m.swap, node, occupancy(router, m.setup.depth))
            probe(m.samples, m.tiles[node], router, now)

    if e is not None:
        engine.wake(m, e)
    schedule.tiles_awake[0] |= schedule.columns_awake  # A column sends through its tile in row 0.
    for word in range(len(m.tiles) + 63 >> 6):
        left = awake = schedule.tiles_awake[word]
        while left:
            node = 64 * word + lowest_bit(left) & INDEX
            left &= ~bit(node)
            awake ^= bit(node) * (not _step_tile(m, e, node, now))
        schedule.tiles_awake[word] = awake
    left = columns = schedule.columns_awake
    while left:
        x = lowest_bit(left) & INDEX
        left &= ~bit(x)
        schedule.columns_awake ^= bit(x) * (not _step_column(m, e, x, now))
    if m.swap.propose or m.swap.commit:
        _step_swapper(m, now)
    if e is not None:
        engine.step_engine(m, e, now, columns != 0)
    for i in range(m.net.state.ejected):
        _deliver(m, e, m.net.ejected[i], now)
    advance(m.net)
    return columns != 0


@fragment
def is_settled(m: Machine) -> bool:
    """Whether the host has sent all its commands, seen ``busy`` low, and had all its results."""
    if m.schedule.columns_awake:
        return False
    results = 0
    for x in range(len(m.columns)):
        host = m.hosts.ports[x]
        if host.next != host.end or column.is_busy(m.columns[x]):
            return False
        results += host.results
    return results >= m.schedule.results_due


@kernel
def run_until(m: Machine, end: int) -> bool:
    """Take at least one cycle. Stop at cycle ``end``, or return True once the machine settles."""
    while True:
        if cycle(m, None, m.net.state.now) and is_settled(m):
            return True
        if m.net.state.now >= end:
            return False
