"""The bench for ``pim-channel``: a host that runs whole kernels, and dawdles at random."""

import random
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from kvloom.model.pim.accuracy import expected
from kvloom.model.pim.channel import Channel, Outputs
from kvloom.model.pim.checker import check_commands
from kvloom.model.pim.layout import AttentionTensors, GemvTensors, Tensors, lay_out
from kvloom.model.pim.mapping import Attention, Gemv, Kernel, columns_needed, divide_up
from kvloom.model.pim.program import compile_kernel
from kvloom.model.pim.records import Bits, Command, Records, Step, pack, pack_lanes, unpack_lanes
from kvloom.model.records import Table, column, select, table, table_of
from kvloom.sim.bench import Bench, BenchError
from kvloom.sim.frame import Frame, Wire
from kvloom.spec.fields import bits_for, unpack, width_of
from kvloom.spec.fp import FP16, FP32
from kvloom.spec.pim.channel import ChannelParams
from kvloom.spec.pim.commands import COLUMN_COMMAND, ROW_COMMAND, STEP, Kind

_NO_STEP = table(Step(), 0)
_RANDOM_COLUMNS = 256
"""Random kernels are small, so that a run holds many."""


class Pace(NamedTuple):
    """The chance that the host offers a step or an operand in a cycle, and how long its refusals
    of results may last."""

    step: float = 1.0
    operand: float = 1.0
    refusal: int = 0


_PACES = (Pace(), Pace(0.03, 1.0, 3), Pace(1.0, 0.15, 3), Pace(0.5, 0.7, 400))


class Outcome(NamedTuple):
    """A given kernel's answer, its worst distance from float64, that distance over its bound, and
    the cycles from its first step's offer to its last command."""

    answer: Records
    max_abs_error: float
    share_of_bound: float
    cycles: int


class Work:
    """One kernel under way."""

    def __init__(self, p: ChannelParams, tensors: Tensors, first_row: int, pace: Pace) -> None:
        self.tensors, self.pace = tensors, pace
        self.job = lay_out(p, tensors, first_row=first_row)
        self.fills = deque(np.ndindex(self.job.image.shape[:2]))
        self.steps = self.operands = 0
        self.results: list[Bits] = []
        self.started = self.last_command = 0


