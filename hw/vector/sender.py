"""From packed words to the tiles' commands, and to memory."""

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, enum, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from kvloom.hw.interfaces import fires
from kvloom.hw.layouts import Spread, fill, layout, packed
from kvloom.hw.logic import following, named, one_hot
from kvloom.hw.matrix.ports import MATRIX_TAG
from kvloom.hw.meshkv.column import host_ports
from kvloom.hw.meshkv.flits import DESCRIPTOR_TAG, QUERY_TAG, TASK_WORDS, address_layout, chunk_tag
from kvloom.hw.meshkv.takv import Takv
from kvloom.hw.meshkv.tasks import in_block, task_ends
from kvloom.hw.vector.packer import packed_words
from kvloom.hw.vector.ports import INSTRUCTION, model_memory
from kvloom.hw.vector.seats import seated_layout
from kvloom.spec.accelerator import AcceleratorParams
from kvloom.spec.fabric import FlitKind
from kvloom.spec.fields import bits_for
from kvloom.spec.matrix import MatrixStep
from kvloom.spec.vector import PICKED, Action, vector_shape


class State(enum.Enum, shape=3):
    IDLE = 0
    AIM = 1  # Looking up the home of a block in each cycle.
    AIMED = 2
    WORDS = 3  # Sending the packer's words, and the zeros that fill a head.
    TASK = 4  # Sending a task's first word.
    BEGIN = 5  # Sending its second.
    WRITE = 6


