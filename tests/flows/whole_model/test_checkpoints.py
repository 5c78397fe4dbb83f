"""Reading checkpoints. Run this file with PyTorch to write Transformers' answers again."""

import json
from pathlib import Path

import gguf
import numpy as np
import pytest

from kvloom.flows.inputs.checkpoints import load_decoder, load_whole_model
from kvloom.model.checkpoints.vocabulary import gguf_vocabulary
from kvloom.model.engine.exact import exact_logits
from kvloom.spec.errors import InputError

ANSWERS = Path(__file__).with_name("transformers_logits.json")
TOKENS = [5, 200, 17, 99, 3, 42, 256, 8, 130, 77, 21, 250]


def last_logits(name, weights="bf16"):
    return exact_logits(load_whole_model(name).checkpoint, weights, TOKENS)[-1, :6]


def transformers_logits(folder):
    import torch
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    return [round(x, 5) for x in model(torch.tensor([TOKENS])).logits[0, -1, :6].tolist()]


def test_every_kind_of_file_gives_transformers_logits(model, tmp_path):
    files = {
        model.save(tmp_path / "bf16"): "bf16",
        model.save(tmp_path / "shards", np.float16, shards=3): "fp16",
        model.save(tmp_path / "fp32", np.float32) + "/model.safetensors": "fp16",
        model.save_gguf(tmp_path / "bf16.gguf", "BF16"): "bf16",
        model.save_gguf(tmp_path / "split.gguf", split_max_tensors=9): "fp16",
    }
    for name, own_format in files.items():
        assert load_whole_model(name).checkpoint.own_format == own_format
        wanted = json.loads(ANSWERS.read_text())[model.family]
        assert last_logits(name) == pytest.approx(wanted, abs=1e-4)


def test_those_answers_are_transformers_own(model, tmp_path):
    pytest.importorskip("transformers")
    wanted = json.loads(ANSWERS.read_text())[model.family]
    assert transformers_logits(model.save(tmp_path)) == pytest.approx(wanted, abs=1e-4)


@pytest.mark.parametrize("kind", ["Q8_0", "Q4_0"])
def test_a_quantised_file_holds_what_packing_would_make(tiny, tmp_path, kind):
    model = tiny("llama")
    file, folder = model.save_gguf(tmp_path / "q.gguf", kind), model.save(tmp_path / "plain")
    assert load_whole_model(file).checkpoint.own_format == kind.lower()
    assert last_logits(file, kind.lower()) == pytest.approx(
        last_logits(folder, kind.lower()), abs=1e-5
    )


def test_a_mixed_file_is_not_rounded_again(tiny, tmp_path):
    model = tiny("qwen3")
    mixed = model.save_gguf(tmp_path / "mixed.gguf", "Q4_0", {"output.weight": "Q8_0"})
    checkpoint, rows = load_whole_model(mixed).checkpoint, np.arange(64)
    assert checkpoint.own_format == "q8_0"
    assert (checkpoint.on_core("0.o", (64, 96), "q8_0") == checkpoint.values("0.o", rows)).all()


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"model_type": "gemma"}, "architecture 'gemma'; the core runs Llama"),
        ({"model_type": "qwen3_moe"}, "architecture 'qwen3_moe'"),
        ({"hidden_act": "gelu"}, "hidden_act is 'gelu'"),
        ({"rope_scaling": {"rope_type": "longrope"}}, "longrope.*default, linear, llama3, yarn"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"architectures": ["LlamaForSequenceClassification"]}, "no head that predicts"),
        ({"mlp_bias": False}, "tensor 'model.layers.0.mlp.down_proj.bias', for which"),
        ({"num_hidden_layers": 3}, "lacks the tensor model.layers.2."),
        ({"intermediate_size": 128}, r"has the shape \[96, 64\].*\[128, 64\]"),
    ],
)
def test_what_the_core_cannot_run_is_refused_by_name(tiny, tmp_path, changes, said):
    model = tiny("llama")
    model.config |= changes
    with pytest.raises(InputError, match=said):
        load_whole_model(model.save(tmp_path))


