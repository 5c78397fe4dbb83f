"""The bench for ``pim-bank``: every port at once, as close together as the bank allows."""

import random
from collections import Counter, deque
from collections.abc import Iterator, Mapping
from itertools import compress
from typing import Any

import numpy as np

from kvloom.model.fp.arrays import float_type, to_bits, to_floats
from kvloom.model.pim.bank import Bank, BankInputs
from kvloom.model.pim.records import Bits, Command, pack_lanes, unpack_lanes
from kvloom.sim.bench import Bench, BenchError
from kvloom.sim.benches.pim_drills import drill
from kvloom.sim.frame import Frame, Wire, require_below
from kvloom.spec.fields import bits_for
from kvloom.spec.fp import FP16
from kvloom.spec.pim.bank import MAC_SPACING, BankParams
from kvloom.spec.pim.commands import Kind

_MODES = ("tree", "accumulate")
_RANDOM_CYCLES, _ROUND_CYCLES = 150, 440  # A drill takes up to 272 cycles of each round.
_CORNERS = np.array([0, 1, 0x03FF, 0x0400, FP16.one, 0x7BFF, FP16.infinity, FP16.nan], np.uint16)
_MAC_FIELDS = (
    "column",
    "accumulate",
    "clear",
    "lane",
    "input_half",
    "entry",
    "sum_half",
    "sum_word",
)


def _inputs(p: BankParams) -> Frame:
    word, entry, fpu = p.lanes * FP16.width, bits_for(p.buffer_entries), bits_for(p.fpus)
    mac = (bits_for(p.unit_columns), 1, 1, bits_for(p.lanes), 1, entry, 1, entry)
    ports = {
        "fill": {"address": bits_for(p.depth), "data": word},
        "activate": {"row": bits_for(p.rows)},
        "mac": {"read": 1, "fpus": p.fpus.bit_length(), **dict(zip(_MAC_FIELDS, mac, strict=True))},
        "write": {"fpu": fpu, "half": 1, "entry": entry, "data": word},
        "unload": {"fpu": fpu, "half": 1, "word": entry},
    }
    return Frame(
        Wire(f"{port}_{name}", width)
        for port, fields in ports.items()
        for name, width in ({"valid": 1} | fields).items()
    )


def _given(p: BankParams, pins: Frame) -> BankInputs:
    def word(port: str) -> Bits:
        return unpack_lanes(pins[f"{port}_data"], p.lanes, FP16.width)

    fill = activate = mac = write = unload = None
    if pins["fill_valid"]:
        fill = pins["fill_address"], word("fill")
    if pins["activate_valid"]:
        activate = require_below("activate_row", pins["activate_row"], p.rows)
    if pins["mac_valid"]:
        limits = {"fpus": p.fpus + 1, "column": p.unit_columns, "lane": p.lanes}
        for name, limit in (
            limits | dict.fromkeys(("entry", "sum_word"), p.buffer_entries)
        ).items():
            require_below(f"mac_{name}", pins[f"mac_{name}"], limit)
        kind = Kind.MACAB if pins["mac_read"] else Kind.MACLT
        mac = Command(kind=kind, fpu=pins["mac_fpus"], **{n: pins[f"mac_{n}"] for n in _MAC_FIELDS})
    if pins["write_valid"]:
        write = pins["write_fpu"], pins["write_half"], pins["write_entry"], word("write")
    if pins["unload_valid"]:
        unload = pins["unload_fpu"], pins["unload_half"], pins["unload_word"]
    return BankInputs(fill, activate, mac, write, unload)


