"""The bench of ``vector``, the unit that runs a model's program."""

import random
from collections import Counter, deque
from collections.abc import Iterator, Mapping, Sequence
from itertools import compress
from typing import Any

import numpy as np

from kvloom.model.bits import from_words, to_words, words_for
from kvloom.model.engine.decoder import paired
from kvloom.model.engine.session import Seat
from kvloom.model.jit import kernel
from kvloom.model.meshkv.exact import Reals
from kvloom.model.meshkv.session import Script
from kvloom.model.meshkv.setup import new_setup
from kvloom.model.meshkv.takv import new_takv
from kvloom.model.records import Ints, split_rows
from kvloom.model.vector import collector, sender, unit
from kvloom.model.vector.collector import Collector
from kvloom.model.vector.instruction import ATTEND
from kvloom.sim.bench import Bench, BenchError
from kvloom.sim.benches.decoders import Dialogue, dialogue_goals, new_image
from kvloom.sim.benches.links import rows
from kvloom.sim.benches.packets import Flit, Weather, members
from kvloom.sim.benches.ports import host_wires
from kvloom.sim.benches.vector_drills import DRILL_POINTS, Drill, Flood
from kvloom.sim.benches.vector_mesh import FloatMesh
from kvloom.sim.benches.weight_ports import ToModel, model_wires, show_model_ports
from kvloom.sim.frame import Frame, Wire
from kvloom.spec.accelerator import AcceleratorParams
from kvloom.spec.fabric import INBOX_MARGIN, PRODUCT
from kvloom.spec.fields import unpack, width_of
from kvloom.spec.matrix import BURST_WORDS, PRODUCT_TAG
from kvloom.spec.vector import INSTRUCTION_BITS, OUTBOX_WORDS

_CHANCES = (0.1, 0.6, 1, 1, 1, 1)


@kernel
def _take_product(c: Collector, tag: int, word: Ints) -> None:
    collector.take_product(c, tag, word)