class ChannelBench(Bench):
    """Runs the ``given`` kernels without a pause, then random ones of awkward shapes.

    Each answer must be within its bound of float64's, and the commands must pass the checker.

    Attributes:
        outcomes: One for each given kernel that has finished. A reset restarts the one under way.
    """

    drives_reset = True
    reset_states = ("the banks are being filled", "a row is open", "a result waits")

    def __init__(self, params: ChannelParams, seed: int, given: Iterable[Tensors] = ()) -> None:
        self.params = p = params
        self.random, self.values = random.Random(seed), np.random.default_rng(seed)
        self.twin = Channel(p)
        self.given = deque(given)
        for tensors in self.given:
            compile_kernel(p, tensors.kernel)  # Refuse one that does not fit before any build.
        self.outcomes: list[Outcome] = []
        self.counters = Counter[str]()
        self.offering = True
        moves = (f"{kind.name} is issued" for kind in Kind if kind not in (Kind.NONE, Kind.MACLT))
        others = (
            "a GEMV is right",
            "an attention is right",
            "a result is stalled",
            "a step is stalled",
        )
        self.aim_for({} if self.given else dict.fromkeys((*moves, *others), 1))
        self.patience = 10_000 + 4 * (p.n_refi + p.mac_spacing)
        word = p.lanes * FP16.width
        widths = {"fill_unit": bits_for(p.units), "fill_address": bits_for(p.depth)}
        widths |= {"fill_data": word, "step_payload": width_of(STEP), "operand_payload": word}
        self._payloads = widths
        handshakes = ("fill_valid", "step_valid", "operand_valid", "result_ready")
        self.inputs = Frame([*map(Wire, handshakes), *(Wire(*item) for item in widths.items())])
        self.outputs = Frame(
            [
                Wire("row_command", width_of(ROW_COMMAND), fields=ROW_COMMAND),
                Wire("column_command", width_of(COLUMN_COMMAND), fields=COLUMN_COMMAND),
                *map(Wire, ("step_ready", "operand_ready", "result_valid", "busy")),
                Wire("result_payload", p.pseudo_channels * p.lanes * FP32.width, "result_valid"),
            ]
        )

    def reset(self) -> None:
        self.twin.reset()
        self.work: Work | None = None
        self.commands: list[tuple[int, ...]] = []
        self.step_offered = self.operand_offered = self.row_is_open = False
        self.refusing = 0

    def step(self) -> None:
        if self.work is None and (self.given or self.offering):
            self.work = self.new_work()
        work, rng, pins = self.work, self.random, self.inputs
        for name, width in self._payloads.items():  # Whatever is not valid is noise.
            pins[name] = rng.getrandbits(width)

        fill, step, operand = None, _NO_STEP, None
        if work is not None and work.fills:
            unit, offset = work.fills.popleft()
            fill = unit, work.job.address + offset, work.job.image[unit, offset]
            pins["fill_unit"], pins["fill_address"] = fill[:2]
            pins["fill_data"] = pack_lanes(fill[2], FP16.width)
            work.started = self.twin.cycle + 1
            self.progress += 1
        elif work is not None:
            step, operand = self._offers(work)
        self.refusing = max(self.refusing - 1, 0)
        if work is not None and not self.refusing and rng.random() < 2 / (5 + work.pace.refusal):
            self.refusing = rng.randint(0, work.pace.refusal)
        pins["fill_valid"], pins["step_valid"] = fill is not None, len(step)
        pins["operand_valid"], pins["result_ready"] = operand is not None, not self.refusing

        seen = self.twin.tick(step, operand, not self.refusing, fill)
        self._show(seen)
        for command in (seen.row_command, seen.column_command):
            if command.kind:
                self.commands.append(np.asarray(command).item())
                self.cover(f"{Kind(command.kind).name} is issued")
        if seen.row_command.kind:
            self.row_is_open = seen.row_command.kind == Kind.ACTAB
        self.cover("a result is stalled", seen.result is not None and self.refusing > 0)
        self.cover("a step is stalled", len(step) and not seen.step_ready)
        if work is not None:
            self._advance(work, seen)

    def predict(self) -> None:
        pins, lanes = self.inputs, self.params.lanes
        step = (
            table(Step(**unpack(STEP, pins["step_payload"])), 1) if pins["step_valid"] else _NO_STEP
        )
        operand, data = (
            unpack_lanes(pins[n], lanes, FP16.width) for n in ("operand_payload", "fill_data")
        )
        fill = (pins["fill_unit"], pins["fill_address"], data) if pins["fill_valid"] else None
        ready = bool(pins["result_ready"])
        self._show(self.twin.tick(step, operand if pins["operand_valid"] else None, ready, fill))

    def current_states(self) -> Iterator[str]:
        states = self.work and self.work.fills, self.row_is_open, self.outputs["result_valid"]
        return compress(self.reset_states, states)

    def _offers(self, work: Work) -> tuple[Table[Step], Bits | None]:
        """A stream holds its offer until it is taken."""
        job, rng = work.job, self.random
        self.step_offered |= work.steps < len(job.program) and rng.random() < work.pace.step
        more_operands = work.operands < len(job.operands)
        self.operand_offered |= more_operands and rng.random() < work.pace.operand
        step = select(job.program, slice(work.steps, work.steps + self.step_offered))
        operand = job.operands[work.operands] if self.operand_offered else None
        if len(step):
            self.inputs["step_payload"] = pack(STEP, step[0])
        if operand is not None:
            self.inputs["operand_payload"] = pack_lanes(operand, FP16.width)
        return step, operand

    def _show(self, seen: Outputs) -> None:
        pins = self.outputs
        pins["step_ready"], pins["operand_ready"] = seen.step_ready, seen.operand_ready
        pins["result_valid"], pins["busy"] = seen.result is not None, seen.busy
        if seen.result is not None:
            pins["result_payload"] = pack_lanes(seen.result, FP32.width)
        for name, fields, command in (
            ("row_command", ROW_COMMAND, seen.row_command),
            ("column_command", COLUMN_COMMAND, seen.column_command),
        ):
            pins[name] = pack(fields, command) if command.kind else 0

    def _advance(self, work: Work, seen: Outputs) -> None:
        if self.step_offered and seen.step_ready:
            self.step_offered, work.steps = False, work.steps + 1
        if seen.operand_ready:
            self.operand_offered, work.operands = False, work.operands + 1
        if seen.column_command.kind:
            work.last_command = int(seen.column_command.cycle)
            self.progress += 1
        if seen.result is not None and not self.refusing:
            work.results.append(seen.result)
            self.progress += 1
        if len(work.results) == len(work.job.places):
            self.check(work)
            self.work = None

    def check(self, work: Work) -> None:
        kernel = work.tensors.kernel
        if np.array(work.results)[work.job.places < 0].any():
            raise BenchError(f"{kernel} has padding that is not zero")
        answer = work.job.answer(work.results)
        self.counters["gemvs" if isinstance(kernel, Gemv) else "attentions"] += 1
        if not self.given and not all(np.isfinite(tensor).all() for tensor in work.tensors):
            return  # Lock-step alone checks what becomes of infinities and NaNs.
        exact, bound = expected(self.params, work.tensors)
        error = np.abs(answer - exact)
        if not (error <= bound).all():
            at = np.unravel_index(np.argmin(error <= bound), error.shape)
            raise BenchError(
                f"{kernel} gives {answer[at]:g} where float64 gives {exact[at]:g}, "
                f"and the bound is {bound[at]:g}; does a sum overflow {self.params.accumulation}?"
            )
        self.cover("a GEMV is right" if isinstance(kernel, Gemv) else "an attention is right")
        if self.given:
            self.given.popleft()
            share = float((error / np.maximum(bound, np.finfo(float).tiny)).max())
            cycles = work.last_command - work.started
            self.outcomes.append(Outcome(answer, float(error.max()), share, cycles))

    def new_work(self) -> Work:
        p, rng = self.params, self.random
        if self.given:
            return Work(p, self.given[0], 0, Pace())
        attention = self.counters["attentions"] < self.counters["gemvs"]
        kernel = self._shape(attention)
        first_row = rng.randint(0, p.rows - divide_up(columns_needed(p, kernel), p.unit_columns))

        def normal(*shape: int) -> Records:
            values = self.values.normal(0, rng.choice([0.02, 1, 1, 3]), shape).astype(np.float16)
            if rng.random() < 0.04:
                values.flat[rng.randrange(values.size)] = rng.choice([np.inf, -np.inf, np.nan])
            return values

        if isinstance(kernel, Gemv):
            tensors = GemvTensors(normal(*kernel[:2]), normal(kernel.tokens, kernel.cols))
        else:
            context, heads, dim, value_dim, queries = kernel
            keys, values = normal(heads, context, dim), normal(heads, context, value_dim)
            tensors = AttentionTensors(normal(heads, queries, dim), keys, values)
        return Work(p, tensors, first_row, rng.choice(_PACES))

    def _shape(self, attention: bool) -> Kernel:
        p, rng = self.params, self.random

        def size(grain: int, most: int) -> int:
            return rng.randint(1, grain * rng.choice([1, 2, 3, most]))

        while True:
            dim, entries = size(p.stripe, p.buffer_entries + 1), p.buffer_entries
            if attention:
                context = min(size(p.tile, entries + 1), p.max_context)
                heads, queries = rng.randint(1, 3), rng.randint(1, 2)
                kernel = Attention(context, heads, dim, size(p.stripe, 3), queries)
                repeats = queries
            else:
                kernel = Gemv(size(p.tile, 1), dim, size(p.fpus, entries + 1))
                repeats = divide_up(kernel.tokens, 2 * p.fpus)
            columns = columns_needed(p, kernel)
            if columns <= p.depth and columns * repeats <= _RANDOM_COLUMNS:
                return kernel

    def drain(self) -> None:
        self.offering = False

    @property
    def idle(self) -> bool:
        return self.work is None and not self.given

    def finish(self) -> Mapping[str, Any]:
        commands = table_of(Command, self.commands)
        if violations := check_commands(self.params, commands):
            cycle, rule, detail = violations[0]
            raise BenchError(f"{cycle} cycles after reset, {rule} is broken: {detail}")
        counters: dict[str, Any] = dict(self.counters) | {"commands": len(commands)}
        counters["refreshes"] = int((column(commands, Command.kind) == Kind.REFAB).sum())
        if self.outcomes:
            counters["max_abs_error"] = max(outcome.max_abs_error for outcome in self.outcomes)
            counters["share_of_bound"] = max(outcome.share_of_bound for outcome in self.outcomes)
        return counters
