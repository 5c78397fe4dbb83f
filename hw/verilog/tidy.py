"""Yosys's Verilog, rewritten for people and for every simulator.

Yosys writes one statement at a time in a fixed layout, so lines can be taken apart reliably.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from kvloom.hw.verilog.names import plain, unique

_DECLARATION = re.compile(
    r"  (input|output|inout|wire|reg)( signed)?(?: \[(\d+):0\])? (\\\S+ |\w+)"
    r"( \[\d+:\d+\])?(?: = (.*))?;"
)
_INSTANCE = re.compile(r"  (\\\S+ |\w+) (?:#\(|(\\\S+ |\w+) \()")
_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*"|\\\S+ |[\w$\']+')
_PIN = re.compile(r"    \.(\\\S+ |\w+)\((.*)")
_WAKE = "wake_at_start"


@dataclass
class Net:
    kind: str = "wire"
    direction: str = ""
    signed: str = ""
    width: int = 1
    depth: str = ""
    initial: str | None = None

    def declare(self, name: str) -> str:
        shape = f"{self.signed} [{self.width - 1}:0]" if self.width > 1 else self.signed
        initial = f" = {self.initial}" if self.initial else ""
        return f"{self.direction:6} " * bool(self.direction) + (
            f"{self.kind:4}{shape} {name}{self.depth}{initial}"
        )


@dataclass
class Body:
    """A module's nets, and its statements, each of one or more lines."""

    nets: dict[str, Net] = field(default_factory=dict)
    statements: list[str] = field(default_factory=list)


def tidy(text: str, modules: Mapping[str, str], port_order: Sequence[str], comment: str) -> str:
    """Rewrite one module. ``modules`` gives each module's plain name."""
    header, _, rest = text.partition(";\n")
    name = modules[re.split(r"[\s(]", header)[1].lstrip("\\")]
    body = _rename(_parse(rest.splitlines()[:-1]), modules)
    _initialise_memories(body)
    checks = _take_assertions(body)

    rank = {port: index for index, port in enumerate(port_order or ["clk", "rst"])}
    ports = [port for port, net in body.nets.items() if net.direction]
    ports.sort(key=lambda port: (rank.get(port, len(rank)), body.nets[port].direction, port))
    inner = [f"  {net.declare(key)};" for key, net in body.nets.items() if not net.direction]
    lines = [f"// {line}".rstrip() for line in comment.splitlines()]
    lines += [f"module {name} (", ",\n".join(f"  {body.nets[p].declare(p)}" for p in ports), ");"]
    lines += [*inner, "", *body.statements]
    if _WAKE in body.nets:
        lines += ["", "  // Runs each `always @*` once, even if its inputs never change."]
        lines.append(f"  initial {_WAKE} = 1'h0;")
    if checks:
        lines += ["", "`ifndef SYNTHESIS", *checks, "`endif"]
    return "\n".join([*lines, "endmodule", ""])


def _parse(lines: Sequence[str]) -> Body:
    body = Body()
    for line in lines:
        if declared := _DECLARATION.fullmatch(line):
            kind, signed, high, name, depth, initial = declared.groups()
            net = body.nets.setdefault(name, Net())
            net.signed, net.width = signed or "", int(high or 0) + 1
            if kind in ("wire", "reg"):
                net.kind, net.depth, net.initial = kind, depth or "", initial
            else:
                net.direction = kind
        elif line.startswith(("   ", "  end", "  )")):
            body.statements[-1] += f"\n{line}"
        elif line.strip():
            body.statements.append(line)
    return body


def _port_name(name: str) -> str:
    """A port is named from its own name alone, so that its module's instances can agree."""
    return name if re.fullmatch(r"\w+", name) else plain(name).rstrip("_") + "_p"


def _rename(body: Body, modules: Mapping[str, str]) -> Body:
    names = {name: _port_name(name) for name, net in body.nets.items() if net.direction}
    taken = set(names.values())
    instances = [found for s in body.statements if (found := _INSTANCE.match(s))]
    others = [found[2] for found in instances if found[2]] + list(body.nets)
    # Names that are plain already keep their spelling; the rest make way for them.
    for name in sorted(others, key=lambda name: plain(name) != name):
        if name not in names:
            names[name] = unique(_WAKE if "$auto$" in name else plain(name), taken)
            if name in body.nets and names[name] == _WAKE:
                # SystemVerilog sets a declared value before any process starts, waking none.
                body.nets[name].initial = None

    def rename(text: str) -> str:
        return _TOKEN.sub(lambda token: names.get(token[0], token[0]), text)

    def rename_pin(line: str) -> str:
        pin = _PIN.fullmatch(line)
        return f"    .{_port_name(pin[1])}({rename(pin[2])}" if pin else rename(line)

    statements = []
    for statement in body.statements:
        instance = _INSTANCE.match(statement)
        if instance and (module := modules.get(instance[1].strip("\\ "))):
            first, *pins = statement[instance.end(1) :].split("\n")
            statements.append("\n".join([f"  {module}{rename(first)}", *map(rename_pin, pins)]))
        else:
            statements.append(rename(statement))
    return Body({names[name]: net for name, net in body.nets.items()}, statements)


def _initialise_memories(body: Body) -> None:
    """Fill a uniform memory with a loop, and start read registers at zero as Amaranth does."""
    for index, statement in enumerate(body.statements):
        words = re.findall(r"^    (\w+)\[\d+\] = (.*);$", statement, re.MULTILINE)
        if statement.startswith("  initial begin") and len(set(words)) == 1:
            memory, value = words[0]
            body.statements[index] = (
                f"  initial begin : {unique(f'{memory}_fill', set(body.nets))}\n"
                "    integer word_at;\n"
                f"    for (word_at = 0; word_at < {len(words)}; word_at = word_at + 1)\n"
                f"      {memory}[word_at] = {value};\n"
                "  end"
            )
        for register, memory in re.findall(r"(\w+) <= (\w+)\[", statement):
            net = body.nets[register]
            if body.nets[memory].depth and net.initial is None:
                net.initial = f"{net.width}'h0"


def _take_assertions(body: Body) -> list[str]:
    """Remove the assertions, and return them as clocked Verilog-2005 that rests during reset."""
    checks = []
    for statement in [s for s in body.statements if re.search(r"^ +assert \(", s, re.MULTILINE)]:
        body.statements.remove(statement)
        statement = re.sub(r"\$write\((.*)\);\n +assert \(.*\);", r"$error(\1);", statement)
        statement = re.sub(
            r"assert \((.*)\);", r'if (!(\1)) $error("assertion failed");', statement
        )
        if "clk" in body.nets:
            statement = statement.replace("always @*", "always @(posedge clk)")
        if "rst" in body.nets:
            statement = statement.replace("(posedge clk)", "(posedge clk) if (!rst)", 1)
        checks.append(statement)
    return checks
