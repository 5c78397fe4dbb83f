"""The bench of ``fabric``: a decode step's fetches, against memories that stall and repeat."""

import hashlib
import itertools
import random
from collections import Counter, deque
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from kvloom.model.meshkv.fabric import Fabric, FabricInputs, FabricOutputs, new_fabric, step_fabric
from kvloom.model.meshkv.placement import head_table, home_table
from kvloom.model.meshkv.tasks import Task, chunk_addresses, plan_rounds, readers
from kvloom.model.noc.mesh import flit_hops, is_empty
from kvloom.model.records import column, split_rows
from kvloom.sim.bench import Bench, BenchError, PortBench
from kvloom.sim.benches.links import LinkProbes, rows, tile_name
from kvloom.sim.benches.packets import Weather
from kvloom.sim.frame import Frame, Wire
from kvloom.spec.fabric import KV_DATA, KV_FETCH, FabricParams
from kvloom.spec.fields import Fields, bits_for, unpack, width_of

HEADS_AT_ONCE = 4
MOSTLY = (0.1, 0.6, 0.9, 1.0, 1.0, 1.0)
SELDOM = (0.0, 0.0, 0.0, 0.05, 0.3)
_INPUTS = (*(FabricInputs.dtype.names or ()), "memory_data_word")
_OUTPUTS = (*(FabricOutputs.dtype.names or ()), "response_word")