class BankBench(Bench):
    """Each word of sums is also worked out in NumPy's own floating point, and must be the same."""

    drives_reset, reset_count = True, 12
    reset_states = ("a MAC is in flight", "sums are leaving")

    def __init__(self, params: BankParams, seed: int) -> None:
        self.params = p = params
        self.random, self.values = random.Random(seed), np.random.default_rng(seed)
        self.twin = Bank(p)
        self.inputs = _inputs(p)
        sums = Wire("sums_data", p.lanes * p.sum_format.width, "sums_valid")
        self.outputs = Frame([Wire("sums_valid"), sums])
        self.oracle = np.zeros(self.twin.banks.sums.shape[1:], float_type(p.sum_format))
        self.filled: list[int] = []
        self.written: list[tuple[int, int]] = []
        self.counters = Counter[str]()
        self.offering = True
        points = (
            *(
                f"{mode} mode {does}"
                for mode in _MODES
                for does in ("adds to a sum", "starts a sum")
            ),
            *("a latched column is used again", "a column is filled as it is read"),
            *("a row is opened during a MAC", "sums leave during a MAC"),
            *("a sum is subnormal", "a sum is infinite", "a sum is NaN", "a sum is minus zero"),
        )
        self.aim_for(dict.fromkeys(points, 1))

    def reset(self) -> None:
        self.twin.reset()
        self.cycle = self.mac_from = self.accumulate_from = 0
        self.sums_from = [0, 0]
        # Reset drops the MACs in flight, so a word of sums is unknown until it is cleared.
        self.known: list[tuple[int, int]] = []
        self.latest = (0, 0, 0)
        self.accumulating = True
        self.expected: deque[np.ndarray] = deque()
        self.drill: Iterator[BankInputs] = iter(())

    def step(self) -> None:
        if self.cycle % _ROUND_CYCLES == _RANDOM_CYCLES:
            self.drill = drill(self.params, self.values, self.twin.open_row)
        given = (next(self.drill, None) or self._choose()) if self.offering else BankInputs()
        self._drive(given)
        if given.unload is not None:
            self.expected.append(self.oracle[given.unload].astype(np.float64))
        if given.mac is not None:
            self._work_out(given.mac)
            self._cover_mac(given, given.mac)
            self.counters["accumulate_macs" if given.mac.accumulate else "tree_macs"] += 1
        self.predict()
        if self.outputs["sums_valid"]:
            fmt = self.params.sum_format
            sums = unpack_lanes(self.outputs["sums_data"], self.params.lanes, fmt.width)
            got, expected = to_floats(fmt, sums), self.expected.popleft()
            self.cover(
                "a sum is subnormal", ((got != 0) & (abs(got) < 2.0 ** (1 - FP16.bias))).any()
            )
            self.cover("a sum is infinite", np.isinf(got).any())
            self.cover("a sum is NaN", np.isnan(got).any())
            self.cover("a sum is minus zero", (sums == fmt.sign_bit).any())
            if not np.array_equal(got, expected, equal_nan=True):
                raise BenchError(f"the sums are {got}, and NumPy's are {expected}")
            self.counters["words"] += 1
            self.progress += 1
        self.cycle += 1

    def predict(self) -> None:
        sums = self.twin.tick(_given(self.params, self.inputs))
        self.outputs["sums_valid"] = sums is not None
        if sums is not None:
            self.outputs["sums_data"] = pack_lanes(sums, self.params.sum_format.width)

    def _cover_mac(self, given: BankInputs, c: Command) -> None:
        read = self.twin.open_row * self.params.unit_columns + c.column
        self.cover(f"{_MODES[c.accumulate]} mode {'starts' if c.clear else 'adds to'} a sum")
        self.cover("a latched column is used again", c.kind == Kind.MACLT)
        self.cover("a column is filled as it is read", given.fill and given.fill[0] == read)
        self.cover("a row is opened during a MAC", given.activate is not None)
        self.cover("sums leave during a MAC", given.unload is not None)

    def current_states(self) -> Iterator[str]:
        return compress(self.reset_states, (self.cycle < self.mac_from, self.expected))

    def _word(self) -> Bits:
        """Mostly like real data, since one infinity or NaN blinds a sum to all else."""
        lanes, chance = self.params.lanes, self.random.random()
        scale = 2.0 ** self.random.choice([0, 0, 0, 0, -3, 3, -8, -14, 7])
        word = to_bits(FP16, self.values.normal(0, scale, lanes))
        if chance < 0.15:
            word = to_bits(FP16, self.values.integers(-2, 3, lanes))  # Sums that cancel exactly.
        elif chance < 0.25:
            corner = self.random.choice([*_CORNERS, self.random.getrandbits(15)])
            word[self.random.randrange(lanes)] = corner | self.random.getrandbits(1) << 15
        return word

    def _choose(self) -> BankInputs:
        rng, p = self.random, self.params
        mac = self._mac() if self.cycle >= self.mac_from and rng.random() < 0.8 else None
        fill = activate = write = unload = None
        if rng.random() < 0.7:
            row = rng.choice([self.twin.open_row, rng.randrange(p.rows)])
            fill = row * p.unit_columns + rng.randrange(p.unit_columns), self._word()
            self.filled.append(fill[0])
        if rng.random() < 0.02:
            activate = rng.randrange(p.rows)
        if rng.random() < 0.7:
            place = rng.getrandbits(1), rng.randrange(p.buffer_entries)
            write = rng.randrange(p.fpus), *place, self._word()
            self.written.append(place)
        # An unload holds up MACs on its half, so most come from the half that is not in use.
        if self.known and rng.random() < 0.25:
            half, word = rng.choice([self.latest[:2], *rng.choices(self.known, k=3)])
            idle_half = half != self.latest[0]
            if (mac is None or mac.sum_half != half) and (idle_half or rng.random() < 0.2):
                unload = rng.randrange(p.fpus), half, word
                self.sums_from[half] = self.cycle + p.reuse_gap
        return BankInputs(fill, activate, mac, write, unload)

    def _mac(self) -> Command | None:
        rng, p = self.random, self.params
        self.accumulating ^= rng.random() < 0.06
        half, word, lane = self.latest
        if rng.random() < 0.3:
            half, word = half ^ (rng.random() < 0.3), rng.randrange(p.buffer_entries)
            if not self.accumulating and self.known:
                half, word = rng.choice(self.known)
        if rng.random() < 0.6:
            lane = rng.randrange(p.lanes)
        fresh = (half, word) not in self.known
        accumulate = self.accumulating or fresh
        if self.cycle < max(self.sums_from[half], self.accumulate_from * accumulate):
            return None
        if not self.written:
            return None

        c = Command()
        c.kind = Kind.MACAB if rng.random() < 0.7 else Kind.MACLT
        in_row = [a for a in self.filled[-64:] if a // p.unit_columns == self.twin.open_row]
        c.column = rng.choice(in_row or [rng.randrange(p.depth)]) % p.unit_columns
        c.accumulate, c.clear = accumulate, fresh or rng.random() < 0.25
        c.fpu = p.fpus if fresh or rng.random() < 0.6 else rng.randint(0, p.fpus)
        c.input_half, c.entry = rng.choice(self.written[-64:])
        c.sum_half, c.sum_word, c.lane = self.latest = half, word, lane
        if fresh:
            self.known.append((half, word))
        self.mac_from = self.cycle + MAC_SPACING
        if not accumulate:
            self.accumulate_from = self.cycle + p.mode_gap
        return c

    def _drive(self, given: BankInputs) -> None:
        pins = self.inputs
        for wire in pins.wires:  # Whatever is not valid is noise.
            pins[wire.name] = self.random.getrandbits(wire.width)
        for port, value in given._asdict().items():
            pins[f"{port}_valid"] = value is not None
        if given.fill is not None:
            pins["fill_address"], word = given.fill
            pins["fill_data"] = pack_lanes(word, FP16.width)
        if given.activate is not None:
            pins["activate_row"] = given.activate
        if given.mac is not None:
            pins["mac_read"], pins["mac_fpus"] = given.mac.kind == Kind.MACAB, given.mac.fpu
            for name in _MAC_FIELDS:
                pins[f"mac_{name}"] = getattr(given.mac, name)
        if given.write is not None:
            pins["write_fpu"], pins["write_half"], pins["write_entry"], word = given.write
            pins["write_data"] = pack_lanes(word, FP16.width)
        if given.unload is not None:
            pins["unload_fpu"], pins["unload_half"], pins["unload_word"] = given.unload

    def _work_out(self, c: Command) -> None:
        banks, real = self.twin.banks, self.oracle.dtype
        reads = c.kind == Kind.MACAB
        column = banks.array[0, self.twin.open_row, c.column] if reads else banks.latch[0]
        inputs = to_floats(FP16, banks.inputs[0, : c.fpu, c.input_half, c.entry])
        sums = self.oracle[: c.fpu, c.sum_half, c.sum_word]
        with np.errstate(all="ignore"):
            factors = inputs[:, c.lane, None] if c.accumulate else inputs
            terms = to_floats(FP16, column).astype(real) * factors.astype(real)
            if not c.accumulate:
                sums = sums[:, c.lane, None]
                while terms.shape[1] > 1:
                    terms = terms[:, 0::2] + terms[:, 1::2]
            sums[:] = terms if c.clear else sums + terms

    def drain(self) -> None:
        self.offering = False

    @property
    def idle(self) -> bool:
        return not self.expected

    def finish(self) -> Mapping[str, Any]:
        if not self.counters["words"]:
            raise BenchError("no sums were unloaded; run more cycles")
        return dict(self.counters)
