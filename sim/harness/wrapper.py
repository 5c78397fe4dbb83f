"""The Verilog module between cocotb and a design: one vector in, and one vector out."""

from collections.abc import Sequence
from dataclasses import dataclass

from kvloom.hw.verilog.emit import Port
from kvloom.hw.verilog.names import plain
from kvloom.sim.frame import Frame, Wire
from kvloom.sim.harness.packing import Packing
from kvloom.spec.errors import InputError

TOP = "kvloom_bench"
FILE = f"{TOP}.v"
WAVES, WAVES_FROM = "waves.fst", "kvloom_waves"
"""The file that a wrapper with waves writes, and the plusarg that gives its first cycle."""
FIRST_EDGE_NS = 12
"""When cycle 0 starts in the simulator, after a cycle of reset."""
POWER_UP = -2
"""The cycle before the simulator's first edge."""
_START_DUMP = f'begin $dumpfile("{WAVES}"); $dumpvars(0, dut, cycle, clk); end'
_DUMP = [
    "  integer waves_from = -9;",
    f'  initial if ($value$plusargs("{WAVES_FROM}=%d", waves_from))',
    f"    if (waves_from == {POWER_UP}) {_START_DUMP}",
    f"  always @(posedge clk) if (cycle + 1 == waves_from) {_START_DUMP}",
]


@dataclass(frozen=True)
class Wrapper:
    """``wires`` says which wire a line connects, so that a compiler's complaint can be named."""

    text: str
    wires: dict[int, Wire]


def wrap(
    top: str,
    inputs: Frame,
    outputs: Frame,
    absent: frozenset[str] = frozenset(),
    *,
    direct: bool = False,
    waves: bool = False,
) -> Wrapper:
    """Wrap the module ``top``, leaving out the probes in ``absent``.

    The stimulus is registered, so the design's logic settles once a cycle and not twice. Its top
    bit is the reset. Outputs are sampled half a cycle later. A ``direct`` wrapper moves the
    frames' own words through ``rows.cpp``; any other has its vectors moved by cocotb.
    """
    (driven, driven_bits), (seen, seen_bits) = (_layout(f, direct) for f in (inputs, outputs))
    ports = [wire for wire in outputs.wires if wire.width and not wire.probe]
    lines = [
        "`timescale 1ns / 1ps",
        "/*verilator coverage_off*/",
        f"module {TOP} (input wire clk /*verilator public_flat_rw*/);",
        f"  integer cycle = {POWER_UP};",
        "  /*verilator tracing_off*/",
        f"  reg [{driven_bits}:0] stimulus;",
        f"  reg [{seen_bits}:0] observed = 0;",
        "  reg rst = 1;",
    ]
    driving = [wire for wire in inputs.wires if wire.width]
    lines += [f"  reg [{wire.width - 1}:0] port_{wire.name} = 0;" for wire in driving]
    lines += [f"  wire [{wire.width - 1}:0] port_{wire.name};" for wire in ports]
    if direct:
        lines += [
            f'  import "DPI-C" function void kvloom_load(int n, output bit [{driven_bits}:0] row);',
            f'  import "DPI-C" function void kvloom_store(int n, bit [{seen_bits}:0] row);',
        ]
    lines += _DUMP if waves else []
    lines += ["  always @(posedge clk) begin", *["    kvloom_load(cycle + 1, stimulus);"] * direct]
    lines += ["    cycle <= cycle + 1;", f"    rst <= stimulus[{driven_bits}];"]
    for wire in driving:
        lines.append(f"    port_{wire.name} <= stimulus[{driven[wire.name]} +: {wire.width}];")
    lines += ["  end", "  /*verilator tracing_on*/", f"  {top} dut ("]

    wires = {}
    for index, wire in enumerate([Wire("clk"), Wire("rst"), *driving, *ports]):
        net = wire.name if index < 2 else f"port_{wire.name}"
        lines.append(f"    {',' if index else ' '}.{wire.name}({net})")
        wires[len(lines)] = wire
    lines += ["  );", "  always @(negedge clk) begin"]
    for wire in outputs.wires:
        if wire.width and wire.name not in absent:
            path = ".".join(["dut", *map(plain, wire.name.split("."))])
            source = path if wire.probe else f"port_{wire.name}"
            lines.append(f"    observed[{seen[wire.name]} +: {wire.width}] = {source};")
            wires[len(lines)] = wire
    lines += ["    kvloom_store(cycle, observed);"] * direct
    return Wrapper(
        "\n".join([*lines, "  end", "endmodule", "/*verilator coverage_on*/", ""]), wires
    )


def _layout(frame: Frame, direct: bool) -> tuple[dict[str, int], int]:
    """Each wire's lowest bit in a vector, and the bits that they all take."""
    if direct:
        return {name: 64 * span.start for name, span in frame.spans.items()}, 64 * len(frame.words)
    packing = Packing(frame)
    return packing.offsets, packing.width


def check_ports(ports: Sequence[Port], inputs: Frame, outputs: Frame) -> None:
    """Refuse a bench that leaves a port undriven or unchecked, or that gets one wrong."""
    framed = {wire.name: Port(wire.name, True, wire.width) for wire in inputs.wires}
    framed |= {w.name: Port(w.name, False, w.width) for w in outputs.wires if not w.probe}

    def describe(port: Port) -> str:
        return f"an {'input' if port.is_input else 'output'} of {port.width} bits"

    for port in ports:
        wanted = framed.pop(port.name, None)
        if wanted != port:
            said = f"has it as {describe(wanted)}" if wanted else "leaves it out"
            raise InputError(f"port {port.name} is {describe(port)}, and the bench {said}")
    flags = {None, *(wire.name for wire in outputs.wires if wire.width == 1)}
    if stray := next((wire for wire in outputs.wires if wire.valid not in flags), None):
        raise InputError(f"{stray.name} depends on {stray.valid}, which is no one-bit output")
    if extra := [name for name, port in framed.items() if port.width]:
        raise InputError(f"the bench has a wire {extra[0]}, which is neither a port nor a probe")
