"""The twin of ``hw.axi.meshkv``: the wires between its blocks and the accelerator's twin."""

from collections import Counter

from kvloom.model.axi.cache_port import CachePort
from kvloom.model.axi.decoder import Decoder, Limits
from kvloom.model.axi.dispatch import Dispatch
from kvloom.model.axi.intake import Intake
from kvloom.model.axi.model_ports import ModelPort, WeightPort
from kvloom.model.axi.pager import BlockTable
from kvloom.model.axi.pins import Core, Pins
from kvloom.model.axi.planner import Moves, Planner
from kvloom.model.axi.registers import Registers
from kvloom.model.axi.results import Results
from kvloom.model.axi.supervisor import Events, Supervisor
from kvloom.model.meshkv.host import Swap
from kvloom.spec.accelerator import AcceleratorParams
from kvloom.spec.axi import PAGE_BYTES, REGISTER_BITS, bus_bytes
from kvloom.spec.fields import bits_for, width_of
from kvloom.spec.meshkv_axi import meshkv_view
from kvloom.spec.operations import COUNT_BITS
from kvloom.spec.paging import holders, most_frames
from kvloom.spec.vector_ports import run_fields, seat_fields

_PORT_FLAGS = ("reading", "writing", "read_error", "write_error", "unmapped")


