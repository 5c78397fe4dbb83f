"""The bench of ``fabric``: a decode step's fetches, against memories that stall and repeat."""

import itertools
import random
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from kvloom.model.meshkv.fabric import FabricInputs, FabricOutputs, new_fabric, step_fabric
from kvloom.model.meshkv.placement import head_table
from kvloom.model.meshkv.tasks import Task, chunk_addresses, plan_rounds, readers
from kvloom.model.noc.mesh import flit_hops, is_empty
from kvloom.model.records import column, ints, split_rows, table
from kvloom.sim.bench import Bench, BenchError, PortBench
from kvloom.sim.benches import fabric_tiles
from kvloom.sim.benches.chance import Dice
from kvloom.sim.benches.fabric_tiles import Client, Memory, Probes, Tally, Tiles
from kvloom.sim.benches.links import LinkProbes, rows, tile_name
from kvloom.sim.frame import Frame, Wire
from kvloom.sim.harness.packing import Rows
from kvloom.spec.fabric import KV_DATA, KV_FETCH, FabricParams
from kvloom.spec.fields import Fields, bits_for, pack, unpack, width_of

HEADS_AT_ONCE = 4
_SHORT_ROUND_WORDS = 256
_INPUTS = (*(FabricInputs.dtype.names or ()), "memory_data_word")
_OUTPUTS = (*(FabricOutputs.dtype.names or ()), "response_word")

Round = Mapping[int, tuple[Sequence[int], int]]
"""For each tile, the chunks that it asks for, and how many tiles it says will ask for each."""


def decoded_flit(params: FabricParams) -> Fields:
    """A flit's fields, with those of the tag spelt out."""
    kind, index, _, job = params.tag_fields
    payload, _, *header = params.mesh_params.flit_fields
    return (payload, kind, index, *params.address_fields, job, *header)


