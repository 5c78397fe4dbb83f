"""The bench of ``meshkv``, with all that a core with weights adds to it."""

import random
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from kvloom.model.bits import copy_words
from kvloom.model.engine.engine import Engine, new_engine
from kvloom.model.engine.memory import Port
from kvloom.model.engine.run import run_engine, serve
from kvloom.model.engine.session import EngineSession
from kvloom.model.jit import kernel
from kvloom.model.meshkv.machine import Machine
from kvloom.model.meshkv.session import Script
from kvloom.model.meshkv.tile import written_bits
from kvloom.model.noc.wires import Wiring, show_links
from kvloom.model.records import Ints, Rows, column, ints, split_rows
from kvloom.model.vector.unit import HostInputs, is_running
from kvloom.sim.benches import ports
from kvloom.sim.benches.decoders import Dialogue, dialogue_goals, new_image
from kvloom.sim.benches.episodes import Episodes
from kvloom.sim.benches.links import rows
from kvloom.sim.benches.machine import Job
from kvloom.sim.benches.meshkv import MeshkvBench, tile_prefixes
from kvloom.sim.benches.weight_ports import (
    FromWeights,
    ToModel,
    ToWeights,
    model_wires,
    show_model_ports,
    show_weight_ports,
    weight_wires,
)
from kvloom.sim.harness import packing
from kvloom.spec.accelerator import AcceleratorParams

_WRITE_READY = (HostInputs.dtype.names or ()).index("write_ready")
_ATTENTIONS = 4
"""Of a host's own, for each model that is run."""


def meshkv_bench(params: AcceleratorParams, seed: int) -> MeshkvBench:
    return (EngineBench if params.has_weights else MeshkvBench)(params, seed)


class EngineWires(NamedTuple):
    """Views of a bench's frames."""

    from_weights: Rows[FromWeights]
    to_weights: Rows[ToWeights]
    from_model: Ints
    to_model: Rows[ToModel]


class OtherWires(NamedTuple):
    """Likewise. ``bytes`` has no rows if the cache has no scales."""

    from_memory: Rows[ports.FromMemory]
    to_memory: Rows[ports.ToMemory]
    from_host: Rows[ports.FromHost]
    to_host: Rows[ports.ToHost]
    bytes: Ints
    busy: Ints
    links: Ints
    row_of: Ints
    wiring: Wiring
    inputs: Ints
    outputs: Ints


@kernel
def _show_engine(
    e: Engine, now: int, serves: bool, w: EngineWires, to_host: Rows[ports.ToHost]
) -> None:
    """Call it after the columns' ports have been shown, as a run hides those from the host."""
    if serves:
        serve(e, now)
    show_weight_ports(e, w.from_weights, w.to_weights)
    copy_words(w.from_model, e.vector.wires)
    show_model_ports(e.vector, now, w.to_model)
    for x in range(len(to_host.records) * is_running(e.vector.unit)):
        to_host.records[x].command_ready = to_host.records[x].result_valid = 0


