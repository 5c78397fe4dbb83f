"""One cycle of one tile's twin, cut out of its machine and driven by wires."""

from kvloom.model.jit import kernel
from kvloom.model.meshkv import tile
from kvloom.model.meshkv.injection import SEND_COMMAND, SEND_NOTHING, sender_of
from kvloom.model.meshkv.machine import Machine
from kvloom.model.meshkv.setup import kind_in
from kvloom.model.meshkv.tile import TileInputs
from kvloom.model.noc.channel import place_of
from kvloom.model.noc.flit import KIND_SHIFT, handle_of, kind_of, vn_of
from kvloom.model.noc.mesh import advance, can_inject, inject
from kvloom.model.noc.router import occupancy, set_eject_ready
from kvloom.model.noc.wires import VALID, Wiring, drive_links, read_flit
from kvloom.model.records import Ints, Rows
from kvloom.sim.benches.ports import FromMemory
from kvloom.spec.fabric import PART


@kernel
def step_alone(
    m: Machine,
    wiring: Wiring,
    node: int,
    links: Ints,
    command: Ints,
    memory: Rows[FromMemory],
    root_has_room: bool,
) -> tuple[bool, bool, bool, int]:
    """``links`` has a port's row for each side, and ``command`` is one such row.

    Returns ``command_ready``, ``done``, ``written`` and ``occupancy``, as before the clock edge.
    """
    net, this, rams, setup = m.net, m.tiles[node], m.tile_rams, m.setup
    now, router, port = net.state.now, net.routers[node], memory.records[0]
    flit = read_flit(command, wiring, net.pool)
    given = TileInputs(
        inject_ready=can_inject(router, 0) * 0b01 | can_inject(router, 1) * 0b10,
        command_valid=command[VALID] != 0,
        command_vn=vn_of(flit),
        root_has_room=root_has_room,
        memory_read_ready=port.read_ready != 0,
        memory_write_ready=port.write_ready != 0,
        resend=port.resend != 0,
    )
    offers = tile.may_go(this, setup, now, given)
    sender = sender_of(this.injection, offers)
    status = sender == SEND_COMMAND, this.pad.done, this.written, occupancy(router, setup.depth)

    drive_links(net, wiring, node, links)
    set_eject_ready(router, 0, this.takes_flits)
    if sender != SEND_NOTHING:
        if sender != SEND_COMMAND:
            flit = tile.own_flit(this, rams, setup, net.pool, sender)
        inject(net, node, flit)
    tile.step_tile(this, rams, setup, m.takv, now, given, offers)
    if port.data_valid:
        tile.take_word(this, rams, setup, memory.words[0])
    for flit in net.ejected[: net.state.ejected]:
        flit |= kind_in(net.pool.tags[handle_of(flit)]) << KIND_SHIFT
        if place_of(flit)[0] == node and kind_of(flit) != PART:
            tile.take_flit(this, rams, setup, net.pool, now, flit)
    advance(net)
    return status
