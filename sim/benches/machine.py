"""What the benches of ``meshkv``, ``tile`` and ``pad`` share: a whole accelerator's twin at work.

The smaller two watch one tile of it, so that their stimulus is real traffic.
"""

from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from kvloom.model.meshkv.accelerator import run_until
from kvloom.model.meshkv.session import Script, Session
from kvloom.model.meshkv.setup import address_in, index_in
from kvloom.model.meshkv.walker import COPY
from kvloom.sim.bench import Bench, BenchError
from kvloom.sim.benches.episodes import random_episodes
from kvloom.sim.frame import Wire
from kvloom.spec.accelerator import APPEND_FLITS, AcceleratorParams
from kvloom.spec.fields import bits_for, width_of

Job = Callable[[Session], Script[Any]]
SPELL_CYCLES = 50
_TILE_CHANCES = {
    "read_ready": (0.3, 1.0, 1.0),
    "write_ready": (0.3, 1.0, 1.0),
    "refill_allowed": (0.2, 0.8, 1.0, 1.0, 1.0),
    "resend": (0.0, 0.0, 0.0, 0.0, 0.1),
}
_COLUMN_CHANCES = {"command_valid": (0.3, 1.0), "result_ready": (0.05, 0.5, 1.0)}


def word_wires(params: AcceleratorParams, port: str, where: str = "") -> list[Wire]:
    """The forward half of a port that carries words of KV."""
    valid, fields = f"{port}_valid", params.address_fields
    return [
        Wire(valid, where=where),
        Wire(f"{port}_address", width_of(fields), valid, where=where, fields=fields),
        Wire(f"{port}_index", bits_for(params.chunk_size), valid, where=where),
        Wire(f"{port}_word", params.payload_bits, valid, where=where),
    ]


class MemoryPorts:
    """Tiles' memory ports, as rows of frames."""

    def __init__(self, params: AcceleratorParams, prefixes: Mapping[str, str]) -> None:
        """``prefixes`` maps the start of each tile's port names to the tile in words."""
        self.inputs: list[Wire] = []
        self.outputs: list[Wire] = []
        fields = params.address_fields
        for tile, where in prefixes.items():
            ports = ("memory_read_ready", "memory_write_ready", "resend", "memory_data_valid")
            self.inputs += [Wire(tile + port) for port in ports]
            self.inputs.append(Wire(f"{tile}memory_data_word", params.payload_bits))
            self.outputs += [
                Wire(f"{tile}memory_read_valid", where=where),
                Wire(f"{tile}memory_read_address", width_of(fields), where=where, fields=fields),
                *word_wires(params, f"{tile}memory_write", where),
            ]

    def before(self, session: Session, nodes: slice, driven: np.ndarray, shown: np.ndarray) -> None:
        m = session.machine
        tiles, homes = np.asarray(m.tiles)[nodes], np.asarray(m.fabric.homes)[nodes]
        self.refilled = tiles["refilled"].copy()
        for column, name in enumerate(("read_ready", "write_ready", "resend")):
            driven[:, column] = tiles[name]
        shown[:, 0], shown[:, 1], shown[:, 2] = homes["reading"], homes["read_address"], 0
        copying = (
            np.asarray(m.walkers)["task"][nodes, COPY]
            & np.asarray(m.fabric.requesters)["valid"][nodes]
        )
        for row in np.flatnonzero(copying | (tiles["stored"] != tiles["appended"])):
            node = nodes.start + row
            tile, r, setup = m.tiles[node], m.fabric.requesters[node], m.fabric.setup[0]
            if tile.stored != tile.appended:
                tag = tile.append_tags[tile.stored % APPEND_FLITS]
                place = address_in(setup, tag), index_in(setup, tag)
                word = m.data.appends[node, tile.stored % APPEND_FLITS]
            else:
                place, word = (r.out_address, r.out_index), m.fabric.buffers[node, -1]
            shown[row, 2:] = 1, *place, *word

    def after(self, session: Session, nodes: slice, driven: np.ndarray) -> None:
        """The memory model's word, if it gave one in this cycle."""
        windows = session.machine.data.windows[nodes]
        driven[:, 3] = np.asarray(session.machine.tiles)["refilled"][nodes] != self.refilled
        driven[:, 4:] = windows[np.arange(len(windows)), self.refilled % (windows.shape[1] - 1)]


class MachineBench(Bench):
    """Runs ``job``, or else random episodes, under random stalls and duplicates.

    Attributes:
        result: What the job returned.
    """

    def __init__(self, params: AcceleratorParams, seed: int, job: Job | None = None) -> None:
        self.params, self.job, self.rng = params, job, np.random.default_rng(seed)
        self.patience = Bench.patience + 4 * (params.group_timeout + params.memory_latency)
        self.counts: Counter[str] = Counter()
        self.offering, self.resets = True, 0
        self.result: Any = None

    def reset(self) -> None:
        self.session = session = Session(self.params, payloads=True)
        self.script = (
            self.job(session)
            if self.job
            else random_episodes(session, self.rng, self.counts, lambda: self.offering)
        )
        self.finished, self.resets = False, self.resets + 1
        self._go_on()

    def _go_on(self) -> None:
        try:
            next(self.script)
        except StopIteration as end:
            self.finished, self.result = True, end.value

    def _stall(self, now: int) -> None:
        m, rng = self.session.machine, self.rng
        if now % SPELL_CYCLES == 0:
            self.spells = [
                (field, rng.random((SPELL_CYCLES, len(field))) < rng.choice(chances, len(field)))
                for blocks, table in ((m.tiles, _TILE_CHANCES), (m.columns, _COLUMN_CHANCES))
                for name, chances in table.items()
                for field in [np.asarray(blocks)[name]]
            ]
        for field, values in self.spells:
            field[:] = values[now % SPELL_CYCLES]

    def step(self) -> None:
        now = self.session.now
        self._stall(now)
        self.before(now)
        settled = run_until(self.session.machine, now + 1)
        self.after(now)
        self.progress += self.session.activity > now
        if settled and not self.finished:
            self._go_on()

    @abstractmethod
    def before(self, now: int) -> None:
        """Fill the wires that follow from the twin's registers."""

    @abstractmethod
    def after(self, now: int) -> None:
        """Fill the wires that show what happened in the cycle."""

    def drain(self) -> None:
        self.offering = False

    @property
    def idle(self) -> bool:
        return self.finished

    def finish(self) -> Mapping[str, Any]:
        m = self.session.machine
        if faults := m.memories.ports.faults.sum():
            raise BenchError(f"{faults} words were read or written at a tile without their block")
        return {
            **self.counts,
            "flits_multiplied": int(m.tiles.beats.sum()),
            "merged_fetches": int(m.fabric.homes.merged.sum()),
            "duplicates_dropped_by_routers": int(m.fabric.net.dedups.tables.dropped.sum()),
            "duplicates_discarded_by_tiles": int(m.fabric.requesters.discarded.sum()),
        }
