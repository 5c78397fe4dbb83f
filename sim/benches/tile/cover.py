"""The cover points of a tile and of its Pad."""

from typing import Any

from kvloom.model.meshkv.pad import Pad, awaits_words
from kvloom.model.meshkv.tile import Tile
from kvloom.sim.bench import Bench
from kvloom.spec.accelerator import APPEND_FLITS, AcceleratorParams


def pad_goals(p: AcceleratorParams) -> dict[str, Any]:
    return {
        "several heads share a task": p.multicast and p.heads > p.kv_heads and p.contexts > 1,
        "a task starts inside a chunk": p.chunk_tokens > 1,
        "a task ends inside a chunk": p.chunk_tokens > 1,
        "a task spans blocks": p.segments > 1,
        "a word waits for the MAC array": True,
        "a block is copied": p.swaps > 0 and p.mesh.nodes > 1 and p.segments > 1,
        "a duplicate is discarded": p.moves_kv,
    }


def cover_pad(bench: Bench, params: AcceleratorParams, pad: Pad, now: int) -> None:
    task = pad.task
    if pad.active:
        bench.cover("a block is copied", task.copies)
        bench.cover("several heads share a task", task.last_context > 0)
        bench.cover("a task starts inside a chunk", task.first_index > 0)
        bench.cover("a task ends inside a chunk", task.last_index < params.element_words - 1)
        bench.cover("a task spans blocks", task.first_segment < task.last_segment)
        bench.cover("a word waits for the MAC array", pad.sieve.taken_at > now)
    if pad.done:
        bench.cover("a duplicate is discarded", pad.requester.discarded > 0)


def pad_states(pad: Pad) -> dict[str, Any]:
    return {"words are awaited": awaits_words(pad), "a part is due": pad.flushed}


def tile_goals(p: AcceleratorParams) -> dict[str, Any]:
    serves = p.moves_kv and p.mesh.nodes > 1
    return pad_goals(p) | {
        "a write is stalled": True,
        "the queue of appended words is full": True,
        "a job is multicast": serves and p.multicast,
        "a job gives up on its sharers": serves and p.patience_cycles > p.hold_cycles,
        "the home has no place for a job": serves and not p.fetch_vn,
        "a swapped block is read": serves and p.swaps > 0 and p.segments > 1,
    }


def cover_tile(bench: Bench, params: AcceleratorParams, tile: Tile, now: int) -> None:
    cover_pad(bench, params, tile.pad, now)
    bench.cover("the queue of appended words is full", tile.appended - tile.stored == APPEND_FLITS)
    if (home := tile.home).read_valid:
        bench.cover("a job is multicast", home.multicasts > 0)
        bench.cover("a job gives up on its sharers", home.jobs.timed_out > 0)
        bench.cover("the home has no place for a job", home.jobs.promised == params.job_places)


def tile_states(params: AcceleratorParams, tile: Tile) -> dict[str, Any]:
    serving = {"its home is serving": tile.home_awake} if params.moves_kv else {}
    return pad_states(tile.pad) | {"a token is being stored": tile.store_awake} | serving
