"""The papers whose claims kvloom computes, and how a figure is written."""

import math

PAPERS = {
    "meshkv": "MeshKV: A Network-on-Chip KV Cache Fabric for Scalable Transformer Decoding "
    "Accelerators",
    "papi": "PAPI: Exploiting Dynamic Parallelism in Large Language Model Decoding with a "
    "Processing-In-Memory-Enabled Computing System",
    "mocap": "MOCAP: Wafer-Scale-Chip-Oriented Memory-Orchestrated Chunked Pipelining Framework "
    "for Prefill-Only LLM Inference",
}


def short_name(paper: str) -> str:
    return PAPERS[paper].partition(":")[0]


def format_figure(value: float | None, unit: str) -> str:
    """Three significant figures, or every digit of a large number."""
    if value is None or not math.isfinite(value):
        return "none"
    number = f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    unit = unit.removesuffix("s") if number == "1" and unit.isalpha() and len(unit) > 3 else unit
    return number + (unit if unit in ("", "%", "×") else f" {unit}")
