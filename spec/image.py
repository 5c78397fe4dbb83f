"""A packed model: the headers of its two files, and how much memory it can take."""

from kvloom.spec.accelerator import AcceleratorParams
from kvloom.spec.axi import PAGE_BYTES
from kvloom.spec.elements import ELEMENTS
from kvloom.spec.matrix import BURST_WORDS, matrix_shape
from kvloom.spec.vector import INSTRUCTION_BITS, READ_WORDS, vector_shape
from kvloom.spec.weights import layer_matrices

PACK_FORMAT = 1
IMAGE_MAGIC, PROGRAM_MAGIC = (int.from_bytes(name, "little") for name in (b"KVLI", b"KVLP"))
_FIRST = ("magic", "format_version", "parameters", "model_pages", "image_check")
IMAGE_HEADER = (*_FIRST, "check")
PROGRAM_HEADER = (
    *(*_FIRST, "layers", "hidden", "vocabulary"),
    *(f"{table}_{part}" for table in ("logits", "states", "picks") for part in ("start", "pitch")),
    *("instructions", "prompt_instructions", "test_tokens", "stop_tokens", "body_check", "check"),
)
"""Each is a 32-bit word."""
_LAYER_INSTRUCTIONS = 160
"""More than a layer needs, apart from its appends and its attention's tasks."""


def layer_shapes(p: AcceleratorParams) -> list[tuple[int, int]]:
    q, kv = p.heads * p.head_dim, p.model_kv_heads * p.head_dim
    return list(layer_matrices(p.hidden, q, kv, p.mlp).values())


def least_model_bytes(p: AcceleratorParams) -> float:
    """The matrices alone, of a model with the core's maxima."""
    if not p.has_weights:
        return 0
    layer = sum(rows * columns for rows, columns in layer_shapes(p))
    weights = p.model_layers * layer + p.vocabulary * p.hidden
    return weights * ELEMENTS[p.weights].stored_bits / 8


def most_model_pages(p: AcceleratorParams) -> int:
    """A bound on the layout that the compiler makes for any model within the core's maxima."""
    if not p.has_weights:
        return 0
    unit, lanes = vector_shape(p), matrix_shape(p)
    word, tables = p.payload_bits // 8, 1 << unit.table_bits

    def rows(count: int, words: int) -> int:
        return count * (words + -words % READ_WORDS) * word

    def matrix(count: int, columns: int, strips: int = 1) -> int:
        words = -(-unit.words(count) // lanes.tiles) * lanes.panel_words(columns)
        return (words + strips * 2 * BURST_WORDS) * p.memory_bits // 8 + strips * rows(1, 1)

    norms = (p.hidden, p.head_dim) * 2
    layer = sum(matrix(*shape) + rows(1, unit.words(shape[0])) for shape in layer_shapes(p))
    layer += sum(rows(1, unit.words(size)) for size in norms)
    layer += (_LAYER_INSTRUCTIONS + p.heads + 2 * p.head_groups) * INSTRUCTION_BITS // 8
    layer += rows(p.seats, unit.words(p.hidden))
    strips = 1 + unit.words(p.vocabulary) // max(lanes.tiles, unit.words(p.mlp) - lanes.tiles)
    head = matrix(p.vocabulary, p.hidden, strips) + 2 * strips * INSTRUCTION_BITS // 8
    head += rows(p.seats, unit.words(p.vocabulary)) + rows(p.seats * p.capacity, 1)
    embedding = rows(-(-p.vocabulary // tables), unit.words(p.hidden) // 2)
    rotations = rows(2 * -(-p.capacity // tables), unit.words(p.head_dim))
    last = rows(p.seats + 1, unit.words(p.hidden)) + _LAYER_INSTRUCTIONS * INSTRUCTION_BITS // 8
    return (p.model_layers * layer + head + embedding + rotations + last) // PAGE_BYTES + 2
