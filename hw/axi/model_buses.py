"""What ``meshkv_axi`` has besides, when its core has weights."""

from collections.abc import Sequence

from amaranth import Cat, Module, Signal
from amaranth.lib import wiring

from kvloom.hw.axi.buses import PAGE_NUMBER_BITS
from kvloom.hw.axi.model_port import ModelPort
from kvloom.hw.axi.registers import Registers
from kvloom.hw.axi.supervisor import Supervisor
from kvloom.hw.axi.weight_port import WeightPort
from kvloom.hw.hierarchy import Shared
from kvloom.hw.meshkv.accelerator import Accelerator
from kvloom.spec.vector_ports import run_fields, seat_fields


def add_model_ports(
    m: Module,
    core: Accelerator,
    registers: Registers,
    supervisor: Supervisor,
    shares: Sequence[Signal],
) -> tuple[list[WeightPort], ModelPort]:
    """``shares`` are the pages at which the tiles' caches start. The model lies below each."""
    p, model, stop = core.params, core.model, supervisor.status.resetting
    pages = [Signal(PAGE_NUMBER_BITS, name=f"model_share{n}") for n in range(len(shares))]
    weights = [WeightPort(p) for _ in shares]
    for node, port in enumerate(weights):
        m.submodules[f"weights{node}"] = Shared("meshkv_axi_weights", port)
        wiring.connect(m, core.weights(node), port.weights)
        m.d.sync += pages[node].eq(shares[node] - registers["model_pages"])
        m.d.comb += [port.page.eq(pages[node]), port.stop.eq(stop)]

    m.submodules.model = port = ModelPort(p)
    wiring.connect(m, model.memory, port.memory)
    m.d.comb += [
        port.pages.eq(Cat(pages[: len(port.pages)])),
        port.room.eq(registers["model_pages"]),
        port.stop.eq(stop),
        model.seat.valid.eq(registers.control.seat),
        *(model.seat.payload[name].eq(registers[f"seat_{name}"]) for name, _ in seat_fields(p)),
        model.run.valid.eq(supervisor.run),
        *(model.run.payload[name].eq(registers[f"run_{name}"]) for name, _ in run_fields(p)),
    ]
    m.d.sync += supervisor.bad_program.eq(model.fault | port.strays)
    return weights, port
