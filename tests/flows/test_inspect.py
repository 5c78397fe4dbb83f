import pytest

CONFIG = (
    '{"model_type": "gpt2", "n_embd": 768, "n_head": 12, "n_layer": 12, "n_positions": 1024, '
    '"vocab_size": 50257}'
)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (CONFIG, {"kind": "model", "parameters": 124_439_808, "kv_bytes_per_token": 36864}),
        (
            '{"input_length": 2000, "output_length": 3}\n',
            {"kind": "requests", "prompt_tokens": 2000, "span_s": None, "over_context": 1},
        ),
        (
            "$timescale 1 ns $end\n$var wire 1 ! a $end\n$enddefinitions $end\n#0\n0!\n#5\n1!\n",
            {"kind": "waveform", "signals": 1, "end_time_s": 5e-9},
        ),
    ],
)
def test_a_file_is_known_by_its_contents(kvloom, tmp_path, text, expected):
    (tmp_path / "file").write_text(text)
    result = kvloom("inspect", "file", "--model", "gpt2", "--json").json
    assert {key: result[key] for key in expected} == pytest.approx(expected)
    assert kvloom("inspect", "file").status == 0


@pytest.mark.parametrize("name", ["config.json", "trace.csv", "run.vcd"])
@pytest.mark.parametrize(
    ("text", "named"),
    [("", "empty"), ("<html>Not found", "HTML"), ("version https://git-lfs.github.com/", "LFS")],
)
def test_a_failed_download_is_named(kvloom, tmp_path, name, text, named):
    (tmp_path / name).write_text(text)
    ran = kvloom("inspect", name)
    assert ran.status == 2
    assert named in ran.err


def test_an_edited_shape_is_a_model(kvloom, tmp_path):
    shape = kvloom("inspect", "llama-2-7b", "--shape").out
    (tmp_path / "mine.toml").write_text(shape.replace("kv_heads = 32", "kv_heads = 8"))
    assert kvloom("inspect", "mine.toml", "--json").json["kv_bytes_per_token"] == 131072
