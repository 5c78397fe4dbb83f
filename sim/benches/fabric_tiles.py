"""The client and the memory at each of the fabric's tiles: compiled drivers and scoreboards."""

from typing import NamedTuple

from kvloom.model.bits import copy_words, field
from kvloom.model.jit import fragment, kernel
from kvloom.model.meshkv.fabric import Fabric, FabricInputs, FabricOutputs, step_fabric
from kvloom.model.meshkv.home import has_room
from kvloom.model.noc.wires import Wiring, show_links
from kvloom.model.records import Ints, Record, Rows, Table, ints
from kvloom.sim.benches.chance import Dice, Spell, chances, happens, scrambled

OUT_OF_TURN, WRONG_WORD, NOT_HELD = range(1, 4)
"""What a scoreboard can find."""
_MOSTLY, _SELDOM = chances(0.1, 0.6, 0.9, 1.0, 1.0, 1.0), chances(0.0, 0.0, 0.0, 0.05, 0.3)
_READS = 64


class Client(Record):
    """Asks for the chunks in its row of ``Tiles.wanted``, and checks that each word comes once,
    whole and in order."""

    count: int = 0
    """How many it wants."""
    group: int = 0
    asked: int = 0
    answered: int = 0
    index: int = 0
    offering: bool = False
    asks: Spell = Spell()
    takes: Spell = Spell()


class Memory(Record):
    """A tile's share of the cache. A word stays on offer until it is taken."""

    asked: int = 0
    served: int = 0
    index: int = 0
    offering: bool = False
    accepts: Spell = Spell()
    answers: Spell = Spell()
    repeats: Spell = Spell()
    addresses: Ints = ints(_READS)
    due: Ints = ints(_READS)


class Tally(Record):
    """``finding`` is what a scoreboard found wrong, at ``node``, ``address`` and ``index``."""

    latency: int
    now: int = 0
    words: int = 0
    finding: int = 0
    node: int = 0
    address: int = 0
    index: int = 0
    responses_stalled: int = 0
    reads_stalled: int = 0
    requesters_full: int = 0
    homes_full: int = 0
    inboxes_full: int = 0


class Tiles(NamedTuple):
    dice: Dice
    tally: Tally
    clients: Table[Client]
    wanted: Ints
    memories: Table[Memory]
    driven: Rows[FabricInputs]
    shown: Rows[FabricOutputs]


class Probes(NamedTuple):
    """The arguments of ``show_links``, and all the words of both frames."""

    links: Ints
    row_of: Ints
    wiring: Wiring
    inputs: Ints
    outputs: Ints


@fragment
def _stored(address: int, index: int, piece: int) -> int:
    """The cache's contents follow from the place, so that no copy is needed."""
    return scrambled(scrambled(address) + (index << 8 | piece) + 1)


@kernel
def drive(t: Tiles) -> None:
    for node in range(len(t.clients)):
        client, memory, given = t.clients[node], t.memories[node], t.driven.records[node]
        if not client.offering and client.asked < client.count:
            client.offering = happens(t.dice, client.asks, _MOSTLY)
        given.request_valid, given.request_group = client.offering, client.group
        given.request_address = t.wanted[node, client.asked] * client.offering
        given.response_ready = happens(t.dice, client.takes, _MOSTLY)

        first = memory.served % _READS
        if not memory.offering and memory.served != memory.asked:
            is_due = memory.due[first] <= t.tally.now
            memory.offering = is_due and happens(t.dice, memory.answers, _MOSTLY)
        given.memory_read_ready = happens(t.dice, memory.accepts, _MOSTLY)
        given.memory_data_valid = memory.offering
        given.resend = memory.offering and happens(t.dice, memory.repeats, _SELDOM)
        for piece in range(t.driven.words.shape[1]):
            word = _stored(memory.addresses[first], memory.index, piece) if memory.offering else 0
            t.driven.words[node, piece] = word


@fragment
def _find(tally: Tally, finding: int, node: int, address: int, index: int) -> None:
    if not tally.finding:
        tally.finding, tally.node, tally.address, tally.index = finding, node, address, index


@fragment
def _check_word(t: Tiles, node: int, chunk_size: int) -> None:
    client, out = t.clients[node], t.shown.records[node]
    address, index = out.response_address, out.response_index
    is_due = client.answered != client.asked and address == t.wanted[node, client.answered]
    if not is_due or index != client.index:
        _find(t.tally, OUT_OF_TURN, node, address, index)
        return
    for piece in range(t.shown.words.shape[1]):
        if t.shown.words[node, piece] != _stored(address, index, piece):
            _find(t.tally, WRONG_WORD, node, address, index)
    client.index = 0 if index == chunk_size - 1 else index + 1
    client.answered += client.index == 0
    t.tally.words += 1


@kernel
def observe(t: Tiles, f: Fabric) -> None:
    """Of the fabric this uses only its parameters and its placement."""
    setup, tally = f.setup, t.tally
    for node in range(len(t.clients)):
        client, memory = t.clients[node], t.memories[node]
        given, out = t.driven.records[node], t.shown.records[node]
        if given.request_valid and out.request_ready:
            client.asked, client.offering = client.asked + 1, False
        if out.response_valid and given.response_ready:
            _check_word(t, node, setup.chunk_size)
        if given.memory_data_valid and out.memory_data_ready:
            memory.index = 0 if memory.index == setup.chunk_size - 1 else memory.index + 1
            memory.served, memory.offering = memory.served + (memory.index == 0), False
        if out.memory_read_valid and given.memory_read_ready:
            address, last = out.memory_read_address, memory.asked % _READS
            layer = field(address, setup.layer_at, setup.owner_at)
            segment, (layers, segments) = (
                field(address, setup.segment_at, setup.layer_at),
                f.takv.homes.shape,
            )
            if layer >= layers or segment >= segments or f.takv.homes[layer, segment] != node:
                _find(tally, NOT_HELD, node, address, 0)
            memory.addresses[last], memory.due[last] = address, tally.now + tally.latency
            memory.asked += 1
        tally.responses_stalled += out.response_valid & ~given.response_ready
        tally.reads_stalled += out.memory_read_valid & ~given.memory_read_ready
        tally.requesters_full += (
            f.requesters[node].asked - f.requesters[node].answered == setup.slots
        )
        tally.homes_full += f.homes[node].jobs.promised == setup.job_places
        tally.inboxes_full += not has_room(f.homes[node], setup)
    tally.now += 1


@kernel
def has_clients(t: Tiles) -> bool:
    """Some client still waits for a word."""
    waiting = 0
    for node in range(len(t.clients)):
        waiting += t.clients[node].count - t.clients[node].answered
    return waiting != 0


@kernel
def run_cycles(t: Tiles, f: Fabric, probes: Probes, inputs: Ints, outputs: Ints) -> int:
    """Whole steps, a row for each, until a scoreboard objects or no client has work left."""
    for row in range(len(inputs)):
        drive(t)
        show_links(probes.links, probes.row_of, probes.wiring, f.net)
        step_fabric(f, t.driven, t.shown)
        observe(t, f)
        copy_words(inputs[row], probes.inputs)
        copy_words(outputs[row], probes.outputs)
        if t.tally.finding or not has_clients(t):
            return row + 1
    return len(inputs)
