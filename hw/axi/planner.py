"""From operations to the commands and tasks of the tiles."""

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, enum, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from kvloom.hw.axi.decoder import FAULT, operation_stream
from kvloom.hw.axi.dispatch import command_stream
from kvloom.hw.axi.pager import table_ports
from kvloom.hw.interfaces import Strobe
from kvloom.hw.layouts import fill, packed
from kvloom.hw.logic import choose, following, named, one_hot
from kvloom.hw.meshkv.flits import DESCRIPTOR_TAG, QUERY_TAG, TASK_WORDS, address_layout, chunk_tag
from kvloom.hw.meshkv.takv import Takv, swap_signature
from kvloom.hw.meshkv.tasks import in_block, task_ends
from kvloom.spec.accelerator import AcceleratorParams
from kvloom.spec.axi import bus_bytes
from kvloom.spec.fabric import FlitKind
from kvloom.spec.fields import bits_for
from kvloom.spec.head_maps import deal
from kvloom.spec.operations import COUNT_BITS, WORD_BITS, Fault, Kind


class State(enum.Enum, shape=4):
    IDLE = 0
    ORDER = 1  # Waiting for earlier work, if this operation must follow it.
    LOOK = 2  # Looking up a block's home.
    AIM = 3  # Choosing tiles by it.
    SPREAD = 4  # Stepping to the block at which a group of sharers starts.
    DEAL = 5  # Choosing the next tile in turn.
    VECTOR = 6  # Sending a query, a K or a V.
    NEXT = 7
    TASK = 8  # Sending a task's first word.
    BEGIN = 9  # Sending its second.
    FINISH = 10
    FAILED = 11