class FabricBench(PortBench):
    """Rounds of requests, with a barrier after each.

    Given each layer's ``windows``, it walks a whole decode step. Otherwise it takes pieces of that
    step in turn with *stampedes*, in which all tiles ask one home.
    """

    drives_reset = True

    def __init__(self, params: FabricParams, seed: int, windows: Sequence[int | None] = ()) -> None:
        self.params, self.rng = params, random.Random(seed)
        self.nodes = range(params.mesh.nodes)
        driven = [self._wire(node, port) for node in self.nodes for port in _INPUTS]
        shown = [self._wire(node, port) for node in self.nodes for port in _OUTPUTS]
        self.links = LinkProbes(params.mesh_params, "router", decoded_flit(params))
        self.inputs, self.outputs = Frame(driven), Frame(shown + self.links.wires)
        self.links.attach(self.outputs)
        self.driven = split_rows(FabricInputs, rows(self.inputs, driven, len(self.nodes)))
        self.shown = split_rows(FabricOutputs, rows(self.outputs, shown, len(self.nodes)))

        self.schedule = self._decode_step() if windows else self._mixed_rounds()
        self.aim_for(self._goals(stampedes=not windows))
        self.reset_states = (
            "fetches wait at a home",
            "a chunk is being sent",
            "words wait in a slot",
        )
        tiles, windows = head_table(params), windows or [None] * params.layers
        plans = {
            window: plan_rounds(
                params, readers(params, params.context, window), tiles, HEADS_AT_ONCE
            )
            for window in set(windows)
        }
        self.rounds = [(layer, tasks) for layer, w in enumerate(windows) for tasks in plans[w]]
        self.patience = Bench.patience + 4 * (params.group_timeout + params.memory_latency)
        self.counts: Counter[str] = Counter()
        self.offering = True
        self._begin()

    def _goals(self, *, stampedes: bool) -> dict[str, int]:
        p, several = self.params, self.params.mesh.nodes > 1
        merges, crowd = p.multicast and several, stampedes * p.mesh.nodes * p.slots
        return {
            "a response is stalled": True,
            "a read of memory is stalled": True,
            "a requester has no free slot": True,
            "a router drops a duplicate": p.dedup,
            "a requester discards a duplicate": stampedes,
            "a request shares a slot": p.multicast and p.slots > 1 and stampedes,
            "a fetch joins a job": merges and stampedes,
            "a job is multicast": merges and stampedes,
            "a job is behind its group": merges and p.slots > 1 and stampedes,
            "a job times out": p.patience_cycles > p.hold_cycles and stampedes,
            "a home has no free place": crowd >= 2 * p.job_places,
            "a home's inbox is full": crowd >= 2 * (p.job_places + p.inbox_fetches),
        }

    def _wire(self, node: int, port: str) -> Wire:
        p = self.params
        width = {
            "address": width_of(p.address_fields),
            "group": bits_for(p.mesh.nodes + 1),
            "index": bits_for(p.chunk_size),
            "word": p.payload_bits,
        }.get(port.rpartition("_")[2], 1)
        return Wire(
            f"tile{node}_{port}",
            width,
            # The read register of a RAM is not reset, so its word counts only while valid.
            valid=f"tile{node}_response_valid" if port == "response_word" else None,
            where=f"{tile_name(p.mesh, node)}, port {port}",
            fields=p.address_fields if port.endswith("address") else (),
        )

    @property
    def step_words(self) -> int:
        """The words that all heads receive in one whole decode step."""
        p, tokens = self.params, self.params.chunk_tokens

        def chunks(task: Task) -> int:
            return (
                2
                * len(task.heads)
                * ((task.span.end - 1) // tokens - task.span.first // tokens + 1)
            )

        return p.chunk_size * sum(chunks(task) for _, tasks in self.rounds for task in tasks)

    def _round(self, layer: int, tasks: Sequence[Task], chunks: int | None = None) -> Round:
        def each_head(task: Task) -> list[int]:
            walk = itertools.islice(chunk_addresses(self.params, layer, task), chunks)
            return [chunk for chunk in walk for _ in task.heads]

        return {task.tile: (each_head(task), task.group) for task in tasks}

    def _decode_step(self) -> Iterator[Round]:
        for layer, tasks in itertools.cycle(self.rounds):
            yield self._round(layer, tasks)

    def _mixed_rounds(self) -> Iterator[Round]:
        p, rng = self.params, self.rng
        for turn in itertools.count():
            yield stampede(p, rng, misstated=turn % 3 == 0)
            yield self._round(*rng.choice(self.rounds), max(2, _SHORT_ROUND_WORDS // p.chunk_size))

    def _begin(self) -> None:
        nodes, links = len(self.nodes), self.links
        self.fabric, self.words_before = new_fabric(self.params), self.progress
        self.tiles = Tiles(
            dice=Dice(count=self.rng.getrandbits(60)),
            tally=Tally(latency=self.params.memory_latency),
            clients=table(Client(), nodes),
            wanted=ints(nodes, 1),
            memories=table(Memory(), nodes),
            driven=self.driven,
            shown=self.shown,
        )
        words = (frame.words.view(np.int64) for frame in (self.inputs, self.outputs))
        self.probes = Probes(links.rows, links.row_of, links.wiring, *words)

    def reset(self) -> None:
        self._tally()
        self._begin()

    def _offer(self) -> None:
        self._require_no_finding()
        if not self.offering or fabric_tiles.has_clients(self.tiles):
            return
        work = next(self.schedule)
        wanted = ints(len(self.nodes), 1 + max(len(chunks) for chunks, _ in work.values()))
        for node in self.nodes:
            (chunks, group), client = work.get(node, ((), 0)), self.tiles.clients[node]
            wanted[node, : len(chunks)] = chunks
            client.count, client.group, client.asked, client.answered = len(chunks), group, 0, 0
        self.tiles = self.tiles._replace(wanted=wanted)

    def step_many(self, inputs: Rows, outputs: Rows) -> int:
        self._offer()
        words = inputs.view(np.int64), outputs.view(np.int64)
        cycles = fabric_tiles.run_cycles(self.tiles, self.fabric, self.probes, *words)
        self.progress = self.words_before + int(self.tiles.tally.words)
        return cycles

    def drive(self) -> None:
        self._offer()
        fabric_tiles.drive(self.tiles)

    def predict(self) -> None:
        self.links.show(self.fabric.net)
        step_fabric(self.fabric, self.driven, self.shown)

    def observe(self) -> None:
        fabric_tiles.observe(self.tiles, self.fabric)
        self.progress = self.words_before + int(self.tiles.tally.words)
        self._require_no_finding()

    def _require_no_finding(self) -> None:
        found = self.tiles.tally
        if not found.finding:
            return
        word, block = (
            f"word {found.index} of chunk {found.address:#x}",
            unpack(self.params.address_fields, int(found.address)),
        )
        said = {
            fabric_tiles.OUT_OF_TURN: f"{word} came twice, early or unasked",
            fabric_tiles.WRONG_WORD: f"{word} is not what its home holds",
            fabric_tiles.NOT_HELD: f"tile {found.node} read {block}, which it does not hold",
        }
        raise BenchError(said[int(found.finding)])

    def current_states(self) -> Iterator[str]:
        homes, requesters = self.fabric.homes, self.fabric.requesters
        conditions = (
            any(home.jobs.promised for home in homes),
            any(home.index for home in homes),
            any(requester.unread > 1 for requester in requesters),
        )
        return itertools.compress(self.reset_states, conditions)

    def drain(self) -> None:
        self.offering = False
        for client in self.tiles.clients:
            client.count = client.asked + client.offering

    @property
    def idle(self) -> bool:
        if fabric_tiles.has_clients(self.tiles):
            return False
        asked, served = (
            column(self.tiles.memories, name) for name in (Memory.asked, Memory.served)
        )
        return np.array_equal(asked, served) and is_empty(self.fabric.net)

    def _tally(self) -> None:
        f, seen = self.fabric, self.tiles.tally
        hops = flit_hops(f.net)
        counts = {
            "fetches": sum(home.jobs.fetches for home in f.homes),
            "merged_fetches": sum(home.jobs.joined for home in f.homes),
            "multicast_jobs": sum(home.multicasts for home in f.homes),
            "requests_served_locally": sum(r.shared for r in f.requesters),
            "duplicates_dropped_by_routers": sum(d.dropped for d in f.net.dedups.tables),
            "duplicates_discarded_by_tiles": sum(r.discarded for r in f.requesters),
            "kv_data_flit_hops": hops[KV_DATA],
            "kv_fetch_flit_hops": hops[KV_FETCH],
        }
        self.counts.update({name: int(count) for name, count in counts.items()})
        self.cover("a response is stalled", seen.responses_stalled)
        self.cover("a read of memory is stalled", seen.reads_stalled)
        self.cover("a requester has no free slot", seen.requesters_full)
        self.cover("a home has no free place", seen.homes_full)
        self.cover("a home's inbox is full", seen.inboxes_full)
        self.cover("a router drops a duplicate", counts["duplicates_dropped_by_routers"])
        self.cover("a requester discards a duplicate", counts["duplicates_discarded_by_tiles"])
        self.cover("a request shares a slot", counts["requests_served_locally"])
        self.cover("a fetch joins a job", counts["merged_fetches"])
        self.cover("a job is multicast", counts["multicast_jobs"])
        self.cover("a job is behind its group", sum(home.jobs.behind for home in f.homes))
        self.cover("a job times out", sum(home.jobs.timed_out for home in f.homes))

    def finish(self) -> Mapping[str, int]:
        self._require_no_finding()
        self._tally()
        return {"words_delivered": self.progress, **self.counts}


def stampede(p: FabricParams, rng: random.Random, *, misstated: bool) -> Round:
    """Every tile asks for a few chunks of one block. ``misstated`` groups never all come."""
    limits = {"segment": p.segments, "layer": p.layers, "owner": p.owners}
    block = {name: rng.randrange(limit) for name, limit in limits.items()}

    def chunk() -> int:
        within = {"chunk": rng.randrange(p.chunks), "is_v": rng.getrandbits(1)}
        return pack(p.address_fields, kv_head=rng.randrange(p.kv_heads), **within, **block)

    def chunks() -> list[int]:
        twice = chunk()
        return [twice, twice, *(chunk() for _ in range(rng.randint(1, min(p.slots, 4))))]

    groups = (1, 1, 1, min(2, p.mesh.nodes), p.mesh.nodes) if misstated else (1,)
    return {node: (chunks(), rng.choice(groups)) for node in range(p.mesh.nodes)}
