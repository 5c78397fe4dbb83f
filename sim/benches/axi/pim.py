"""The bench of ``pim-channel-axi``: random kernels, filled and run over the buses."""

from collections.abc import Sequence

from kvloom.hw.axi.pim import PimAxi as Top
from kvloom.model.axi.pim import PimAxi
from kvloom.model.axi.pins import INCR, OKAY, SLVERR
from kvloom.model.meshkv.session import Script
from kvloom.model.pim.records import pack, pack_lanes, unpack_lanes
from kvloom.sim.benches.axi.top import AxiBench, require
from kvloom.sim.benches.pim_channel import ChannelBench
from kvloom.spec.axi import MAX_BURST, PAGE_BYTES
from kvloom.spec.fp import FP16, FP32
from kvloom.spec.pim.channel import ChannelParams
from kvloom.spec.pim.commands import STEP

_FILL = "s_axi_fill_"
_FAULTS = {
    "of another kind": {"burst": 0},
    "of narrow beats": {"size": 0},
    "of part of a column": {"strb": 1},
}


class PimAxiBench(AxiBench):
    def __init__(self, params: ChannelParams, seed: int) -> None:
        self.channel = core = ChannelBench(params, seed)
        super().__init__(Top(params, "pim_channel"), core, lambda: PimAxi(params, core), seed)
        self.params, self.column_bytes = params, self.view.constants["column_bytes"]
        self.aim_for(
            {**self.cover_goals, **{f"a burst {fault} is refused": 1 for fault in _FAULTS}}
        )

    def episode(self) -> Script[None]:
        p, work = self.params, self.channel.new_work()
        job, start = work.job, work.job.address * self.column_bytes
        for unit, columns in enumerate(job.image):
            words = [pack_lanes(column, FP16.width) for column in columns]
            yield from self._fill(unit * self.view.constants["unit_bytes"] + start, words)
        for fault, fields in _FAULTS.items():  # Had it been stored, the answer would be wrong.
            response = yield from self._burst(start, [FP16.nan], **fields)
            require(response == SLVERR, f"a burst {fault} is not refused")
            self.cover(f"a burst {fault} is refused")

        yield from self.write("packet_results", len(job.places))
        self.sources["s_axis_step_t"].waiting += (
            {"data": pack(STEP, step)} for step in job.program
        )
        self.sources["s_axis_operand_t"].waiting += (
            {"data": pack_lanes(each, FP16.width)} for each in job.operands
        )
        beats = yield from self.receive("m_axis_result_t", len(job.places))
        require([beat["last"] for beat in beats].index(1) == len(beats) - 1, "tlast comes too soon")
        lanes = (
            unpack_lanes(beat["data"], p.pseudo_channels * p.lanes, FP32.width) for beat in beats
        )
        work.results = [each.reshape(p.pseudo_channels, p.lanes) for each in lanes]
        self.channel.check(work)
        yield from self.settle()
        yield from self.expect_counts(steps=len(job.program), results=len(beats))

    def _fill(self, address: int, words: Sequence[int]) -> Script[None]:
        while words:
            room = (PAGE_BYTES - address % PAGE_BYTES) // self.column_bytes
            count = min(len(words), room, self.rng.randint(1, MAX_BURST))
            require((yield from self._burst(address, words[:count])) == OKAY, "a fill is refused")
            address, words = address + count * self.column_bytes, words[count:]

    def _burst(self, address: int, words: Sequence[int], **changed: int) -> Script[int]:
        number = self.rng.getrandbits(self.sources[_FILL + "aw"].fields["id"])
        fields = {"id": number, "addr": address, "len": len(words) - 1, "burst": INCR}
        fields |= {
            "size": self.column_bytes.bit_length() - 1,
            "strb": (1 << self.column_bytes) - 1,
        } | changed
        self.sources[_FILL + "aw"].waiting.append(fields)
        beats = (
            fields | {"data": word, "last": n == len(words)} for n, word in enumerate(words, 1)
        )
        self.sources[_FILL + "w"].waiting += beats
        (answer,) = yield from self.receive(_FILL + "b", 1)
        require(answer["id"] == number, "a burst is answered under another id")
        return answer["resp"]
