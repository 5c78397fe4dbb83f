"""From a run to the figures of ``kvloom serve``."""

from dataclasses import replace

import numpy as np

from kvloom.flows.mocap import wafer_fleet
from kvloom.flows.papi import decoding
from kvloom.flows.serve.result import ServeResult, Stage, Work
from kvloom.model.mocap.planner import Prefill
from kvloom.model.papi.costs import Costs
from kvloom.model.serving.fleet import device_counts, idle_power_w, price_per_hour
from kvloom.model.serving.record import Run
from kvloom.model.workload.requests import Requests
from kvloom.model.workload.statistics import distribution
from kvloom.spec.serve import ServeParams

OVER_WAFER = "over_prefill_memory"
_ORIGINS = ("cycle-level", "measured", "formula")


def summarise(
    params: ServeParams, costs: Costs, requests: Requests, run: Run, wafer: Prefill | None
) -> ServeResult:
    system, split, time_s = costs.system, costs.split, run.time_s
    groups = params.replicas * split.data
    fleet = [(die, count * params.replicas) for die, count in system.fleet]
    fleet += wafer_fleet(wafer.pipeline.wafer) if wafer else []
    work, stages = _work(costs, run, wafer), _stages(run, wafer, groups)
    idle_w, price = idle_power_w(fleet), price_per_hour(fleet)
    energy_j = sum(part.energy_j for part in work) + idle_w * time_s
    prompt_tokens, output_tokens = int(requests.prompt.sum()), int(run.generated.sum())

    late = run.ttft_s > (params.ttft_target_s or np.inf)
    good = int((~late & ~(run.tpot_s > (params.tpot_target_s or np.inf))).sum())
    no_room = sum(requests.skipped.get(why, 0) for why in (decoding.OVER_MEMORY, OVER_WAFER))
    overloaded = decoding.is_overloaded(run, params, costs)
    held_back_s = float((run.admitted_s - run.arrival_s).mean())
    notes = [*requests.notes, *(wafer.notes if wafer else ())]
    notes += decoding.run_notes(costs, run, params, overloaded)
    notes += _feature_notes(params, costs, requests, run)
    span_s = None if params.concurrency else requests.span_s
    return ServeResult(
        system=system.name,
        prefill="wafer" if wafer else "local",
        devices=device_counts(fleet),
        layout={"replicas": params.replicas, "gpus": system.gpus}
        | {f"{kind}_parallel": ways for kind, ways in split._asdict().items()},
        requests=len(requests),
        refused=sum(requests.skipped.values()),
        refusals=requests.skipped,
        ttft_s=distribution(run.ttft_s),
        tpot_s=distribution(run.tpot_s[run.generated > 1]),
        latency_s=distribution(run.latency_s),
        tokens_per_s=output_tokens / time_s,
        requests_per_s=len(requests) / time_s,
        offered_per_s=(len(requests) - 1) / span_s if span_s else None,
        goodput_per_s=good / time_s,
        attainment=good / (len(requests) + no_room),
        time_s=time_s,
        energy_j=energy_j,
        idle_energy_j=idle_w * time_s,
        power_w=energy_j / time_s,
        idle_power_w=idle_w,
        cost_per_hour=price,
        cost_per_million_tokens=price * time_s / 3600 * 1e6 / output_tokens,
        prompt_tokens=prompt_tokens,
        output_tokens=output_tokens,
        prefix_hit_rate=run.cached_tokens / prompt_tokens,
        preemptions=run.preemptions,
        overloaded=overloaded,
        bottleneck=_bottleneck(stages, held_back_s, run),
        held_back_s=held_back_s,
        stages=stages,
        breakdown=decoding.breakdown(run, system),
        work=work,
        time_by_origin=_shares([(part.origin, part.time_s) for part in work]),
        energy_by_origin=_shares([(part.origin, part.energy_j) for part in work]),
        prefill_counted=True,
        alpha=run.alpha,
        reschedules=run.stretches.reschedules,
        oracle_gap=run.oracle_gap,
        largest_batch=int(run.stretches.rlp.max(initial=0)),
        peak_kv_bytes=run.peak_kv_bytes,
        kv_capacity_bytes=groups * costs.memory.kv_capacity,
        origins=_origins(costs, wafer),
        notes=notes,
        files=[],
        report=None,
        run=run,
        served=replace(requests, arrival_s=run.arrival_s),
        fleet=fleet,
        wafer=wafer,
    )