@pytest.mark.parametrize("name", ["gpt2", "mixtral-8x7b"])
def test_so_is_a_preset(name):
    with pytest.raises(InputError, match=f"{name} has .*; the core runs"):
        load_decoder(name)


def test_so_is_a_type_of_tensor(tiny, tmp_path):
    model = tiny("llama")
    with pytest.raises(InputError, match=r"'output\.weight' has the type Q5_0.*--pure"):
        load_whole_model(model.save_gguf(tmp_path / "q.gguf", "Q4_0", {"output.weight": "Q5_0"}))
    with pytest.raises(InputError, match="has the type I8"):
        load_whole_model(model.save(tmp_path / "ints", np.int8))


def test_a_damaged_download_is_named(tiny, tmp_path):
    model = tiny("smollm2")
    folder, file = model.save(tmp_path / "m", shards=2), Path(model.save_gguf(tmp_path / "m.gguf"))
    file.write_bytes(file.read_bytes()[:-200])
    with pytest.raises(InputError, match="ends within the tensor"):
        load_whole_model(str(file))
    shard = tmp_path / "m/model-00002-of-00002.safetensors"
    shard.write_bytes(shard.read_bytes()[:-1])
    with pytest.raises(InputError, match=r"00002\.safetensors is not a whole"):
        load_whole_model(folder)
    shard.unlink()
    with pytest.raises(InputError, match=r"cannot read .*00002\.safetensors"):
        load_whole_model(folder)
    (tmp_path / "m/model.safetensors.index.json").unlink()
    with pytest.raises(InputError, match=r"has no model\.safetensors, only model-00001"):
        load_whole_model(folder)


def test_both_tokenizers_agree_and_give_the_text_back(tiny, tmp_path):
    model, text = tiny("qwen2"), "Once the café's 123 😀\n\n  a"
    names = model.save(tmp_path / "m"), model.save_gguf(tmp_path / "m.gguf")
    own, built = (load_whole_model(name).vocabulary for name in names)
    assert (
        own.encode(text + "<spare6>") == built.encode(text + "<spare6>") == [*own.encode(text), 269]
    )
    for vocabulary in (own, built):
        assert b"".join(map(vocabulary.piece, [*own.encode(text), 269, 9999])) == text.encode()


@pytest.mark.parametrize(("cut", "tokens"), [("llama-bpe", [9, 3, 0]), ("qwen2", [0, 1, 0])])
def test_a_gguf_names_how_digits_are_cut(cut, tokens):
    stated = {"model": "gpt2", "pre": cut, "tokens": ["1", "2", "x", "12"], "merges": ["1 2"]}
    metadata = {f"tokenizer.ggml.{k}": v for k, v in (stated | {"bos_token_id": 9}).items()}
    assert gguf_vocabulary(metadata, Path("m.gguf")).encode("121") == tokens
    with pytest.raises(InputError, match=r"'tekken'.*--prompt-ids"):
        gguf_vocabulary(metadata | {"tokenizer.ggml.pre": "tekken"}, Path("m.gguf")).encode("1")


def test_sentence_piece_merges_the_best_scored_first():
    words = ["<unk>", "<s>", "<0x21>", "▁", "a", "b", "c", "ab", "bc", "▁a"]
    kinds = [gguf.TokenType[name] for name in ("UNKNOWN", "CONTROL", "BYTE", *["NORMAL"] * 7)]
    stated = {
        "model": "llama",
        "tokens": words,
        "scores": [0] * 7 + [-2, -1, -3],
        "token_type": kinds,
    }
    vocabulary = gguf_vocabulary({f"tokenizer.ggml.{k}": v for k, v in stated.items()}, Path("m"))
    assert (tokens := vocabulary.encode("abc ab!")) == [1, 9, 8, 3, 7, 2]
    assert b"".join(map(vocabulary.piece, tokens)) == b" abc ab!"


if __name__ == "__main__":
    import tempfile

    from conftest import FAMILIES, Tiny

    with tempfile.TemporaryDirectory() as scratch:
        found = {
            name: transformers_logits(Tiny(name).save(Path(scratch, name))) for name in FAMILIES
        }
    lines = (f' "{name}": {logits}' for name, logits in found.items())
    ANSWERS.write_text("{\n" + ",\n".join(lines) + "\n}\n")