class VectorBench(Bench):
    """Drills of awkward numbers, and whole random models on a stand-in for the mesh."""

    drives_reset, reset_count = True, 3
    reset_states = ("words are in the lanes", "a read is under way", "a product is being stored")

    def __init__(self, params: AcceleratorParams, seed: int) -> None:
        self.params, self.random, self.offering = p, _, _ = params, random.Random(seed), True
        self.setup, self.takv, self.image = new_setup(p), new_takv(p, 0), new_image(p)
        self.counts: Counter[str] = Counter()
        from_host, to_host = model_wires(p)
        commands, results = host_wires(p)
        to_mesh = [_gated(wire) for wire in commands]
        arrival = Wire("arrival_valid"), Wire("arrival_flit", width_of(p.mesh_params.flit_fields))
        self.inputs = Frame([*from_host, *results, *arrival, Wire("mesh_busy")])
        self.outputs = Frame([*to_host, *to_mesh, Wire("has_room")])
        self.from_host = rows(self.inputs, from_host, 1)[0]
        self.to_host = split_rows(ToModel, rows(self.outputs, to_host, 1))
        points = (
            *DRILL_POINTS,
            *("the outbox is full", "the inbox is full", "a deposit waits for a result"),
            *("a command is stalled", "a write is stalled", "an instruction is damaged"),
        )
        parts = {
            "a task has several parts": not p.moves_kv
            and min(p.ring, p.segments) > 1
            and p.block_tokens <= p.seats + 1
        }
        self.aim_for(dict.fromkeys(points, 1) | dialogue_goals(p) | parts)
        self.reset()

    def reset(self) -> None:
        p, pick = self.params, self.random
        self.twin, self.now, self.finished = unit.new_vector(p), 0, False
        self.mesh = FloatMesh(p, self._matrix_at, pick)
        self.answers: deque[tuple[int, bool, int]] = deque()
        self.host: dict[str, int] = {}
        self.aimed: set[int] = set()
        self.rooms = deque([True] * (INBOX_MARGIN - 1))
        self.weather = {w.name: Weather(pick, _CHANCES) for w in self.inputs.wires if w.width == 1}
        self.weather["mesh_busy"] = Weather(pick, (0, 0, 0, 0.9))
        self.script = self._episodes()

    def _episodes(self) -> Script[None]:
        while self.offering:
            self.counts["episodes"] += 1
            if self.counts["episodes"] % 4 == 2:
                flood = Flood(self.params, self.image, self.random)
                self.mesh.matrix_at = lambda _, rows=flood.matrix: rows
                yield from flood.hold(self._start)
                self.mesh.matrix_at = self._matrix_at
            elif self.counts["episodes"] % 4:
                yield from Drill(self.params, self.image, self.random).hold(self._start, self.cover)
            else:
                self.dialogue = Dialogue(self.params, self.image, self.random)
                yield from self.dialogue.hold(self._start, self.counts, self.cover)
        yield from self._damage()

    def _damage(self) -> Script[None]:
        """It comes last, as only a reset would end its run."""
        self.image.view(np.uint8)[0, self.random.randrange(INSTRUCTION_BITS // 8)] ^= (
            1 << self.random.randrange(8)
        )
        for _ in self._start([Seat(0, 0, 0)], 1, 1):
            if self.outputs["fault"]:
                break
            yield
        else:
            raise BenchError("a damaged instruction was carried out")
        self.cover("an instruction is damaged")

    def _start(self, seats: Sequence[Seat], instructions: int, steps: int) -> Script[None]:
        for number, seat in enumerate(seats):
            fields = {"valid": 1, "number": number, **seat._asdict()}
            self.host = {f"seat_{name}": value for name, value in fields.items()}
            yield
        fields = {
            "valid": 1,
            "last_seat": len(seats) - 1,
            "instructions": instructions,
            "steps": steps,
        }
        self.host = {f"run_{name}": value for name, value in fields.items()}
        yield
        while self.twin.unit.state != unit.STOPPED:
            yield

    def _matrix_at(self, burst: int) -> Reals:
        p, model, lanes = self.params, self.dialogue.checkpoint, self.twin.shape.lanes
        start = burst * BURST_WORDS * p.memory_bits // 8
        strip = next(each for each in self.dialogue.program.layout.strips if each.start == start)
        whole = model.on_core(strip.tensor, model.tensors[strip.tensor].shape, p.weights)
        wanted = strip.first + np.arange(strip.panels * lanes)
        if strip.tensor[-2:] in (".q", ".k"):
            wanted = paired(wanted, model.decoder.head_dim)
        is_kept = (wanted < len(whole)) | (strip.tensor == "head")
        return whole[wanted.clip(max=len(whole) - 1)].astype(float) * is_kept[:, None]

    def predict(self) -> None:
        p, v, inputs, outputs = self.params, self.twin, self.inputs, self.outputs
        s, c, pieces = v.unit.sender, v.unit.collector, words_for(p.payload_bits)
        show_model_ports(v, self.now, self.to_host)
        outputs["has_room"], v.mesh.commands_taken = collector.has_room(c), 0
        for x in range(p.mesh.width):
            port = f"column{x}_command"
            outputs[f"column{x}_result_ready"] = x == c.column and collector.takes_result(c)
            outputs[f"{port}_valid"] = s.pending >> x & 1
            if s.pending >> x & 1:
                outputs[f"{port}_tag"], outputs[f"{port}_rows"] = s.tag, s.rows[x]
                outputs[f"{port}_word"] = from_words(s.word[:pieces])
            v.mesh.commands_taken |= inputs[f"{port}_ready"] << x

        offer, port = v.mesh.result, f"column{c.column}_result"
        offer.valid, offer.last = (bool(inputs[f"{port}_{name}"]) for name in ("valid", "last"))
        offer.slot, v.mesh.busy = inputs[f"{port}_slot"], bool(inputs["mesh_busy"])
        offer.word[:pieces] = to_words(inputs[f"{port}_word"], pieces)
        v.wires[: len(self.from_host)] = self.from_host
        unit.step_unit(v, self.setup, self.takv, self.now)
        flit = Flit.of(p.mesh_params, inputs["arrival_flit"])
        if inputs["arrival_valid"] and unpack(PRODUCT_TAG, flit.tag)["kind"] == PRODUCT:
            _take_product(c, flit.tag, to_words(flit.payload, pieces))
        self.now += 1

    def step(self) -> None:
        self.finished = next(self.script, True) is True
        self._drive()
        u = self.twin.unit
        self.cover("the outbox is full", u.alu.unsent == OUTBOX_WORDS)
        self.cover(
            "a deposit waits for a result",
            u.collector.placed.full and u.alu.issued > u.alu.finished,
        )
        self.cover("a task has several parts", self.twin.op.action == ATTEND and u.sender.parts > 1)
        self.predict()
        self._observe()
        self.progress = int(u.alu.issued + u.retired) + self.counts["episodes"]

    def _drive(self) -> None:
        """Whatever is not valid is noise, and so are ``seat`` and ``run`` during a run."""
        inputs, mesh, pick = self.inputs, self.mesh, self.random
        for wire in inputs.wires:
            weather = self.weather.get(wire.name)
            inputs[wire.name] = pick.getrandbits(wire.width) if weather is None else bool(weather)
        values = {} if self.twin.unit.state != unit.STOPPED else {"seat_valid": 0, "run_valid": 0}
        values, self.host = values | self.host, {}

        answers = inputs["memory_data_valid"] and self.answers and self.answers[0][0] <= self.now
        values["memory_data_valid"] = bool(answers)
        if answers:
            _, values["memory_data_last"], values["memory_data_word"] = self.answers.popleft()
        if inputs["arrival_valid"] and mesh.products and self.rooms[0]:
            values["arrival_flit"] = mesh.products.pop().bits(self.params.mesh_params)
        elif Flit.of(self.params.mesh_params, inputs["arrival_flit"]).tag & PRODUCT == PRODUCT:
            values["arrival_valid"] = 0
        for x, words in enumerate(mesh.results):
            port = f"column{x}_result"
            values[f"{port}_valid"] = bool(words) and inputs[f"{port}_valid"]
            if words:
                values[f"{port}_slot"], values[f"{port}_last"], values[f"{port}_word"] = words[0]
        for name, value in values.items():
            inputs[name] = value

    def _observe(self) -> None:
        p, inputs, outputs, pieces = (
            self.params,
            self.inputs,
            self.outputs,
            words_for(self.params.payload_bits),
        )
        self.rooms.rotate(-1)
        self.rooms[-1] = bool(outputs["has_room"])
        self.cover("the inbox is full", not outputs["has_room"])
        self.cover(
            "a write is stalled", outputs["memory_write_valid"] > inputs["memory_write_ready"]
        )
        if outputs["memory_read_valid"] and inputs["memory_read_ready"]:
            share, first, count = (
                outputs[f"memory_read_{n}"] for n in ("share", "address", "words")
            )
            words = self.image[share, first * pieces : (first + count) * pieces].reshape(count, -1)
            due = self.now + self.random.choice((0, p.memory_latency))
            self.answers += ((due, n == count - 1, from_words(w)) for n, w in enumerate(words))
        if outputs["memory_write_valid"] and inputs["memory_write_ready"]:
            first = outputs["memory_write_address"] * pieces
            self.image[0, first : first + pieces] = to_words(outputs["memory_write_word"], pieces)
        for x in range(p.mesh.width):
            command, result = f"column{x}_command", f"column{x}_result"
            if inputs[f"{result}_valid"] and outputs[f"{result}_ready"]:
                self.mesh.results[x].popleft()
            if outputs[f"{command}_valid"]:
                self.cover("a command is stalled", not inputs[f"{command}_ready"])
                self.aimed |= {x + p.mesh.width * y for y in members(outputs[f"{command}_rows"])}
                self.command = outputs[f"{command}_tag"], outputs[f"{command}_word"]
        if self.aimed and not self.twin.unit.sender.pending:
            self.mesh.take(self.aimed, *self.command)
            self.aimed = set()

    def current_states(self) -> Iterator[str]:
        u = self.twin.unit
        states = (
            u.alu.issued > u.alu.finished and u.sender.state != sender.IDLE,
            self.answers,
            u.collector.offset.full,
        )
        return compress(self.reset_states, states)

    def drain(self) -> None:
        self.offering = False

    @property
    def idle(self) -> bool:
        return self.finished

    def finish(self) -> Mapping[str, Any]:
        return self.counts


def _gated(wire: Wire) -> Wire:
    """What the host drives in ``meshkv`` is an output here, and counts only while it is valid."""
    port, _, field = wire.name.rpartition("_")
    return Wire(wire.name, wire.width, None if field in ("valid", "ready") else f"{port}_valid")
