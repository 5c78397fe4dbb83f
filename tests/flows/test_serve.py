import csv
import json

import numpy as np
import pytest

from kvloom.flows.serve import serve
from kvloom.spec.serve import ServeParams

TRACE = """arrival_s,prompt_tokens,output_tokens
0,3000,40
0,3000,9
0.001,500,1
0.2,100,0
0.3,9000,5
0.4,7000,300
"""
STAGES = (
    *("arrival_s", "prefill_start_s", "first_token_s", "handover_start_s", "handover_end_s"),
    *("decode_start_s", "finish_s"),
)


def test_every_request_is_completed_or_refused_and_the_bytes_repeat(kvloom, tmp_path):
    (tmp_path / "t.csv").write_text(TRACE)
    line = ("serve", "llama-3-70b", "--requests", "t.csv", "--speculation", 3, "--acceptance", 0.7)

    def outputs(*words):
        text = kvloom(*line, "--json", "--out", "o", *words).out
        return text, *((tmp_path / "o" / f).read_text() for f in ("requests.csv", "timeline.json"))

    text, table, timeline = outputs()
    assert outputs() == (text, table, timeline)
    assert outputs("--seed", 2)[1] != table
    result, rows = json.loads(text), list(csv.DictReader(table.splitlines()))
    assert (result["requests"], result["refused"]) == (4, 2)
    assert (result["prompt_tokens"], result["output_tokens"]) == (13500, 350)
    assert [row["status"] for row in rows[2:5]] == ["completed", "failed", "over_context"]
    times = np.array([[float(row[key]) for key in STAGES] for row in rows if row["finish_s"]])
    assert (np.diff(times) >= 0).all()
    assert result["ttft_s"]["mean"] == pytest.approx((times[:, 2] - times[:, 0]).mean())
    assert times[0, 4] - times[0, 3] == pytest.approx(3000 * 327_680 / (6 * 64e9), rel=0.01)
    assert "cycle-level" in result["origins"]["tpot_s"]
    names = {event["name"] for event in json.loads(timeline)["traceEvents"]}
    assert {"request 5", "FC on PIM", "batch 0"} <= names
    assert "bottleneck" in kvloom(*line).out


@pytest.mark.parametrize(
    ("values", "bottleneck"),
    [
        ({"batch": 2}, "decode: batch limit"),
        ({"attention_link_bandwidth": 1e7}, "handover"),
        (
            {"die": "prefill=a100", "wafer": "1x1", "arrival_rate": 5000, "speculation": 8},
            "prefill",
        ),
    ],
)
def test_an_overloaded_stage_is_named(tmp_path, values, bottleneck):
    (path := tmp_path / "t.csv").write_text("prompt_tokens,output_tokens\n" + "2000,3\n" * 200)
    base = {"model": "mistral-7b", "requests": str(path), "anneal_steps": 0}
    result = serve(ServeParams.of(base, {"arrival_rate": 400}, values))
    assert result.overloaded
    assert result.bottleneck == bottleneck
    assert not serve(ServeParams.of(base, values, {"arrival_rate": 0.01})).overloaded


def test_requests_that_fit_nowhere_are_refused(tmp_path):
    (path := tmp_path / "t.csv").write_text(
        "prompt_tokens,output_tokens\n9,1\n200000,2\n9,900000\n"
    )
    values = {"over_context": "keep", "die": "prefill=a100", "wafer": "1x1", "gpus": 1}
    result = serve(ServeParams(model="llama-2-7b", requests=str(path), **values))
    assert result.refusals == {"over_kv_memory": 1, "over_prefill_memory": 1}
    assert (result.requests, result.output_tokens) == (1, 1)


@pytest.mark.long
def test_attention_on_meshkv_dies():
    params = ServeParams(model="llama-2-7b", requests="dolly-general-qa", max_requests=40)
    on_pim, on_meshkv = serve(params), serve(params.replace(die="meshkv"))
    assert "meshkv: cycle-level" in on_meshkv.origins["tpot_s"]
    assert (on_meshkv.ttft_s, on_meshkv.output_tokens) == (on_pim.ttft_s, on_pim.output_tokens)
    assert on_meshkv.breakdown["attention"].time_s != on_pim.breakdown["attention"].time_s


@pytest.mark.parametrize(
    ("name", "tokens"), [("azure-2023-conv.csv", 529_807), ("mooncake-conversation.jsonl", 704_602)]
)
def test_real_traces(shared, name, tokens):
    path = shared / "inputs/traces" / name
    result = serve(ServeParams(model="mistral-123b", requests=str(path), anneal_steps=0))
    assert (result.requests, result.refused, result.output_tokens) == (2000, 0, tokens)