class Planner(wiring.Component):
    """Carries out one operation at a time, and does not wait for the tiles to finish it.

    An operation first waits for all earlier work if it has `wait`, is of another kind than the one
    before, or would have more heads under way than the roots have slots. That begins a *round*,
    whose heads go to the roots in turn.

    Under `near`, each task goes to every tile that holds some of its tokens. Otherwise tasks are
    dealt to the tiles in turn, and those of one KV head walk the blocks together.

    A swap only lends a block to a tile: a new token goes to the block's first home as well.

    Ports:
        beats: What follows a header. A vector is padded with zeros to the core's head size.
        commit: The swaps that the tiles have.
        quiet: All earlier work is finished.
        tiles: With `guest`, the tile that it is for.
        restart, results, earlier: Begin a list; its heads so far; and those of earlier rounds.
        head_sent, ended: High for a cycle for each head, and for an END.
    """

    operation: stream.Interface
    beats: stream.Interface
    command: stream.Interface
    mapped: Strobe
    guest: Strobe
    tiles: Signal
    commit: Strobe
    quiet: Signal
    restart: Signal
    results: Signal
    earlier: Signal
    head_sent: Signal
    ended: Signal
    starved: Signal
    fault: Signal

    def __init__(self, params: AcceleratorParams) -> None:
        self.params, self.deal = p, _ = params, deal(params, params.contexts)
        super().__init__(
            {
                "operation": In(operation_stream(p)),
                "beats": In(stream.Signature(8 * bus_bytes(p.payload_bits))),
                "command": Out(command_stream(p)),
                **table_ports(p),
                "tiles": Out(p.mesh.nodes),
                "commit": In(swap_signature(p)),
                "quiet": In(1),
                "restart": In(1),
                "results": Out(COUNT_BITS),
                "earlier": Out(COUNT_BITS),
                **dict.fromkeys(("head_sent", "ended", "starved"), Out(1)),
                "fault": Out(FAULT),
            }
        )
        self._state = Signal(State, name="state")
        ranges = {
            "segment": p.segments, "offset": p.block_tokens, "kv_head": p.kv_heads, "is_v": 2,
            "member": p.heads, "context": p.contexts, "flit": p.append_flits, "parts": p.ring + 1,
            "steps": p.mesh.nodes,
        }  # fmt: skip
        self._at = Signal(_counters(ranges), name="at", reset_less=True)
        ranges = {
            "heads": p.most_results + 1, "root": p.mesh.width, "slot": p.root_slots,
            "place": p.mesh.nodes, "turn": p.mesh.nodes,
        }  # fmt: skip
        self._round = Signal(_counters(ranges), name="round")

    def elaborate(self, platform: object) -> Module:
        m, op, at, state = Module(), self.operation.payload, self._at, self._state
        block = packed(
            m, "block", self.mapped.payload.block.shape(), op, segment=at.segment, owner=op.stream
        )
        homes = self._look_up(m, block)
        m.d.comb += fill(self.mapped.payload, block=block, frame=op.value)
        m.d.comb += self.guest.payload.block.eq(block)
        m.d.sync += [each.eq(0) for each in (self.mapped.valid, self.guest.valid, self.ended)]
        m.d.sync += self.head_sent.eq(0)
        is_right = self._send(m)
        follows, last_kind = Signal(name="follows"), Signal.like(op.kind, name="last_kind")
        with m.Switch(state):
            with m.Case(State.IDLE):
                self._accept(m, follows, last_kind)
            with m.Case(State.ORDER), m.If(self.quiet | ~follows):
                self._open(m, follows, last_kind)
            with m.Case(State.LOOK):
                m.d.sync += state.eq(State.AIM)
            with m.Case(State.AIM):
                self._aim(m, *homes)
            with m.Case(State.SPREAD):
                self._spread(m)
            with m.Case(State.DEAL):
                self._deal_task(m)
            with m.Case(State.VECTOR), m.If(self.command.valid & self.command.ready):
                self._count_flit(m)
            with m.Case(State.NEXT):
                with m.If(op.kind == Kind.STORE):
                    self._next_vector(m)
                with m.Else():
                    self._next_head(m)
            with m.Case(State.TASK), m.If(self.command.ready):
                m.d.sync += state.eq(State.BEGIN)
            with m.Case(State.BEGIN), m.If(self.command.ready):
                self._next_task(m)
            with m.Case(State.FINISH):
                m.d.comb += self.operation.ready.eq(is_right)
                with m.If(is_right):
                    m.d.sync += [state.eq(State.IDLE), self.ended.eq(op.kind == Kind.END)]
                with m.Else():
                    self._fail(m, Fault.DATA)
        with m.If(self.restart):
            m.d.sync += [self.results.eq(0), last_kind.eq(Kind.NONE)]
        return m

    def _segment(self, token: Value) -> Value:
        return token[exact_log2(self.params.block_tokens) :]

    def _offset(self, token: Value) -> Value:
        return token[: exact_log2(self.params.block_tokens)]

    def _fail(self, m: Module, fault: Fault) -> None:
        m.d.sync += [self._state.eq(State.FAILED), self.fault.eq(fault)]

    def _look_up(self, m: Module, block: data.View) -> tuple[Signal, Signal]:
        """A cycle later: the block's home, and the one that it had before any swap."""
        p, homes = self.params, []
        for name, swaps in {"home": p.swaps, "first_home": 0}.items():
            m.submodules[f"{name}_takv"] = takv = Takv(p, swaps)
            wiring.connect(m, wiring.flipped(self.commit), takv.commit)
            homes.append(Signal.like(takv.home, name=name, reset_less=True))
            m.d.comb += takv.block.eq(block)
            m.d.sync += homes[-1].eq(takv.home)
        with m.If(self.commit.valid):
            m.d.sync += self.guest.payload.spare.eq(self.guest.payload.spare + 1)
        return homes[0], homes[1]

    def _accept(self, m: Module, follows: Signal, last_kind: Value) -> None:
        op, at = self.operation.payload, self._at
        overflows = (op.kind == Kind.ATTEND) & (
            self._round.heads + op.heads > self.params.most_results
        )
        is_barrier = (op.kind == Kind.COPY) | (op.kind == Kind.END)
        m.d.sync += [
            follows.eq(op.wait | (op.kind != last_kind) | is_barrier | overflows),
            at.eq(0),
            at.segment.eq(self._segment(op.first)),
            at.offset.eq(self._offset(op.first)),
            self.tiles.eq(0),
        ]
        with m.If(self.operation.valid):
            m.d.sync += self._state.eq(State.ORDER)

    def _open(self, m: Module, follows: Signal, last_kind: Signal) -> None:
        op = self.operation.payload
        m.d.sync += [last_kind.eq(op.kind), self._state.eq(State.LOOK)]
        with m.If(follows):
            m.d.sync += [self._round.eq(0), self.earlier.eq(self.results)]
        with m.If((op.kind == Kind.MAP) | (op.kind == Kind.END)):
            m.d.sync += [self.mapped.valid.eq(op.kind == Kind.MAP), self._state.eq(State.FINISH)]
        if self.params.moves_kv:
            with m.Elif(op.kind == Kind.ATTEND):
                m.d.sync += self._state.eq(State.SPREAD)

    def _aim(self, m: Module, home: Signal, first_home: Signal) -> None:
        p, op, at, state = self.params, self.operation.payload, self._at, self._state
        m.d.sync += state.eq(State.VECTOR)
        with m.If(op.kind == Kind.STORE):
            m.d.sync += self.tiles.eq(
                one_hot(home, p.mesh.nodes) | one_hot(first_home, p.mesh.nodes)
            )
        if not p.moves_kv:
            with m.Else():
                m.d.sync += self.tiles.eq(self.tiles | one_hot(home, p.mesh.nodes))
                m.d.sync += at.parts.eq(at.parts + 1)
                with m.If((at.segment != self._segment(op.last)) & (at.parts != p.ring - 1)):
                    m.d.sync += [at.segment.eq(at.segment + 1), state.eq(State.LOOK)]
        elif p.swaps:
            with m.Elif(op.value == home):
                self._fail(m, Fault.SWAP)
            with m.Elif(op.value == first_home):
                m.d.sync += state.eq(State.FINISH)
            with m.Else():
                m.d.sync += self.tiles.eq(one_hot(op.value[: len(home)], p.mesh.nodes))
                m.d.sync += [self.guest.valid.eq(1), state.eq(State.TASK)]

    def _spread(self, m: Module) -> None:
        op, at, turn = self.operation.payload, self._at, self._round.turn
        with m.If(at.steps == turn):
            m.d.sync += [turn.eq(turn + self.deal.spacing), self._state.eq(State.DEAL)]
        with m.Else():
            wraps = at.segment == self._segment(op.last)
            m.d.sync += at.segment.eq(Mux(wraps, self._segment(op.first), at.segment + 1))
            m.d.sync += at.steps.eq(at.steps + 1)

    def _deal_task(self, m: Module) -> None:
        nodes, place = self.params.mesh.nodes, self._round.place
        m.d.sync += [
            self.tiles.eq(Cat(place == self.deal.tiles.index(tile) for tile in range(nodes))),
            place.eq(following(place, nodes)),
            self._state.eq(State.VECTOR),
        ]

    def _count_flit(self, m: Module) -> None:
        p, flit = self.params, self._at.flit
        last = Mux(self.operation.p.kind == Kind.STORE, p.append_flits - 1, p.vector_flits - 1)
        m.d.sync += flit.eq(flit + 1)
        with m.If(flit == last):
            m.d.sync += [flit.eq(0), self._state.eq(State.NEXT)]

    def _next_vector(self, m: Module) -> None:
        op, at, state = self.operation.payload, self._at, self._state
        m.d.sync += [at.is_v.eq(~at.is_v), at.kv_head.eq(at.kv_head + at.is_v)]
        m.d.sync += state.eq(State.VECTOR)
        with m.If(at.is_v & (at.kv_head + 1 == op.kv_heads)):
            token = Cat(self._offset(at.offset), at.segment)
            m.d.sync += [at.kv_head.eq(0), token.eq(token + 1), state.eq(State.LOOK)]
            with m.If(token == op.last):
                m.d.sync += state.eq(State.FINISH)

    def _next_head(self, m: Module) -> None:
        at, rounds, width = self._at, self._round, self.params.mesh.width
        ends_group = at.member + 1 == self.operation.p.group
        m.d.sync += [
            self.head_sent.eq(1),
            self.results.eq(self.results + 1),
            rounds.heads.eq(rounds.heads + 1),
            rounds.root.eq(following(rounds.root, width)),
            rounds.slot.eq(rounds.slot + (rounds.root == width - 1)),
            at.member.eq(Mux(ends_group, 0, at.member + 1)),
        ]
        with m.If(ends_group | (at.context == self.deal.bundle - 1)):
            m.d.sync += self._state.eq(State.TASK)
        with m.Else():
            m.d.sync += [at.context.eq(at.context + 1), self._state.eq(State.VECTOR)]

    def _next_task(self, m: Module) -> None:
        p, op, at, state = self.params, self.operation.payload, self._at, self._state
        ends_group = at.member == 0
        m.d.sync += [at.context.eq(0), at.kv_head.eq(at.kv_head + ends_group)]
        m.d.sync += state.eq(State.DEAL if p.moves_kv else State.VECTOR)
        if p.moves_kv:
            with m.If(ends_group | (not p.multicast)):
                m.d.sync += [at.segment.eq(self._segment(op.first)), at.steps.eq(0)]
                m.d.sync += state.eq(State.SPREAD)
        with m.If((op.kind == Kind.COPY) | ends_group & (at.kv_head + 1 == op.kv_heads)):
            m.d.sync += state.eq(State.FINISH)

    def _send(self, m: Module) -> Value:
        """Drive ``command``. Returns whether the beats so far agree with ``data_check``."""
        p, op, state, command = self.params, self.operation.payload, self._state, self.command
        in_vector = named(m, "in_vector", state == State.VECTOR)
        needs_beat = named(m, "needs_beat", in_vector & (self._at.flit < op.vector_beats))
        in_task = named(m, "in_task", (state == State.TASK) | (state == State.BEGIN))
        given = named(m, "given", self.beats.payload[: p.payload_bits])
        descriptor = packed(
            m, "descriptor_tag", DESCRIPTOR_TAG, kind=FlitKind.DESCRIPTOR,
            second=state == State.BEGIN, scale=Mux(op.kind == Kind.COPY, 0, op.scale),
        )  # fmt: skip
        first, second = self._task_words(m)
        vector_tag = Mux(op.kind == Kind.STORE, self._append_tag(m), self._query_tag(m))
        m.d.comb += [
            self.starved.eq(needs_beat & ~self.beats.valid),
            self.beats.ready.eq(needs_beat & command.ready),
            command.valid.eq(in_task | in_vector & ~self.starved),
            *fill(
                command.payload,
                tiles=self.tiles,
                tag=Mux(in_task, descriptor, vector_tag),
                word=Mux(in_task, Mux(descriptor.second, second, first), Mux(needs_beat, given, 0)),
            ),
        ]
        folded, total = (Signal(WORD_BITS, name=name) for name in ("folded", "data_sum"))
        parities = Cat(given[bit::WORD_BITS].xor() for bit in range(WORD_BITS))
        m.d.sync += folded.eq(Mux(self.beats.valid & self.beats.ready, parities, 0))
        m.d.sync += total.eq(Mux(state == State.IDLE, 0, total ^ folded))
        return named(m, "data_is_right", total == op.data_check)

    def _append_tag(self, m: Module) -> data.View:
        p, op, at = self.params, self.operation.payload, self._at
        chunk, index = in_block(p, at.offset)
        address = packed(
            m, "address", address_layout(p), at, chunk=chunk, layer=op.layer, owner=op.stream
        )
        index += at.flit[exact_log2(p.append_flits // p.token_words) :]
        return packed(
            m, "append_tag", chunk_tag(p), kind=FlitKind.APPEND, index=index, address=address, job=0
        )

    def _query_tag(self, m: Module) -> data.View:
        at = self._at
        return packed(
            m, "query_tag", QUERY_TAG, self._round, kind=FlitKind.QUERY, context=at.context,
            index=at.flit, parts=1 if self.params.moves_kv else at.parts,
        )  # fmt: skip

    def _task_words(self, m: Module) -> tuple[data.View, data.View]:
        p, op, at = self.params, self.operation.payload, self._at
        copies, sharers = op.kind == Kind.COPY, Signal(range(p.mesh.nodes + 1), reset_less=True)
        counts = [Const(self.deal.sharers(group)) for group in range(1 << len(op.group))]
        m.d.sync += sharers.eq(Mux(copies, 1, choose(op.group, counts)))
        first = packed(
            m, "task0", TASK_WORDS[0], owner=op.stream, layer=op.layer, kv_head=at.kv_head,
            start=at.segment if p.moves_kv else self._segment(op.first), group=sharers,
            last_context=at.context, local=not p.moves_kv, whole=copies | p.whole_blocks,
            copy=copies,
        )  # fmt: skip
        return first, packed(m, "task1", TASK_WORDS[1], **task_ends(p, op.first, op.last))


def _counters(ranges: dict[str, int]) -> data.StructLayout:
    return data.StructLayout({name: bits_for(count) for name, count in ranges.items()})
