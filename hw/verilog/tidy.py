"""Yosys's Verilog, rewritten for people and for every simulator. Nothing here changes the logic."""

import re
import textwrap
from collections import Counter
from collections.abc import Mapping, Sequence

from kvloom.hw.verilog.aliases import use_names
from kvloom.hw.verilog.body import OPERAND, TOKEN, WAKE, Body, Net, parse, substitute
from kvloom.hw.verilog.inline import inline
from kvloom.hw.verilog.names import unique
from kvloom.hw.verilog.remarks import description, name_enum_values, note_field
from kvloom.hw.verilog.wrap import wrap

_CHECK = re.compile(r"^ +(?:if \(.*\) )?\$error\(", re.MULTILINE)
_WAKING = f"  always @* begin\n    if ({WAKE}) begin end\n"
_PROCESS = re.compile(re.escape(_WAKING) + r"(?:.*\n)*? +(\w+)(?:\[[\d:]+\])? = ")
_REGISTER = re.compile(r"  always @\(posedge clk\)\n    (\w+) <= (\w+);")
_LONE_ASSIGNMENT = re.compile(
    rf"^( +)(if \(.*\)) begin\n +({OPERAND} <?= .*;)\n\1end$", re.MULTILINE
)
_FILL_WORDS = 256


def tidy(text: str, modules: Mapping[str, str], port_order: Sequence[str], comment: str) -> str:
    """Rewrite one module. ``modules`` gives each module's plain name."""
    header, _, rest = text.partition(";\n")
    name = modules[re.split(r"[\s(]", header)[1].lstrip("\\")]
    body = parse(rest.splitlines()[:-1], modules)
    _wake_every_process(body)
    _initialise_memories(body)
    _fold_processes(body)
    _guard_assertions(body)
    use_names(body)
    _drop_unread(body)
    inline(body)
    _drop_unread(body)
    _name_sliced_values(body)
    _name_open_pins(body)
    constants = name_enum_values(body)
    checks = [s for s in body.statements if _CHECK.search(s)]
    body.statements = [s for s in body.statements if not _CHECK.search(s)]

    rank = {port: index for index, port in enumerate(port_order or ["clk", "rst"])}
    ports = [port for port, net in body.nets.items() if net.direction]
    ports.sort(key=lambda port: (rank.get(port, len(rank)), body.nets[port].direction, port))
    used = {word for text in (*body.statements, *checks) for word in TOKEN.findall(text)}
    inner = sorted(used.intersection(body.nets).difference(ports), key=_natural_order)
    sections = [constants, [f"  {body.nets[key].declare(key)};" for key in inner]]
    sections.append(_in_reading_order(body))
    sections += [[_compact(s)] for s in body.statements if not s.startswith("  assign ")]
    if WAKE in used:
        why = "  // Runs each `always @*` once, even if its inputs never change."
        sections.append([why, f"  initial {WAKE} = 1'h0;"])

    lines = description(comment)
    lines += [f"module {name} (", ",\n".join(f"  {body.nets[p].declare(p)}" for p in ports), ");"]
    text = "\n\n".join("\n".join(section) for section in sections if section)
    lines += (wrap(line) + note_field(body, line) for line in text.split("\n"))
    lines += ["", "`ifndef SYNTHESIS", *checks, "`endif"] if checks else []
    return "\n".join([*lines, "endmodule", ""])


def _natural_order(name: str) -> tuple[bool, str]:
    return name.startswith("_"), re.sub(r"\d+", lambda digits: digits[0].zfill(8), name)


def _in_reading_order(body: Body) -> list[str]:
    """The continuous assignments, each after those that it reads, as far as that is possible."""
    assigns = [text for text in body.statements if text.startswith("  assign ")]
    drivers = {TOKEN.findall(text)[1]: text for text in assigns}
    ordered: dict[str, None] = {}
    entered: set[str] = set()
    waiting = assigns[::-1]
    while waiting:
        text = waiting[-1]
        if text in entered:
            ordered.setdefault(waiting.pop())
            continue
        entered.add(text)
        read = (drivers[word] for word in TOKEN.findall(text) if word in drivers)
        waiting += [each for each in read if each not in entered][::-1]

    # A memory's ports are numbered by their order in the text, so that stays.
    memories = {name for name, net in body.nets.items() if net.depth}
    reads = [text for text in assigns if memories.intersection(TOKEN.findall(text))]
    as_they_were = iter(reads)
    return [next(as_they_were) if text in reads else text for text in ordered]


