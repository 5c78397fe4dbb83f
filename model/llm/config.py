"""A model's shape from the contents of a Hugging Face ``config.json``."""

import re
from collections.abc import Mapping
from typing import Any

from kvloom.model.llm.families import FAMILIES
from kvloom.model.llm.families.omitted import OMITTED_SIZES
from kvloom.model.llm.families.parts import EXPERT_KEYS, WINDOWED, Fields
from kvloom.model.llm.quantisation import quantise
from kvloom.model.llm.settings import Settings
from kvloom.model.llm.shape import ModelShape
from kvloom.spec.errors import InputError
from kvloom.spec.files.headers import header_key
from kvloom.spec.files.text import quote

BY_HAND = (
    "state its shape in a TOML file and give that in its place "
    "(`kvloom inspect llama-2-7b --shape` prints one to start from)"
)
_RULES = {header_key(model_type): rule for model_type, rule in FAMILIES.items()}
_TEXT_KEYS = ("text_config", "language_config", "llm_config", "thinker_config")
# What a head that predicts no tokens outputs, by the end of its class's name; 0 for its labels.
_SCORING_HEADS = {
    "forsequenceclassification": 0,
    "fortokenclassification": 0,
    "forquestionanswering": 2,
    "rewardmodel": 1,
}
_BIASED_HEADS = ("fortokenclassification", "forquestionanswering")
_GENERATING_MODELS = ("lmheadmodel", "chatglmmodel", "chatmodel")


def shape_of(
    values: Mapping[str, Any], name: str, source: str, stored: Settings | None = None
) -> ModelShape:
    """The text model. ``stored`` is its quantisation, if a file beside the config states that."""
    outer = Settings(values, source)
    config = _text_model(outer)
    model_type = model_type_of(config)
    if header_key(model_type) not in _RULES:
        raise InputError(
            f"{source}: kvloom does not know the architecture {quote(model_type)}; {BY_HAND}"
        )
    _check_causal(config)
    notes: list[str] = []
    if config is not outer:
        config = config.with_defaults(**OMITTED_SIZES.get(model_type, {}))
        if outer.flag("tie_word_embeddings"):
            config = config.replace(tie_word_embeddings=True)
    if config is not outer or outer.get("vision_config"):
        notes.append("only the text model is counted")
    fields = _RULES[header_key(model_type)](config)
    _check_nothing_is_ignored(config, model_type, fields)
    notes += fields.get("notes", ())
    fields["trained_context"] = _extended(config, fields["trained_context"])
    fields["windows"] = _period(fields.get("windows", (0,)))
    fields |= _head(outer, fields)
    if not fields.get("generates", True):
        notes.append("its class has no head that predicts tokens, so none is counted")
    stored = _quantisation(config) or _quantisation(outer) or stored
    if not stored and "float32" in (outer.word("torch_dtype"), outer.word("dtype")):
        notes.append("the file's weights are float32; they are taken at 16 bits, as served")
    try:
        model = ModelShape.of(fields, {"name": name, "notes": tuple(notes)})
        if stored is None:
            return model
        stored = stored.with_defaults(expert_dtype=config.get("expert_dtype"))
        return quantise(model, stored, bare_experts=config.flag("enable_moe_block"))
    except InputError as error:
        raise InputError(f"{source}: {error}") from None


def _text_model(config: Settings) -> Settings:
    for key in _TEXT_KEYS:
        if config.get(key) is not None:
            inner = config.section(key).with_defaults(model_type=config.get("model_type"))
            return _text_model(inner)
    return config


def model_type_of(config: Settings) -> str:
    if model_type := config.word("model_type"):
        return model_type
    for architecture in config.items("architectures"):
        return re.sub(r"(for[a-z]+|lmheadmodel)$", "", str(architecture).strip().lower())
    if config.has("base_model_name_or_path"):
        raise config.error("base_model_name_or_path", "this is an adapter, so give that model")
    raise InputError(
        f"{config.source} has no model_type, so it is not a model's config.json; give that file, "
        f"or {BY_HAND}"
    )


def _check_causal(config: Settings) -> None:
    for key in ("is_encoder_decoder", "add_cross_attention", "use_bidirectional_attention"):
        # Gemma 4 lets the tokens of an image see each other, which leaves text causal.
        word = str(config.get(key)).lower()
        if word != "vision" and (word == "all" or config.flag(key)):
            raise config.error(key, "kvloom models causal, decoder-only language models")


def _check_nothing_is_ignored(config: Settings, model_type: str, fields: Fields) -> None:
    """A model with its own code often keeps the ``model_type`` of the family that it changes."""
    read = {key for part in (fields, *fields.get("variants", ())) for key in part}
    marks = {"draft_vocab_size": "a draft head"}
    # Nemotron-H and Gemma 4 state their experts' sizes even where they switch the experts off.
    if "experts" not in read and not model_type.startswith(("nemotron_h", "gemma4")):
        marks |= dict.fromkeys(EXPERT_KEYS, "experts")
    if "latent_rank" not in read and config.flag("use_mla", True):
        marks["kv_lora_rank"] = "latent attention"
    if not read & {"top_k", "output_rank"}:
        marks["index_topk"] = "sparse attention"
    found = {key: what for key, what in marks.items() if config.count(key) > 1}
    kinds = {str(kind).strip().lower() for kind in config.items("layer_types")}
    if not read & {"state", "top_k", "compression"} and (others := kinds - WINDOWED.keys()):
        found["layer_types"] = f"{quote(min(others))} layers"
    for key, what in found.items():
        raise config.error(key, f"kvloom knows no {model_type} model with {what}; {BY_HAND}")


def _head(config: Settings, fields: Fields) -> Fields:
    """A classifier has a small head in place of the vocabulary's, and a bare model has none."""
    name = next((str(name).strip().lower() for name in config.items("architectures")), "")
    biases = tuple(bias for bias in fields["biases"] if bias != "head")
    for ending, labels in _SCORING_HEADS.items():
        if name.endswith(ending):
            labels = labels or len(config.table("id2label")) or config.size("num_labels", default=2)
            biases += ("head",) * (ending in _BIASED_HEADS)
            return {"generates": False, "labels": labels, "biases": biases}
    bare = name.endswith("model") and not name.endswith(_GENERATING_MODELS)
    return {"generates": False, "biases": biases} if bare else {}


def _quantisation(config: Settings) -> Settings | None:
    keys = ("quantization_config", "compression_config", "quantization")
    return next((config.section(key) for key in keys if config.get(key)), None)


def _extended(config: Settings, context: int) -> int:
    """YaRN is switched on by adding its factor, often with the stated context left as it was."""
    for key in ("rope_scaling", "rope_parameters"):
        stated = config.section(key)
        for scaling in (stated, stated.section("full_attention")):
            if "yarn" in (scaling.word("type"), scaling.word("rope_type")):
                original = config.count("original_max_position_embeddings") or context
                original = scaling.count("original_max_position_embeddings") or original
                return max(context, int(scaling.number("factor", 1) * original))
    return context


def _period(windows: tuple[int, ...]) -> tuple[int, ...]:
    """The shortest pattern that repeats to give ``windows``."""
    return next(windows[:n] for n in range(1, len(windows) + 1) if windows[n:] == windows[:-n])