class Sender(wiring.Component):
    """Carries out all of an instruction that lies beyond the ALU, for one seat.

    Under `near`, a task goes to every tile that holds some of its tokens, and otherwise to the
    tiles in turn. A command waits in a register until each of its columns has taken it.

    Ports:
        begin: Start on `instruction` for the token that is `seated`. Both then hold still.
        best: The seat's argmax.
        busy, sending: It has more to do; and a command waits.
    """

    instruction: data.View
    seated: data.View
    best: data.View
    begin: Signal
    words: stream.Interface
    write: stream.Interface
    columns: list[stream.Interface]
    busy: Signal
    sending: Signal

    def __init__(self, params: AcceleratorParams) -> None:
        self.params, self.shape = p, _ = params, vector_shape(params)
        super().__init__(
            {
                "instruction": In(INSTRUCTION),
                "seated": In(seated_layout(p)),
                "best": In(layout(PICKED)),
                "begin": In(1),
                "words": In(packed_words(self.shape)),
                "write": model_memory(p).members["write"],
                "columns": host_ports(p)["command"].flip().array(p.mesh.width),
                "busy": Out(1),
                "sending": Out(1),
            }
        )
        self._state = Signal(State, name="state")
        ranges = {
            "segment": p.segments, "parts": p.ring + 1, "row": 1 << INSTRUCTION["rows"].width,
            "flit": p.append_flits, "root": p.mesh.width, "slot": p.root_slots,
        }  # fmt: skip
        counters = {name: bits_for(count) for name, count in ranges.items()}
        counters |= {
            "left": INSTRUCTION["words"].width,
            "has_words": 1,
            "first": 1,
            "tiles": p.mesh.nodes,
        }
        self._at = Signal(data.StructLayout(counters), name="at", reset_less=True)

    def elaborate(self, platform: object) -> Module:
        m, p, op, at, state = Module(), self.params, self.instruction, self._at, self._state
        spreads = named(m, "spreads", op.action == Action.SPREAD)
        in_words, in_task = state == State.WORDS, (state == State.TASK) | (state == State.BEGIN)
        has_flit = named(m, "has_flit", in_task | in_words & (self.words.valid | ~at.has_words))
        sends = named(m, "sends", has_flit & ~self.sending)
        picks, written = op.action == Action.PICK, named(m, "written", fires(self.write))
        m.d.comb += [
            self.busy.eq(state != State.IDLE),
            self.write.valid.eq((state == State.WRITE) & (picks | self.words.valid)),
            self.write.p.word.eq(Mux(picks, self.best, self.words.p.word)),
            self.words.ready.eq(
                Mux(
                    in_words,
                    at.has_words & ~self.sending,
                    (state == State.WRITE) & self.write.ready,
                )
            ),
        ]
        self._offer(m, sends, *self._flit(m, in_task))
        self._aim(m)
        with m.Switch(state):
            with m.Case(State.IDLE):
                self._start(m)
            with m.Case(State.AIM):
                m.d.sync += [at.parts.eq(at.parts + 1), at.segment.eq(at.segment + 1)]
                with m.If(
                    (at.segment == self._segment(self.seated.position)) | (at.parts == p.ring - 1)
                ):
                    m.d.sync += state.eq(State.AIMED)
            with m.Case(State.AIMED):
                m.d.sync += state.eq(State.WORDS)
            with m.Case(State.WORDS), m.If(sends):
                self._count_flit(m, spreads)
            with m.Case(State.TASK), m.If(sends):
                m.d.sync += state.eq(State.BEGIN)
            with m.Case(State.BEGIN), m.If(sends):
                m.d.sync += state.eq(State.IDLE)
            with m.Case(State.WRITE), m.If(written):
                m.d.sync += [
                    at.left.eq(at.left - 1),
                    self.write.p.address.eq(self.write.p.address + 1),
                ]
                with m.If(at.left == 1):
                    m.d.sync += state.eq(State.IDLE)
        return m

    def _segment(self, token: Value) -> Value:
        return token[exact_log2(self.params.block_tokens) :]

    def _start(self, m: Module) -> None:
        p, op, at, state, seated = self.params, self.instruction, self._at, self._state, self.seated
        m.d.sync += fill(
            at, op, segment=self._segment(seated.first), parts=0, row=0, flit=0, left=op.words,
            has_words=1, first=1, tiles=0,
        )  # fmt: skip
        m.d.sync += self.write.p.address.eq(seated.address)
        turn = Signal(bits_for(p.mesh.nodes))
        with m.If(self.begin), m.Switch(op.action):
            with m.Case(Action.WRITE, Action.PICK):
                m.d.sync += state.eq(State.WRITE)
            with m.Case(Action.SPREAD):
                m.d.sync += [at.tiles.eq(-1), state.eq(State.WORDS)]
            with m.Case(Action.MULTIPLY), m.If(seated.number == seated.last_seat):
                m.d.sync += [at.tiles.eq(-1), state.eq(State.TASK)]
            if p.moves_kv:
                with m.Case(Action.ATTEND):
                    m.d.sync += [at.tiles.eq(one_hot(turn, p.mesh.nodes)), at.parts.eq(1)]
                    m.d.sync += [turn.eq(following(turn, p.mesh.nodes)), state.eq(State.WORDS)]
            with m.Case(Action.APPEND, *[Action.ATTEND] * (not p.moves_kv)):
                m.d.sync += state.eq(State.AIM)

    def _aim(self, m: Module) -> None:
        """A block's home joins ``tiles`` in the cycle after it is looked up."""
        p, at = self.params, self._at
        m.submodules.takv = takv = Takv(p, swaps=0)
        m.d.comb += fill(takv.block, self.instruction, segment=at.segment, owner=self.seated.stream)
        home, has_home = Signal.like(takv.home, name="home", reset_less=True), Signal()
        m.d.sync += [home.eq(takv.home), has_home.eq(self._state == State.AIM)]
        with m.If(has_home):
            m.d.sync += at.tiles.eq(at.tiles | one_hot(home, p.mesh.nodes))

    def _count_flit(self, m: Module, spreads: Value) -> None:
        p, op, at, state = self.params, self.instruction, self._at, self._state
        last_flit = Mux(op.action == Action.APPEND, p.append_flits - 1, p.vector_flits - 1)
        m.d.sync += [at.first.eq(0), at.flit.eq(at.flit + 1), at.left.eq(at.left - 2)]
        with m.If(at.left == 2):
            m.d.sync += at.has_words.eq(0)
        with m.If(Mux(spreads, at.left == 2, at.flit == last_flit)):
            m.d.sync += [
                at.flit.eq(0),
                at.left.eq(op.words),
                at.has_words.eq(1),
                at.row.eq(at.row + 1),
                at.root.eq(following(at.root, p.mesh.width)),
                at.slot.eq(at.slot + (at.root == p.mesh.width - 1)),
            ]
            with m.If(at.row + 1 == op.rows):
                m.d.sync += state.eq(Mux(op.action == Action.ATTEND, State.TASK, State.IDLE))

    def _flit(self, m: Module, in_task: Value) -> tuple[Value, Value]:
        """The tag and the word of the next command."""
        p, op, at, seated = self.params, self.instruction, self._at, self.seated
        second, for_matrix = (
            self._state == State.BEGIN,
            (op.action == Action.SPREAD) | (op.action == Action.MULTIPLY),
        )
        step = Mux(in_task, Mux(second, MatrixStep.BEGIN, MatrixStep.PLACE), MatrixStep.ACTIVATIONS)
        matrix = packed(
            m, "matrix_tag", MATRIX_TAG, kind=FlitKind.MATRIX, step=step, seat=seated.number,
            first=at.first, exponent=Mux(in_task, 0, self.words.p.exponent),
        )  # fmt: skip
        descriptor = packed(
            m, "descriptor_tag", DESCRIPTOR_TAG, op, kind=FlitKind.DESCRIPTOR, second=second
        )
        query = packed(
            m, "query_tag", QUERY_TAG, at, kind=FlitKind.QUERY, context=at.row, index=at.flit,
            slot=Cat(seated.number[: self.shape.seat_bits], at.slot),
        )  # fmt: skip
        vector = Mux(op.action == Action.APPEND, self._append_tag(m), query)
        tag = Mux(for_matrix, matrix, Mux(in_task, descriptor, vector))

        first = packed(
            m, "task0", TASK_WORDS[0], op, owner=seated.stream, start=self._segment(seated.first),
            group=1, last_context=op.rows - 1, local=not p.moves_kv, whole=0, copy=0,
        )  # fmt: skip
        ends = packed(m, "task1", TASK_WORDS[1], **task_ends(p, seated.first, seated.position))
        task = Mux(
            for_matrix,
            Mux(second, op.begin_word, op.place_word),
            Mux(second, ends, first),
        )
        return tag, Mux(in_task, task, Mux(at.has_words, self.words.p.word, 0))

    def _append_tag(self, m: Module) -> data.View:
        p, at, seated = self.params, self._at, self.seated
        chunk, index = in_block(p, seated.position)
        address = packed(
            m, "address", address_layout(p), self.instruction, chunk=chunk, kv_head=at.row,
            segment=self._segment(seated.position), owner=seated.stream,
        )  # fmt: skip
        index += at.flit[exact_log2(p.append_flits // p.token_words) :]
        return packed(
            m, "append_tag", chunk_tag(p), kind=FlitKind.APPEND, index=index, address=address, job=0
        )

    def _offer(self, m: Module, sends: Value, tag: Value, word: Value) -> None:
        p, tiles = self.params, self._at.tiles
        command = Spread(tag=p.mesh_params.tag_bits, tiles=p.mesh.nodes, word=p.payload_bits)
        held = Signal(command, name="held_command", reset_less=True)
        m.d.comb += self.sending.eq(Cat(column.valid for column in self.columns).any())
        with m.If(~self.sending):
            m.d.sync += fill(held, tag=tag, tiles=tiles, word=word)
        for x, column in enumerate(self.columns):
            m.d.comb += fill(column.payload, held, rows=held.tiles[x :: p.mesh.width])
            wanted = sends & tiles[x :: p.mesh.width].any()
            m.d.sync += column.valid.eq(wanted | column.valid & ~column.ready)