def _compact(statement: str) -> str:
    """Leave out ``begin`` and ``end`` round a single assignment, where no ``else`` follows."""
    statement = _LONE_ASSIGNMENT.sub(r"\1\2 \3", statement)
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
            memory, value = words[0]
            body.statements[index] = _fill(memory, value, len(words), set(body.nets))
        for register, memory in re.findall(r"(\w+) <= (\w+)\[", statement):
            net = body.nets[register]
            if body.nets[memory].depth and net.initial is None:
                net.initial = f"{net.width}'h0"


def _fill(memory: str, value: str, depth: int, taken: set[str]) -> str:
    """A deep memory is filled in parts, as Yosys's time grows with the square of a loop's count."""
    at, part, label = (
        unique(name, taken) for name in ("index", f"{memory}_part", f"{memory}_fill")
    )

    def loop(label: str, first: object, condition: str) -> str:
        return (
            f"  initial begin : {label}\n"
            f"    integer {at};\n"
            f"    for ({at} = {first}; {condition}; {at} = {at} + 1)\n"
            f"      {memory}[{at}] = {value};\n"
            "  end"
        )

    if depth <= 4 * _FILL_WORDS:
        return loop(label, 0, f"{at} < {depth}")
    inner = loop("words", part, f"{at} < {part} + {_FILL_WORDS} && {at} < {depth}")
    return (
        f"  genvar {part};\n  generate\n"
        f"    for ({part} = 0; {part} < {depth}; {part} = {part} + {_FILL_WORDS}) begin : {label}\n"
        f"{textwrap.indent(inner, '    ')}\n    end\n  endgenerate"
    )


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
                holds = rf"(?:    ({register}(?:\[[\d:]+\])?) <= \1;\n)*"
                steps = re.sub(holds, "", steps.removeprefix(_WAKING), count=1)
                if not re.search(rf"\b{value}\b", steps):
                    body.statements[index] = f"  always @(posedge clk) begin\n{steps}"
                    body.statements[processes.pop(value)] = ""
    for name, index in processes.items():
        choice = rf"    if \(([^\n]*)\) begin\n      {name} = (.*);\n    end\n  end"
        default = re.escape(_WAKING) + rf"    {name} = (.*);\n"
        if found := re.fullmatch(default + choice, body.statements[index]):
            otherwise, condition, value = found.groups()
            is_flag = (value, otherwise) == ("1'h1", "1'h0")
            right = condition if is_flag else f"{condition} ? {value} : {otherwise}"
            body.statements[index] = f"  assign {name} = {right};"
            body.nets[name].kind = "wire"
    body.statements = [statement for statement in body.statements if statement]


def _name_sliced_values(body: Body) -> None:
    """An unnamed value that is only read as a slice, by one net, is named after that net."""
    counts, taken, names = _counts(body), set(body.nets), dict[str, str]()
    for statement in body.statements:
        found = re.fullmatch(r"  assign ([A-Za-z]\w*) = (_\d+)\[[\d:]+\];", statement)
        if found and counts[found[2]] == 2:
            names[found[2]] = unique(f"{found[1]}_wide", taken)
    body.nets |= {new: body.nets.pop(old) for old, new in names.items()}
    body.statements = [substitute(statement, names) for statement in body.statements]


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


def _name_open_pins(body: Body) -> None:
    counts, taken = _counts(body), set(body.nets)
    for index, statement in enumerate(body.statements):
        if instance := re.match(r"  \w+ (\w+) \(\n", statement):
            pins = re.findall(r"\.(\w+)\((_\d+)\)", statement)
            open_pins = ((pin, net) for pin, net in pins if counts[net] == 1)
            names = {net: unique(f"{instance[1]}_{pin}_unused", taken) for pin, net in open_pins}
            body.nets |= {new: body.nets.pop(old) for old, new in names.items()}
            body.statements[index] = substitute(statement, names)


def _guard_assertions(body: Body) -> None:
    """Make the assertions into clocked checks that rest during reset."""
    for index, statement in enumerate(body.statements):
        if not re.search(r"^ +assert \(", statement, re.MULTILINE):
            continue
        statement = re.sub(r"\$write\((.*)\);\n +assert \(.*\);", r"$error(\1);", statement)
        statement = re.sub(r"assert \((.*)\);", r'if (!\1) $error("no message");', statement)
        if "clk" in body.nets:
            statement = statement.replace("always @*", "always @(posedge clk)")
        if "rst" in body.nets:
            statement = statement.replace("(posedge clk)", "(posedge clk) if (!rst)", 1)
        body.statements[index] = statement
