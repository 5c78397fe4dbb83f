"""The models that the core can run whole, and the ``Decoder`` that each one is."""

from kvloom.model.checkpoints.rope import rope_of
from kvloom.model.engine.decoder import Decoder
from kvloom.model.llm.config import model_type_of, shape_of
from kvloom.model.llm.features import Feature, features
from kvloom.model.llm.settings import Settings
from kvloom.model.llm.shape import ModelShape
from kvloom.spec.errors import InputError
from kvloom.spec.files.text import quote

FAMILIES = ("llama", "mistral", "qwen2", "qwen3")
"""By ``model_type``, which for SmolLM2 is ``llama``."""
_WHAT_RUNS = "the core runs Llama, Mistral, Qwen2, Qwen3 and SmolLM2"
_BIASES = {"qkv": ("q", "k", "v"), "output": ("o",), "mlp": ("gate", "up", "down")}
_OF_THE_FILE = {Feature.UNSIZED_WEIGHTS, Feature.NARROW_KV}


def require_family(architecture: str, source: str) -> None:
    if architecture not in FAMILIES:
        raise InputError(f"{source} has the architecture {quote(architecture)}; {_WHAT_RUNS}")


def decoder_of(config: Settings, name: str) -> Decoder:
    """From a Hugging Face ``config.json``."""
    require_family(model_type_of(config), config.source)
    if config.word("hidden_act", "silu") not in ("silu", "swish"):
        raise config.error("hidden_act", "the core gates its MLPs with SiLU")
    return decoder_like(shape_of(config.written, name, config.source), config)


def decoder_like(model: ModelShape, config: Settings | None = None) -> Decoder:
    """Without its ``config``, the model has the usual constants, which do not change any time."""
    has = [text for kind, text in features(model).items() if kind not in _OF_THE_FILE]
    has += ["experts"] * bool(model.experts) + ["latent attention"] * bool(model.mla)
    has += ["MLPs with no gate"] * (not model.gated)
    has += ["layers that differ"] * bool(model.variants)
    has += [f"heads of {model.head_dim}, an odd size"] * (model.head_dim % 2)
    if has:
        raise InputError(f"{model.name} has {' and '.join(has)}; {_WHAT_RUNS}")
    config = config or Settings({}, model.name)
    frequencies, gain = rope_of(config, model.head_dim)
    return Decoder(
        name=model.name,
        layers=model.layers,
        hidden=model.hidden,
        heads=model.heads,
        kv_heads=model.kv_heads,
        head_dim=model.head_dim,
        mlp=model.mlp,
        vocabulary=model.vocabulary,
        windows=tuple(layer.window for layer in model.stack),
        biased=frozenset(name for bias in model.biases for name in _BIASES.get(bias, ())),
        head_norms=model.layer_vectors == 2 * (model.hidden + model.head_dim),
        epsilon=config.number("rms_norm_eps", 1e-6),
        frequencies=tuple(frequencies.tolist()),
        rope_gain=gain,
        stop_tokens=stop_tokens(config),
        trained_context=model.trained_context,
    )


def stop_tokens(config: Settings) -> tuple[int, ...]:
    stated = config.get("eos_token_id")
    listed = stated if isinstance(stated, list) else [stated] * (stated is not None)
    return tuple(config.replace(eos_token_id=listed).indices("eos_token_id"))
