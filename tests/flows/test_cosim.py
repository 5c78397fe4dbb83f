import re
import shlex
from concurrent.futures import ThreadPoolExecutor

import pytest
import vcdvcd

from kvloom.flows.cosim import cosim
from kvloom.flows.generate import generate
from kvloom.sim.bench import BenchError
from kvloom.sim.frame import Frame, Wire
from kvloom.sim.harness.native import replay
from kvloom.spec.errors import InputError
from kvloom.spec.tools import require_tool

both_simulators = pytest.mark.parametrize("simulator", ["icarus", "verilator"])


def changed(toy, **members):
    """A factory of the toy's bench with some members replaced."""
    return lambda: type("Changed", (toy.bench,), members)(toy.params(), 1)


def edited(toy, folder, *edits):
    generate(toy, out=folder, force=True)
    for file, old, new in edits:
        text = (folder / file).read_text()
        assert re.search(old, text)
        (folder / file).write_text(re.sub(old, new, text))
    return folder


@both_simulators
def test_a_match_leaves_equal_traces_of_the_last_500_cycles(kvloom, toy_name, simulator):
    words = ("cosim", toy_name, "--cycles", 900, "--simulator", simulator, "--out", "a folder")
    result = kvloom(*words, "--json").json
    assert result["match"]
    assert result["first_divergence"] is None
    assert result["cycles"] >= 900
    golden, rtl = (vcdvcd.VCDVCD(result[side]) for side in ("golden_trace", "rtl_trace"))
    assert "toy.first.o_valid" in golden.signals
    assert [golden[name].tv for name in golden.signals] == [rtl[name].tv for name in rtl.signals]
    assert golden.begintime == 10 * (result["cycles"] - 500)
    assert kvloom(*words, "--json").json["build_reused"]


def test_trace_all_shows_the_reset_and_none_writes_nothing(toy, tmp_path):
    whole = cosim(toy, cycles=900, simulator="icarus", trace="all", out=tmp_path / "all")
    resets = [
        time for time, value in vcdvcd.VCDVCD(str(whole.rtl_trace))["toy.rst"].tv if value == "1"
    ]
    assert len(resets) == 3
    assert max(resets) <= 3000
    assert cosim(toy, simulator="icarus", trace="none", out=tmp_path / "none").rtl_trace is None
    assert not list((tmp_path / "none").glob("*.vcd"))


def test_a_late_fault_is_decoded_and_diff_names_the_same_cycle(kvloom, plant_fault, toy, toy_name):
    found = plant_fault(toy, port="o_payload", bit=70, after=700, cycles=900).first_divergence
    assert (found.signal, found.where) == ("o_payload", "the way out")
    assert 699 <= found.cycle < 710
    tag, body = found.fields
    assert tag.golden == tag.rtl
    assert int(body.golden, 16) ^ int(body.rtl, 16) == 1 << 62
    for clock in ((), ("--clock", "clk")):
        ran = kvloom("diff", "traces/golden.vcd", "traces/rtl.vcd", *clock, "--json")
        assert ran.json["first_divergence"]["cycle"] == found.cycle

    ran = kvloom("cosim", toy_name, "--rtl", "faulty", "--cycles", 900, "--simulator", "icarus")
    assert ran.status == 1
    assert f"MISMATCH in cycle {found.cycle}: o_payload (the way out)" in ran.out
    again = kvloom(*shlex.split(ran.out.split("replay: kvloom ")[1]), "--json")
    assert (again.status, again.json["first_divergence"]["cycle"]) == (1, found.cycle)


def test_a_payload_counts_only_while_valid_but_x_always_does(toy, tmp_path):
    hold = r"if \(i_valid\) (o_payload <= .*;)"
    noisy = edited(toy, tmp_path, ("stage.v", hold, r"if (i_valid) \1 else o_payload <= 7;"))
    assert cosim(toy, rtl=noisy, simulator="icarus").match
    unknown = edited(toy, tmp_path, ("stage.v", hold, r"if (i_valid) \1 else o_payload <= 'bx;"))
    result = cosim(toy, rtl=unknown, simulator="icarus", out=tmp_path)
    assert "x" in result.first_divergence.rtl[2:]
    assert "bxxx" in result.rtl_trace.read_text()


def test_a_register_without_reset_is_caught(plant_fault, toy):
    result = plant_fault(toy, replace=(r"if \(rst\) count <= .*;", ""), cycles=336)
    assert result.first_divergence.signal in ("n", "old")


@pytest.mark.parametrize("engine", ["icarus", "verilator", "native"])
def test_a_failed_assertion_is_reported_in_its_cycle(toy, engine):
    def payload(bench):
        bench.calls = getattr(bench, "calls", 0) + 1
        return 255 if bench.calls > 70 else 0

    bench = changed(toy, payload=payload)
    twin = bench()
    twin.reset()
    for cycle in range(100):  # noqa: B007
        twin.step()
        if twin.inputs["i_valid"] and twin.inputs["i_payload"]:
            break
    said = f"cycle {cycle}: an assertion in the RTL failed.*tag 255 is reserved"
    if engine == "native":
        with pytest.raises(BenchError, match=said):
            replay(toy.component(toy.params()), bench(), 300, mid_reset=False)
    else:
        assert re.match(said, cosim(toy, simulator=engine, bench=bench, mid_reset=False).failure)


