"""The twin of ``hw.meshkv.pad``, which runs one task at a time.

Queries arrive, one for each head, and then a descriptor. The walker names the task's chunks, the
requester fetches them ahead (under ``near``, the reader reads them), and the sieve passes their
words to the MAC array. When all are in, each head's context is flushed and its *part* is sent to
the root that the query named. A task that copies a block sends its words to ``copy`` instead.

Within a cycle, read ``pad_outputs``; then call ``step_pad``, and ``take_flit`` if one arrives. The
port ``commit`` is ``takv.commit``.
"""

from typing import NamedTuple

from kvloom.model.attention import mac, mac_math
from kvloom.model.attention.mac import MacTiming, new_mac_timing
from kvloom.model.attention.mac_math import MacMath, new_mac_math
from kvloom.model.attention.scores import set_scale
from kvloom.model.bits import copy_words, field, span_of, words_for
from kvloom.model.jit import fragment, kernel
from kvloom.model.meshkv import reader, requester, sieve, walker
from kvloom.model.meshkv.reader import Reader
from kvloom.model.meshkv.requester import RESPONSE_ROW, Requester, new_buffers
from kvloom.model.meshkv.setup import Setup
from kvloom.model.meshkv.sieve import Sieve
from kvloom.model.meshkv.takv import Takv
from kvloom.model.meshkv.walker import Descriptor, Walker
from kvloom.model.noc.flit import KIND_SHIFT, TAIL, Pool, handle_of, kind_of, unicast
from kvloom.model.records import Ints, Record, ints
from kvloom.spec.accelerator import DESCRIPTOR_TAG, PART_TAG, QUERY_TAG, AcceleratorParams
from kvloom.spec.attention import MAX_CONTEXTS
from kvloom.spec.fabric import KV_DATA, PART, QUERY
from kvloom.spec.fields import shift_of

_SLOT, _PARTS, _ROOT, _CONTEXT, _INDEX = (
    span_of(QUERY_TAG, name) for name in ("slot", "parts", "root", "context", "index")
)
_SECOND, _SCALE = (span_of(DESCRIPTOR_TAG, name) for name in ("second", "scale"))
_PART_SLOT_AT, _PART_PARTS_AT = shift_of(PART_TAG, "slot"), shift_of(PART_TAG, "parts")


class Pad(Record):
    tile: int
    """The port of that name: this tile's number."""
    active: bool = False
    """A task is under way."""
    fetched: bool = False
    """All its words had gone to the MAC array, or to ``copy``, by the cycle before."""
    done: bool = False
    """It ended in the cycle before."""
    walks_on: bool = False
    """No register: the walker may move even though no request is taken."""
    context: int = 0
    """The next context to give its part."""
    flushed: bool = False
    """The MAC array has taken that context's flush."""

    multiplied: int = 0
    """For reports: the words that the MAC array has taken, once for each head."""
    passes: int = 0
    """Likewise, once for each pass through the array."""

    walker: Walker = Walker()
    task: Descriptor = Descriptor()
    sieve: Sieve = Sieve()
    requester: Requester = Requester()
    mac: MacTiming
    queries: Ints = ints(MAX_CONTEXTS)
    """The tag of each context's query, which says where its part goes."""
    reader: Reader = Reader()


class PadRams(NamedTuple):
    """For each tile: the requester's or reader's words, its chunk's scales, and the MAC's data."""

    buffers: Ints
    scales: Ints
    math: MacMath


class ChunkWord(NamedTuple):
    """A port that carries words of KV, less the word itself."""

    valid: bool
    address: int
    offset: int
    """The port's ``index``: the word's place in its chunk."""


class PadInputs(NamedTuple):
    fetch_ready: bool
    part_ready: bool
    copy_ready: bool
    memory_read_ready: bool


class PadOutputs(NamedTuple):
    """None depends on an input. ``fetch_flit``, ``part_flit`` and ``copy_word`` give the rest."""

    fetch_valid: bool
    part_valid: bool
    part_tail: bool
    copy: ChunkWord
    done: bool


