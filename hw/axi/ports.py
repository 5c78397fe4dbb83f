"""An AXI top's ports, grouped by bus as a vendor's tools see them."""

from typing import NamedTuple

from amaranth.lib import wiring

from kvloom.hw.hierarchy import flat_ports
from kvloom.hw.verilog.emit import Port


class Bus(NamedTuple):
    name: str
    protocol: str
    is_manager: bool
    data_bits: int
    ports: tuple[Port, ...]


def buses_of(top: wiring.Component) -> tuple[Bus, ...]:
    grouped: dict[str, dict[str, Port]] = {}
    for name, is_input, signal in flat_ports(top):
        bus, _, pin = name.rpartition("_")
        if bus:
            grouped.setdefault(bus, {})[pin] = Port(name, is_input, len(signal))
    return tuple(_bus(name, pins) for name, pins in grouped.items())


def _bus(name: str, pins: dict[str, Port]) -> Bus:
    data = pins.get("tdata") or pins.get("wdata") or pins["rdata"]
    bursts = "arlen" in pins or "awlen" in pins
    protocol = "AXI4-Stream" if "tdata" in pins else "AXI4" if bursts else "AXI4-Lite"
    return Bus(name, protocol, name.startswith("m_"), data.width, tuple(pins.values()))
