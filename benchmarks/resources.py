"""The resource tables of docs/fpga.md: every block, from one run of Yosys for each design.

python benchmarks/resources.py [meshkv] [pim-channel] [papi-scheduler]
"""

import sys
from dataclasses import astuple, replace

from kvloom.boards.synthesis import synthesise
from kvloom.boards.targets import XCUP
from kvloom.flows.designs.resolve import resolve
from kvloom.flows.generate import verilog_of
from kvloom.flows.generate.axi import axi_verilog

SETTINGS = {
    "meshkv": {"mesh": "8x8", "layers": 32, "context": "8k", "kv_heads": 32, "fabric": "meshkv"}
    | {"lanes": 16, "contexts": 1, "memory_latency": 35},
    "pim-channel": {},
    "papi-scheduler": {},
}
PARTS = (
    "meshkv", "tile", "router", "router_dedup", "tile_home", "tile_window", "pad", "pad_takv",
    "pad_requester", "pad_mac", "column", "reduce", "meshkv_axi_memory",
    "pim_channel", "pim_sequencer", "pim_softmax", "pim_bank", "pim_fpu",
)  # fmt: skip


def row(*cells: object) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def table(name: str) -> str:
    design, params = resolve(name, SETTINGS[name])
    verilog = verilog_of(design, params)
    if design.axi:
        top = axi_verilog(name, params, verilog).adapters
        modules, shared = verilog.modules | top.modules, verilog.shared + top.shared
        verilog = replace(top, modules=modules, shared=shared)
    netlist = synthesise(verilog, XCUP, keep=[part for part in PARTS if part in verilog.modules])
    lines = [
        row("block", "copies", "LUTs", "as RAM", "FFs", "BRAM36", "URAM", "DSPs"),
        row("---", *["---:"] * 7),
    ]
    for module, cells in netlist.cells.items():
        used = (f"{amount:,}" for amount in astuple(XCUP.count(cells)))
        lines.append(row(f"`{module}`", netlist.instances[module], *used))
    total = zip(
        astuple(XCUP.count(netlist.cells[verilog.top])), astuple(XCUP.capacity), strict=True
    )
    return "\n".join([*lines, row("share of a U280", "", *(f"{a / b:.1%}" for a, b in total))])


if __name__ == "__main__":
    for chosen in sys.argv[1:] or SETTINGS:
        print(table(chosen), end="\n\n", flush=True)
