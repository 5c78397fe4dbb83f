"""The parameters that turn an attention core into one that runs a whole model."""

from kvloom.spec.elements import WeightFormatName
from kvloom.spec.params import Count, Params, param

MAX_SEATS, MAX_HEAD_GROUPS = 8, 16
TOKEN_BITS = 20
MAX_COLUMNS = 1 << 16
"""The longest vector that a matrix can be multiplied by."""


def layer_matrices(hidden: int, q: int, kv: int, mlp: int) -> dict[str, tuple[int, int]]:
    """The rows and columns of each. ``q`` and ``kv`` count the elements of all heads."""
    attention = {"q": (q, hidden), "k": (kv, hidden), "v": (kv, hidden), "o": (hidden, q)}
    return attention | {"gate": (mlp, hidden), "up": (mlp, hidden), "down": (hidden, mlp)}


class WeightParams(Params):
    weights: WeightFormatName = param(
        "none", "how the model's matrices are stored; none builds a core for attention alone"
    )
    hidden: Count = param(1024, "with weights: the widest residual stream", ge=1, le=MAX_COLUMNS)
    mlp: Count = param(4096, "with weights: the widest MLP", ge=1, le=MAX_COLUMNS)
    vocabulary: Count = param(32000, "with weights: the most tokens", ge=1, le=1 << TOKEN_BITS)
    seats: int = param(
        1, "with weights: streams or prompt tokens that share one read of the weights",
        ge=1, le=MAX_SEATS,
    )  # fmt: skip
    head_groups: int = param(
        1, "with weights: a layer's KV heads are cached as so many layers, at different tiles",
        ge=1, le=MAX_HEAD_GROUPS,
    )  # fmt: skip

    @property
    def has_weights(self) -> bool:
        return self.weights != "none"


WEIGHT_SHAPE = ("hidden", "mlp", "vocabulary")
"""The parameters that a model fills in, besides those of its attention."""
