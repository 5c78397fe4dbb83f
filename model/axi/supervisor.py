"""The twin of ``hw.axi.supervisor``: lists, faults, the watchdog, resets and the interrupt."""

from collections.abc import Set
from typing import NamedTuple

from kvloom.spec.axi import REGISTER_BITS
from kvloom.spec.meshkv_axi import ERRORS, RESET_CYCLES
from kvloom.spec.operations import Fault


class Events(NamedTuple):
    """The inputs of the same names, in one cycle."""

    refused: Fault
    list_error: bool
    unmapped: bool
    read_error: bool
    write_error: bool
    starved: bool
    exhausted: bool
    ended: bool
    active: bool
    moved: bool
    settled: bool
    swap_accepted: bool
    result_waiting: bool
    bad_program: bool


class Supervisor:
    """``status`` holds the flags that are set."""

    def __init__(self) -> None:
        self.status, self.fault = set[str](), Fault.NONE
        self.start = self.listing = self.irq = self.barks = self.run = self.run_is_awaited = False
        self.still, self.calm = 1, 0

    @property
    def resetting(self) -> bool:
        return "resetting" in self.status

    @property
    def halted(self) -> bool:
        return self.resetting or "bad_command" in self.status

    def step(self, now: Events, pulses: Set[str], interrupts: Set[str], watchdog: int) -> None:
        old, asked = self.status, bool(pulses & {"start", "run"})
        may_start = not ("busy" in old or now.active or self.halted)
        completes = now.ended and (now.exhausted or not self.listing)
        run_ends = self.run_is_awaited and not now.active
        self.run_is_awaited = (self.run or (self.run_is_awaited and now.active)) and not self.halted
        runs_dry = now.starved and now.exhausted and not (self.start or now.ended)
        faults = {
            now.refused: now.refused != Fault.NONE,
            Fault.LIST: now.list_error,
            Fault.CUT_OFF: self.listing and runs_dry,
            Fault.UNMAPPED: now.unmapped,
            Fault.START: asked and not may_start,
            Fault.PROGRAM: now.bad_program,
        }
        if self.resetting:
            self.fault = Fault.NONE
        elif not self.fault:
            self.fault = next((fault for fault, applies in faults.items() if applies), Fault.NONE)

        events = {
            "read_error": now.read_error,
            "write_error": now.write_error,
            "timeout": self.barks,
        }
        flags = {
            **{name: it or (name in old and "clear" not in pulses) for name, it in events.items()},
            "bad_command": bool(self.fault),
            "done": completes
            or run_ends
            or ("done" in old and not (asked or "acknowledge" in pulses)),
        }
        is_over = now.settled and self.calm == RESET_CYCLES - 1
        resets = "reset" in pulses or ("clear" in pulses and "bad_command" in old)
        flags = ({} if self.resetting else flags) | {
            "resetting": resets or (self.resetting and not is_over),
            "busy": now.active or self.listing or asked,
            "swap_accepted": now.swap_accepted,
            "result_waiting": now.result_waiting,
        }

        waits = "busy" in old and not (now.moved or self.halted)
        self.barks = waits and self.still == watchdog != 0
        self.still = (self.still + 1) % (1 << REGISTER_BITS) if waits else 1
        self.calm = (self.calm + 1) % RESET_CYCLES if self.resetting and now.settled else 0
        self.start = "start" in pulses and may_start
        self.run = asked and may_start and not self.start
        ends = now.settled if self.resetting else completes
        self.listing = self.start or (self.listing and not ends)
        self.irq = "done" in old & interrupts or ("error" in interrupts and bool(old & {*ERRORS}))
        self.status = {name for name, is_set in flags.items() if is_set}
