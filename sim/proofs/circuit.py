"""An and-inverter graph that can be added to, stepped in time, simulated and written for ABC."""

from collections.abc import Container, Iterable, Mapping, Sequence
from itertools import zip_longest

from kvloom.sim.proofs.netlist import Netlist

FALSE, TRUE = 0, 1


def look_up(literals: Mapping[int, int], literal: int) -> int:
    """Where ``literal`` went, under a map of nodes that leaves the others in place."""
    return literals.get(literal & ~1, literal & ~1) ^ literal & 1


class Circuit:
    """Literals are AIGER's. A node that is neither a gate nor a register is a free input.

    Attributes:
        gates: Each AND gate's operands, which are always older than the gate.
        registers: Each register's next value. All start at zero.
    """

    def __init__(self) -> None:
        self.gates: dict[int, tuple[int, int]] = {}
        self.registers: dict[int, int] = {}
        self._known: dict[tuple[int, int], int] = {}
        self._newest = 0

    def fresh(self) -> int:
        self._newest += 2
        return self._newest

    def both(self, a: int, b: int) -> int:
        if a < b:
            a, b = b, a
        if b == FALSE or a == b ^ 1:
            return FALSE
        if b in (TRUE, a):
            return a
        if (gate := self._known.get((a, b))) is None:
            gate = self._known[a, b] = self.fresh()
            self.gates[gate] = a, b
        return gate

    def all(self, literals: Iterable[int]) -> int:
        """A balanced tree, since ABC recurses, and a long chain overflows its stack."""
        level = list(literals) or [TRUE]
        while len(level) > 1:
            level = [
                self.both(*pair) for pair in zip_longest(level[::2], level[1::2], fillvalue=TRUE)
            ]
        return level[0]

    def any(self, literals: Iterable[int]) -> int:
        return self.all(literal ^ 1 for literal in literals) ^ 1

    def differ(self, a: int, b: int) -> int:
        return self.any([self.both(a, b ^ 1), self.both(a ^ 1, b)])

    def always(self, literal: int) -> int:
        """True while ``literal`` has been true in every cycle so far, this one included."""
        broken = self.fresh()
        held = self.both(broken ^ 1, literal)
        self.registers[broken] = held ^ 1
        return held

    def add(
        self, netlist: Netlist, driven: Mapping[int, int], ones: Container[int] = ()
    ) -> dict[int, int]:
        """Copy a netlist in, with some of its nodes ``driven``. Return where its nodes went.

        Its registers among ``ones`` start at one, by being held inverted.
        """
        placed = {
            node: self.fresh() ^ (node in ones) for node in (*netlist.inputs, *netlist.registers)
        }
        placed.update(driven)
        for gate, (a, b) in netlist.gates.items():
            if gate not in driven:
                placed[gate] = self.both(look_up(placed, a), look_up(placed, b))
        for register, value in netlist.registers.items():
            if register not in driven:
                inverted = register in ones
                self.registers[placed[register] ^ inverted] = look_up(placed, value) ^ inverted
        return placed

    def cone(self, roots: Iterable[int], *, over_time: bool = False) -> list[int]:
        """The nodes that ``roots`` depend on, oldest first; ``over_time`` passes registers."""
        seen, stack = {FALSE}, list(roots)
        while stack:
            if (node := stack.pop() & ~1) not in seen:
                seen.add(node)
                if node in self.gates:
                    stack += self.gates[node]
                elif over_time and node in self.registers:
                    stack.append(self.registers[node])
        return sorted(seen)[1:]

    def at_start(self, roots: Sequence[int]) -> list[int]:
        """The values of ``roots`` in the first cycle."""
        return self._moved(roots, dict.fromkeys(self.registers, FALSE))

    def one_cycle_on(self, roots: Sequence[int]) -> list[int]:
        """The values of ``roots`` in the next cycle, under new inputs."""
        return self._moved(roots, self.registers)

    def _moved(self, roots: Sequence[int], state: Mapping[int, int]) -> list[int]:
        moved: dict[int, int] = {}
        for node in self.cone(roots):
            if node in self.gates:
                a, b = self.gates[node]
                moved[node] = self.both(look_up(moved, a), look_up(moved, b))
            else:
                moved[node] = state[node] if node in state else self.fresh()
        return [look_up(moved, root) for root in roots]

    def evaluate(self, nodes: Iterable[int], given: Mapping[int, int]) -> dict[int, int]:
        """Both literals of each node of a cone. A value has a bit for each of many separate
        cases, so true is -1. Inputs and registers that are not ``given`` are zero."""
        values = {FALSE: 0, TRUE: -1}
        for node in nodes:
            operands = self.gates.get(node)
            value = values[operands[0]] & values[operands[1]] if operands else given.get(node, 0)
            values[node], values[node + 1] = value, ~value
        return values

    def aiger(
        self, outputs: Sequence[int], *, over_time: bool, low: Sequence[int] = ()
    ) -> tuple[bytes, list[int]]:
        """A binary AIGER file and its inputs, less those that are tied ``low``. Unless
        ``over_time``, the registers are inputs too."""
        nodes = self.cone(outputs, over_time=over_time)
        gates = [node for node in nodes if node in self.gates]
        registers = [node for node in nodes if over_time and node in self.registers]
        inputs = sorted(set(nodes).difference(gates, registers, low))
        # ABC's sequential engines refuse a circuit that has no input or no register.
        inputs.append(self.fresh())
        registers.append(spare := self.fresh())
        order = (*inputs, *registers, *gates)
        numbers = {node: 2 * index for index, node in enumerate(order, 1)}
        numbers |= dict.fromkeys(low, FALSE)
        following = [*(self.registers[node] for node in registers[:-1]), spare]
        lines = [f"aig {len(order)} {len(inputs)} {len(registers)} {len(outputs)} {len(gates)}"]
        lines += [str(look_up(numbers, literal)) for literal in (*following, *outputs)]
        data = bytearray("\n".join(lines).encode() + b"\n")
        for gate in gates:
            older, newer = sorted(look_up(numbers, operand) for operand in self.gates[gate])
            for delta in (numbers[gate] - newer, newer - older):
                while delta > 0x7F:
                    data.append(delta & 0x7F | 0x80)
                    delta >>= 7
                data.append(delta)
        return bytes(data), inputs
