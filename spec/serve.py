"""The parameters of ``kvloom serve``."""

from typing import Self

from pydantic import model_validator

from kvloom.spec.mocap import PrefillParams
from kvloom.spec.papi import MAX_BATCH, Batching, DecodeParams, DieChoices
from kvloom.spec.params import Count, param


class ServeParams(DecodeParams, PrefillParams):
    """``die`` and ``batch`` are the decoding system's; the wafer has ``prefill=`` and its own."""

    die: DieChoices = param(
        "", "Other dies, as ROLE=NAME|FILE with commas between: prefill, gpu, fc or attention"
    )
    batch: Count = param(256, "Most requests decoded together", ge=1, le=MAX_BATCH)
    batching: Batching = param("continuous", "static, timeout or continuous")
    prefill_batch: Count = param(
        0, "Prompts of one length that share a pass; 0 lets the planner choose", ge=0, le=MAX_BATCH
    )

    @model_validator(mode="after")
    def _check_requests(self) -> Self:
        if not self.requests:
            raise ValueError("give a trace with --requests FILE")
        return self

    def prefill_params(self, die: str | None) -> PrefillParams:
        values = self.model_dump(include=set(PrefillParams.model_fields) - {"die", "batch"})
        return PrefillParams.of(values, {"batch": self.prefill_batch}, {"die": die} if die else {})