def _stages(run: Run, wafer: Prefill | None, groups: int) -> dict[str, Stage]:
    moments = run.arrival_s, run.prefill_start_s, run.first_token_s, run.handover_start_s
    later = run.handover_end_s, run.decode_start_s, run.finish_s
    gaps = np.diff([*moments, *later], axis=0).mean(axis=1).tolist()
    prefill, decode = run.phase("prefill"), run.phase("decode")
    busy = {"prefill": prefill, "handover": run.handover, "decode": decode}
    shares = {name: spent.time_s / run.time_s / groups for name, spent in busy.items()}
    energies = {name: spent.energy_j for name, spent in busy.items()}
    if wafer:  # What the replicas prefill is then only the recomputing after preemptions.
        shares["decode"] += shares["prefill"]
        energies["decode"] += energies["prefill"]
        shares["prefill"] = wafer.utilisation * wafer.span_s / run.time_s
        shares["handover"], energies["prefill"] = run.handover.time_s / run.time_s, wafer.energy_j
    return {
        name: Stage(gaps[2 * place], gaps[2 * place + 1], shares[name], energies[name])
        for place, name in enumerate(busy)
    }


def _bottleneck(stages: dict[str, Stage], held_back_s: float, run: Run) -> str:
    """The stage where admitted requests spend longest, or the limit that keeps others out."""
    waits = {name: stage.wait_s for name, stage in stages.items()}
    waits["prefill"] -= held_back_s
    name = max(stages, key=lambda name: waits[name] + stages[name].service_s)
    queued_there = waits[name] > stages[name].service_s
    if held_back_s > stages[name].service_s and run.limited_s and not queued_there:
        limit = max(run.limited_s, key=run.limited_s.__getitem__)
        # A batch that mostly waits for prompts is full for that reason.
        stalled = limit == "batch" and run.phase("prefill").time_s > run.busy_s / 2
        return "prefill" if stalled or limit == "prefill" else f"decode: {limit} limit"
    if name != "decode":
        return name
    kind = max(run.breakdown, key=lambda kind: run.breakdown[kind].time_s)
    return kind if kind == "prefill" else f"decode: {kind}"


def _work(costs: Costs, run: Run, wafer: Prefill | None) -> list[Work]:
    work: list[Work] = []
    if wafer:
        evidence = wafer.pipeline.wafer.die(wafer.stages[0].node).evidence("gemm")
        busy_s = wafer.utilisation * wafer.span_s
        work.append(Work("prefill", "wafer", busy_s, wafer.energy_j, evidence))
        work.append(Work("handover", "links", *run.handover, "formula"))
    for (phase, kind), spent in run.work.items():
        work.append(Work(phase, kind, *spent, _evidence(costs, phase, kind)))
    return [part for part in work if part.time_s]


def _evidence(costs: Costs, phase: str, kind: str) -> str:
    system = costs.system
    if kind in ("fc_pim", "fc_gpu"):
        die = system.fc if kind == "fc_pim" else system.gpu
        return die.evidence("gemm") if die else "formula"
    if kind == "attention":
        order = (system.gpu, system.attention)[:: 1 if phase == "prefill" else -1]
        return next(die for die in order if die).evidence(phase)
    in_a_node = system.gpus <= system.links.node_gpus and costs.split.group == costs.split.width
    measured = kind == "allreduce" and system.measured_links and in_a_node
    return "measured" if measured else "formula"


def _shares(amounts: list[tuple[str, float]]) -> dict[str, float]:
    total = sum(amount for _, amount in amounts) or 1
    return {name: sum(a for origin, a in amounts if origin == name) / total for name in _ORIGINS}


def _origins(costs: Costs, wafer: Prefill | None) -> dict[str, str]:
    dies = decoding.die_origins(costs.system).values()
    system = ", ".join(dict.fromkeys(dies))
    both = ", ".join(dict.fromkeys([wafer.origin, *dies])) if wafer else system
    first = {"ttft_s": wafer.origin if wafer else system, "tpot_s": system}
    return first | dict.fromkeys(("latency_s", "tokens_per_s", "energy_j"), both)


def _feature_notes(params: ServeParams, costs: Costs, requests: Requests, run: Run) -> list[str]:
    notes: list[str] = []
    if requests.prefixes and params.prefix_cache and params.on_wafer:
        notes.append("no prefix is shared, as the wafer keeps no KV once it has been handed over")
    elif requests.prefixes and params.prefix_cache and not costs.shares_prefixes:
        notes.append("no prefix is shared, as a recurrent state is kept for the latest token only")
    elif requests.prefixes and params.prefix_cache and not requests.prefixes.size:
        notes.append(f"no prefix is shared, as {requests.prefixes.unknown_size}")
    if run.preemptions:
        notes.append(f"KV memory ran out {run.preemptions:,} times, and a request was recomputed")
    return notes
