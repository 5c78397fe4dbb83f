"""The twin of ``hw.axi.meshkv``: the adapters between the buses and the accelerator's twin."""

from kvloom.model.axi.memory import MemoryPort
from kvloom.model.axi.pins import Core, Packets, Pins, Transmitter
from kvloom.model.axi.registers import Registers
from kvloom.spec.accelerator import AcceleratorParams
from kvloom.spec.axi import (
    COMMAND_HEADER,
    REGISTER_BITS,
    RESULT_HEADER,
    bus_bytes,
    header_beats,
    meshkv_view,
)
from kvloom.spec.fields import bits_for, pack, unpack, width_of


class MeshkvAxi:
    """``working``: in the cycle before, the core was busy or a write was unanswered."""

    def __init__(self, params: AcceleratorParams, core: Core) -> None:
        self.params, self.core, self.registers = params, core, Registers(meshkv_view(params))
        self.ports = [MemoryPort(params, node, writes=True) for node in range(params.mesh.nodes)]
        self.tag_mask, self.header_beats = (
            (1 << params.mesh_params.tag_bits) - 1,
            header_beats(params),
        )
        self.beats: list[int] = []
        self.command: dict[str, int] | None = None
        self.offered = self.working = self.in_body = False
        self.column, self.results, self.packets = 0, Transmitter("m_axis_result"), Packets()

    def step(self, inputs: Pins, outputs: Pins) -> None:
        to_core, from_core, registers, ports = (
            self.core.inputs,
            self.core.outputs,
            self.registers,
            self.ports,
        )
        self._drive_core(to_core)
        self.core.predict()

        errors = {
            name: any(getattr(port, name) for port in ports)
            for name in ("read_error", "write_error")
        }
        events = {
            f"{way}s": sum(port.passes(to_core, from_core, way) for port in ports)
            for way in ("read", "write")
        }
        is_busy = self.command is not None or from_core["busy"] or self.working
        working = bool(from_core["busy"] or any(port.unanswered for port in ports))
        for port in ports:
            port.step(inputs, outputs, to_core, from_core, registers.base())
        taken, lost = self._pass_command(inputs, outputs)
        events |= {"commands": taken, "results": self._pass_result(inputs, outputs)}
        events["busy_cycles"] = "busy" in registers.status
        registers.step(inputs, outputs, events, bad_command=lost, **errors)
        registers.set_flag("busy", is_busy)
        registers.set_flag("swap_accepted", from_core["swap_accepted"])
        self.working = working

    def _drive_core(self, core: Pins) -> None:
        p, values, command = self.params, self.registers.values, self.command
        for port in self.ports:
            port.drive(core)
        for x in range(p.mesh.width):
            core[f"column{x}_command_valid"] = 0
            if command and self.offered and command["column"] == x:
                core[f"column{x}_command_valid"] = 1
                for name in ("tag", "rows", "word"):
                    core[f"column{x}_command_{name}"] = command[name]
            core[f"column{x}_result_ready"] = (
                x == self.column and self.in_body and self.results.has_room
            )
        core["swap_propose_valid"] = self.registers.pulsed("propose")
        core["swap_commit"] = self.registers.pulsed("commit")
        for side in "ab":
            block = (
                values[f"swap_block_high_{side}"] << REGISTER_BITS
                | values[f"swap_block_low_{side}"]
            )
            core[f"swap_propose_block_{side}"] = block % (1 << width_of(p.block_fields))
            core[f"swap_propose_tile_{side}"] = values[f"swap_tile_{side}"] % (
                1 << bits_for(p.mesh.nodes)
            )

    def _pass_command(self, inputs: Pins, outputs: Pins) -> tuple[bool, bool]:
        """Returns whether its column takes the command, and whether it names no tile."""
        p, command = self.params, self.command
        outputs["s_axis_command_tready"] = command is None
        if command is None:
            if inputs["s_axis_command_tvalid"]:
                self._gather(inputs["s_axis_command_tdata"])
            return False, False
        lost = command["column"] >= p.mesh.width or not command["rows"]
        taken = self.offered and bool(self.core.outputs[f"column{command['column']}_command_ready"])
        if taken or lost:
            self.command, self.offered = None, False
        elif not (command["wait"] and self.working):
            self.offered = True
        return taken, lost

    def _gather(self, beat: int) -> None:
        p = self.params
        if len(self.beats) < self.header_beats:
            self.beats.append(beat)
            return
        header = sum(each << 8 * bus_bytes(p.payload_bits) * n for n, each in enumerate(self.beats))
        self.command, self.beats = unpack(COMMAND_HEADER, header), []
        self.command["tag"] &= self.tag_mask
        self.command["rows"] %= 1 << p.mesh.height
        self.command["word"] = beat % (1 << p.payload_bits)

    def _pass_result(self, inputs: Pins, outputs: Pins) -> bool:
        """Visit the columns in turn, and pass on one whole result from each that has one."""
        valid, slot, last, word = (
            self.core.outputs[f"column{self.column}_result_{name}"]
            for name in ("valid", "slot", "last", "word")
        )
        size, ends = self.registers.values["packet_results"], self.in_body and bool(last)
        data = word if self.in_body else pack(RESULT_HEADER, slot=slot, column=self.column)
        moves = bool(valid) and self.results.has_room
        self.results.show(outputs)
        self.results.step(
            (data, ends and self.packets.ends(size)) if valid else None,
            inputs["m_axis_result_tready"],
        )
        if (moves and ends) or not (valid or self.in_body):
            self.column = (self.column + 1) % self.params.mesh.width
        if moves:
            self.in_body = not ends
        if moves and ends:
            self.packets.count(size)
        return moves and ends
