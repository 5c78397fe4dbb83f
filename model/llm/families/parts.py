"""The parts that the families' rules are made of."""

from collections.abc import Callable
from typing import Any

from kvloom.model.llm.settings import Settings
from kvloom.spec.errors import InputError

Fields = dict[str, Any]
Rule = Callable[[Settings], Fields]

FAMILIES: dict[str, Rule] = {}

_CONTEXT_KEYS = (
    *("max_position_embeddings", "n_positions", "max_seq_len", "max_sequence_length"),
    *("seq_length", "n_ctx"),
)
ALL_BIASES = ("qkv", "output", "mlp")


def family(*model_types: str, **defaults: Any) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        for model_type in model_types:
            FAMILIES[model_type] = lambda config: rule(config.with_defaults(**defaults))
        return rule

    return register


def decoder(c: Settings, *, norms: int = 2, norm_bias: bool = False) -> Fields:
    """What every family has, with ``norms`` norms in a layer and one after the last."""
    hidden = c.size("hidden_size", "n_embd", "n_embed", "d_model")
    heads = c.size("num_attention_heads", "n_head", "n_heads")
    if hidden % heads and not c.get("head_dim"):
        raise InputError(f"{c.source}: {heads} heads do not divide {hidden}, so give head_dim")
    norm = hidden * (1 + norm_bias)
    return {
        "layers": c.layers(),
        "hidden": hidden,
        "heads": heads,
        "kv_heads": c.size("num_key_value_heads", default=heads),
        "head_dim": c.size("head_dim", default=hidden // heads),
        "vocabulary": c.size("vocab_size"),
        "tied": c.flag("tie_word_embeddings"),
        "trained_context": next(filter(None, map(c.count, _CONTEXT_KEYS)), 0),
        "layer_vectors": norms * norm,
        "other_parameters": norm,
    }


def gated(c: Settings, *, norms: int = 2, norm_bias: bool = False) -> Fields:
    mlp = {"mlp": c.size("intermediate_size"), "gated": True}
    biases = ("qkv", "output") * c.flag("attention_bias") + ("mlp",) * c.flag("mlp_bias")
    return decoder(c, norms=norms, norm_bias=norm_bias) | mlp | {"biases": biases}


def plain(c: Settings, mlp_key: str, *, norms: int = 2, bias: bool = True) -> Fields:
    """Layer norms, and an ungated MLP that is four times as wide as the model unless stated."""
    shape = decoder(c, norms=norms, norm_bias=True)
    mlp = c.size(mlp_key, default=4 * shape["hidden"])
    return shape | {"mlp": mlp, "gated": False, "biases": ALL_BIASES * bias}


def more_vectors(shape: Fields, count: int) -> Fields:
    return shape | {"layer_vectors": shape["layer_vectors"] + count}


def windows(
    c: Settings, slides: Callable[[int], bool] = lambda layer: True, key: str = "sliding_window"
) -> Fields:
    """``layer_types`` if the file has them, and otherwise the family's own pattern."""
    layers, window = c.layers(), c.count(key)
    kinds = [str(kind).strip().lower() for kind in c.items("layer_types")]
    if not kinds:
        return {"windows": tuple(window * slides(layer) for layer in range(layers))}
    known = {"full_attention", "sliding_attention", "chunked_attention"}
    if len(kinds) != layers or not known.issuperset(kinds):
        raise c.error("layer_types", f"expected {layers} entries from {', '.join(sorted(known))}")
    return {"windows": tuple(window * (kind != "full_attention") for kind in kinds)}


def experts(c: Settings, width_key: str, dense: Callable[[int], bool] = lambda _: False) -> Fields:
    return {
        "experts": c.size("num_local_experts", "num_experts", "n_routed_experts"),
        "active_experts": c.size("num_experts_per_tok", "experts_per_token"),
        "expert_mlp": c.size(width_key),
        "dense_layers": tuple(filter(dense, range(c.layers()))),
    }
