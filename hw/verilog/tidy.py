"""Yosys's Verilog, rewritten for people and for every simulator. Nothing here changes the logic."""

import re
import textwrap
from collections import Counter
from collections.abc import Mapping, Sequence

from kvloom.hw.verilog.body import TOKEN, WAKE, Body, Net, parse, substitute
from kvloom.hw.verilog.inline import inline
from kvloom.hw.verilog.names import unique

_ASSIGN = re.compile(r"  assign (\w+) = (.*);")
_WAKING = f"  always @* begin\n    if ({WAKE}) begin end\n"
_PROCESS = re.compile(re.escape(_WAKING) + r"    (\w+) = (.*);\n")
_REGISTER = re.compile(r"  always @\(posedge clk\)\n    (\w+) <= (\w+);")
_LONE_ASSIGNMENT = re.compile(r"(if \(.*\)|else) begin\n +([^\n]* <?= [^\n]*;)\n +end(\n| else)")


def tidy(text: str, modules: Mapping[str, str], port_order: Sequence[str], comment: str) -> str:
    """Rewrite one module. ``modules`` gives each module's plain name."""
    header, _, rest = text.partition(";\n")
    name = modules[re.split(r"[\s(]", header)[1].lstrip("\\")]
    body = parse(rest.splitlines()[:-1], modules)
    _wake_every_process(body)
    _initialise_memories(body)
    _prefer_own_names(body)
    _fold_processes(body)
    _use_field_names(body)
    inline(body)
    _drop_unread(body)
    _name_open_pins(body)
    checks = _take_assertions(body)

    rank = {port: index for index, port in enumerate(port_order or ["clk", "rst"])}
    ports = [port for port, net in body.nets.items() if net.direction]
    ports.sort(key=lambda port: (rank.get(port, len(rank)), body.nets[port].direction, port))
    inner = sorted((key for key in body.nets if not body.nets[key].direction), key=_natural_order)
    sections = [[f"  {body.nets[key].declare(key)};" for key in inner]]
    sections.append([s for s in body.statements if s.startswith("  assign ")])
    sections += [[_compact(s)] for s in body.statements if not s.startswith("  assign ")]
    if WAKE in body.nets:
        why = "  // Runs each `always @*` once, even if its inputs never change."
        sections.append([why, f"  initial {WAKE} = 1'h0;"])
    sections += [["`ifndef SYNTHESIS", *checks, "`endif"]] if checks else []

    lines = [f"// {line}".rstrip() for line in comment.splitlines()]
    lines += [f"module {name} (", ",\n".join(f"  {body.nets[p].declare(p)}" for p in ports), ");"]
    text = "\n\n".join("\n".join(section) for section in sections if section)
    lines += map(_wrap, text.split("\n"))
    return "\n".join([*lines, "endmodule", ""])


def _natural_order(name: str) -> tuple[bool, str]:
    return name.startswith("_"), re.sub(r"\d+", lambda digits: digits[0].zfill(8), name)


def _wrap(line: str) -> str:
    if len(line) <= 100 or '"' in line:
        return line
    indent = " " * (len(line) - len(line.lstrip()) + 4)
    return textwrap.fill(
        line, 100, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )


def _compact(statement: str) -> str:
    """Leave out ``begin`` and ``end`` round a single assignment."""

    def shorten(found: re.Match[str]) -> str:
        indent = re.findall(r"\n( +)end", found[0])[-1]
        return f"{found[1]} {found[2]}\n" + (f"{indent}else" if found[3] == " else" else "")

    statement = _LONE_ASSIGNMENT.sub(shorten, statement)
    return re.sub(r"^(  always @\S+ clk\))(?: begin)?\n +(.*;)(?:\n  end)?\Z", r"\1 \2", statement)


def _counts(body: Body) -> Counter[str]:
    return Counter(word for statement in body.statements for word in TOKEN.findall(statement))


def _wake_every_process(body: Body) -> None:
    """Yosys drives the rest of a partly assigned register from a bare ``always @*``, which would
    never run if it assigned a constant."""
    for index, statement in enumerate(body.statements):
        if bare := re.fullmatch(r"  always @\*\n(    \w.* = .*;)", statement):
            body.statements[index] = f"{_WAKING}{bare[1]}\n  end"
            body.nets[WAKE] = Net("reg", origin="tools")


def _initialise_memories(body: Body) -> None:
    """Fill a uniform memory with a loop, and start read registers at zero as Amaranth does."""
    for index, statement in enumerate(body.statements):
        words = re.findall(r"^    (\w+)\[\d+\] = (.*);$", statement, re.MULTILINE)
        if statement.startswith("  initial begin") and len(set(words)) == 1:
            (memory, value), at = words[0], unique("index", set(body.nets))
            body.statements[index] = (
                f"  initial begin : {unique(f'{memory}_fill', set(body.nets))}\n"
                f"    integer {at};\n"
                f"    for ({at} = 0; {at} < {len(words)}; {at} = {at} + 1)\n"
                f"      {memory}[{at}] = {value};\n"
                "  end"
            )
        for register, memory in re.findall(r"(\w+) <= (\w+)\[", statement):
            net = body.nets[register]
            if body.nets[memory].depth and net.initial is None:
                net.initial = f"{net.width}'h0"


