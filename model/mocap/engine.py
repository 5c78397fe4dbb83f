"""The event loop of a chunked pipeline, with MBKR's spills and remote reads.

A job is a batch of requests that go through together. Each stage takes the chunks of each job in
order. To start one it takes memory for the chunk's KV and activations, pulls the activations from
the stage before, reads back the job's spilled KV, and spills whatever no longer fits to its pool.
"""

from typing import Any, NamedTuple

import numpy as np

from kvloom.model.jit import inlined, kernel
from kvloom.model.wafer.resources import Resources, allocate, compute, release, room, transfer

COMPUTE, ACTIVATION, SPILL, REMOTE_READ, MIGRATION, STALL, MEMORY = range(7)
NEVER = -1
_SAME_INSTANT = 1 + 1e-12
"""Chunks that end within rounding error of each other all end before any starts."""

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
def run(state: State, chunks: Chunks) -> bool:
    """Run every job, or return False once the stages can only wait for each other's memory."""
    stages, jobs, dies = state.stages, state.jobs, state.resources.dies
    now_s = 0.0
    while stages[-1]["job"] < len(jobs):
        # Last stage first, since taking a chunk frees memory in the stage before.
        index = len(stages) - 1
        while index >= 0:
            if _has_input(state, index, now_s) and _try_start(state, chunks, index, now_s):
                # Memory has moved, and a later stage may have been waiting for it.
                index = max(index, _last_short(stages) + 1)
            index -= 1

        next_s = np.inf
        if stages[0]["job"] < len(jobs) and jobs[stages[0]["job"]]["ready_s"] > now_s:
            next_s = jobs[stages[0]["job"]]["ready_s"]
        for index in range(len(stages)):
            if stages[index]["running"]:
                next_s = min(next_s, dies[stages[index]["node"]]["busy_until_s"])
        if next_s == np.inf:
            return False
        now_s = max(now_s, next_s)
        for index in range(len(stages)):
            end_s = dies[stages[index]["node"]]["busy_until_s"]
            if stages[index]["running"] and end_s <= next_s * _SAME_INSTANT:
                now_s = max(now_s, end_s)
                _finish(state, chunks, index, end_s)
    return True


@inlined
def _last_short(stages: Any) -> int:
    index = len(stages) - 1
    while index >= 0 and stages[index]["short_since_s"] == NEVER:
        index -= 1
    return index


@inlined
def _has_input(state: State, index: int, now_s: float) -> bool:
    stages, jobs = state.stages, state.jobs
    job = stages[index]["job"]
    if stages[index]["running"] or job == len(jobs):
        return False
    if index > 0:
        return stages[index - 1]["finished"] > stages[index]["started"]
    if job > stages[-1]["job"] and (jobs[job]["alone"] or jobs[job - 1]["alone"]):
        return False
    return jobs[job]["ready_s"] <= now_s


@kernel
def _try_start(state: State, chunks: Chunks, index: int, now_s: float) -> bool:
    resources, stage = state.resources, state.stages[index]
    node, job = stage["node"], state.jobs[stage["job"]]
    row = job["first_row"] + stage["chunk"]
    new_kv = max(0, chunks.kv_bytes[row, stage["kind"]] - stage["local"] - stage["remote"])
    wanted = new_kv + chunks.buffer_bytes[row]
    # Outputs are about to leave, so the stage waits for that sooner than spill on their account.
    excess = max(0, wanted - room(resources, node) - stage["outputs"])
    if wanted - excess > room(resources, node):
        return False
    if excess > 0 and excess > min(stage["local"] + new_kv, _pool_room(state, index)):
        if stage["short_since_s"] == NEVER:
            stage["short_since_s"] = now_s
        return False
    if stage["short_since_s"] != NEVER:
        stage["stall_s"] += now_s - stage["short_since_s"]
        _log(state, STALL, index, index, excess, stage["short_since_s"], now_s)
        stage["short_since_s"] = NEVER

    release(resources, node, excess)
    allocate(resources, node, wanted)
    stage["local"] += new_kv - excess
    _log_memory(state, index, now_s)
    ready_s = now_s
    if excess > 0 or stage["remote"] > 0:
        ready_s = _exchange_kv(state, index, excess, now_s)
    if index > 0:
        before = state.stages[index - 1]
        arrived_s = _move(state, ACTIVATION, index - 1, index, chunks.stream_bytes[row], now_s)
        ready_s = max(ready_s, arrived_s)
        before["outputs"] -= chunks.buffer_bytes[row]
        release(resources, before["node"], chunks.buffer_bytes[row])
        _log_memory(state, index - 1, now_s)
    start_s = compute(resources, node, ready_s, chunks.time_s[row, stage["kind"]])
    if index == 0 and stage["chunk"] == 0:
        job["start_s"] = start_s
    stage["running"] = 1
    stage["started"] += 1
    return True


