"""A PIM channel: its geometry, the depth of its pipelines, and its table of timing rules."""

from enum import Enum
from pathlib import Path
from typing import NamedTuple, Self

from pydantic import model_validator

from kvloom.spec.fp import (
    ADD_LATENCY,
    COMPARE_LATENCY,
    CONVERT_LATENCY,
    EXP_LATENCY,
    FP32,
    MUL_LATENCY,
)
from kvloom.spec.params import Count, param
from kvloom.spec.pim.bank import BankParams, tree_levels
from kvloom.spec.pim.commands import Kind
from kvloom.spec.pim.timing import TimingParams

PROBABILITY_LATENCY = 1 + ADD_LATENCY + EXP_LATENCY + CONVERT_LATENCY
"""From an MVGB to the cycle in which its probabilities are written."""
TOTAL_FRACTION_BITS = 24
"""Every FP16 number is a multiple of 2**-24, so the softmax's denominator is summed exactly."""


class Scope(Enum):
    """The pairs of commands that a rule is about."""

    ANY = "any"
    GROUP = "same bank group"
    INPUTS = "same input buffer"
    SUMS = "same sums"
    MODE = "tree mode, then accumulate mode"


class Rule(NamedTuple):
    """A command in ``after`` issues at least ``cycles`` after any in ``before``."""

    name: str
    before: tuple[Kind, ...]
    after: tuple[Kind, ...]
    cycles: int
    scope: Scope = Scope.ANY


class ChannelParams(TimingParams, BankParams):
    """One channel. The defaults are scaled down; each count gives HBM3's in brackets."""

    pseudo_channels: int = param(1, "pseudo-channels, which work in step (2)", ge=1, le=2)
    groups: int = param(2, "bank groups in a pseudo-channel, over both ranks (8)", ge=1, le=8)
    banks: int = param(2, "banks in a bank group (4)", ge=1, le=4)
    max_context: Count = param(
        1024, "scores of one head that the softmax buffer holds", unit="tokens", ge=1, le=1 << 24
    )
    gemv: Path | None = param(None, "for cosim: an .npz of w[rows, cols] and x[tokens, cols]")
    attention: Path | None = param(
        None, "for cosim: an .npz of q[heads, dim], and k and v [kv_heads, tokens, dim]"
    )

    @model_validator(mode="after")
    def _check_channel(self) -> Self:
        if self.banks % self.unit_banks:
            raise ValueError(
                f"banks = {self.banks} does not divide among FPUs that serve {self.unit_banks} "
                "banks each; change banks or fpus_per_bank"
            )
        if self.score_words > 1 << 16:
            raise ValueError(f"max_context may be at most {self.tile << 16} on this channel")
        return self

    @property
    def group_units(self) -> int:
        return self.banks // self.unit_banks

    @property
    def all_groups(self) -> int:
        return self.pseudo_channels * self.groups

    @property
    def units(self) -> int:
        return self.all_groups * self.group_units

    @property
    def tile(self) -> int:
        """Outputs, or tokens of a head, that fill one word in every group."""
        return self.all_groups * self.lanes

    @property
    def stripe(self) -> int:
        """Inputs, or dimensions of a head, that fill one word in every unit of a group."""
        return self.group_units * self.lanes

    @property
    def score_words(self) -> int:
        """Words of one head's scores that the softmax buffer holds for each group."""
        return -(-self.max_context // self.tile)

    @property
    def total_bits(self) -> int:
        """The width of the softmax's denominator."""
        return TOTAL_FRACTION_BITS + (self.score_words * self.tile).bit_length()

    @property
    def group_latency(self) -> int:
        """From an MVSB to the FP32 outputs of the bank-group accumulators."""
        widen = 0 if self.sum_format == FP32 else CONVERT_LATENCY
        return self.unload_latency + ADD_LATENCY * tree_levels(self.group_units) + widen

    @property
    def maximum_latency(self) -> int:
        """From an MVSB to the cycle in which the maximum of its scores joins the running one."""
        levels = tree_levels(self.pseudo_channels * self.lanes)
        return self.group_latency + 1 + COMPARE_LATENCY * levels

    @property
    def pseudo_channel_latency(self) -> int:
        """From an MVSB to the outputs of the pseudo-channel accumulators."""
        return self.group_latency + ADD_LATENCY * tree_levels(self.groups)

    @property
    def sum_latency(self) -> int:
        """From an MVSB to its sum over the whole channel."""
        return self.pseudo_channel_latency + ADD_LATENCY * tree_levels(self.pseudo_channels)

    @property
    def drain(self) -> int:
        """From an MVSB to its result on offer to the host."""
        return self.sum_latency + MUL_LATENCY + 1

    @property
    def result_depth(self) -> int:
        """Words in the result queue: enough that a host that keeps up never stalls a move."""
        return self.drain // self.n_ccds + 3

    @property
    def rules(self) -> tuple[Rule, ...]:
        """The timing table: HBM3's rules, then those that the datapath's pipelines add."""
        activate, precharge, refresh = (Kind.ACTAB,), (Kind.PREA,), (Kind.REFAB,)
        read, macs = (Kind.MACAB,), (Kind.MACAB, Kind.MACLT)
        moves = (Kind.WRGB, Kind.MVGB, Kind.MVSB)
        return (
            Rule("nRCD", activate, read, self.n_rcd),
            Rule("nRAS", activate, precharge, self.n_ras),
            Rule("nRC", activate, activate + refresh, self.n_rc),
            Rule("nRP", precharge, activate + refresh, self.n_rp),
            Rule("nRTP", read, precharge, self.n_rtp),
            Rule("nRFC", refresh, activate + refresh, self.n_rfc),
            Rule("nCCDAB", macs, macs, self.mac_spacing),
            Rule("nCCDS", (*moves, Kind.SFM), (*moves, Kind.SFM), self.n_ccds),
            Rule("nCCDL", moves, moves, self.n_ccdl, Scope.GROUP),
            Rule("mode", macs, macs, self.mode_gap, Scope.MODE),
            Rule("unload", (Kind.MVSB,), macs, self.reuse_gap, Scope.SUMS),
            Rule("maximum", (Kind.SFM,), (Kind.MVGB,), self.maximum_latency),
            Rule("exponential", (Kind.MVGB,), macs, PROBABILITY_LATENCY + 1, Scope.INPUTS),
            Rule("input port", (Kind.MVGB,), (Kind.WRGB,), PROBABILITY_LATENCY + 1),
        )
