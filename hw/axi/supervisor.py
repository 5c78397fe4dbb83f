"""Starting lists, noticing faults, and getting the core back."""

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from kvloom.hw.axi.decoder import FAULT
from kvloom.hw.axi.registers import flags_of
from kvloom.hw.logic import named
from kvloom.spec.axi import REGISTER_BITS, HostView
from kvloom.spec.meshkv_axi import ERRORS, RESET_CYCLES
from kvloom.spec.operations import Fault


class Supervisor(wiring.Component):
    """Keeps the flags of `status`, the first fault, the watchdog and the interrupt.

    A reset lasts until the buses have been `settled` for some cycles.

    Ports:
        refused: A fault of an operation.
        starved, exhausted: An operation waits for a beat; and none is left.
        ended: An END has been reached.
        active, moved: Work is unfinished; and some of it has moved.
        start, listing: A list begins; and is under way.
        run, bad_program: With weights: a run begins; and its program is at fault.
        halted: Operations are thrown away, after a fault or during a reset.
    """

    control: data.View
    status: data.View
    interrupts: data.View
    watchdog: Signal
    refused: Signal
    list_error: Signal
    unmapped: Signal
    read_error: Signal
    write_error: Signal
    starved: Signal
    exhausted: Signal
    ended: Signal
    active: Signal
    moved: Signal
    settled: Signal
    swap_accepted: Signal
    result_waiting: Signal
    fault: Signal
    start: Signal
    listing: Signal
    run: Signal
    bad_program: Signal
    halted: Signal
    irq: Signal

    def __init__(self, view: HostView) -> None:
        events = (
            *("list_error", "unmapped", "read_error", "write_error", "starved", "exhausted"),
            *("ended", "active", "moved", "settled", "swap_accepted", "result_waiting"),
        )
        self.has_runs = Fault.PROGRAM in view.codes["fault"]
        super().__init__(
            {
                "control": In(flags_of(view["control"])),
                "status": Out(flags_of(view["status"])),
                "interrupts": In(flags_of(view["interrupts"])),
                "watchdog": In(REGISTER_BITS),
                "refused": In(FAULT),
                **dict.fromkeys(events, In(1)),
                "fault": Out(FAULT),
                **dict.fromkeys(("start", "listing", "halted", "irq"), Out(1)),
                **({"run": Out(1), "bad_program": In(1)} if self.has_runs else {}),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, control, status = Module(), self.control, self.status
        may_start = named(m, "may_start", ~status.busy & ~self.active & ~self.halted)
        completes = named(m, "completes", self.ended & (self.exhausted | ~self.listing))
        asked, finishes, faults = control.start, completes, []
        if self.has_runs:
            asked = named(m, "asked", control.start | control.run)
            finishes = named(m, "finishes", completes | self._follow_run(m, may_start))
            faults = [(Fault.PROGRAM, self.bad_program)]
        m.d.comb += self.halted.eq(status.bad_command | status.resetting)
        m.d.sync += [
            self.start.eq(control.start & may_start),
            self.listing.eq(control.start & may_start | self.listing & ~completes),
            status.busy.eq(self.active | self.listing | asked),
            status.done.eq(finishes | status.done & ~asked & ~control.acknowledge),
            status.swap_accepted.eq(self.swap_accepted),
            status.result_waiting.eq(self.result_waiting),
        ]
        events = {"read_error": self.read_error, "write_error": self.write_error}
        for name, event in (events | {"timeout": self._watch(m)}).items():
            m.d.sync += status[name].eq(status[name] & ~control.clear | event)

        cut_off = self.listing & ~self.start & self.starved & self.exhausted & ~self.ended
        found = Signal(FAULT)
        for fault, applies in (
            *faults,
            (Fault.START, asked & ~may_start),
            (Fault.UNMAPPED, self.unmapped),
            (Fault.CUT_OFF, cut_off),
            (Fault.LIST, self.list_error),
            (self.refused, self.refused != Fault.NONE),
        ):
            with m.If(applies):
                m.d.comb += found.eq(fault)
        with m.If(~status.bad_command):
            m.d.sync += [self.fault.eq(found), status.bad_command.eq(found != Fault.NONE)]

        calm = Signal(range(RESET_CYCLES))
        m.d.sync += calm.eq(Mux(status.resetting & self.settled, calm + 1, 0))
        with m.If(status.resetting):
            m.d.sync += [status[name].eq(0) for name in (*ERRORS, "done")]
            m.d.sync += [self.fault.eq(Fault.NONE), self.listing.eq(self.listing & ~self.settled)]
            m.d.sync += status.resetting.eq(~self.settled | (calm != RESET_CYCLES - 1))
        with m.If(control.reset | control.clear & status.bad_command):
            m.d.sync += status.resetting.eq(1)

        failed = Cat(status[name] for name in ERRORS).any()
        wanted = self.interrupts
        m.d.sync += self.irq.eq(wanted.done & status.done | wanted.error & failed)
        return m

    def _follow_run(self, m: Module, may_start: Value) -> Value:
        """Returns whether it ends. `active` covers it from the cycle of `run` on."""
        awaited = Signal(name="run_is_awaited")
        m.d.sync += self.run.eq(self.control.run & ~self.control.start & may_start)
        m.d.sync += awaited.eq((self.run | awaited & self.active) & ~self.halted)
        return awaited & ~self.active

    def _watch(self, m: Module) -> Signal:
        """High for a cycle when the core has been busy and still for ``watchdog`` cycles."""
        still, barks = Signal(REGISTER_BITS, init=1, name="still"), Signal()
        waits = named(m, "waits", self.status.busy & ~self.moved & ~self.halted)
        m.d.sync += still.eq(Mux(waits, still + 1, 1))
        m.d.sync += barks.eq(waits & (still == self.watchdog) & (self.watchdog != 0))
        return barks
