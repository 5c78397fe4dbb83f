"""Families with layer norms and ungated MLPs: GPT, OPT, BLOOM, Falcon, MPT and the first Phi."""

from kvloom.model.llm.families.parts import (
    ALL_BIASES,
    Fields,
    decoder,
    family,
    more_vectors,
    plain,
    windows,
)
from kvloom.model.llm.settings import Settings


@family("phi")
def _phi(c: Settings) -> Fields:
    shape = plain(c, "intermediate_size", norms=1)
    shape["biases"] += ("head",)
    return more_vectors(shape, 4 * shape["head_dim"] * c.flag("qk_layernorm"))


def _with_positions(shape: Fields, rows: int) -> Fields:
    return shape | {"other_parameters": shape["other_parameters"] + rows * shape["hidden"]}


@family("gpt2", tie_word_embeddings=True)
def _gpt2(c: Settings) -> Fields:
    return _with_positions(plain(c, "n_inner"), c.size("n_positions", "max_position_embeddings"))


@family("gpt_bigcode", tie_word_embeddings=True)
def _gpt_bigcode(c: Settings) -> Fields:
    return _gpt2(c) | ({"kv_heads": 1} if c.flag("multi_query", True) else {})


@family("starcoder2", tie_word_embeddings=True, num_key_value_heads=2)
def _starcoder2(c: Settings) -> Fields:
    return plain(c, "intermediate_size", bias=c.flag("use_bias", True)) | windows(c)


@family("gptj")
def _gptj(c: Settings) -> Fields:
    return plain(c, "n_inner", norms=1) | {"biases": ("mlp", "head")}


@family("gpt_neox")
def _gpt_neox(c: Settings) -> Fields:
    biases = ALL_BIASES if c.flag("attention_bias", True) else ("mlp",)
    return plain(c, "intermediate_size") | {"biases": biases}


@family("opt", tie_word_embeddings=True)
def _opt(c: Settings) -> Fields:
    shape = plain(c, "ffn_dim", bias=c.flag("enable_bias", True))
    if not c.flag("layer_norm_elementwise_affine", True):
        shape |= {"layer_vectors": 0, "other_parameters": 0}
    if not c.flag("do_layer_norm_before", True) or c.flag("_remove_final_layer_norm"):
        shape["other_parameters"] = 0
    width = c.size("word_embed_proj_dim", default=shape["hidden"])
    if width != shape["hidden"]:
        shape["embedding_dim"] = width
        shape["other_parameters"] += 2 * width * shape["hidden"]
    return _with_positions(shape, c.size("max_position_embeddings") + 2)


@family("bloom", tie_word_embeddings=True)
def _bloom(c: Settings) -> Fields:
    shape = plain(c, "n_inner")
    return shape | {"other_parameters": 4 * shape["hidden"]}  # The embeddings have a norm too.


@family("falcon", "refinedwebmodel", tie_word_embeddings=True)
@family("refinedweb", tie_word_embeddings=True, new_decoder_architecture=True)
def _falcon(c: Settings) -> Fields:
    newer = c.flag("new_decoder_architecture")
    parallel_norms = c.size("num_ln_in_parallel_attn", default=1 + newer)
    norms = parallel_norms if c.flag("parallel_attn", True) else 2
    shape = plain(c, "ffn_hidden_size", norms=norms, bias=c.flag("bias"))
    if newer:
        return shape | {"kv_heads": c.size("num_kv_heads", "n_head_kv", default=shape["heads"])}
    return shape | {"kv_heads": 1 if c.flag("multi_query", True) else shape["heads"]}


@family("mpt", tie_word_embeddings=True)
def _mpt(c: Settings) -> Fields:
    attention, bias = c.section("attn_config"), not c.flag("no_bias", True)
    shape = decoder(c, norm_bias=bias)
    kind = attention.word("attn_type", "multihead_attention")
    if kind == "grouped_query_attention":
        shape["kv_heads"] = attention.size("kv_n_heads")
    elif kind == "multiquery_attention":
        shape["kv_heads"] = 1
    elif kind != "multihead_attention":
        raise attention.error("attn_type", "kvloom does not know that kind of attention")
    mlp = c.size("expansion_ratio", default=4) * shape["hidden"]
    shape |= {"mlp": mlp, "gated": False, "biases": ALL_BIASES * bias}
    learned = c.flag("learned_pos_emb", True) and not attention.flag("alibi", True)
    return _with_positions(shape, shape["trained_context"] * learned)
