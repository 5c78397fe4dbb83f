import re
from pathlib import Path

import pytest

from kvloom.flows.inputs import support
from kvloom.flows.inputs.support import COSTED, model_for
from kvloom.model.llm.features import Feature
from kvloom.spec.errors import InputError

PLAIN = """
layers = 4
hidden = 512
heads = 8
kv_heads = 2
head_dim = 64
mlp = 1024
gated = true
vocabulary = 2000
"""
STATE = 'state = "mamba2"\nstate_heads = 4\nstate_key_dim = 8\nstate_value_dim = 8'
SOME = "[[variants]]\nat = [1, 2]\n"
SHAPES = {
    Feature.STATE: SOME + STATE,
    Feature.NO_ATTENTION: SOME + 'attention = "none"',
    Feature.NO_FEED_FORWARD: SOME + "feed_forward = false",
    Feature.CROSS_ATTENTION: SOME + 'attention = "cross"',
    Feature.BORROWED_KV: SOME + 'attention = "borrowed"',
    Feature.SPARSE_ATTENTION: "top_k = 64",
    Feature.COMPRESSED_KV: "compression = 4",
    Feature.UNEVEN_HEADS: SOME + "kv_heads = 4",
    Feature.NARROW_KV: "kv_bits = 8",
    Feature.NO_TOKEN_HEAD: "generates = false",
    Feature.UNSIZED_WEIGHTS: 'weights_sized = false\nweight_format = "new"',
}
COMMANDS = {
    "meshkv m.toml": "hardware",
    "generate meshkv --model m.toml --out rtl": "hardware",
    "cosim meshkv --model m.toml": "hardware",
    "run m.toml": "hardware",
    "papi m.toml --step 1k": "papi",
    "mocap m.toml --requests t.csv": "mocap",
    "serve m.toml --requests t.csv": "serve",
}


def write(folder, feature):
    (path := folder / "m.toml").write_text(PLAIN + SHAPES[feature])
    (folder / "t.csv").write_text("prompt_tokens,output_tokens\n10,10\n")
    return path


@pytest.mark.parametrize("feature", Feature)
def test_a_feature_is_refused_until_a_command_opts_in(tmp_path, monkeypatch, feature):
    path = write(tmp_path, feature)
    monkeypatch.setitem(COSTED, "papi", set())
    with pytest.raises(InputError, match=f"papi cannot cost m, which has {feature.value}"):
        model_for("papi", path)
    monkeypatch.setitem(COSTED, "papi", {feature})
    assert model_for("papi", path).layers == 4


@pytest.mark.parametrize("line", COMMANDS)
def test_every_command_asks(kvloom, tmp_path, monkeypatch, line):
    write(tmp_path, Feature.STATE)
    monkeypatch.setitem(COSTED, COMMANDS[line], set())
    ran = kvloom(*line.split())
    assert ran.status == 2
    assert "a fixed-size state in 2 of 4 layers (Mamba-2)" in " ".join(ran.err.split())


def test_no_flow_reads_a_model_unchecked():
    flows = Path(support.__file__).parents[1]
    # inspect costs nothing, reproduce runs only the papers' own models, and a whole model's
    # checkpoint has a stricter check of its own.
    free = re.compile(r"inspect/|reproduce/|inputs/(checkpoints|models|support)\.py")
    callers = [
        path.relative_to(flows).as_posix()
        for path in flows.rglob("*.py")
        if re.search(r"\b(load_model|read_model)\b", path.read_text())
    ]
    assert "inputs/support.py" in callers
    assert [name for name in callers if not free.match(name)] == []


def test_an_unknown_weight_format_blocks_only_what_needs_its_size(kvloom, tmp_path):
    path = write(tmp_path, Feature.UNSIZED_WEIGHTS)
    assert kvloom("inspect", path, "--json").json["weight_bytes"] is None
    assert kvloom("generate", "takv", "--model", path, "--out", "rtl").status == 0
    assert "weights of unknown size (new)" in " ".join(
        kvloom("papi", path, "--step", "1k").err.split()
    )
    assert model_for("papi", path, weights="bf16").weight_bytes == 21_921_792