class MeshkvAxi:
    """In a cycle, each block's registers are read before it steps. ``table`` outlives a reset.

    Attributes:
        owed: Heads whose result has not left.
        working, moved, ports_had, frames, shares, model_shares, bad_program: Registers, so they
            are a cycle late.
    """

    def __init__(self, params: AcceleratorParams, core: Core, table: BlockTable) -> None:
        self.params, self.core, self.table, self.holders = params, core, table, holders(params)
        self.registers, self.supervisor = Registers(meshkv_view(params)), Supervisor()
        self.intake, self.results = Intake(bus_bytes(params.payload_bits)), Results(params)
        self.decoder, self.planner = Decoder(params), Planner(params)
        self.ports = [CachePort(params, node, table) for node in range(params.mesh.nodes)]
        self.dispatch = Dispatch(params)
        self.owed = self.frames = 0
        self.working = self.moved = self.core_is_reset = self.core_stands = self.commits = False
        self.ports_had, self.shares = dict.fromkeys(_PORT_FLAGS, False), [0] * len(self.holders)
        self.proposal = Swap(0, 0, 0, 0)
        self.model, self.weights = None, list[WeightPort]()
        if params.has_weights:
            self.model = ModelPort(params)
            self.weights = [WeightPort(params, node, port) for node, port in enumerate(self.ports)]
        self.model_shares, self.bad_program = [0] * len(self.holders), False

    def step(self, inputs: Pins, outputs: Pins) -> None:
        supervisor, registers, values = self.supervisor, self.registers, self.registers.values
        pulses, halted, resetting = (
            registers.flags("control"),
            supervisor.halted,
            supervisor.resetting,
        )
        proposed = self._proposed()
        core_is_busy, accepted = self._step_core(pulses, proposed)
        quiet = not (self.working or self.ports_had["writing"])
        before, writes = self.planner.pulses, self.results.writer.unanswered != 0
        events = self._events(quiet, accepted)
        self.working = core_is_busy or self.dispatch.busy or self.owed != 0 or writes

        counts = Counter(busy_cycles=int("busy" in supervisor.status))
        self._step_ports(inputs, outputs, counts)
        reads_model = self._step_model(self.model, inputs, outputs) if self.model else False
        if before.mapped:
            self.table.update([before.mapped])
        if before.guest and not (resetting and self.ports[before.guest[0]].was_idle):
            self.ports[before.guest[0]].pager.guests.update([before.guest[1:]])
        address, earlier = registers.address("results"), self.planner.earlier
        self.results.writer.step(inputs, outputs, address, earlier, resetting)
        counts["results"] = self.results.step(
            inputs, outputs, self.core.outputs, values["packet_results"], resetting
        )
        moves, takes_beat = self._plan(inputs, outputs, quiet, counts)
        self.moved = takes_beat or reads_model or bool(counts["results"] or counts["reads"])
        self.owed = 0 if resetting else self.owed + before.head_sent - counts["results"]

        if self.commits:
            self.planner.commit(self.proposal)
        self.commits = "commit" in pulses and accepted
        if "propose" in pulses and not self.commits:
            self.proposal = proposed
        if halted:
            self.decoder, self.planner = Decoder(self.params), Planner(self.params)
        outputs["irq"], interrupts = supervisor.irq, registers.flags("interrupts")
        events = events._replace(starved=events.starved or moves.starved)
        supervisor.step(events, pulses, interrupts, values["watchdog"])
        self._follow_settings()
        registers.step(inputs, outputs, counts)
        registers.status, values["fault"] = supervisor.status, supervisor.fault

    def _events(self, quiet: bool, accepted: bool) -> Events:
        had, intake, writer = self.ports_had, self.intake, self.results.writer
        return Events(
            refused=self.decoder.fault or self.planner.fault,
            list_error=intake.error,
            unmapped=had["unmapped"],
            read_error=had["read_error"],
            write_error=had["write_error"] or writer.error,
            starved=self.decoder.gathers and intake.beat is None,
            exhausted=intake.empty,
            ended=self.planner.pulses.ended,
            active=self.supervisor.run or not (quiet and intake.empty and self.decoder.place == 0),
            moved=self.moved,
            settled=intake.empty and not (had["reading"] or had["writing"] or writer.unanswered),
            swap_accepted=accepted,
            result_waiting=self.results.waiting,
            bad_program=self.bad_program,
        )

    def _proposed(self) -> Swap:
        p, values, fields = self.params, self.registers.values, list[int]()
        for side in "ab":
            high, low = (values[f"swap_block_{half}_{side}"] for half in ("high", "low"))
            fields.append((high << REGISTER_BITS | low) % (1 << width_of(p.block_fields)))
            fields.append(values[f"swap_tile_{side}"] % (1 << bits_for(p.mesh.nodes)))
        return Swap(*fields)

    def _step_core(self, pulses: set[str], proposed: Swap) -> tuple[bool, bool]:
        """Returns its ``busy`` and ``swap_accepted``. A reset steps it only once."""
        core, resetting = self.core.inputs, self.supervisor.resetting
        for port in (*self.ports, *self.weights):
            port.drive(core, resetting)
        if self.model:
            self.model.drive(core, resetting)
            self._drive_run(pulses)
        self.results.drive(core, self.supervisor.listing)
        self.dispatch.drive(core)
        core["swap_propose_valid"], core["swap_commit"] = "propose" in pulses, "commit" in pulses
        for name, value in proposed._asdict().items():
            core[f"swap_propose_{name}"] = value
        was_reset, self.core_is_reset = self.core_is_reset, resetting
        self.core_stands = was_reset and resetting
        if self.core_stands:
            return False, False
        self.core.predict()
        if resetting:
            self.core.reset()
        return bool(self.core.outputs["busy"]), bool(self.core.outputs["swap_accepted"])

    def _step_ports(self, inputs: Pins, outputs: Pins, counts: Counter[str]) -> None:
        ports, places = self.ports, {node: n for n, node in enumerate(self.holders)}
        self.ports_had = {name: any(getattr(port, name) for port in ports) for name in _PORT_FLAGS}
        for node, port in enumerate(ports):
            share = self.shares[places.get(node, 0)]
            seen = self.weights[node].cache_inputs(inputs) if self.weights else inputs
            if taken := port.step(seen, outputs, self.core.outputs, share, self.frames):
                counts[f"{taken}s"] += 1

    def _drive_run(self, pulses: set[str]) -> None:
        core, values = self.core.inputs, self.registers.values
        core["model_seat_valid"], core["model_run_valid"] = "seat" in pulses, self.supervisor.run
        for port, fields in (("seat", seat_fields(self.params)), ("run", run_fields(self.params))):
            for name, bits in fields:
                core[f"model_{port}_{name}"] = values[f"{port}_{name}"] % (1 << bits)

    def _step_model(self, model: ModelPort, inputs: Pins, outputs: Pins) -> bool:
        """Adds to what the caches' ports have had. Returns whether some read is taken."""
        had, core, starts = self.ports_had, self.core.outputs, self.model_shares
        had["reading"] |= model.busy or any(port.reading for port in self.weights)
        had["read_error"] |= any(port.read_error for port in (*self.weights, model))
        had["write_error"] |= model.write_error
        running, fault = (core[f"model_{n}"] and not self.core_stands for n in ("running", "fault"))
        self.working |= bool(self.supervisor.run or running or model.busy)
        self.bad_program = bool(fault or model.strays)
        taken = [port.step(inputs, outputs, core, starts[n]) for n, port in enumerate(self.weights)]
        pages = self.registers.values["model_pages"]
        self.model_shares = [share - pages * PAGE_BYTES for share in self.shares]
        return model.step(inputs, outputs, core, starts, pages) or any(taken)

    def _plan(
        self, inputs: Pins, outputs: Pins, quiet: bool, counts: Counter[str]
    ) -> tuple[Moves, bool]:
        """From the intake to the columns. Also returns whether a beat is used."""
        supervisor, values, beat = self.supervisor, self.registers.values, self.intake.beat
        room = values["results_room"] % (1 << COUNT_BITS) - self.planner.results
        may_swap = "swap_accepted" in supervisor.status
        limits = Limits(
            values["serial"] % 256, self.frames, room if supervisor.listing else None, may_swap
        )
        moves = self.planner.step(
            self.decoder.operation, beat, free=not self.dispatch.held, quiet=quiet
        )
        taken = self.decoder.step(beat, limits, moves.finishes) or moves.takes_beat
        self.intake.step(
            inputs, outputs, taken=taken, listing=supervisor.listing, discard=supervisor.halted
        )
        if supervisor.start:
            self.planner.restart()
        if supervisor.start and not supervisor.halted:
            self.intake.start(
                self.registers.address("list"), values["list_beats"] % (1 << COUNT_BITS)
            )
        counts["operations"] = moves.finishes

        if supervisor.resetting:
            self.dispatch = Dispatch(self.params)
        else:
            counts["commands"] = self.dispatch.step(self.core.outputs, moves.sent)
        return moves, taken

    def _follow_settings(self) -> None:
        """Each share's address follows from that of the share with its lowest bit cleared."""
        values, shares = self.registers.values, self.shares
        self.frames = min(values["frames"], most_frames(self.params))
        stride = values["tile_pages"] * PAGE_BYTES
        later = (shares[n & n - 1] + stride * (n & -n) for n in range(1, len(shares)))
        self.shares = [self.registers.address("base"), *later]
