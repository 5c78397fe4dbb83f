"""``kvloom mutate``: inject faults into a design's netlist, and count those its bench catches."""

import functools
import os
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kvloom.flows.designs.design import Design
from kvloom.flows.designs.resolve import resolve, resolve_cycles
from kvloom.flows.generate import bundle, verilog_of, write_bundle
from kvloom.flows.vectors import record_vectors
from kvloom.sim.harness.build import workshop
from kvloom.sim.harness.wrapper import check_ports
from kvloom.sim.mutation import faults
from kvloom.sim.mutation.equivalence import Prover
from kvloom.sim.mutation.runner import Runner
from kvloom.spec import progress
from kvloom.spec.errors import InputError
from kvloom.spec.files.outputs import writes
from kvloom.spec.options import MutateOptions
from kvloom.spec.params import Params

_DEFAULT = MutateOptions()


@dataclass(frozen=True)
class Survivor:
    """``source`` is a file and line of the generated Verilog, and ``text`` that line."""

    number: int
    fault: str
    source: str
    text: str


@dataclass(frozen=True)
class MutateResult:
    """``mutants`` leaves out the ``equivalent`` ones, which no legal input could ever expose.

    ``survivors`` passed all ``cycles`` of the bench, and were not proved equivalent.
    """

    design: str
    mutants: int
    killed: int
    score: float
    equivalent: int
    cycles: int
    survivors: tuple[Survivor, ...]
    rtl: Path | None


@writes
def mutate(
    design: Design[Any] | str,
    params: Params | Mapping[str, Any] | None = None,
    *,
    mutants: int = _DEFAULT.mutants,
    cycles: int | None = None,
    proof_s: float = _DEFAULT.proof_seconds,
    seed: int = 1,
    out: Path | None = None,
    force: bool = False,
) -> MutateResult:
    """Try faults until ``mutants`` of them count. ``proof_s`` limits each attempt at a proof."""
    design, params = resolve(design, params)
    MutateOptions(mutants=mutants, proof_seconds=proof_s)
    verilog, bench = verilog_of(design, params), design.bench(params, seed)
    check_ports(verilog.ports, bench.inputs, bench.outputs)
    sources = bundle.sources(verilog)
    rtl = out and write_bundle(verilog, design, params, out / "rtl", "").manifest.parent

    with workshop() as folder:
        work = Path(folder)
        recorded = record_vectors(bench, resolve_cycles(design, cycles), work, seed)
        with progress.task("building the mutants"):
            netlist = faults.flatten(sources, verilog.top, work)
            # Spares stand in for those that prove equivalent.
            candidates = faults.choose(netlist, mutants * 3 // 2 + 10, seed)
            if not candidates:
                raise InputError(f"{design.name} has no logic to put a fault in")
            faults.inject(candidates, verilog.top, work)
            runner = Runner(work, verilog.top, (bench.inputs, bench.outputs), recorded)
        if (cycle := runner.caught_at(0)) is not None:
            raise InputError(
                f"{design.name} fails its bench in cycle {cycle:,} with no fault injected; "
                "put that right first, with `kvloom cosim`"
            )

        prover = functools.cache(lambda: Prover(work, bench.outputs))
        killed, equivalent, survivors = 0, 0, []
        with (
            progress.task("trying the mutants", mutants) as advance,
            ThreadPoolExecutor(os.cpu_count()) as pool,
        ):
            while batch := candidates[: mutants - killed - len(survivors)]:
                del candidates[: len(batch)]
                caught = pool.map(runner.caught_at, (fault.number for fault in batch))
                for fault, cycle in zip(batch, caught, strict=True):
                    if cycle is not None:
                        killed += 1
                    elif proof_s and prover().is_equivalent(fault.number, proof_s):
                        equivalent += 1
                        continue
                    else:
                        survivors.append(_survivor(fault, sources))
                    advance(1)

    counted = killed + len(survivors)
    score = killed / counted if counted else 1.0
    return MutateResult(
        design.name, counted, killed, score, equivalent, recorded, tuple(survivors), rtl
    )


def _survivor(fault: faults.Fault, sources: Mapping[str, str]) -> Survivor:
    file, _, line = fault.source.partition(":")
    text = sources[file].splitlines()[int(line) - 1].strip() if file in sources else ""
    return Survivor(fault.number, str(fault), fault.source, text)