@kernel
def _run_cycles(
    m: Machine, e: Engine, own: EngineWires, w: OtherWires, inputs: Ints, outputs: Ints
) -> tuple[int, bool]:
    """Whole steps, a row for each. Returns how many, and whether the machine has settled."""
    for row in range(len(inputs)):
        now = m.net.state.now
        show_links(w.links, w.row_of, w.wiring, m.net)
        ports.show_memory_ports(
            m.tiles, m.tile_rams, m.memories, m.setup, now, 0, w.from_memory, w.to_memory
        )
        for node in range(len(w.bytes)):
            first, count = written_bits(m.tiles[node], m.setup, now)
            w.bytes[node, 0] = (2 << count // 8 - 1) - 1 << first // 8
        w.busy[0] = ports.show_host_ports(
            m.columns, m.column_rams, m.hosts, now, w.from_host, w.to_host
        )
        _show_engine(e, now, True, own, w.to_host)
        copy_words(inputs[row], w.inputs)
        copy_words(outputs[row], w.outputs)
        if run_engine(m, e, now + 1):
            return row + 1, True
    return len(inputs), False


class EngineBench(MeshkvBench):
    """Random models take turns with a host's own attention, under random stalls.

    A ``job`` runs on the ``session`` that is given for it. That is not stalled, so its steps can be
    compiled, and it takes as many cycles as it would on the twin alone.
    """

    def __init__(
        self,
        params: AcceleratorParams,
        seed: int,
        job: Job | None = None,
        session: EngineSession | None = None,
    ) -> None:
        from_weights, to_weights = weight_wires(params, tile_prefixes(params))
        from_model, to_model = model_wires(params, "model_")
        super().__init__(params, seed, job, (from_weights + from_model, to_weights + to_model))
        self.given, self.random, nodes = session, random.Random(seed), params.mesh.nodes
        self.own = EngineWires(
            split_rows(FromWeights, rows(self.inputs, from_weights, nodes)),
            split_rows(ToWeights, rows(self.outputs, to_weights, nodes)),
            rows(self.inputs, from_model, 1)[0],
            split_rows(ToModel, rows(self.outputs, to_model, 1)),
        )
        inputs, outputs = (frame.words.view(np.int64) for frame in (self.inputs, self.outputs))
        self.others = OtherWires(
            self.from_memory, self.to_memory, self.from_host, self.to_host,
            rows(self.outputs, self.bytes, nodes), outputs[self.outputs.spans["busy"]],
            self.links.rows, self.links.row_of, self.links.wiring, inputs, outputs,
        )  # fmt: skip
        if not job:
            self.reset_states += ("a matrix is being read",)

    def goals(self) -> dict[str, Any]:
        return super().goals() | dialogue_goals(self.params)

    def new_session(self) -> EngineSession:
        self.own_session = self.given or EngineSession(self.params, new_image(self.params))
        self.engine = self.own_session.engine
        self.engine.control.is_served = False
        vars(self).pop("directed_engine", None)
        return self.own_session

    def play(self, episodes: Episodes) -> Script[None]:
        while True:
            dialogue = Dialogue(self.params, self.engine.memory.image, self.random)
            yield from dialogue.hold(self.own_session.start, self.counts, self.cover)
            for _ in range(_ATTENTIONS):
                yield from episodes.one()
            if not self.offering:
                return

    def chances(self) -> list[tuple[np.ndarray, tuple[float, ...]]]:
        readers, writer = self.engine.memory.ports, self.engine.vector.wires[_WRITE_READY:][:1]
        return [
            *super().chances(),
            (column(readers, Port.read_ready), (0.3, 1, 1)),
            (column(readers, Port.may_answer), (0.2, 0.8, 1, 1, 1)),
            (writer, (0.3, 1, 1)),
        ]

    def current_states(self) -> Iterator[str]:
        yield from super().current_states()
        if self.engine.matrices[self.node].streamer.awaited:
            yield "a matrix is being read"

    def show(self, m: Machine, now: int) -> None:
        super().show(m, now)
        is_served = m is self.session.machine
        engine = self.engine if is_served else self.directed_engine
        _show_engine(engine, now, is_served, self.own, self.to_host)

    def step_many(self, inputs: packing.Rows, outputs: packing.Rows) -> int:
        if not self.job:
            return super().step_many(inputs, outputs)
        words = inputs.view(np.int64), outputs.view(np.int64)
        cycles, settled = _run_cycles(
            self.session.machine, self.engine, self.own, self.others, *words
        )
        self.progress = self.session.activity
        if settled and not self.finished:
            self._go_on()
        return cycles

    @cached_property
    def directed_engine(self) -> Engine:
        engine = new_engine(self.params, ints(1, 1))
        engine.control.is_served = False
        return engine

    def predict(self) -> None:
        e, (given, words) = self.directed_engine, self.own.from_weights
        e.vector.wires[: len(self.own.from_model)] = self.own.from_model
        column(e.memory.ports, Port.read_ready)[:-1] = column(given, FromWeights.read_ready)
        column(e.memory.ports, Port.valid)[:-1] = column(given, FromWeights.data_valid)
        e.memory.words[:-1, : words.shape[1]] = words
        super().predict()

    def step_directed(self, now: int) -> None:
        run_engine(self.directed, self.directed_engine, now + 1)
