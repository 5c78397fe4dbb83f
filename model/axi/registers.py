"""The twin of ``hw.axi.registers``: one read and one write at a time, on ``s_axi_control``."""

from collections import deque
from collections.abc import Mapping

from kvloom.model.axi.pins import OKAY, SLVERR, Pins
from kvloom.spec.axi import PAGE_BYTES, REGISTER_BITS, HostView

_BUS = "s_axi_control_"
_COUNT_DELAY = 2
"""Cycles from an event until it is being added."""


class Registers:
    """Within a cycle, read the settings and ``flags``; call ``step``; and then change ``status``.

    Attributes:
        values: Each register by name. ``control`` has the bits written in the cycle before.
        status: The flags that are set.
    """

    def __init__(self, view: HostView) -> None:
        self.view, self.status = view, set[str]()
        self.at = {register.offset >> 2: register for register in view.registers}
        self.values = {register.name: register.value for register in view.registers}
        self.events: deque[Mapping[str, int]] = deque([{}] * _COUNT_DELAY)
        self.accepting = False
        self.written: int | None = None
        self.read: tuple[int, int] | None = None

    def flags(self, name: str) -> set[str]:
        value = self.values[name]
        return (
            {flag.name for bit, flag in enumerate(self.view[name].flags) if value >> bit & 1}
            if value
            else set()
        )

    def set_flag(self, flag: str, value: object) -> None:
        self.status = self.status | {flag} if value else self.status - {flag}

    def step(
        self, inputs: Pins, outputs: Pins, events: Mapping[str, int], **errors: object
    ) -> None:
        """``events`` are added to their counters. ``errors`` set flags that stay until cleared."""
        clears = "clear" in self.flags("control")
        self._read(inputs, outputs)
        self._write(inputs, outputs)
        self.events.append({"cycles": 1, **events})
        rises = self.events.popleft()
        for name in (
            register.name for register in self.view.registers if register.kind == "counter"
        ):
            self.values[name] = (
                0 if clears else (self.values[name] + rises.get(name, 0)) % (1 << REGISTER_BITS)
            )
        for flag, happens in errors.items():
            self.set_flag(flag, happens or (flag in self.status and not clears))

    def _read(self, inputs: Pins, outputs: Pins) -> None:
        outputs[_BUS + "arready"], outputs[_BUS + "rvalid"] = (
            self.read is None,
            self.read is not None,
        )
        if self.read is not None:
            outputs[_BUS + "rdata"], outputs[_BUS + "rresp"] = self.read
            self.read = None if inputs[_BUS + "rready"] else self.read
        elif inputs[_BUS + "arvalid"]:
            register = self.at.get(inputs[_BUS + "araddr"] >> 2)
            if register is None:
                self.read = 0, SLVERR
            elif register.kind == "status":
                self.read = sum(map(register.mask, self.status)), OKAY
            else:
                self.read = self.values[register.name] * (register.kind != "pulse"), OKAY

    def _write(self, inputs: Pins, outputs: Pins) -> None:
        accepts, answering = self.accepting, self.written is not None
        outputs[_BUS + "awready"] = outputs[_BUS + "wready"] = accepts
        outputs[_BUS + "bvalid"], outputs[_BUS + "bresp"] = answering, self.written or 0
        offered = inputs[_BUS + "awvalid"] and inputs[_BUS + "wvalid"]
        self.accepting = bool(offered and not accepts and not answering)
        self.values["control"] = 0
        if inputs[_BUS + "bready"]:
            self.written = None
        if not accepts:
            return
        register, self.written = self.at.get(inputs[_BUS + "awaddr"] >> 2), SLVERR
        if register and register.kind in ("setting", "pulse"):
            strobes = inputs[_BUS + "wstrb"]
            mask = sum(
                0xFF << 8 * byte for byte in range(REGISTER_BITS // 8) if strobes >> byte & 1
            )
            value = self.values[register.name] & ~mask | inputs[_BUS + "wdata"] & mask
            self.values[register.name], self.written = value, OKAY

    def address(self, name: str) -> int:
        """That of the page in the registers ``name_low`` and ``name_high``."""
        address = self.values[f"{name}_high"] << REGISTER_BITS | self.values[f"{name}_low"]
        return address - address % PAGE_BYTES
