import json
import tomllib

import pytest

from kvloom.boards.board import load_board
from kvloom.flows.build import vivado
from kvloom.flows.decode import decode
from kvloom.flows.fit import fit
from kvloom.flows.fit.candidates import candidates
from kvloom.flows.fit.search import Core, fastest
from kvloom.flows.fit.workload import memory_problem, workload
from kvloom.flows.inputs.checkpoints import load_decoder
from kvloom.flows.meshkv import meshkv
from kvloom.spec.decode import DecodeParams
from kvloom.spec.fit import FitParams
from kvloom.spec.meshkv import MeshkvParams

TINY = {
    "model_type": "llama", "hidden_size": 64, "num_attention_heads": 4, "num_key_value_heads": 2,
    "num_hidden_layers": 2, "intermediate_size": 64, "vocab_size": 64,
    "max_position_embeddings": 512,
}  # fmt: skip
BOARD = 'format_version = 1\nbase = "kv260"\nmemory_ports = 1\nmemory_port_bits = 64'
ONE_GROUP = {"head_groups": 1}
PAPER = {"mesh": "8x8", "fabric": "meshkv", "payload_bits": 512}


def cores_for(model, board, **given):
    params, board = FitParams(model=model, board=board, **given), load_board(board)
    base, window = workload(params, board)
    decoder = load_decoder(model) if params.whole_model else None
    return [Core(p, board, window, decoder) for p in candidates(base, board)]


def chosen(*args, **given):
    """The search alone, without the synthesis that confirms it."""
    return fastest(
        [core for core in cores_for(*args, **given) if max(core.shares().values()) <= 0.9]
    )


def test_every_command_takes_the_config_and_agrees_with_fit(kvloom, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(TINY))
    (tmp_path / "small.toml").write_text(BOARD)
    found = kvloom("fit", "config.json", "--board", "small.toml", "--json").json
    assert (found["fits"], found["synthesised"], found["context"]) == (True, True, 512)
    assert found["memory_utilisation"] > 0.85
    config = ("--config", found["config"], "--json")
    step = kvloom("meshkv", *config).json
    assert [step[key] for key in ("cycles", "memory_utilisation")] == [
        found["cycles"],
        found["memory_utilisation"],
    ]
    assert kvloom("synth", "meshkv-axi", *config).json["shares"] == found["shares"]
    assert kvloom("generate", "meshkv", *config).json["parameters"]["head_dim"] == 16
    assert kvloom("cosim", "meshkv", "--cycles", 200, "--simulator", "icarus", *config).json[
        "match"
    ]
    assert kvloom("meshkv", "mistral-7b", "--layers", 1, *config).json["parameters"]["heads"] == 32

    guess = chosen(str(tmp_path / "config.json"), str(tmp_path / "small.toml")).resources
    assert guess.luts == pytest.approx(found["resources"]["luts"], rel=0.2)


@pytest.mark.parametrize(
    ("model", "board", "given", "luts"),
    [
        ("llama-2-7b", "u280", {"context": "8k"}, 0.6),
        ("mistral-7b", "kv260", {"context": "4k", "kv_format": "q8_0"}, 0.7),
    ],
)
def test_the_search_keeps_the_memory_busy(model, board, given, luts):
    core = chosen(model, board, **given)
    assert core.shares()["luts"] < luts
    assert meshkv(core.params.replace(board=board, layers=1)).memory_utilisation > 0.85


def test_a_short_context_is_spread_over_all_tiles():
    given = {"context": 512, "weights": "q8_0", "mesh": "4x8", "payload_bits": 256}
    spread, plain = (chosen("llama-2-7b", "u280", **given, **more) for more in ({}, ONE_GROUP))
    assert (spread.params.head_groups, spread.params.model_layers) == (4, 32)
    assert spread.cycles < 0.9 * plain.cycles


@pytest.mark.parametrize("given", [{}, {"weights": "q8_0", "context": 512, "payload_bits": 256}])
def test_the_u280_project_has_room_for_what_fit_allows(given):
    core = cores_for("llama-2-7b", "u280", mesh="4x8", fabric="near", **given)[0]
    assert memory_problem(core.params, core.board) is None
    assert len(vivado._u280(core.params)["ports"]) == 32


def test_a_model_that_is_too_large_says_what_to_narrow():
    found = fit(FitParams(model="llama-2-7b", board="kv260", weights="q8_0", context=512))
    assert (found.fits, found.limit, found.covers) == (False, "memory size", "the whole model")
    assert "choose narrower --weights" in found.problem


def test_what_is_given_stays_fixed_and_lanes_go_only_for_want_of_room():
    p = chosen("llama-2-7b", "u280", context="8k", **PAPER).params
    assert (str(p.mesh), p.fabric, p.payload_bits, p.lanes) == ("8x8", "meshkv", 512, 16)


def test_a_core_that_is_too_large_says_what_to_give_up(kvloom):
    ran = kvloom("fit", "mistral-7b", "--board", "kv260", "--mesh", "8x8", "--batch", 2, "--json")
    assert (ran.status, ran.json["fits"], ran.json["limit"]) == (1, False, "LUTs")
    assert ran.json["problem"].endswith("; leave out mesh")
    assert ran.json["config"] is None


def test_a_cache_that_is_too_large_says_what_the_memory_holds():
    found = fit(FitParams(model="mistral-7b", board="arty-a7-100t", context="8k"))
    assert (found.fits, found.limit) == (False, "memory size")
    assert found.problem.endswith("It holds --context 1,024")
    assert cores_for("mistral-7b", "arty-a7-100t")[0].params.context == 1024


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (("--set", "lanes=7"), "lanes"),
        (("--fabric", "cent", "--set", "payload_bits=64", "--set", "memory_bits=128"), "widen"),
        (("--set", "placement=mine.py:rows"), "no RTL"),
    ],
)
def test_what_no_core_can_have_is_refused(kvloom, words, said):
    ran = kvloom("fit", "mistral-7b", "--board", "kv260", *words)
    assert (ran.status, said in ran.err) == (2, True)


@pytest.mark.long
def test_the_papers_design_fits_the_u280_and_keeps_its_speed(tmp_path):
    found = fit(FitParams(model="llama-2-7b", board="u280", context="8k", **PAPER), out=tmp_path)
    assert found.fits
    config = tomllib.loads(found.config.read_text())
    del config["format_version"]
    longer = {"context": "32k", "window": "none", "layers": 8, "memory": "rate"}
    for model, cycles in (("llama-2-7b", 35.9e6), ("mistral-7b", 16.1e6)):
        assert meshkv(MeshkvParams.of(config, longer, {"model": model})).cycles < 1.1 * cycles


@pytest.mark.long
@pytest.mark.parametrize(
    ("board", "weights", "busy"), [("kv260", "q4_0", 0.95), ("u280", "q8_0", 0.9)]
)
def test_a_whole_model_keeps_the_memory_busy(board, weights, busy, tmp_path):
    params = FitParams(model="llama-2-7b", board=board, weights=weights, context=512)
    found = fit(params, out=tmp_path)
    assert (found.fits, found.shares["luts"] < 0.7, found.memory_utilisation > busy) == (True,) * 3
    config = tomllib.loads(found.config.read_text())
    del config["format_version"]
    assert decode(DecodeParams.of(config)).cycles_per_token == found.cycles
