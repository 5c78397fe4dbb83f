import functools
import sys
import zipfile

import numpy as np
import pytest

from kvloom.flows import fp as flow
from kvloom.sim.fp.batch import Batches

ONE = np.array([0x3C00], np.uint16)


@pytest.mark.parametrize(
    ("operation", "fmt", "oracle"), [("add", "fp16", "NumPy"), ("fma", "fp32", "SoftFloat")]
)
def test_seeded_sample(kvloom, operation, fmt, oracle):
    ran = kvloom("fp", operation, "--format", fmt, "--samples", 1_000_003, "--json")
    assert (ran.status, ran.json["checked"], ran.json["mismatches"]) == (0, 1_000_003, 0)
    assert (ran.json["oracle"], ran.json["result"]) == (oracle, None)


def test_exhaustive_run_states_the_worst_error(kvloom):
    result = kvloom("fp", "exp", "--format", "FP16", "--exhaustive", "--json").json
    assert (result["checked"], result["mismatches"]) == (1 << 16, 0)
    assert 0.5 < result["max_error_ulp"] < 0.55


@pytest.mark.parametrize("dtype", ["uint16", ">u2", "int64"])
def test_vectors_come_back_in_their_shape(kvloom, dtype):
    a = np.arange(15, dtype=np.float16).reshape(3, 5).T
    b = np.full(a.shape, 0.5, np.float16)
    np.savez_compressed("v.npz", A=a.view(np.uint16).astype(dtype), b=b.view(np.uint16), note="x")
    result = kvloom("fp", "add", "--vectors", "v.npz", "--json").json
    assert (result["checked"], result["mismatches"]) == (15, 0)
    assert (np.load(result["result"]).view(np.float16) == a + b).all()


def test_a_planted_fault_is_counted_and_shown(kvloom, monkeypatch):
    def wrong_nan(verilog):
        return verilog.replace("15'h7e00", "15'h7e01")

    monkeypatch.setattr(flow, "Batches", functools.partial(Batches, edit=wrong_nan))
    np.savez("v.npz", a=[0x3C00, 0x7C00], b=[0x3C00, 0xFC00])
    ran = kvloom("fp", "add", "--vectors", "v.npz", "--json")
    assert (ran.status, ran.json["mismatches"]) == (1, 1)
    assert ran.json["first_mismatches"] == [
        {
            "index": 1,
            "operands": {"a": "0x7c00", "b": "0xfc00"},
            "rtl": {"y": "0x7e01"},
            "expected": {"y": "0x7e00"},
        }
    ]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"a": ONE}, "needs one array b"),
        ({"a": ONE, "b": [1.0]}, "not bit patterns"),
        ({"a": ONE, "b": [1 << 16]}, "b[0] is 65536"),
        ({"a": ONE, "b": [-1]}, "b[0] is -1"),
        ({"a": ONE, "b": [1, 2]}, "one shape"),
        ({"a": ONE[:0], "b": ONE[:0]}, "empty"),
        ({"a": ONE, "b": [None]}, "Python objects"),
    ],
)
def test_bad_vectors(kvloom, arrays, message):
    np.savez("v.npz", **arrays)
    ran = kvloom("fp", "add", "--vectors", "v.npz")
    assert ran.status == 2
    assert message in ran.err


def test_broken_files(kvloom, tmp_path):
    np.savez("good.npz", a=ONE, b=ONE)
    np.save("single.npy", ONE)
    (tmp_path / "cut.npz").write_bytes((tmp_path / "good.npz").read_bytes()[:100])
    with zipfile.ZipFile("huge.npz", "w") as archive, archive.open("a.npy", "w") as member:
        header = {"descr": "<u2", "fortran_order": False, "shape": (1 << 40,)}
        np.lib.format.write_array_header_1_0(member, header)
    messages = {"cut.npz": "whole .npz", "single.npy": "whole .npz", "huge.npz": "limit"}
    for name, message in (messages | {"absent.npz": "cannot read", ".": "cannot read"}).items():
        ran = kvloom("fp", "add", "--vectors", name)
        assert (ran.status, message in ran.err) == (2, True), ran.err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("fma --exhaustive", "2^48 cases"),
        ("add --format fp32 --exhaustive", "2^64 cases"),
        ("add --exhaustive --samples 5", "only one of"),
        ("add --result-format fp32", "drop --result-format"),
        ("mul --result-format bf16", "widens to fp32"),
        ("divide", "'add', 'mul'"),
        ("add --format fp8", "'fp16', 'bf16'"),
        ("add --samples 0", "greater than or equal to 1"),
    ],
)
def test_bad_flags(kvloom, words, message):
    ran = kvloom("fp", *words.split())
    assert ran.status == 2
    assert message in ran.err


def test_a_missing_oracle_names_the_extra(kvloom, monkeypatch):
    monkeypatch.setitem(sys.modules, "gmpy2", None)
    ran = kvloom("fp", "fma", "--format", "bf16")
    assert ran.status == 2
    assert "kvloom[oracles]" in ran.err
