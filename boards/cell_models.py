"""Simulation models of the cells in a netlist, so that it can run on its design's bench."""

import re
from collections.abc import Iterable
from pathlib import Path

from kvloom.boards.targets import Target
from kvloom.spec.errors import ToolError
from kvloom.spec.tools import require_tool


def _bits(name: str, count: int) -> str:
    return ", ".join(f"{name}{bit}" for bit in reversed(range(count)))


# Yosys has no model of these two, and uses each as a bare multiplier with no register.
_MULTIPLIERS = {
    "DSP48E2": """\
module DSP48E2 (input [29:0] A, ACIN, input [17:0] B, BCIN, input [47:0] C, PCIN, input [26:0] D,
    input [4:0] INMODE, input [3:0] ALUMODE, input [8:0] OPMODE, input [2:0] CARRYINSEL,
    input CARRYIN, output [47:0] P);
  parameter ACASCREG = 0, ADREG = 0, ALUMODEREG = 0, AREG = 0, BCASCREG = 0, BREG = 0, CREG = 0;
  parameter CARRYINREG = 0, CARRYINSELREG = 0, DREG = 0, INMODEREG = 0, MREG = 0, OPMODEREG = 0;
  parameter PREG = 0, A_INPUT = "", B_INPUT = "", USE_MULT = "", USE_SIMD = "";
  parameter AMULTSEL = "", BMULTSEL = "";
  assign P = $signed(A[26:0]) * $signed(B);
  initial if (AREG || BREG || MREG || PREG) $error("only a bare multiplier is modelled");
endmodule""",
    "MULT18X18D": f"""\
module MULT18X18D (input {_bits("A", 18)}, {_bits("B", 18)}, {_bits("C", 18)},
    SIGNEDA, SIGNEDB, SOURCEA, SOURCEB, output {_bits("P", 36)});
  wire signed [18:0] a = {{SIGNEDA & A17, {_bits("A", 18)}}};
  wire signed [18:0] b = {{SIGNEDB & B17, {_bits("B", 18)}}};
  assign {{{_bits("P", 36)}}} = a * b;
endmodule""",
}


def has_models(target: Target, cells: Iterable[str]) -> bool:
    """Yosys has no behaviour for block RAM or UltraRAM."""
    return not any(target.costs.get(cell, ("",))[0] in ("brams", "urams") for cell in cells)


def cell_models(target: Target, cells: Iterable[str]) -> str:
    """Verilog for ``cells``, taken from the library that comes with Yosys."""
    share = _share_folder()
    texts = [(share / name).read_text(encoding="utf-8") for name in target.cell_models]
    found = re.finditer(r"^module (\w+).*?^endmodule", "\n".join(texts), re.MULTILINE | re.DOTALL)
    library = {module[1]: module[0] for module in found} | _MULTIPLIERS
    models, waiting = {}, sorted(cells)
    while waiting:
        cell = waiting.pop()
        if cell not in library:
            raise ToolError(f"Yosys's library in {share} has no model of the cell {cell}")
        models[cell] = re.sub(r"\bspecify\b.*?\bendspecify\b", "", library[cell], flags=re.DOTALL)
        waiting += sorted(set(re.findall(r"\w+", models[cell])) & library.keys() - models.keys())
    credit = "// Cell models for simulation only. Most come from Yosys, under its ISC licence."
    return "\n\n".join([credit, *(models[cell] for cell in sorted(models))]) + "\n"


def _share_folder() -> Path:
    folder = require_tool("yosys").path.resolve().parent
    for share in (folder.parent / "share" / "yosys", folder / "share"):
        if share.is_dir():
            return share
    raise ToolError(f"cannot find the cell library of the Yosys in {folder}; reinstall it")
