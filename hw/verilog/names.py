"""Plain Verilog identifiers."""

import re

from kvloom.spec.errors import InputError

# IEEE 1800-2017, annex B: the files are Verilog-2005, but are often read as SystemVerilog.
_RESERVED = """
accept_on alias always always_comb always_ff always_latch and assert assign assume automatic before
begin bind bins binsof bit break buf bufif0 bufif1 byte case casex casez cell chandle checker class
clocking cmos config const constraint context continue cover covergroup coverpoint cross deassign
default defparam design disable dist do edge else end endcase endchecker endclass endclocking
endconfig endfunction endgenerate endgroup endinterface endmodule endpackage endprimitive endprogram
endproperty endsequence endspecify endtable endtask enum event eventually expect export extends
extern final first_match for force foreach forever fork forkjoin function generate genvar global
highz0 highz1 if iff ifnone ignore_bins illegal_bins implements implies import incdir include
initial inout input inside instance int integer interconnect interface intersect join join_any
join_none large let liblist library local localparam logic longint macromodule matches medium
modport module nand negedge nettype new nexttime nmos nor noshowcancelled not notif0 notif1 null or
output package packed parameter pmos posedge primitive priority program property protected pull0
pull1 pulldown pullup pulsestyle_ondetect pulsestyle_onevent pure rand randc randcase randsequence
rcmos real realtime ref reg reject_on release repeat restrict return rnmos rpmos rtran rtranif0
rtranif1 s_always s_eventually s_nexttime s_until s_until_with scalared sequence shortint shortreal
showcancelled signed small soft solve specify specparam static string strong strong0 strong1 struct
super supply0 supply1 sync_accept_on sync_reject_on table tagged task this throughout time
timeprecision timeunit tran tranif0 tranif1 tri tri0 tri1 triand trior trireg type typedef union
unique unique0 unsigned until until_with untyped use uwire var vectored virtual void wait wait_order
wand weak weak0 weak1 while wildcard wire with within wor xnor xor
"""
KEYWORDS = frozenset([*_RESERVED.split(), "bool", "wreal", "mailbox", "process", "semaphore"])


def is_identifier(name: str) -> bool:
    return bool(re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII)) and name not in KEYWORDS


def plain(name: str) -> str:
    """``link__flit.dest`` becomes ``link_flit_dest``, and Amaranth's ``$12`` becomes ``_12``."""
    name = re.sub(r"[^A-Za-z0-9]+", "_", name.lstrip("\\")).rstrip("_") or "_"
    if name[0].isdigit():
        name = f"_{name}"
    return f"{name}_" if name in KEYWORDS else name


def unique(name: str, taken: set[str]) -> str:
    """Claim ``name``, or the first free variant of it."""
    result, count = name, 1
    while result in taken:
        count += 1
        result = f"{name}_v{count}"
    taken.add(result)
    return result


def module_prefix(prefix: str) -> str:
    """What goes before each module's name: ``left`` and ``left_`` both give ``left_``."""
    if prefix and not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,39}", prefix):
        raise InputError(
            f"--prefix {prefix!r}: use up to 40 letters, digits and underscores, "
            "starting with a letter"
        )
    return prefix if not prefix or prefix.endswith("_") else f"{prefix}_"