def new_pad(params: AcceleratorParams, tile: int) -> Pad:
    return Pad(tile=tile, mac=new_mac_timing(params))


def new_pad_rams(params: AcceleratorParams, count: int) -> PadRams:
    scales = ints(count, params.scale_words * words_for(params.word_bits))
    return PadRams(new_buffers(params, count), scales, new_mac_math(params, count))


@fragment
def pad_outputs(pad: Pad, now: int) -> PadOutputs:
    word = pad.requester.response
    return PadOutputs(
        fetch_valid=pad.requester.fetch.valid,
        part_valid=pad.flushed and mac.part_valid(pad.mac, now),
        part_tail=mac.part_last(pad.mac),
        copy=ChunkWord(word.valid & pad.task.copies, word.address, word.index),
        done=pad.done,
    )


@fragment
def fetch_flit(pad: Pad, setup: Setup, pool: Pool) -> int:
    return requester.fetch_flit(pad.requester, setup, pool, pad.tile)


@fragment
def part_flit(pad: Pad, rams: PadRams, setup: Setup, pool: Pool) -> int:
    """A part is one packet on network 0, for the tile at the top of its root's column."""
    query = pad.queries[pad.context]
    tag = PART | field(query, *_SLOT) << _PART_SLOT_AT | field(query, *_PARTS) << _PART_PARTS_AT
    flags = PART << KIND_SHIFT | TAIL * mac.part_last(pad.mac)
    flit = unicast(pool, field(query, *_ROOT), flags, tag)
    if setup.payloads:
        mac_math.part_word(rams.math, pad.tile, pad.mac.part_index, pool.payloads[handle_of(flit)])
    return flit


@fragment
def copy_word(pad: Pad, rams: PadRams, out: Ints) -> None:
    copy_words(out, rams.buffers[pad.tile, RESPONSE_ROW])


@fragment
def _sift(pad: Pad, rams: PadRams, setup: Setup, now: int, address: int, index: int) -> None:
    is_used = sieve.take_word(pad.sieve, pad.mac, pad.task, setup, now, address, index)
    if is_used:
        last = pad.task.last_context
        pad.multiplied += last + 1
        pad.passes += 1 if last < pad.mac.units else last // pad.mac.units + 1
    if setup.payloads and (is_used or index < setup.scale_words):
        word, scales = rams.buffers[pad.tile, RESPONSE_ROW], rams.scales[pad.tile]
        sieve.use_values(pad.sieve, pad.task, setup, rams.math, pad.tile, scales, index, word)


@fragment
def _fetch(pad: Pad, rams: PadRams, setup: Setup, takv: Takv, now: int, given: PadInputs) -> bool:
    """The walker and the requester. Returns whether they can go on before a flit arrives."""
    r, asked = pad.requester, pad.walker.request
    request_ready, has_word = requester.request_ready(r, setup), requester.has_word(r)
    r.fetch.valid &= not given.fetch_ready
    if asked.valid and request_ready:
        requester.request(r, setup, now, asked.address, asked.home, pad.task.group)
        pad.walks_on = True
    if pad.walks_on:
        pad.walks_on = walker.step_walker(
            pad.walker, pad.task, setup, takv, pad.tile, request_ready
        )

    if pad.task.copies:
        r.response.valid &= not given.copy_ready
    elif r.response.valid and now >= pad.sieve.taken_at:
        _sift(pad, rams, setup, now, r.response.address, r.response.index)
        r.response.valid = False
    if has_word and not r.response.valid:
        row = requester.load_response(r, setup)
        if setup.payloads:
            copy_words(rams.buffers[pad.tile, RESPONSE_ROW], rams.buffers[pad.tile, row])

    if r.response.valid or r.fetch.valid or pad.walks_on or r.asked == r.answered:
        return True
    return asked.valid and requester.has_free_slot(r, setup)


