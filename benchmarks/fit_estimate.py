"""How near the quick estimate of ``kvloom fit`` is to synthesis. It takes about ten minutes.

python benchmarks/fit_estimate.py
"""

from kvloom.boards.estimate import estimate
from kvloom.boards.targets import find_target
from kvloom.flows.synth import synth
from kvloom.spec.accelerator import AcceleratorParams

CORES = (
    "xcup fabric=near mesh=2x2 payload_bits=128 lanes=64 kv_format=q8_0 memory_latency=50",
    "xcup fabric=near mesh=8x4 contexts=1 kv_heads=32 memory_latency=35",
    "xcup fabric=near mesh=4x2 payload_bits=128 memory_bits=256 lanes=64 kv_format=fp8 contexts=2",
    "xcup fabric=standard mesh=4x4 payload_bits=128",
    "xcup fabric=meshkv mesh=8x8 lanes=16 contexts=1 kv_heads=32 memory_latency=35",
    "xcup fabric=shared mesh=2x2 payload_bits=256 kv_format=q8_0",
    "xc7 fabric=near mesh=1x1 payload_bits=64 memory_bits=128 lanes=32 memory_latency=30",
    "ecp5 fabric=near mesh=1x1 payload_bits=64 lanes=8 contexts=2 head_dim=64",
    "xcup weights=q4_0 mesh=1x4 payload_bits=64 memory_bits=128 hidden=4096 mlp=11008 contexts=1",
    "xcup weights=q8_0 mesh=2x2 hidden=4096 mlp=11008 contexts=1",
)


def main() -> None:
    print("estimate / synthesis: LUTs, block RAMs, DSPs")
    for core in CORES:
        target, *settings = core.split()
        params = AcceleratorParams.of(
            {"layers": 32, "context": "8k"}, dict(each.split("=") for each in settings)
        )
        guess = estimate(params, find_target(target))
        real = synth("meshkv-axi", params, target=target, route=False)
        ratios = (getattr(guess, name) / getattr(real, name) for name in ("luts", "brams", "dsps"))
        print(*(f"{ratio:.2f}" for ratio in ratios), f" {core}", flush=True)


if __name__ == "__main__":
    main()
