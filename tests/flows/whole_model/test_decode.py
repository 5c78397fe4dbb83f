"""``decode`` and ``pack``, on the twin, through the RTL and through the C driver."""

import json
import os
import re
import shutil
import subprocess
import zlib
from pathlib import Path

import numpy as np
import pytest
from filelock import FileLock

from kvloom.flows.decode import decode
from kvloom.flows.designs.resolve import resolve
from kvloom.flows.inputs.checkpoints import load_whole_model
from kvloom.flows.pack import pack
from kvloom.model.engine import packed
from kvloom.model.engine.exact import exact_logits
from kvloom.spec.decode import DecodeParams, PackParams
from kvloom.spec.files.config import read_config
from kvloom.spec.image import IMAGE_HEADER, PROGRAM_HEADER
from kvloom.spec.meshkv_axi import meshkv_view
from kvloom.spec.tools import require_tool, run_command

HERE, PROMPT = Path(__file__).parent, "Once the"
SANITIZE = "-fsanitize=address,undefined -fno-sanitize-recover=all"


def make(core, program, folder):
    flags = f"CFLAGS=-O1 -std=c99 -pedantic -Wall -Wextra -Werror {SANITIZE}", f"LDFLAGS={SANITIZE}"
    command = ["make", f"PROGRAM={program}", *flags]
    with FileLock(f"{core}.lock"):
        run_command(command, cwd=core / "driver", env=require_tool("verilator").environment())
        binary = shutil.copy(core / "driver" / program.stem, folder)

    def run(*words, device=""):
        command = [binary, *map(str, words)]
        variables = os.environ | {"MESHKV_DEVICE": device, "ASAN_OPTIONS": "detect_leaks=0"}
        return subprocess.run(command, capture_output=True, env=variables, check=False, timeout=300)

    return run


@pytest.fixture(scope="module")
def example(core, tmp_path_factory):
    return make(core, HERE.parents[2] / "examples/generate.c", tmp_path_factory.mktemp("example"))


@pytest.fixture
def packed_llama(tiny, core, tmp_path):
    params = PackParams(model=tiny("llama").save(tmp_path / "llama"), rtl=core, prompt_ids="5,6,7")
    return pack(params, out=tmp_path / "packed")


def likeliest(name, weights, prompt, tokens):
    """For each new token, how far its float64 logit is below the top one."""
    logits = exact_logits(load_whole_model(name).checkpoint, weights, [*prompt, *tokens[:-1]])
    logits = logits[len(prompt) - 1 :]
    return logits.max(axis=1) - logits[np.arange(len(tokens)), tokens]


@pytest.mark.parametrize("kind", ["safetensors", "gguf"])
def test_each_family_generates_through_the_rtl_and_from_c(model, core, example, tmp_path, kind):
    is_gguf = kind == "gguf"
    name = model.save_gguf(tmp_path / "m.gguf", "Q8_0") if is_gguf else model.save(tmp_path / "m")
    given = {"model": name, "prompt": PROMPT, "rtl": core}
    result = decode(DecodeParams(**given, tokens=6, rtl_tokens=2))
    assert result.match, (result.cosim.first_divergence, result.cosim.failure)
    assert len(result.tokens) == 6
    assert likeliest(name, "q8_0", result.prompt_tokens, result.tokens).max() < 0.01

    pack(PackParams(**given), out=tmp_path / "packed")
    ran = example(tmp_path / "packed", 6, device="stall=0.2" * is_gguf)
    assert ran.stderr.decode().endswith(f"new tokens: {' '.join(map(str, result.tokens))}\n")
    assert ran.stdout.decode(errors="replace") == f"{PROMPT}{result.text}\n"


@pytest.mark.parametrize("weights", ["fp16", "bf16", "q8_0", "q4_0"])
def test_text_comes_as_it_is_made(kvloom, tiny, tmp_path, weights):
    name = tiny("qwen3").save(tmp_path / "m")
    words = "decode", name, "--prompt", PROMPT, "--tokens", 5, "--weights", weights
    found = kvloom(*words, "--json").json
    assert likeliest(name, weights, found["prompt_tokens"], found["tokens"]).max() < 0.01
    assert found["match"] is None
    assert found["tokens_per_s"] == pytest.approx(250e6 / found["cycles_per_token"], rel=1e-3)
    shown, pieces = kvloom(*words).out, []
    assert shown.startswith(PROMPT)
    assert all(letter.isprintable() or letter in "\n\t\xa0\xad" for letter in shown)
    params = DecodeParams(model=name, prompt=PROMPT, tokens=5, weights=weights)
    assert decode(params, on_text=pieces.append).text == "".join(pieces) == found["text"]
    assert len(pieces) == 5


@pytest.mark.parametrize("groups", [2, 3, 5])
def test_groups_of_heads_change_no_token(model, tmp_path, groups):
    given = {"model": model.save(tmp_path), "prompt": PROMPT, "tokens": 4, "mesh": "3x2"}
    grouped = decode(DecodeParams(**given, head_groups=groups))
    assert grouped.tokens == decode(DecodeParams(**given)).tokens