def test_a_hang_times_out(toy):
    result = cosim(toy, simulator="icarus", bench=changed(toy, idle=False, patience=50))
    assert not result.match
    assert "the run hung" in result.failure


def test_a_failed_end_to_end_check_fails_the_run(toy):
    def finish(_):
        raise BenchError("one went missing")

    result = cosim(toy, simulator="icarus", bench=changed(toy, finish=finish))
    assert (result.match, result.first_divergence) == (False, None)
    assert "one went missing" in result.failure


@pytest.mark.parametrize(
    ("action", "said"), [("$finish;", "ended early"), ("while (1) n = n;", "stopped answering")]
)
def test_a_simulator_that_stops_is_reported(toy, tmp_path, monkeypatch, action, said):
    monkeypatch.setenv("KVLOOM_SIM_TIMEOUT", "3")
    trap = f"initial begin : trap reg n; #405 {action} end\nendmodule"
    result = cosim(toy, rtl=edited(toy, tmp_path, ("toy.v", "endmodule", trap)), simulator="icarus")
    assert result.cycles == 39
    assert said in result.failure


@both_simulators
@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        (r"\bold\b", "older", "port old of toy does not fit|does not know.*older"),
        (r"\[7:0\] old", "[8:0] old", "port old of toy does not fit"),
        (r"wire clk,", "wire clk, input wire extra,", "does not know.*extra"),
        ("module toy", "module other", "no module named toy"),
        ("endmodule", "assign = ;\nendmodule", r"cannot compile the RTL:\s.*toy.v"),
    ],
)
def test_rtl_that_does_not_fit_is_named(toy, tmp_path, simulator, old, new, said):
    with pytest.raises(InputError, match=said):
        cosim(toy, rtl=edited(toy, tmp_path, ("toy.v", old, new)), simulator=simulator)


@both_simulators
def test_rtl_without_a_probe_is_compared_at_its_ports(toy, tmp_path, simulator):
    folder = edited(toy, tmp_path, ("toy.v", "stage first", "stage renamed"))
    result = cosim(toy, rtl=folder, simulator=simulator)
    assert (result.match, result.absent_probes) == (True, ("first.o_valid",))


@pytest.mark.parametrize(
    ("wires", "said"),
    [
        ([Wire("i_valid")], "i_payload is an input of 100 bits, and the bench leaves it out"),
        ([Wire("i_valid"), Wire("i_payload", 99)], "has it as an input of 99 bits"),
        ([Wire("i_valid"), Wire("i_payload", 100), Wire("more")], "more, which is neither"),
    ],
)
def test_a_bench_must_cover_every_port(toy, wires, said):
    bench = toy.bench(toy.params(), 1)
    bench.inputs = Frame(wires)
    with pytest.raises(InputError, match=said):
        cosim(toy, bench=lambda: bench)


def test_rtl_brings_its_parameters_and_prefix(kvloom, toy, toy_name):
    kvloom("generate", toy_name, "--set", "width=12", "--prefix", "end", "--out", "mine")
    ran = kvloom("cosim", toy_name, "--rtl", "mine", "--simulator", "icarus", "--json")
    assert (ran.json["match"], ran.json["parameters"]) == (True, {"width": 12})
    assert "holds the design toy" in kvloom("cosim", "dedup", "--rtl", "mine").err


def test_two_runs_share_one_build_in_a_cache_with_a_space(toy, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", require_tool("iverilog").environment()["PATH"])
    monkeypatch.setenv("KVLOOM_CACHE", str(tmp_path / "my cache"))
    folder = generate(toy, out=tmp_path / "my rtl").manifest.parent
    with ThreadPoolExecutor() as pool:
        runs = [pool.submit(cosim, toy, rtl=folder, simulator="icarus") for _ in range(2)]
    assert all(run.result().match for run in runs)
    assert sorted(run.result().build_reused for run in runs) == [False, True]


def test_amaranths_simulator_runs_a_bench_and_catches_a_wrong_twin(toy):
    params = toy.params()
    assert replay(toy.component(params), toy.bench(params, 1))["payloads"] > 50

    def step(bench):
        toy.bench.step(bench)
        bench.outputs["first.o_valid"] = 0

    with pytest.raises(BenchError, match=r"first\.o_valid is 0x0 in the twin"):
        replay(toy.component(params), changed(toy, step=step)())


def test_transactions_need_a_bench_that_can_follow(toy):
    with pytest.raises(InputError, match="cannot check transactions"):
        cosim(toy, check="transactions")
