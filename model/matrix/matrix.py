"""The twin of ``hw.matrix.matrix``: a tile's part in a matrix product.

Activations arrive, and then a task. The tile reserves a place for each panel's sums, asks for the
words of the panels that have one, and multiplies each word as it comes. A panel's sums are queued
``latency`` cycles after its last word, and leave as one flit for each seat.

Within a cycle, read the outputs and call ``step_matrix``; then ``take_flit`` if one arrives.
"""

from kvloom.model.bits import NEVER, copy_words, field, span_of
from kvloom.model.jit import fragment, kernel
from kvloom.model.matrix import matrix_math
from kvloom.model.matrix.matrix_math import MatrixMath
from kvloom.model.records import Ints, Record, ints
from kvloom.spec.fabric import PRODUCT
from kvloom.spec.fields import shift_of
from kvloom.spec.matrix import (
    BEGIN_WORD,
    BURST_WORDS,
    MATRIX_TAG,
    PANEL_PLACES,
    PLACE_WORD,
    PRODUCT_TAG,
    MatrixStep,
)

_, _STEP, _SEAT, _FIRST, _EXPONENT = (span_of(MATRIX_TAG, name) for name, _ in MATRIX_TAG)
_BURST, _PANEL_WORDS, _TOP = (span_of(PLACE_WORD, name) for name, _ in PLACE_WORD)
_LAST_WORD, _ROUNDS, _EXTRA = (span_of(BEGIN_WORD, name) for name, _ in BEGIN_WORD)
_SEAT_AT, _PANEL_AT = shift_of(PRODUCT_TAG, "seat"), shift_of(PRODUCT_TAG, "panel")
_ACTIVATIONS, _PLACE, _BEGIN = map(int, MatrixStep)
_START_CYCLES = 2
"""From a task's second flit to the cycle in which the streamer takes it."""


class Task(Record):
    """The fields of its two words."""

    burst: int = 0
    panel_words: int = 0
    top: int = 0
    last_word: int = 0
    panels: int = 0
    """This tile's."""
    seats: int = 1
    starts_at: int = NEVER


class Streamer(Record):
    read_valid: bool = False
    """With the next two, the port ``weights.read``."""
    read_burst: int = 0
    read_words: int = 0
    unreserved: int = 0
    """The task's panels that have no place yet."""
    places: int = 0
    """Those that have one, and have not left it."""
    allowed: int = 0
    """Their words that have not been asked for."""
    awaited: int = 0
    """Those that have been, and have not come."""


class Matrix(Record):
    tile: int
    """The port of that name: this tile's number."""
    task: Task = Task()
    streamer: Streamer = Streamer()
    flits: int = 0
    """Of the vector that is arriving."""

    has_scales: bool = False
    used: int = 0
    """The words of weights since those scales."""
    column: int = 0
    """The next word's place in its row, and then that row's place in its panel."""
    row: int = 0
    summed: int = 0
    """Panels whose last word has come since reset."""
    sent: int = 0
    """Those whose last flit has reached the port."""
    queued_at: Ints = ints(PANEL_PLACES)
    """A ring of when each can leave."""

    product_valid: bool = False
    """With the next two, the port ``product``."""
    product_tag: int = 0
    product_word: Ints = ints(8)
    seat: int = 0
    """The seat and the panel of the flit after that."""
    panel: int = 0
    words: int = 0
    """For reports: the words that have come from memory, and then those times their seats."""
    multiplied: int = 0


@fragment
def _stream(s: Streamer, task: Task, most_awaited: int, read_ready: bool) -> None:
    has_burst = s.allowed >= BURST_WORDS
    if s.read_valid:
        if read_ready:
            s.read_valid, s.read_burst = False, s.read_burst + 1
            s.awaited += s.read_words
    elif s.awaited + BURST_WORDS <= most_awaited and (has_burst or not s.unreserved):
        s.read_words = min(s.allowed, BURST_WORDS)
        s.read_valid = s.read_words != 0
        s.allowed -= s.read_words
    if s.unreserved and not has_burst and s.places != PANEL_PLACES:
        s.unreserved, s.places = s.unreserved - 1, s.places + 1
        s.allowed += task.panel_words


@fragment
def _send(t: Matrix, math: MatrixMath, now: int, product_ready: bool) -> None:
    place = t.sent % PANEL_PLACES
    if t.product_valid:
        t.product_valid = not product_ready
    elif t.sent != t.summed and now >= t.queued_at[place]:
        t.product_valid, t.product_tag = True, PRODUCT | t.seat << _SEAT_AT | t.panel << _PANEL_AT
        if len(math.panels):
            copy_words(t.product_word[: math.panels.shape[3]], math.panels[t.tile, place, t.seat])
        t.seat += 1
        if t.seat == t.task.seats:
            t.seat, t.panel, t.sent = 0, t.panel + math.shape.tiles, t.sent + 1
            t.streamer.places -= 1


@fragment
def _take_word(t: Matrix, math: MatrixMath, now: int, word: Ints) -> None:
    shape, task, computes = math.shape, t.task, len(math.panels) != 0
    t.streamer.awaited -= 1
    t.words += 1
    if shape.scale_period and not t.has_scales:
        t.has_scales, t.used = True, 0
        if computes:
            copy_words(math.scales[t.tile], word)
        return
    if computes:
        matrix_math.multiply(math, t.tile, task.seats, task.top, t.column, t.used, word)
    t.used, t.column, t.multiplied = t.used + 1, t.column + 1, t.multiplied + task.seats
    t.has_scales = t.used != shape.scale_period
    if t.column <= task.last_word:
        return
    place = t.summed % PANEL_PLACES
    if computes:
        matrix_math.end_row(math, t.tile, task.seats, task.top, place, t.row)
    t.column, t.row = 0, t.row + 1
    if t.row == shape.panel_rows:
        t.row, t.has_scales, t.summed = 0, False, t.summed + 1
        t.queued_at[place] = now + shape.latency


@fragment
def step_matrix(
    t: Matrix,
    math: MatrixMath,
    now: int,
    read_ready: bool,
    data_valid: bool,
    word: Ints,
    product_ready: bool,
) -> None:
    """The clock edge. ``word`` is that of ``weights.data``. Without RAMs, it only keeps time."""
    _stream(t.streamer, t.task, math.shape.most_awaited, read_ready)
    _send(t, math, now, product_ready)
    if data_valid:
        _take_word(t, math, now, word)
    if now == t.task.starts_at:
        t.streamer.read_burst, t.streamer.unreserved, t.panel = t.task.burst, t.task.panels, t.tile


@kernel
def take_flit(t: Matrix, math: MatrixMath, now: int, tag: int, word: Ints) -> None:
    """The port ``arrival``, for a flit of the kind ``MATRIX``."""
    step, seat, task = field(tag, *_STEP), field(tag, *_SEAT), t.task
    if step == _ACTIVATIONS:
        place = 0 if field(tag, *_FIRST) else t.flits
        t.flits = place + 1
        if len(math.panels):
            matrix_math.store_activations(math, t.tile, seat, place, field(tag, *_EXPONENT), word)
    elif step == _PLACE:
        task.burst, task.panel_words = field(word[0], *_BURST), field(word[0], *_PANEL_WORDS)
        task.top = field(word[0], *_TOP)
    elif step == _BEGIN:
        task.last_word, task.seats = field(word[0], *_LAST_WORD), seat + 1
        task.panels = field(word[0], *_ROUNDS) + (t.tile < field(word[0], *_EXTRA))
        task.starts_at = now + _START_CYCLES