def test_a_text_ends_at_its_stop_token(tiny, tmp_path):
    given = {"model": tiny("mistral").save(tmp_path), "prompt_ids": "1 2", "tokens": 4}
    tokens = decode(DecodeParams(**given)).tokens
    (tmp_path / "generation_config.json").write_text(json.dumps({"eos_token_id": [tokens[1]]}))
    assert decode(DecodeParams(**given)).tokens == tokens[: tokens.index(tokens[1]) + 1]
    assert decode(DecodeParams(**given, stop=False)).tokens == tokens


def test_a_config_alone_is_timed_as_the_weights_would_be(kvloom, tiny, tmp_path):
    name, more = tiny("qwen2").save(tmp_path / "m"), ("--context", 9, "--weights", "q4_0", "--json")
    ran = kvloom("decode", name, "--prompt-ids", "1,2,3,4,5,6,7,8,9", "--tokens", 1, *more).json
    (tmp_path / "m/model.safetensors").unlink()
    timed = kvloom("decode", name, "--prompt", "unused", *more).json
    assert (timed["tokens"], timed["bytes_per_token"]) == ([], ran["bytes_per_token"])
    assert timed["cycles_per_token"] == pytest.approx(ran["cycles_per_token"], abs=2)
    assert (
        timed["bytes_per_token"]
        == (2 * 64 * (2 * 64 + 2 * 32 + 3 * 96) + 270 * 64) * 18 / 32 + 9 * 256
    )
    assert "has no weights" in str(timed["no_effect"])


def test_a_large_image_leaves_memory_and_gives_the_same(tiny, tmp_path, monkeypatch):
    params = DecodeParams(model=tiny("llama").save(tmp_path), prompt=PROMPT, tokens=4)
    kept = decode(params).tokens
    monkeypatch.setattr(packed, "_RESIDENT_BYTES", 0)
    assert decode(params).tokens == kept


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("decode m --prompt-ids 1,270", "token 270, and m has tokens 0 to 269"),
        ("decode m --prompt-ids 1,x", "prompt_ids"),
        ("decode m --prompt=", "the prompt has no tokens"),
        ("decode m --prompt a --prompt-ids 1", "one or the other"),
        ("decode m --prompt a --tokens 40 --context 16", "40 positions, and the core has 16"),
        ("decode m --prompt a --tokens 1 --rtl-tokens 2", "more than --tokens"),
        ("decode m --prompt a --set hidden=32", "hidden = 64, and the core was made for 32"),
        ("decode m --prompt a --set payload_bits=512", "lower payload_bits"),
        ("decode m --compare", "need a --prompt"),
        ("decode llama-2-7b --prompt a --rtl-tokens 1", "llama-2-7b has no weights"),
        ("decode llama-2-7b --board kv260", "more than the 4 GiB of kv260; choose narrower"),
        ("pack llama-2-7b", "llama-2-7b has no weights"),
        ("pack m --prompt abcdefghi --set block_tokens=8", "9 tokens; shorten it to 8"),
    ],
)
def test_bad_input_is_refused(kvloom, tiny, tmp_path, words, said):
    tiny("llama").save(tmp_path / "m")
    ran = kvloom(*words.split())
    assert (ran.status, Path("build").exists()) == (2, False)
    assert said in ran.err


def test_numbers_beyond_the_format_are_an_error_and_leave_no_file(kvloom, tiny, tmp_path):
    model = tiny("smollm2")
    model.tensors["model.layers.1.self_attn.v_proj.weight"] *= 2**22
    model.save(tmp_path / "m")
    assert (
        "1.v has a value that is not finite in fp16" in kvloom("pack", "m", "--weights", "fp16").err
    )
    assert "number_format=bf16 would hold" in kvloom("pack", "m").err
    assert not list(tmp_path.glob("build/pack/*model*"))
    assert kvloom("decode", "m", "--prompt", "a", "--set", "number_format=bf16").status == 0


@pytest.mark.parametrize("kind", ["safetensors", "gguf"])
def test_no_layer_drifts_from_pytorch(model, tmp_path, kind):
    pytest.importorskip("transformers")
    name = model.save_gguf(tmp_path / "m.gguf", "Q4_0") if kind == "gguf" else model.save(tmp_path)
    params = DecodeParams(model=name, prompt=PROMPT, tokens=8, weights="q4_0", compare=True)
    found = decode(params).comparison
    assert max(found.errors.values()) < 0.003
    assert (found.first_drift, found.kl_divergence < 1e-5) == (None, True)
    assert (found.torch_perplexity == found.file_perplexity) == (kind == "gguf")


def test_the_first_layer_that_drifts_is_named(kvloom, tiny, tmp_path):
    pytest.importorskip("transformers")
    model = tiny("smollm2")
    model.tensors["model.layers.1.self_attn.v_proj.weight"] *= 2**22
    ran = kvloom("decode", model.save(tmp_path / "m"), "--prompt", PROMPT, "--compare")
    assert (ran.status, "DRIFT: layer 1 is the first" in ran.out) == (1, True)


