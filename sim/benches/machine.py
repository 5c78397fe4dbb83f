"""What the benches of ``meshkv`` and ``pad`` share: a whole accelerator's twin at work.

That of ``pad`` watches one tile of it, so that its stimulus is real traffic.
"""

from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from kvloom.model.meshkv.host_ports import HostPort
from kvloom.model.meshkv.machine import Machine
from kvloom.model.meshkv.memory import MemoryPort
from kvloom.model.meshkv.report import read_activity, read_counts
from kvloom.model.meshkv.session import Script, Session
from kvloom.model.meshkv.tile import Tile, new_tile
from kvloom.model.records import column
from kvloom.sim.bench import Bench, BenchError
from kvloom.sim.benches.directed import directed_machine
from kvloom.sim.benches.episodes import Episodes
from kvloom.sim.benches.tile.cover import cover_pad, pad_goals, pad_states
from kvloom.spec.accelerator import AcceleratorParams

Job = Callable[[Session], Script[Any]]
SPELL_CYCLES = 50
_MEMORY_CHANCES = {
    MemoryPort.read_ready: (0.3, 1.0, 1.0),
    MemoryPort.write_ready: (0.3, 1.0, 1.0),
    MemoryPort.may_answer: (0.2, 0.8, 1.0, 1.0, 1.0),
    MemoryPort.resend: (0.0, 0.0, 0.0, 0.0, 0.1),
}
"""For each spell, each port draws one of these as its chance of being high."""
_HOST_CHANCES = {HostPort.may_send: (0.3, 1.0), HostPort.result_ready: (0.05, 0.5, 1.0)}


class MachineBench(Bench):
    """Runs ``job``, or else random episodes, under random stalls and duplicates.

    Attributes:
        result: What the job returned.
        node, tile: The tile that is watched, which changes with each reset.
    """

    drives_reset = True

    def __init__(self, params: AcceleratorParams, seed: int, job: Job | None = None) -> None:
        self.params, self.job, self.rng = params, job, np.random.default_rng(seed)
        self.patience = Bench.patience + 4 * (params.group_timeout + params.memory_latency)
        self.counts: Counter[str] = Counter()
        self.offering = True
        self.result: Any = None
        if not job:
            self.aim_for(self.goals())
            self.reset_states = tuple(self.tile_states(new_tile(params, 0)))

    def reset(self) -> None:
        self.session = session = self.new_session()
        self.node = int(self.rng.choice(np.union1d(session.host.tiles, session.host.homes)))
        self.tile = session.machine.tiles[self.node]
        episodes = Episodes(session, int(self.rng.integers(1 << 62)), self.node, self.counts)
        self.script = self.job(session) if self.job else self.play(episodes)
        self.finished = False
        vars(self).pop("directed", None)
        self._go_on()

    def new_session(self) -> Session:
        return Session(self.params, payloads=True)

    def play(self, episodes: Episodes) -> Script[None]:
        return episodes.run(lambda: self.offering)

    def chances(self) -> list[tuple[np.ndarray, tuple[float, ...]]]:
        """The inputs that stall the core, each with the chances from which its spells draw."""
        m = self.session.machine
        fields = [(column(m.memories.ports, f), c) for f, c in _MEMORY_CHANCES.items()]
        return fields + [(column(m.hosts.ports, f), c) for f, c in _HOST_CHANCES.items()]

    @cached_property
    def directed(self) -> Machine:
        """The twin behind ``predict``, which no episode disturbs."""
        return directed_machine(self.params)

    def goals(self) -> dict[str, Any]:
        return pad_goals(self.params)

    def cover_tile(self, tile: Tile, now: int) -> None:
        cover_pad(self, self.params, tile.pad, now)

    def tile_states(self, tile: Tile) -> dict[str, Any]:
        return pad_states(tile.pad)

    def current_states(self) -> Iterator[str]:
        return (state for state, holds in self.tile_states(self.tile).items() if holds)

    def _go_on(self) -> None:
        try:
            next(self.script)
        except StopIteration as end:
            self.finished, self.result = True, end.value

    def _stall(self, now: int) -> None:
        rng = self.rng
        if now % SPELL_CYCLES == 0:
            self.spells = [
                (field, rng.random((SPELL_CYCLES, len(field))) < rng.choice(chances, len(field)))
                for field, chances in self.chances()
            ]
        for field, values in self.spells:
            field[:] = values[now % SPELL_CYCLES]

    def step(self) -> None:
        now = self.session.now
        self._stall(now)
        self.show(self.session.machine, now)
        if self.cover_goals:
            self.cover_tile(self.tile, now)
        settled = self.session.run_until(now + 1)
        self.progress += self.session.activity > now
        if settled and not self.finished:
            self._go_on()

    @abstractmethod
    def show(self, m: Machine, now: int) -> None:
        """Fill both frames from the twin's ports, before its clock edge."""

    def drain(self) -> None:
        self.offering = False

    @property
    def idle(self) -> bool:
        return self.finished

    def finish(self) -> Mapping[str, Any]:
        did = read_activity(self.session)
        if did.faults:
            raise BenchError(
                f"{did.faults} words were read or written at a tile without their block"
            )
        return {
            **self.counts,
            "flits_multiplied": int(read_counts(self.session).multiplied.sum()),
            "merged_fetches": did.merged,
            "duplicates_dropped_by_routers": did.dropped,
            "duplicates_discarded_by_tiles": did.discarded,
        }
