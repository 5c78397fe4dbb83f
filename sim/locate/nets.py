"""What drives each net of kvloom's own Verilog, read from the text that ``hw.verilog`` writes."""

import re
from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass, field
from typing import NamedTuple

_NAME = re.compile(r"(?<![\w'$])[A-Za-z_]\w*")
_INPUT = re.compile(r"^  input +wire +(?:signed +)?(?:\[\d+:0\] +)?(\w+)", re.MULTILINE)
_MEMORY = re.compile(r"^  reg +(?:signed +)?(?:\[\d+:0\] +)?(\w+) \[", re.MULTILINE)
_ASSIGN = re.compile(r"^  assign ([^=]+)=([^;]*);", re.MULTILINE)
_ALWAYS = re.compile(
    r"^  always @(\*|\(posedge clk\))(.*?)(?=\n\n|\nendmodule|\n  always)", re.MULTILINE | re.DOTALL
)
_TARGET = re.compile(r"(?:^|[);:]|else)\s*(\w+)(?:\[[^=;]*\])?\s<?=\s", re.MULTILINE)
_INSTANCE = re.compile(r"^  (\w+) (\w+) \(\n(.*?)\n  \);", re.MULTILINE | re.DOTALL)
_CONNECTION = re.compile(r"^    \.(\w+)\((.*?)\),?(?=\n    \.|\Z)", re.MULTILINE | re.DOTALL)


class Net(NamedTuple):
    """``instance`` is the path of instance names below the top."""

    instance: tuple[str, ...]
    name: str

    def __str__(self) -> str:
        return ".".join((*self.instance, self.name))


@dataclass
class Driver:
    """``reads`` is empty for a register, which follows only from the cycle before."""

    reads: set[str] = field(default_factory=set)
    lines: list[int] = field(default_factory=list)


class Module:
    """``connections`` has what each port of each instance is joined to. Lines count from 0."""

    def __init__(self, text: str) -> None:
        self.text, code = text, text.partition("`ifndef SYNTHESIS")[0]
        self.inputs, self.memories = set(_INPUT.findall(code)), set(_MEMORY.findall(code))
        self.drivers: dict[str, Driver] = {}
        self.instances: dict[str, str] = {}
        self.connections: dict[tuple[str, str], Driver] = {}
        for found in _ASSIGN.finditer(code):
            for target in _NAME.findall(found[1]):
                self._drive(target, found[2], *found.span())
        for found in _ALWAYS.finditer(code):
            for target in set(_TARGET.findall(found[2])):
                self._drive(target, found[2] if found[1] == "*" else "", *found.span())
        for found in _INSTANCE.finditer(code):
            self.instances[found[2]], start = found[1], found.start(3)
            for pin in _CONNECTION.finditer(found[3]):
                lines = self._lines(start + pin.start(), start + pin.end())
                self.connections[found[2], pin[1]] = Driver(set(_NAME.findall(pin[2])), lines)

    def _drive(self, target: str, expression: str, start: int, end: int) -> None:
        driver = self.drivers.setdefault(target, Driver())
        driver.reads.update(_NAME.findall(expression))
        driver.lines += self._lines(start, end)

    def _lines(self, start: int, end: int) -> list[int]:
        first = self.text.count("\n", 0, start)
        return list(range(first, first + self.text.count("\n", start, end) + 1))


class Hierarchy:
    """``texts`` maps each module's name to its Verilog."""

    def __init__(self, texts: Mapping[str, str], top: str) -> None:
        self.modules, self.top = {name: Module(text) for name, text in texts.items()}, top

    def module_name(self, instance: tuple[str, ...]) -> str | None:
        name = self.top
        for step in instance:
            if (name := self.modules[name].instances.get(step)) not in self.modules:
                return None
        return name

    def instances(self, below: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], str]]:
        """Every instance's path and module, parents first."""
        for name, module in self.modules[self.module_name(below) or ""].instances.items():
            yield (*below, name), module
            yield from self.instances((*below, name))

    def sources(self, net: Net) -> set[Net]:
        """The nets that ``net`` follows from within a cycle."""
        module, (*above, own) = (
            self.modules[self.module_name(net.instance) or ""],
            ("", *net.instance),
        )
        if net.name in module.inputs:
            parent = tuple(above[1:])
            joined = self.modules[self.module_name(parent) or ""].connections.get((own, net.name))
            return {Net(parent, name) for name in joined.reads} if joined else set()
        reads = module.drivers[net.name].reads if net.name in module.drivers else ()
        return {Net(net.instance, name) for name in reads} | {
            Net((*net.instance, child), port)
            for (child, port), joined in module.connections.items()
            if net.name in joined.reads and port not in self.modules[module.instances[child]].inputs
        }

    def root(self, differing: Set[Net]) -> Net:
        """The one that follows from the fewest of the others. That is from none, unless a vector's
        bits feed one another."""
        sources = {net: self.sources(net) & differing - {net} for net in differing}

        def ancestors(net: Net) -> set[Net]:
            found, waiting = {net}, [net]
            while waiting:
                waiting += (new := sources[waiting.pop()] - found)
                found |= new
            return found

        unexplained = [net for net in differing if not sources[net]]
        return min(unexplained or differing, key=lambda net: (len(ancestors(net)), net))

    def statements(self, net: Net) -> Iterator[tuple[Net, list[int]]]:
        """Where a fault could lie that shows first on ``net``: in its own statement, or in what
        writes a memory that it reads. Each comes with a net of the module that has those lines."""
        module = self.modules[self.module_name(net.instance) or ""]
        if net.name in module.inputs and net.instance:
            parent = self.modules[self.module_name(net.instance[:-1]) or ""]
            joined = parent.connections[net.instance[-1], net.name]
            yield Net(net.instance[:-1], f"{net.instance[-1]}.{net.name}"), joined.lines
        elif driver := module.drivers.get(net.name):
            yield net, driver.lines
            written = module.text.splitlines()
            for name in sorted(
                module.memories & {*_NAME.findall(" ".join(written[n] for n in driver.lines))}
            ):
                yield Net(net.instance, name), module.drivers.get(name, Driver()).lines
