"""The processing-in-memory designs."""

from kvloom.flows.designs.design import Design
from kvloom.hw.pim.bank import Bank
from kvloom.hw.pim.channel import Channel
from kvloom.hw.pim.scheduler import Scheduler
from kvloom.sim.bench import Bench
from kvloom.spec.pim.bank import BankParams
from kvloom.spec.pim.channel import ChannelParams
from kvloom.spec.pim.scheduler import SchedulerParams


def _bank_bench(params: BankParams, seed: int) -> Bench:
    from kvloom.sim.benches.pim_bank import BankBench

    return BankBench(params, seed)


def _channel_bench(params: ChannelParams, seed: int) -> Bench:
    from kvloom.flows.pim_tensors import read_attention, read_gemv
    from kvloom.sim.benches.pim_channel import ChannelBench

    files = ((read_gemv, params.gemv), (read_attention, params.attention))
    return ChannelBench(params, seed, [read(path) for read, path in files if path is not None])


def _scheduler_bench(params: SchedulerParams, seed: int) -> Bench:
    from kvloom.sim.benches.papi_scheduler import SchedulerBench

    return SchedulerBench(params, seed)


DESIGNS = (
    Design(
        "pim-bank",
        "DRAM banks with the FPUs that share their column latch",
        BankParams,
        Bank,
        _bank_bench,
        cycles=4000,
    ),
    Design(
        "pim-channel",
        "An HBM3 PIM channel: sequencer, banks, accumulators and softmax",
        ChannelParams,
        Channel,
        _channel_bench,
        cycles=12_000,  # Long enough for a refresh after the mid-run reset.
    ),
    Design(
        "papi-scheduler",
        "PAPI's choice between FC-PIM and the GPU",
        SchedulerParams,
        Scheduler,
        _scheduler_bench,
    ),
)
