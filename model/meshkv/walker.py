"""The twin of ``hw.meshkv.walker``: from a task to the chunks that it needs.

For each segment, from ``start`` and wrapping round, it asks for each chunk of K and then for its
chunk of V. ``tasks.chunk_addresses`` lists the same order as plain loops. Within a cycle, read
``request``; then call ``step_walker``, and ``begin`` if a task starts.
"""

from kvloom.model.bits import field, span_of
from kvloom.model.jit import fragment, kernel
from kvloom.model.meshkv.setup import Setup
from kvloom.model.meshkv.takv import Takv, home_of
from kvloom.model.records import Record
from kvloom.spec.accelerator import TASK_WORDS

_SPANS = {name: span_of(word, name) for word in TASK_WORDS for name, _ in word}
_START, _OWNER, _LAYER = _SPANS["start"], _SPANS["owner"], _SPANS["layer"]
_KV_HEAD, _GROUP, _LAST_CONTEXT = _SPANS["kv_head"], _SPANS["group"], _SPANS["last_context"]
_LOCAL, _WHOLE, _COPY = _SPANS["local"], _SPANS["whole"], _SPANS["copy"]
_FIRST_SEGMENT, _LAST_SEGMENT = _SPANS["first_segment"], _SPANS["last_segment"]
_FIRST_CHUNK, _LAST_CHUNK = _SPANS["first_chunk"], _SPANS["last_chunk"]
_FIRST_INDEX, _LAST_INDEX = _SPANS["first_index"], _SPANS["last_index"]


class Descriptor(Record):
    """A task, as the host describes it in two flits."""

    start: int = 0
    """The segment to begin with."""
    owner: int = 0
    layer: int = 0
    kv_head: int = 0
    group: int = 0
    """How many tiles walk these chunks together."""
    last_context: int = 0
    """One less than the number of heads."""
    local: bool = False
    """Skip the blocks that other tiles hold."""
    whole: bool = False
    """Fetch every KV head of a block, though only ``kv_head`` is used."""
    copies: bool = False
    """Store the words in this tile's memory, and do not attend to them."""

    first_segment: int = 0
    """With the next two, the first word that is used, of K and of V."""
    first_chunk: int = 0
    first_index: int = 0
    last_segment: int = 0
    """With the next two, the last."""
    last_chunk: int = 0
    last_index: int = 0


class Block(Record):
    valid: bool = False
    segment: int = 0
    home: int = 0


class Request(Record):
    valid: bool = False
    address: int = 0
    home: int = 0


class Walker(Record):
    """Three stages: it counts segments, then the chunks of ``block``, and then has a request."""

    counting: bool = False
    segment: int = 0
    block: Block = Block()
    is_v: int = 0
    """With the next two, an odometer, fastest wheel first."""
    step: int = 0
    """Chunks since the first that is wanted in this block."""
    kv_head: int = 0
    """Turns only for a ``whole`` task."""
    request: Request = Request()


@kernel
def describe(task: Descriptor, is_second: bool, word: int) -> None:
    """Load the payload of one of a task's two flits."""
    if is_second:
        task.first_segment = field(word, *_FIRST_SEGMENT)
        task.first_chunk, task.first_index = field(word, *_FIRST_CHUNK), field(word, *_FIRST_INDEX)
        task.last_segment = field(word, *_LAST_SEGMENT)
        task.last_chunk, task.last_index = field(word, *_LAST_CHUNK), field(word, *_LAST_INDEX)
    else:
        task.start, task.owner = field(word, *_START), field(word, *_OWNER)
        task.layer, task.kv_head = field(word, *_LAYER), field(word, *_KV_HEAD)
        task.group, task.last_context = field(word, *_GROUP), field(word, *_LAST_CONTEXT)
        task.local, task.whole = field(word, *_LOCAL) != 0, field(word, *_WHOLE) != 0
        task.copies = field(word, *_COPY) != 0


@fragment
def begin(w: Walker, task: Descriptor) -> None:
    w.counting, w.segment = True, task.start


@fragment
def is_walking(w: Walker) -> bool:
    """Some request has yet to be made."""
    return w.counting | w.block.valid | w.request.valid


@fragment
def _block_name(task: Descriptor, setup: Setup, segment: int) -> int:
    """In its place in an address."""
    return task.owner << setup.owner_at | task.layer << setup.layer_at | segment << setup.segment_at


@kernel
def _ask(w: Walker, task: Descriptor, setup: Setup) -> None:
    """Make the block's next request. The block is done with after its last."""
    segment = w.block.segment
    chunk = w.step + (task.first_chunk if segment == task.first_segment else 0)
    kv_head = w.kv_head if task.whole else task.kv_head
    within = kv_head << setup.kv_head_at | w.is_v << setup.is_v_at | chunk
    w.request.valid, w.request.home = True, w.block.home
    w.request.address = _block_name(task, setup, segment) | within

    if not w.is_v:
        w.is_v = 1
    elif chunk != (task.last_chunk if segment == task.last_segment else setup.chunks - 1):
        w.is_v, w.step = 0, w.step + 1
    elif task.whole and w.kv_head != setup.kv_heads - 1:
        w.is_v, w.step, w.kv_head = 0, 0, w.kv_head + 1
    else:
        w.is_v = w.step = w.kv_head = 0
        w.block.valid = False


@fragment
def _next_block(w: Walker, task: Descriptor, setup: Setup, takv: Takv) -> None:
    w.block.valid, w.block.segment = True, w.segment
    w.block.home = home_of(takv, setup, _block_name(task, setup, w.segment) >> setup.segment_at)
    w.segment = task.first_segment if w.segment == task.last_segment else w.segment + 1
    w.counting = w.segment != task.start


@fragment
def step_walker(
    w: Walker, task: Descriptor, setup: Setup, takv: Takv, tile: int, request_ready: bool
) -> bool:
    """The clock edge. Returns whether another could change anything before a request is taken."""
    only_own = task.local or not setup.moves_kv
    if w.block.valid and only_own and w.block.home != tile:
        w.block.valid = False
        w.request.valid &= not request_ready
    elif w.request.valid:
        w.request.valid = not request_ready
    elif w.block.valid:
        _ask(w, task, setup)
    if w.counting and not w.block.valid:
        _next_block(w, task, setup, takv)
    return w.block.valid and (not w.request.valid or (only_own and w.block.home != tile))
