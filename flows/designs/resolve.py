"""From what a user names to a design and its full set of parameters."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kvloom.flows.designs import find_design
from kvloom.flows.designs.design import Design
from kvloom.flows.inputs.support import model_for
from kvloom.spec.accelerator import AcceleratorParams
from kvloom.spec.effect import no_effect
from kvloom.spec.errors import InputError
from kvloom.spec.fabric import MODEL_SHAPE
from kvloom.spec.files.manifest import Manifest
from kvloom.spec.meshkv import RUN_ONLY
from kvloom.spec.params import Params
from kvloom.spec.weights import WeightParams


def resolve(
    design: Design[Any] | str,
    params: Params | Mapping[str, Any] | None = None,
    *,
    config: Mapping[str, Any] | None = None,
    model: str | None = None,
    rtl: Path | None = None,
) -> tuple[Design[Any], Params]:
    """Each overrides the last: the manifest of ``rtl``, ``config``, ``model``, ``params``."""
    design = find_design(design) if isinstance(design, str) else design
    if isinstance(params, Params):
        if design.params.model_fields.keys() - type(params).model_fields.keys():
            wanted, given = design.params.__name__, type(params).__name__
            raise InputError(f"{design.name} takes {wanted}, not {given}")
        return design, params
    recorded = _recorded(design, rtl) if rtl else {}
    shape = _shape(design, model, recorded, config or {}, params or {}) if model else {}
    config = configured(design, config or {}, params or {})
    return design, design.params.of(recorded, config, shape, params or {})


def configured(
    design: Design[Any], config: Mapping[str, Any], *others: Mapping[str, Any]
) -> Mapping[str, Any]:
    """The accelerator also takes the config of ``kvloom meshkv``, such as ``fit`` writes."""
    if not issubclass(design.params, AcceleratorParams):
        return config
    shape = _shape(design, str(config["model"]), config, *others) if "model" in config else {}
    return shape | {name: value for name, value in config.items() if name not in RUN_ONLY}


def _weights(design: Design[Any], *layers: Mapping[str, Any]) -> WeightParams:
    """The last of the ``layers`` that states a value decides."""
    if not issubclass(design.params, WeightParams):
        return WeightParams()
    values = {name: design.params.model_fields[name].default for name in ("weights", "head_groups")}
    return WeightParams.of(values, *({n: each[n] for n in values if n in each} for each in layers))


def _recorded(design: Design[Any], rtl: Path) -> dict[str, Any]:
    manifest = Manifest.beside(rtl)
    if manifest is None:
        return {}
    if manifest.design not in (design.name, design.core):
        raise InputError(
            f"{rtl} holds the design {manifest.design}, not {design.name}; "
            f"name that design, or give another --rtl"
        )
    return manifest.parameters


def _shape(design: Design[Any], model: str, *layers: Mapping[str, Any]) -> dict[str, Any]:
    if (weights := _weights(design, *layers)).has_weights:
        from kvloom.flows.inputs.checkpoints import load_decoder

        return load_decoder(model).sizes(weights.head_groups)
    shape = model_for("hardware", model)
    names = [name for name in MODEL_SHAPE if name in design.params.model_fields]
    if not names:
        no_effect("model", because=f"{design.name} is the same for every model")
    elif shape.mla:
        raise InputError(
            f"{shape.name} caches one latent vector for each token, and {design.name} stores keys "
            "and values for each head; choose a model with ordinary or grouped-query attention"
        )
    return {name: getattr(shape, name) for name in names}


def resolve_cycles(design: Design[Any], cycles: int | None) -> int:
    """How long a bench offers work. With 0, it only finishes the work that it was built with."""
    if cycles is not None and cycles < 0:
        raise InputError(f"--cycles {cycles}: give a count such as 2000 or 32k")
    return design.cycles if cycles is None else cycles