def test_a_packed_core_is_the_one_that_its_config_generates(kvloom, tiny, tmp_path):
    words = (
        "pack",
        tiny("llama").save(tmp_path / "m"),
        "--board",
        "kv260",
        "--mesh",
        "1x1",
        "--json",
    )
    found = kvloom(*words).json
    params = resolve("meshkv", config=read_config(Path(found["config"])))[1]
    header = np.fromfile(found["program"], "<u4", len(PROGRAM_HEADER))
    assert header[PROGRAM_HEADER.index("parameters")] == meshkv_view(params)["parameters"].value


def rewrite(path, names, **changes):
    """Change words of a file's header, and mend its checksum."""
    data = bytearray(path.read_bytes())
    header = np.frombuffer(data, "<u4", len(names))
    for name, value in changes.items():
        header[names.index(name)] = value
    header[-1] = zlib.crc32(header[:-1])
    path.write_bytes(data)


def flip(path, place):
    data = bytearray(path.read_bytes())
    data[place] ^= 0x40
    path.write_bytes(data)


@pytest.mark.parametrize(
    ("spoil", "said"),
    [
        (lambda p: flip(p.program, 300), "model.program: the file is not from"),
        (lambda p: flip(p.program, 24), "model.program: the file is not from"),
        (lambda p: p.program.write_bytes(b""), "model.program: the file is not from"),
        (lambda p: flip(p.image, -5000), "model.image: the file is not from"),
        (lambda p: os.truncate(p.image, 9000), "model.image: the file is not from"),
        (lambda p: shutil.copy(p.program, p.image), "model.image: the file is not from"),
        (lambda p: rewrite(p.program, PROGRAM_HEADER, format_version=2), "another format version"),
        (lambda p: rewrite(p.program, PROGRAM_HEADER, parameters=1), "packed for another core"),
        (lambda p: rewrite(p.image, IMAGE_HEADER, image_check=1), "not from the same run"),
    ],
)
def test_the_driver_refuses_a_spoilt_file(packed_llama, example, spoil, said):
    spoil(packed_llama)
    ran = example(packed_llama.image.parent, 1)
    assert (ran.returncode, ran.stdout) == (1, b"")
    assert said in ran.stderr.decode()


@pytest.mark.parametrize(
    ("tensor", "stage"),
    [
        ("model.embed_tokens.weight", "the embedding"),
        ("model.layers.0.self_attn.k_proj.weight", "layer 0"),
        ("model.layers.1.mlp.down_proj.weight", "layer 1"),
        ("lm_head.weight", "the head"),
    ],
)
def test_the_driver_names_the_layer_that_goes_wrong(
    tiny, core, packed_llama, example, tmp_path, tensor, stage
):
    """The board is given one wrong weight, under checksums that pass."""
    model = tiny("llama")
    model.tensors[tensor][7, 3] /= -2
    params = PackParams(model=model.save(tmp_path / "wrong"), rtl=core, prompt_ids="5,6,7")
    wrong = pack(params, out=tmp_path / "board")
    own, good = (
        np.array([int(c, 16) for c in p.checksums], "<u4").tobytes() for p in (wrong, packed_llama)
    )
    wrong.program.write_bytes(data := wrong.program.read_bytes().replace(own, good))
    rewrite(wrong.program, PROGRAM_HEADER, body_check=zlib.crc32(data[4 * len(PROGRAM_HEADER) :]))
    assert example(tmp_path / "board", 1).stderr.decode().startswith(f"{stage}: it is the first")


def test_streams_share_runs_and_survive_a_failing_memory(packed_llama, core, tmp_path):
    ran = make(core, HERE / "streams.c", tmp_path)(packed_llama.program, packed_llama.image)
    assert (ran.returncode, ran.stderr) == (0, b"")
    lines = ran.stdout.decode().splitlines()
    for prompt, line in zip((range(1, 12), [*range(1, 9), 40]), lines, strict=True):
        params = DecodeParams(
            model=str(tmp_path / "llama"), rtl=core, prompt_ids=tuple(prompt), tokens=4
        )
        assert tuple(map(int, line.split())) == decode(params).tokens


def test_every_register_has_a_name(core):
    texts = (file.read_text() for file in core.rglob("*.v"))
    assert not [net for text in texts for net in re.findall(r"\b(?:signal|like)(?:_\d+)? <=", text)]


def test_a_fault_in_the_rtl_is_a_mismatch(kvloom, tiny, core, tmp_path):
    faulty = shutil.copytree(core, tmp_path / "faulty", ignore=shutil.ignore_patterns("driver"))
    source = faulty / "vector_seats.v"
    source.write_text(source.read_text().replace("restart ? 24'h0", "restart ? 24'h1"))
    words = "--prompt", "a", "--tokens", 2, "--rtl-tokens", 2, "--simulator", "icarus", "--json"
    ran = kvloom(
        "decode", tiny("llama", num_hidden_layers=1).save(tmp_path / "m"), "--rtl", faulty, *words
    )
    assert (ran.status, ran.json["match"]) == (1, False)
    assert ran.json["cosim"]["first_divergence"]["signal"] == "model_memory_write_address"
