"""Running a program on the sequencer's twin, with a host that never keeps it waiting."""

from typing import NamedTuple

import numpy as np

from kvloom.model.jit import inlined, kernel
from kvloom.model.pim import sequencer
from kvloom.model.pim.records import COMMAND_TYPE, Records
from kvloom.model.pim.sequencer import ACTIVATE, COLUMN_BUS, MAC, READ, REFRESH, ROW_BUS, Sequencer
from kvloom.spec.pim.channel import ChannelParams
from kvloom.spec.pim.commands import Kind, Unload

ACTIVITIES = ("columns", "latched", "rows", "refresh", "moves")
"""What a cycle goes on: a MAC's slot on a fresh or a latched column, or the wait for the next."""
_COLUMNS, _LATCHED, _ROWS, _REFRESH, _MOVES = range(len(ACTIVITIES))


class ChannelRun(NamedTuple):
    """What one channel did.

    Attributes:
        cycles: The cycle of the last command; the first may issue in cycle 1.
        counts: Commands, indexed by ``Kind``.
        fpu_macs: For one unit, the sum over all MACs of the FPUs that worked.
        unloads: MVSB commands, indexed by ``Unload``.
        spent: Cycles, indexed like ``ACTIVITIES``.
        commands: Every command in order, if they were asked for.
    """

    cycles: int
    counts: Records
    fpu_macs: int
    unloads: Records
    spent: Records
    commands: Records


def run_program(
    params: ChannelParams, program: Records, *, record: bool = False, skip: bool = True
) -> ChannelRun:
    """``skip=False`` ticks through idle cycles, as lock-step does, to the same effect."""

    def run(room: int) -> ChannelRun:
        counts, unloads, spent = (np.zeros(len(x), np.int64) for x in (Kind, Unload, ACTIVITIES))
        log = np.zeros(room, COMMAND_TYPE)
        cycles, fpu_macs = _run(sequencer.reset(params), program, skip, counts, unloads, spent, log)
        return ChannelRun(cycles, counts, fpu_macs, unloads, spent, log)

    counted = run(0)
    return run(int(counted.counts.sum())) if record else counted


@kernel
def _run(
    q: Sequencer,
    program: Records,
    skip: bool,
    counts: Records,
    unloads: Records,
    spent: Records,
    log: Records,
) -> tuple[int, int]:
    s = q.state[0]
    index = logged = fpu_macs = 0
    last_mac, refreshing = _COLUMNS, False
    while s.busy or index < len(program):
        start, moved = s.now, False
        if sequencer.tick(q, program, index, True, True):
            index, moved = index + 1, True
        for bus in (ROW_BUS, COLUMN_BUS):
            command = q.issued[bus]
            if not command.kind:
                continue
            moved = True
            counts[command.kind] += 1
            if logged < len(log):
                log[logged] = q.issued[bus]
                logged += 1
            if command.kind == Kind.MACAB.value or command.kind == Kind.MACLT.value:
                fpu_macs += command.fpu
                last_mac = _COLUMNS if command.kind == Kind.MACAB.value else _LATCHED
            elif command.kind == Kind.MVSB.value:
                unloads[command.route] += 1
            elif bus == ROW_BUS:
                refreshing = command.kind == Kind.REFAB.value
        if skip and not moved:
            s.now = sequencer.next_event(q)
        if start:
            spent[_activity(q, start, last_mac, refreshing)] += s.now - start
    return s.now - 1, fpu_macs


@inlined
def _activity(q: Sequencer, cycle: int, last_mac: int, refreshing: bool) -> int:
    s, step = q.state[0], q.step[0]
    if cycle < q.earliest[MAC]:
        return last_mac
    if cycle >= q.earliest[REFRESH] or (refreshing and cycle < q.earliest[ACTIVATE]):
        return _REFRESH
    if not s.row_open or cycle < q.earliest[READ] or (step.columns and step.row != s.open_row):
        return _ROWS
    return _MOVES