def stored_word(params: FabricParams, address: int, index: int) -> bytes:
    """The cache's contents: noise that follows from the place, so that no copy is needed."""
    place = (address << 8 | index).to_bytes(16, "little")
    return hashlib.blake2b(place, digest_size=params.payload_bits // 8).digest()


def decoded_flit(params: FabricParams) -> Fields:
    """A flit's fields, with those of the tag spelt out."""
    kind, index, _, job = params.tag_fields
    payload, _, *header = params.mesh_params.flit_fields
    return (payload, kind, index, *params.address_fields, job, *header)


class Memory:
    """A tile's share of the cache. It knows which blocks belong here."""

    def __init__(
        self, params: FabricParams, rng: random.Random, node: int, homes: np.ndarray
    ) -> None:
        self.params, self.node, self.homes = params, node, homes
        self.accepts, self.answers = Weather(rng, MOSTLY), Weather(rng, MOSTLY)
        self.reads: deque[tuple[int, int]] = deque()
        self.index, self.word = 0, b""

    def offer(self, now: int) -> bytes:
        """The next word, which stays until it is taken, or nothing."""
        if not self.word and self.reads and self.reads[0][0] <= now and self.answers:
            self.word = stored_word(self.params, self.reads[0][1], self.index)
        return self.word

    def word_taken(self) -> None:
        self.word, self.index = b"", (self.index + 1) % self.params.chunk_size
        if not self.index:
            self.reads.popleft()

    def read(self, now: int, address: int) -> None:
        block = unpack(self.params.address_fields, address)
        if self.homes[block["layer"], block["segment"]] != self.node:
            raise BenchError(f"tile {self.node} read {block}, which it does not hold")
        self.reads.append((now + self.params.memory_latency, address))


class Client:
    """Asks for a task's chunks, and checks that each word comes once, whole and in order."""

    def __init__(self, params: FabricParams, rng: random.Random) -> None:
        self.params = params
        self.asks, self.takes = Weather(rng, MOSTLY), Weather(rng, MOSTLY)
        self.requests: Iterator[int] = iter(())
        self.next: int | None = None
        self.offering, self.group, self.index = False, 0, 0
        self.awaited: deque[int] = deque()

    @property
    def idle(self) -> bool:
        return self.next is None and not self.awaited

    def begin(self, requests: Iterator[int], group: int) -> None:
        self.requests, self.next, self.group = requests, next(requests), group

    def offer(self) -> bool:
        self.offering = self.offering or (self.next is not None and bool(self.asks))
        return self.offering

    def request_taken(self) -> None:
        assert self.next is not None
        self.awaited.append(self.next)
        self.offering, self.next = False, next(self.requests, None)

    def check(self, address: int, index: int, word: bytes) -> None:
        if not self.awaited or (address, index) != (self.awaited[0], self.index):
            raise BenchError(f"word {index} of chunk {address:#x} came twice, early or unasked")
        if word != stored_word(self.params, address, index):
            raise BenchError(f"word {index} of chunk {address:#x} is not what its home holds")
        self.index = (index + 1) % self.params.chunk_size
        if not self.index:
            self.awaited.popleft()


class FabricBench(PortBench):
    """Walks a decode step layer by layer, with a barrier after each round of tasks."""

    def __init__(self, params: FabricParams, seed: int, windows: Sequence[int | None] = ()) -> None:
        self.params, self.rng, self.homes = params, random.Random(seed), home_table(params)
        self.nodes = range(params.mesh.nodes)
        driven = [self._wire(node, port) for node in self.nodes for port in _INPUTS]
        shown = [self._wire(node, port) for node in self.nodes for port in _OUTPUTS]
        self.links = LinkProbes(params.mesh_params, "router", decoded_flit(params))
        self.inputs, self.outputs = Frame(driven), Frame(shown + self.links.wires)
        self.links.attach(self.outputs)
        self.driven = split_rows(FabricInputs, rows(self.inputs, driven, len(self.nodes)))
        self.shown = split_rows(FabricOutputs, rows(self.outputs, shown, len(self.nodes)))

        tiles, windows = head_table(params), windows or [None] * params.layers
        plans = {
            window: plan_rounds(
                params, readers(params, params.context, window), tiles, HEADS_AT_ONCE
            )
            for window in set(windows)
        }
        self.rounds = [(layer, tasks) for layer, w in enumerate(windows) for tasks in plans[w]]
        self.schedule = itertools.cycle(self.rounds)
        self.patience = Bench.patience + 4 * (params.group_timeout + params.memory_latency)
        self.counts: Counter[str] = Counter()
        self.fabric: Fabric | None = None
        self.offering = True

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

    def reset(self) -> None:
        self._tally()
        self.fabric, self.now = new_fabric(self.params), 0
        self.clients = [Client(self.params, self.rng) for _ in self.nodes]
        self.memories = [Memory(self.params, self.rng, node, self.homes) for node in self.nodes]
        self.repeats = Weather(self.rng, SELDOM)

    def drive(self) -> None:
        if self.offering and all(client.idle for client in self.clients):
            layer, tasks = next(self.schedule)
            for task in tasks:
                chunks = chunk_addresses(self.params, layer, task)
                for_each_head = (chunk for chunk in chunks for _ in range(len(task.heads)))
                self.clients[task.tile].begin(iter(list(for_each_head)), task.group)

        blank, words, driven = bytes(self.params.payload_bits // 8), [], []
        for client, memory in zip(self.clients, self.memories, strict=True):
            word = memory.offer(self.now)
            words.append(word or blank)
            request = client.offer(), client.next or 0, client.group
            stalls = bool(client.takes), bool(memory.accepts)
            driven.append((*request, *stalls, bool(word), bool(word and self.repeats)))
        np.asarray(self.driven.records)[:] = driven
        self.driven.words[:] = np.frombuffer(b"".join(words), np.int64).reshape(len(words), -1)

    def predict(self) -> None:
        assert self.fabric is not None
        self.links.show(self.fabric.net)
        step_fabric(self.fabric, self.driven, self.shown)

    def observe(self) -> None:
        given, out = self.driven.records, self.shown.records

        def passing(into: object, out_of: object) -> list[int]:
            """The tiles at which an input and an output are both high."""
            return (column(given, into) & column(out, out_of)).nonzero()[0].tolist()

        for node in passing(FabricInputs.request_valid, FabricOutputs.request_ready):
            self.clients[node].request_taken()
        addresses = column(out, FabricOutputs.response_address).tolist()
        indices = column(out, FabricOutputs.response_index).tolist()
        for node in passing(FabricInputs.response_ready, FabricOutputs.response_valid):
            word = self.shown.words[node].tobytes()
            self.clients[node].check(addresses[node], indices[node], word)
            self.progress += 1
        for node in passing(FabricInputs.memory_data_valid, FabricOutputs.memory_data_ready):
            self.memories[node].word_taken()
        for node in passing(FabricInputs.memory_read_ready, FabricOutputs.memory_read_valid):
            self.memories[node].read(self.now, int(out[node].memory_read_address))
        self.now += 1

    def drain(self) -> None:
        self.offering = False
        for client in self.clients:
            client.requests = iter(())

    @property
    def idle(self) -> bool:
        assert self.fabric is not None
        done = all(client.idle for client in self.clients)
        return done and not any(m.reads for m in self.memories) and is_empty(self.fabric.net)

    def _tally(self) -> None:
        if (f := self.fabric) is None:
            return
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

    def finish(self) -> Mapping[str, int]:
        self._tally()
        return {"words_delivered": self.progress, **self.counts}
