"""The twin of ``hw.axi.results``: the heads' results, to a stream or to memory."""

from kvloom.model.axi.pins import Packets, Pins, Transmitter, is_error, offer_burst
from kvloom.spec.accelerator import AcceleratorParams
from kvloom.spec.axi import MAX_WRITES, bus_bytes
from kvloom.spec.fields import pack
from kvloom.spec.meshkv_axi import RESULT_HEADER, result_stride

_BUS = "m_axi_list_"


class Writer:
    """A burst for each result. Its address takes two cycles, which ``age`` counts."""

    def __init__(self, params: AcceleratorParams) -> None:
        self.params, self.beat_bytes = params, bus_bytes(params.payload_bits)
        self.burst: tuple[int, int] | None = None
        self.beat: tuple[int, int] | None = None
        self.age = self.place = self.words_left = self.unanswered = 0
        self.error = False

    def has_room(self, in_body: bool) -> bool:
        may_open = not (self.age or self.burst) and self.unanswered != MAX_WRITES
        return not self.beat and (in_body or may_open)

    def step(self, inputs: Pins, outputs: Pins, address: int, earlier: int, stop: bool) -> None:
        offer_burst(outputs, _BUS + "aw", self.beat_bytes, self.burst)
        outputs[_BUS + "wvalid"], outputs[_BUS + "bready"] = bool(self.beat), 1
        if inputs[_BUS + "awready"]:
            self.burst = None
        if self.age == 1:
            self.place += earlier
        elif self.age == 2:
            self.burst = address + self.place * result_stride(self.params), self.params.result_flits
        self.age = 2 * (self.age == 1)
        if self.beat:
            outputs[_BUS + "wdata"], outputs[_BUS + "wstrb"] = self.beat
            outputs[_BUS + "wlast"] = not self.words_left
            self.beat = None if inputs[_BUS + "wready"] else self.beat
        elif stop and self.words_left:
            self.beat, self.words_left = (0, 0), self.words_left - 1
        self.error = bool(self.unanswered) and is_error(inputs, _BUS + "b")
        self.unanswered -= bool(self.unanswered and inputs[_BUS + "bvalid"])

    def open(self, rank: int) -> None:
        """Call this and ``write`` after ``step``."""
        self.age, self.place, self.words_left = 1, rank, self.params.result_flits
        self.unanswered += 1

    def write(self, word: int) -> None:
        self.beat, self.words_left = (word, (1 << self.beat_bytes) - 1), self.words_left - 1


class Results:
    """Visits the columns in turn. Within a cycle, call ``drive`` before the core steps."""

    def __init__(self, params: AcceleratorParams) -> None:
        self.width, self.writer = params.mesh.width, Writer(params)
        self.leaving, self.packets = Transmitter("m_axis_result"), Packets()
        self.column, self.in_body, self.is_open, self.must_close = 0, False, False, False

    @property
    def waiting(self) -> bool:
        return bool(self.leaving.held) or self.must_close

    def drive(self, core: Pins, listing: bool) -> None:
        self.listing, to_stream = listing, self.leaving.has_room and not self.must_close
        self.has_room = self.writer.has_room(self.in_body) if listing else to_stream
        for x in range(self.width):
            core[f"column{x}_result_ready"] = x == self.column and self.in_body and self.has_room

    def step(
        self, inputs: Pins, outputs: Pins, core: Pins, packet_results: int, stop: bool
    ) -> bool:
        """Call it after the writer's. Returns whether a result's last word is taken."""
        valid, slot, last, word = (
            core[f"column{self.column}_result_{name}"] for name in ("valid", "slot", "last", "word")
        )
        valid, ends = bool(valid) and not stop, self.in_body and bool(last)
        moves, beat = valid and self.has_room, (0, True) if self.must_close else None
        if moves and not self.listing:
            data = word if self.in_body else pack(RESULT_HEADER, slot=slot, column=self.column)
            beat = data, ends and self.packets.ends(packet_results)
            if ends:
                self.packets.count(packet_results)
        elif moves and self.in_body:
            self.writer.write(word)
        elif moves:
            self.writer.open(slot * self.width + self.column)

        if beat and self.leaving.has_room:
            self.is_open, self.must_close = not beat[1], False
        elif stop:
            self.must_close = self.is_open
        self.leaving.show(outputs)
        self.leaving.step(beat, inputs["m_axis_result_tready"])
        if (moves and ends) or not (valid or self.in_body):
            self.column = (self.column + 1) % self.width
        if moves or stop:
            self.in_body = moves and not ends
        if stop:
            self.packets = Packets()
        return moves and ends
