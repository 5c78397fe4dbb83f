"""What ATTEND operations give, from the planner's twin and the accelerator's, with no buses."""

from collections.abc import Iterable

import numpy as np

from kvloom.model.axi.beats import from_beats
from kvloom.model.axi.planner import Planner
from kvloom.model.meshkv.commands import Command, for_tiles
from kvloom.model.meshkv.host import Phase
from kvloom.model.meshkv.operations import Operation, data_bytes
from kvloom.model.meshkv.session import Session
from kvloom.spec.axi import bus_bytes


def planned_attention(session: Session, attends: Iterable[Operation]) -> np.ndarray:
    """``[head, dim]`` for one round of ``attends``, over what ``session`` holds.

    Where a head has one part, these are the very bits that the AXI top gives under any stalls.
    """
    p, planner, commands = session.params, Planner(session.params), list[Command]()
    for operation in attends:
        beats = iter(from_beats(data_bytes(p, operation), bus_bytes(p.payload_bits)))
        for tiles, tag, word in filter(None, planner.plan(operation.header)):
            commands += for_tiles(p, tiles, [(tag, next(beats) if word is None else word)])
    session.run(session.carry_out(Phase(commands, planner.results)))
    places = (divmod(rank, p.mesh.width) for rank in range(planner.results))
    return np.array([session.result(root, slot) for slot, root in places])
