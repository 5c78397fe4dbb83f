"""And-inverter graphs in the binary AIGER format, as Yosys writes and ABC reads them.

A literal is twice a node's number, plus one if it is inverted. Node 0 is the constant false.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class Aig:
    """Nodes are numbered inputs first, then latches, then gates.

    Attributes:
        latches: Each latch's next state, and its initial value.
        constraints: Literals that are true in every cycle of a legal run.
    """

    inputs: int
    latches: list[tuple[int, int]]
    outputs: list[int] = field(default_factory=list)
    constraints: list[int] = field(default_factory=list)
    gates: list[tuple[int, int]] = field(default_factory=list)
    _known: dict[tuple[int, int], int] = field(default_factory=dict)

    def latch(self, index: int) -> int:
        return 2 * (1 + self.inputs + index)

    def both(self, a: int, b: int) -> int:
        """A literal for ``a and b``, with constants folded and equal gates shared."""
        if a < b:
            a, b = b, a
        if b == 0 or a == b ^ 1:
            return 0
        if b in (1, a):
            return a
        if (gate := self._known.get((a, b))) is None:
            gate = self._known[a, b] = self.latch(len(self.latches) + len(self.gates))
            self.gates.append((a, b))
        return gate

    def differ(self, a: int, b: int) -> int:
        return self.both(self.both(a, b) ^ 1, self.both(a ^ 1, b ^ 1) ^ 1) if a != b else 0

    def every(self, literals: Iterable[int]) -> int:
        result = 1
        for literal in literals:
            result = self.both(result, literal)
        return result

    def copy_of(self, other: "Aig", sources: list[int]) -> list[int]:
        """Add ``other``'s gates, fed by ``sources`` for its inputs and latches. The result gives
        the literal here for each literal there."""
        literals = [0, 1, *(source ^ flip for source in sources for flip in (0, 1))]
        for a, b in other.gates:
            gate = self.both(literals[a], literals[b])
            literals += (gate, gate ^ 1)
        return literals

    @classmethod
    def read(cls, path: Path) -> "Aig":
        with path.open("rb") as file:
            _, inputs, latches, outputs, gates, *more = map(int, file.readline().split()[1:])
            bad, constraints = [*more, 0, 0][:2]
            rows = [[*map(int, file.readline().split()), 0] for _ in range(latches)]
            # A latch that names itself as its initial value has none; the simulators use zero.
            aig = cls(inputs, [(row[0], int(row[1] == 1)) for row in rows])
            literals = [int(file.readline()) for _ in range(outputs + bad + constraints)]
            aig.outputs, aig.constraints = literals[:outputs], literals[outputs + bad :]
            deltas = _decode(file.read())
        for index in range(gates):
            a = aig.latch(latches + index) - next(deltas)
            aig.gates.append((a, a - next(deltas)))
        return aig

    def write(self, path: Path) -> None:
        sizes = (self.inputs, len(self.latches), len(self.outputs), len(self.gates))
        lines = [f"aig {sum(sizes) - len(self.outputs)} {' '.join(map(str, sizes))}"]
        lines += [f"{state} {initial}" for state, initial in self.latches]
        content = bytearray("\n".join([*lines, *map(str, self.outputs), ""]).encode())
        for index, (a, b) in enumerate(self.gates, len(self.latches)):
            for delta in (self.latch(index) - a, a - b):
                while delta > 127:
                    content.append(delta & 127 | 128)
                    delta >>= 7
                content.append(delta)
        path.write_bytes(content)


def _decode(content: bytes) -> Iterator[int]:
    value = shift = 0
    for byte in content:
        value, shift = value | (byte & 127) << shift, shift + 7
        if byte < 128:
            yield value
            value = shift = 0
