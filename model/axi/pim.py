"""The twin of ``hw.axi.pim``: the adapters between the buses and the channel's twin."""

from kvloom.model.axi.pins import INCR, OKAY, SLVERR, Core, Packets, Pair, Pins, Transmitter
from kvloom.model.axi.registers import Registers
from kvloom.spec.axi import PAGE_BYTES, pim_view
from kvloom.spec.fields import bits_for, unpack, width_of
from kvloom.spec.fp import FP16
from kvloom.spec.pim.channel import ChannelParams
from kvloom.spec.pim.commands import COLUMN_COMMAND, ROW_COMMAND, STEP, Kind

_FILL = "s_axi_fill_"


class Filler:
    """One burst at a time. A whole column of an INCR burst is stored a cycle after its beat."""

    def __init__(self, params: ChannelParams, sizes: dict[str, int]) -> None:
        self.params, self.column_bytes = params, sizes["column_bytes"]
        span = max(PAGE_BYTES, sizes["units"] * sizes["unit_bytes"])
        self.places = (1 << bits_for(span)) // self.column_bytes
        self.place = self.id = self.response = 0
        self.refused = self.taking = self.answering = False
        self.stored: tuple[int, int, int] | None = None

    def drive(self, core: Pins) -> None:
        core["fill_valid"] = self.stored is not None
        if self.stored is not None:
            core["fill_unit"], core["fill_address"], core["fill_data"] = self.stored

    def step(self, inputs: Pins, outputs: Pins) -> None:
        p, is_free = self.params, not (self.taking or self.answering)
        outputs[_FILL + "awready"], outputs[_FILL + "wready"] = is_free, self.taking
        outputs[_FILL + "bvalid"], outputs[_FILL + "bid"], outputs[_FILL + "bresp"] = (
            self.answering,
            self.id,
            self.response,
        )
        self.answering, self.stored = self.answering and not inputs[_FILL + "bready"], None
        if is_free and inputs[_FILL + "awvalid"]:
            self.place, self.id = (
                inputs[_FILL + "awaddr"] // self.column_bytes,
                inputs[_FILL + "awid"],
            )
            self.refused = (
                inputs[_FILL + "awburst"] != INCR
                or 1 << inputs[_FILL + "awsize"] != self.column_bytes
            )
            self.taking, self.response = True, OKAY
        elif self.taking and inputs[_FILL + "wvalid"]:
            unit, column = divmod(self.place, 1 << bits_for(p.depth))
            is_whole = inputs[_FILL + "wstrb"] == (1 << self.column_bytes) - 1
            if is_whole and not self.refused and column < p.depth and unit < p.units:
                self.stored = unit, column, inputs[_FILL + "wdata"] % (1 << p.lanes * FP16.width)
            else:
                self.response = SLVERR
            self.place, self.answering = (
                (self.place + 1) % self.places,
                bool(inputs[_FILL + "wlast"]),
            )
            self.taking = not self.answering


class PimAxi:
    def __init__(self, params: ChannelParams, core: Core) -> None:
        view = pim_view(params)
        self.core, self.registers, self.filler = (
            core,
            Registers(view),
            Filler(params, view.constants),
        )
        self.widths = {"step": width_of(STEP), "operand": params.lanes * FP16.width}
        self.queues = {name: Pair[int]() for name in self.widths}
        self.results, self.packets = Transmitter("m_axis_result"), Packets()

    def step(self, inputs: Pins, outputs: Pins) -> None:
        to_core, from_core, results = self.core.inputs, self.core.outputs, self.results
        self.filler.drive(to_core)
        for name, queue in self.queues.items():
            to_core[f"{name}_valid"], to_core[f"{name}_payload"] = (
                bool(queue.held),
                queue.held[0] if queue.held else 0,
            )
        to_core["result_ready"] = results.has_room
        self.core.predict()

        row, column = (
            unpack(ROW_COMMAND, from_core["row_command"])["kind"],
            unpack(COLUMN_COMMAND, from_core["column_command"])["kind"],
        )
        events = {
            "busy_cycles": "busy" in self.registers.status,
            "steps": inputs["s_axis_step_tvalid"] and self.queues["step"].has_room,
            "results": inputs["m_axis_result_tready"] and bool(results.held),
            "activates": row == Kind.ACTAB,
            "refreshes": row == Kind.REFAB,
            "macs": column in (Kind.MACAB, Kind.MACLT),
        }
        is_busy = from_core["busy"] or to_core["step_valid"] or bool(results.held)
        self.filler.step(inputs, outputs)
        for name, queue in self.queues.items():
            outputs[f"s_axis_{name}_tready"] = queue.has_room
            beat = inputs[f"s_axis_{name}_tdata"] % (1 << self.widths[name])
            queue.step(
                beat if inputs[f"s_axis_{name}_tvalid"] else None, from_core[f"{name}_ready"]
            )
        size = self.registers.values["packet_results"]
        result = (
            (from_core["result_payload"], self.packets.ends(size))
            if from_core["result_valid"]
            else None
        )
        if result and results.has_room:
            self.packets.count(size)
        results.show(outputs)
        results.step(result, inputs["m_axis_result_tready"])
        self.registers.step(inputs, outputs, events)
        self.registers.set_flag("busy", is_busy)
