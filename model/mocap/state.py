"""The records of a pipeline's run, and its log of events."""

from typing import Any, NamedTuple

import numpy as np

from kvloom.model.jit import kernel
from kvloom.model.wafer.resources import Resources, transfer

COMPUTE, ACTIVATION, SPILL, REMOTE_READ, MIGRATION, STALL, MEMORY = range(7)
NEVER = -1

STAGE = np.dtype(
    [
        ("node", np.int64),
        ("kind", np.int64),
        ("pool", np.int64),
        ("job", np.int64),
        ("chunk", np.int64),
        ("running", np.int64),
        ("started", np.int64),
        ("finished", np.int64),
        ("local", np.int64),  # Bytes of the job's KV on this die,
        ("remote", np.int64),  # and on others.
        ("outputs", np.int64),  # Bytes of finished chunks that the next stage has yet to take.
        ("short_since_s", np.float64),  # When the pool last lacked room for it, or NEVER.
        ("stall_s", np.float64),
        ("first_hosting", np.int64),  # MBKR's p1, or NEVER.
        ("first_spilling", np.int64),  # MBKR's p2, or NEVER.
    ]
)
JOB = np.dtype(
    [
        ("first_row", np.int64),
        ("chunks", np.int64),
        ("alone", np.int64),  # Whether it needs the pipeline to itself.
        ("ready_s", np.float64),
        ("start_s", np.float64),
        ("finish_s", np.float64),
    ]
)
EVENT = np.dtype(
    [
        ("kind", np.int64),
        ("stage", np.int64),
        ("source", np.int64),
        ("job", np.int64),
        ("chunk", np.int64),
        ("bytes", np.int64),
        ("start_s", np.float64),
        ("end_s", np.float64),
    ]
)


class Chunks(NamedTuple):
    """A row for each distinct chunk. The first two have a column for each kind of stage."""

    time_s: Any
    kv_bytes: Any  # All that the job needs by this chunk, not only the chunk's own.
    stream_bytes: Any
    buffer_bytes: Any


class State(NamedTuple):
    """Everything that a run changes."""

    resources: Resources
    stages: Any
    jobs: Any
    held: Any  # held[owner, host]: spilled bytes.
    moved: Any  # Bytes by kind of event.
    log: Any  # Filled until it is full.
    logged: Any  # One number: the events so far, kept or not.
    dynamic: bool


@kernel
def move(state: State, kind: int, source: int, target: int, size: int, ready_s: float) -> float:
    ends = state.stages[source]["node"], state.stages[target]["node"]
    start_s, end_s = transfer(state.resources, ends[0], ends[1], float(size), ready_s)
    state.moved[kind] += size
    log_event(state, kind, target, source, size, start_s, end_s)
    return end_s


@kernel
def log_memory(state: State, index: int, now_s: float) -> None:
    used = state.resources.dies[state.stages[index]["node"]]["used"]
    log_event(state, MEMORY, index, index, used, now_s, now_s)


@kernel
def log_event(
    state: State, kind: int, stage: int, source: int, size: int, start_s: float, end_s: float
) -> None:
    if state.logged[0] < len(state.log):
        event, owner = state.log[state.logged[0]], state.stages[source if kind == SPILL else stage]
        event["kind"], event["stage"], event["source"] = kind, stage, source
        event["job"], event["chunk"], event["bytes"] = owner["job"], owner["chunk"], size
        event["start_s"], event["end_s"] = start_s, end_s
    state.logged[0] += 1