@fragment
def _read(pad: Pad, rams: PadRams, setup: Setup, takv: Takv, now: int, read_ready: bool) -> None:
    """The walker and the reader."""
    r, asked = pad.reader, pad.walker.request
    request_ready = reader.request_ready(r, setup)
    word_taken = r.window.valid and now >= pad.sieve.taken_at
    if word_taken:
        _sift(pad, rams, setup, now, reader.response_address(r), r.index)
    reader.step_reader(r, rams.buffers, pad.tile, setup, read_ready, word_taken)
    if asked.valid and request_ready:
        reader.request(r, asked.address)
    walker.step_walker(pad.walker, pad.task, setup, takv, pad.tile, request_ready)


@fragment
def awaits_words(pad: Pad) -> bool:
    return requester.is_busy(pad.requester) or pad.reader.asked != pad.reader.answered


@fragment
def _send_parts(pad: Pad, math: MacMath, setup: Setup, now: int, part_ready: bool) -> bool:
    """Flush each context in turn and send its part. True as the last flit of the last leaves."""
    if not pad.flushed:
        if mac.flush_ready(pad.mac, now):
            pad.flushed = True
            mac.take_flush(pad.mac, now, pad.context)
            if setup.payloads:
                mac_math.close_context(math, pad.tile, pad.context)
    elif mac.part_valid(pad.mac, now) and part_ready:
        is_tail = mac.part_last(pad.mac)
        mac.take_part(pad.mac, now)
        if is_tail:
            pad.flushed = False
            pad.context = 0 if pad.context == pad.task.last_context else pad.context + 1
            return pad.context == 0
    return False


@fragment
def step_pad(pad: Pad, rams: PadRams, setup: Setup, takv: Takv, now: int, given: PadInputs) -> bool:
    """The clock edge. Returns whether another could change anything before a flit arrives."""
    pad.done = False
    if pad.fetched:
        pad.done = pad.task.copies or _send_parts(pad, rams.math, setup, now, given.part_ready)
        pad.active = pad.fetched = not pad.done
        return True
    if not (walker.is_walking(pad.walker) or awaits_words(pad)):
        pad.fetched = pad.active and now > pad.sieve.taken_at
        return pad.active

    if setup.moves_kv:
        return _fetch(pad, rams, setup, takv, now, given)
    _read(pad, rams, setup, takv, now, given.memory_read_ready)
    return True


@kernel
def _take_command(
    pad: Pad, math: MacMath, setup: Setup, now: int, kind: int, tag: int, word: Ints
) -> None:
    if kind == QUERY:
        context = field(tag, *_CONTEXT)
        pad.queries[context] = tag
        mac.take_query(pad.mac, now, field(tag, *_INDEX))
        if setup.payloads:
            mac_math.load_query(math, pad.tile, context, field(tag, *_INDEX), word)
    else:
        is_second = field(tag, *_SECOND) != 0
        walker.describe(pad.task, is_second, word[0])
        if is_second:
            pad.active = pad.walks_on = True
            walker.begin(pad.walker, pad.task)
        elif setup.payloads:
            scoring = math.scoring[pad.tile]
            set_scale(scoring, field(tag, *_SCALE) or scoring.score_factor)


@fragment
def take_flit(pad: Pad, rams: PadRams, setup: Setup, pool: Pool, now: int, flit: int) -> None:
    """The port ``arrival``, for KV data, a query or a descriptor."""
    handle = handle_of(flit)
    if kind_of(flit) == KV_DATA:
        row = requester.receive(pad.requester, setup, now, pool.tags[handle])
        if setup.payloads and row != requester.NONE:
            copy_words(rams.buffers[pad.tile, row], pool.payloads[handle])
    else:
        tag, word = pool.tags[handle], pool.payloads[handle]
        _take_command(pad, rams.math, setup, now, kind_of(flit), tag, word)