def _prefer_own_names(body: Body) -> None:
    """Where the design's name for a net is a mere alias of one that the tools made up, swap."""
    rank = {"design": 2, "tools": 1, "field": 0, "nobody": 0}
    swaps: dict[str, str] = {}
    for index, statement in enumerate(body.statements):
        found = _ASSIGN.fullmatch(statement)
        if found and found[2] in body.nets and not {found[1], found[2]} & swaps.keys():
            alias, net = body.nets[found[1]], body.nets[found[2]]
            alike = alias.width == net.width
            if alike and rank[alias.origin] > rank[net.origin] and not alias.direction:
                swaps[found[1]], swaps[found[2]] = found[1], found[1]
                net.origin, body.nets[found[1]], body.statements[index] = alias.origin, net, ""
    for old, new in swaps.items():
        if old != new:
            del body.nets[old]
    body.statements = [substitute(statement, swaps) for statement in body.statements if statement]


def _fold_processes(body: Body) -> None:
    """Merge each register with the process that feeds it, and make one-way choices into wires."""
    processes = {f[1]: i for i, s in enumerate(body.statements) if (f := _PROCESS.match(s))}
    counts = _counts(body)
    for index, statement in enumerate(body.statements):
        if (found := _REGISTER.fullmatch(statement)) and found[2] in processes:
            register, value = found.groups()
            process = body.statements[processes[value]]
            unread = counts[value] == TOKEN.findall(process).count(value) + 1
            if unread and body.nets[value].origin == "nobody":
                steps = re.sub(rf"\b{value}(\[[\d:]+\])? = ", rf"{register}\1 <= ", process)
                steps = steps.split("\n", 2)[2].removeprefix(f"    {register} <= {register};\n")
                if not re.search(rf"\b{value}\b", steps):
                    body.statements[index] = f"  always @(posedge clk) begin\n{steps}"
                    body.statements[processes.pop(value)] = ""
    for name, index in processes.items():
        choice = rf"    if \(([^\n]*)\) begin\n      {name} = (.*);\n    end\n  end"
        if found := re.fullmatch(_PROCESS.pattern + choice, body.statements[index]):
            _, otherwise, condition, value = found.groups()
            is_flag = (value, otherwise) == ("1'h1", "1'h0")
            right = condition if is_flag else f"{condition} ? {value} : {otherwise}"
            body.statements[index] = f"  assign {name} = {right};"
            body.nets[name].kind = "wire"
    body.statements = [statement for statement in body.statements if statement]


def _use_field_names(body: Body) -> None:
    """Read ``flit_tag`` and not ``flit[559:512]``, where an assignment has such a slice."""
    found = [_ASSIGN.fullmatch(statement) for statement in body.statements]
    fields = {
        f[2]: f[1]
        for f in found
        if f
        and body.nets[f[1]].origin == "field"
        and f[1].startswith(f[2].partition("[")[0] + "_")
        and not f[1][-1].isdigit()
    }
    for index, assignment in enumerate(found):
        if assignment and body.nets[assignment[1]].origin != "field":
            right = re.sub(
                r"\w+\[[\d:]+\]", lambda bits: fields.get(bits[0], bits[0]), assignment[2]
            )
            body.statements[index] = f"  assign {assignment[1]} = {right};"


def _drop_unread(body: Body) -> None:
    """Remove what nothing reads, unless the design named it: that may be wanted in a waveform."""
    counts = _counts(body)
    drivers: dict[str, list[int]] = {}
    for index, statement in enumerate(body.statements):
        if found := re.match(r"  assign (\w+)", statement):
            drivers.setdefault(found[1], []).append(index)
    waiting = list(drivers)
    while waiting:
        name = waiting.pop()
        unread = name in drivers and counts[name] == len(drivers[name])
        for index in drivers.pop(name) if unread and body.nets[name].origin != "design" else ():
            words, body.statements[index] = TOKEN.findall(body.statements[index]), ""
            counts.subtract(words)
            waiting += words
    body.statements = [statement for statement in body.statements if statement]
    body.nets = {name: net for name, net in body.nets.items() if counts[name] or net.direction}


def _name_open_pins(body: Body) -> None:
    counts, taken = _counts(body), set(body.nets)
    for index, statement in enumerate(body.statements):
        if instance := re.match(r"  \w+ (\w+) \(\n", statement):
            pins = re.findall(r"\.(\w+)\((_\d+)\)", statement)
            open_pins = ((pin, net) for pin, net in pins if counts[net] == 1)
            names = {net: unique(f"{instance[1]}_{pin}_unused", taken) for pin, net in open_pins}
            body.nets |= {new: body.nets.pop(old) for old, new in names.items()}
            body.statements[index] = substitute(statement, names)


def _take_assertions(body: Body) -> list[str]:
    """Remove the assertions, and return them as clocked checks that rest during reset."""
    checks = []
    for statement in [s for s in body.statements if re.search(r"^ +assert \(", s, re.MULTILINE)]:
        body.statements.remove(statement)
        statement = re.sub(r"\$write\((.*)\);\n +assert \(.*\);", r"$error(\1);", statement)
        statement = re.sub(r"assert \((.*)\);", r'if (!(\1)) $error("no message");', statement)
        if "clk" in body.nets:
            statement = statement.replace("always @*", "always @(posedge clk)")
        if "rst" in body.nets:
            statement = statement.replace("(posedge clk)", "(posedge clk) if (!rst)", 1)
        checks.append(statement)
    return checks