@kernel
def _finish(state: State, chunks: Chunks, index: int, now_s: float) -> None:
    resources, stage = state.resources, state.stages[index]
    node, job = stage["node"], state.jobs[stage["job"]]
    _log(state, COMPUTE, index, index, 0, resources.dies[node]["busy_from_s"], now_s)
    buffer = chunks.buffer_bytes[job["first_row"] + stage["chunk"]]
    if index == len(state.stages) - 1:
        release(resources, node, buffer)
        job["finish_s"] = now_s
    else:
        stage["outputs"] += buffer
    stage["running"] = 0
    stage["finished"] += 1
    stage["chunk"] += 1
    if stage["chunk"] == job["chunks"]:
        release(resources, node, stage["local"])
        for host in range(len(state.stages) if stage["remote"] else 0):
            if state.held[index, host]:
                _lend(state, index, host, -state.held[index, host], now_s)
        stage["local"], stage["chunk"] = 0, 0
        stage["job"] += 1
    _log_memory(state, index, now_s)


@kernel
def _exchange_kv(state: State, index: int, excess: int, now_s: float) -> float:
    """Read back the spilled KV and spill ``excess`` more. Return when both are done."""
    stages, done_s = state.stages, now_s
    partner = _mirror(state, index) if state.dynamic else index
    if partner != index:
        for host in range(len(stages)):
            size = min(state.held[index, host], _room_of(state, partner))
            if host != partner and size > 0:
                _lend(state, index, host, -size, now_s)
                _lend(state, index, partner, size, now_s)
                done_s = max(done_s, _move(state, MIGRATION, host, partner, size, now_s))
    migrated_s = done_s
    for host in range(len(stages)):
        if state.held[index, host]:
            size = state.held[index, host]
            done_s = max(done_s, _move(state, REMOTE_READ, host, index, size, migrated_s))
    if excess > 0:
        stages[index]["first_spilling"] = _first(stages[index]["first_spilling"], stages[index])
    while excess > 0:
        host = partner
        if host == index or _room_of(state, host) == 0:
            host = _emptiest(state, index)
        size = min(excess, _room_of(state, host))
        _lend(state, index, host, size, now_s)
        done_s = max(done_s, _move(state, SPILL, index, host, size, now_s))
        excess -= size
    return done_s


@inlined
def _room_of(state: State, index: int) -> int:
    return room(state.resources, state.stages[index]["node"])


@inlined
def _share(stages: Any, index: int, other: int) -> bool:
    return other != index and stages[other]["pool"] == stages[index]["pool"]


@kernel
def _pool_room(state: State, index: int) -> int:
    total = 0
    for other in range(len(state.stages)):
        if _share(state.stages, index, other):
            total += _room_of(state, other)
    return total


@kernel
def _emptiest(state: State, index: int) -> int:
    best = index
    for other in range(len(state.stages)):
        emptier = best == index or _room_of(state, other) > _room_of(state, best)
        if emptier and _share(state.stages, index, other):
            best = other
    return best


@kernel
def _mirror(state: State, index: int) -> int:
    """Dynamic pairing: the k-th most loaded stage is matched with the k-th least loaded."""
    wanted = len(state.stages) - 1 - _rank(state.stages, index)
    other = 0
    while _rank(state.stages, other) != wanted:
        other += 1
    return other


@kernel
def _rank(stages: Any, index: int) -> int:
    own, lighter = stages[index]["local"] + stages[index]["remote"], 0
    for other in range(len(stages)):
        load = stages[other]["local"] + stages[other]["remote"]
        lighter += load < own or (load == own and other < index)
    return lighter


@kernel
def _lend(state: State, owner: int, host: int, size: int, now_s: float) -> None:
    """Account for ``size`` more bytes of the owner's KV on the host, or fewer if negative."""
    creditor = state.stages[host]
    if size > 0:
        allocate(state.resources, creditor["node"], size)
        if creditor["running"] or creditor["chunk"]:
            creditor["first_hosting"] = _first(creditor["first_hosting"], creditor)
    else:
        release(state.resources, creditor["node"], -size)
    state.held[owner, host] += size
    state.stages[owner]["remote"] += size
    _log_memory(state, host, now_s)


@inlined
def _first(so_far: int, stage: Any) -> int:
    return stage["chunk"] if so_far == NEVER else min(so_far, stage["chunk"])


@kernel
def _move(state: State, kind: int, source: int, target: int, size: int, ready_s: float) -> float:
    ends = state.stages[source]["node"], state.stages[target]["node"]
    start_s, end_s = transfer(state.resources, ends[0], ends[1], float(size), ready_s)
    state.moved[kind] += size
    _log(state, kind, target, source, size, start_s, end_s)
    return end_s


@kernel
def _log_memory(state: State, index: int, now_s: float) -> None:
    used = state.resources.dies[state.stages[index]["node"]]["used"]
    _log(state, MEMORY, index, index, used, now_s, now_s)


@kernel
def _log(
    state: State, kind: int, stage: int, source: int, size: int, start_s: float, end_s: float
) -> None:
    if state.logged[0] < len(state.log):
        event, owner = state.log[state.logged[0]], state.stages[source if kind == SPILL else stage]
        event["kind"], event["stage"], event["source"] = kind, stage, source
        event["job"], event["chunk"], event["bytes"] = owner["job"], owner["chunk"], size
        event["start_s"], event["end_s"] = start_s, end_s
    state.logged[0] += 1
