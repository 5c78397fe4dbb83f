"""The twin of ``hw.axi.dispatch``: a queue of commands before each column."""

from collections import deque

from kvloom.model.axi.pins import Pins
from kvloom.model.axi.planner import Send
from kvloom.model.meshkv.commands import Command, for_tiles
from kvloom.spec.accelerator import AcceleratorParams
from kvloom.spec.operations import COLUMN_COMMANDS


class Dispatch:
    """A command is ``held``, then queued, and then among the ``offers`` until it is taken."""

    def __init__(self, params: AcceleratorParams) -> None:
        self.params = params
        self.held: Send | None = None
        self.queues = [deque[Command]() for _ in range(params.mesh.width)]
        self.offers: dict[int, Command] = {}

    @property
    def busy(self) -> bool:
        return bool(self.held or self.offers or any(self.queues))

    def drive(self, core: Pins) -> None:
        for x in range(len(self.queues)):
            core[f"column{x}_command_valid"] = x in self.offers
            for name in ("tag", "rows", "word") if x in self.offers else ():
                core[f"column{x}_command_{name}"] = getattr(self.offers[x], name)

    def step(self, core: Pins, sent: Send | None) -> int:
        """Returns how many columns take a command."""
        has_room, taken = all(len(queue) < COLUMN_COMMANDS for queue in self.queues), 0
        for x, queue in enumerate(self.queues):
            if x in self.offers and core[f"column{x}_command_ready"]:
                taken += 1
                del self.offers[x]
            elif x not in self.offers and queue:
                self.offers[x] = queue.popleft()
        if self.held and has_room:
            (tiles, tag, word), self.held = self.held, None
            for command in for_tiles(self.params, tiles, [(tag, word or 0)]):
                self.queues[command.column].append(command)
        self.held = self.held or sent
        return taken
