"""The twin of ``hw.axi.fabric``: the adapters between the buses and the fabric's twin."""

from collections import Counter

from kvloom.model.axi.memory import MemoryPort
from kvloom.model.axi.pins import Core, Pair, Pins, Transmitter
from kvloom.model.axi.registers import Registers
from kvloom.spec.axi import REQUEST, fabric_view
from kvloom.spec.fabric import FabricParams
from kvloom.spec.fields import bits_for, unpack, width_of


class TileStreams:
    """``owed`` counts the chunks that were asked for and have not left in full."""

    def __init__(self, params: FabricParams, node: int) -> None:
        self.params, self.core, self.asks = params, f"tile{node}_", f"s_axis_request{node}_t"
        self.requests, self.responses = (
            Pair[dict[str, int]](),
            Transmitter(f"m_axis_response{node}"),
        )
        self.widths = {
            "address": width_of(params.address_fields),
            "group": bits_for(params.mesh.nodes + 1),
        }
        self.last_index, self.owed = params.chunk_size - 1, 0

    def drive(self, core: Pins) -> None:
        core[self.core + "request_valid"] = bool(self.requests.held)
        for name, width in self.widths.items() if self.requests.held else ():
            core[f"{self.core}request_{name}"] = self.requests.held[0][name] % (1 << width)
        core[self.core + "response_ready"] = self.responses.has_room

    def step(self, inputs: Pins, outputs: Pins, core: Pins) -> dict[str, int]:
        """Returns what the counters get."""
        outputs[self.asks + "ready"] = self.requests.has_room
        asked = inputs[self.asks + "valid"] and self.requests.has_room
        request = unpack(REQUEST, inputs[self.asks + "data"]) if asked else None
        self.requests.step(request, core[self.core + "request_ready"])

        self.responses.show(outputs)
        leaves = inputs[f"{self.responses.bus}_tready"]
        answered = bool(leaves and self.responses.held and self.responses.held[0][1])
        beat = (
            core[self.core + "response_word"],
            core[self.core + "response_index"] == self.last_index,
        )
        self.responses.step(beat if core[self.core + "response_valid"] else None, leaves)
        self.owed += asked - answered
        inner = {name: core[self.core + name] for name in ("merged", "discarded")}
        return {"requests": asked, "responses": answered, **inner}


class FabricAxi:
    def __init__(self, params: FabricParams, core: Core) -> None:
        nodes = range(params.mesh.nodes)
        self.core, self.registers = core, Registers(fabric_view(params))
        self.ports = [MemoryPort(params, node) for node in nodes]
        self.streams = [TileStreams(params, node) for node in nodes]

    def step(self, inputs: Pins, outputs: Pins) -> None:
        to_core, from_core, events = self.core.inputs, self.core.outputs, Counter[str]()
        for adapter in (*self.ports, *self.streams):
            adapter.drive(to_core)
        self.core.predict()

        is_busy, failed = (
            any(each.owed for each in self.streams),
            any(port.read_error for port in self.ports),
        )
        for port, streams in zip(self.ports, self.streams, strict=True):
            events.update(
                streams.step(inputs, outputs, from_core),
                reads=int(port.takes_read(from_core)),
            )
            port.step(inputs, outputs, from_core, self.registers.address("base"))
        self.registers.step(inputs, outputs, events, read_error=failed)
        self.registers.set_flag("busy", is_busy)
