"""PAPI's area rule, ``m · (n · A_FPU + A_bank) ≤ A_max``, and the stack that it allows."""

from dataclasses import dataclass

from kvloom.spec.errors import InputError
from kvloom.spec.pim import stack as hbm
from kvloom.spec.pim.channel import ChannelParams
from kvloom.spec.pim.stack import StackParams
from kvloom.spec.pim.timing import TimingParams

_RANKS_PER_DIE = hbm.CHANNELS * hbm.PSEUDO_CHANNELS * hbm.RANKS // hbm.DIES
_BANKS_PER_GROUP_OF_DIE = _RANKS_PER_DIE * hbm.GROUP_BANKS


@dataclass(frozen=True)
class Floorplan:
    """``bank_limit`` is how many banks would fit a die if they did not come in whole groups."""

    arrangement: str
    bank_groups: int
    banks_per_die: int
    bank_limit: int
    area_mm2: float
    banks: int
    fpus: int
    capacity_bytes: int


def floorplan(params: StackParams) -> Floorplan:
    """The stack's size. Raises ``InputError`` if its dies are over the area limit."""
    per_bank = params.fpu_ratio * params.fpu_area_mm2 + params.bank_area_mm2
    limit = int(params.die_area_mm2 / per_bank * (1 + 1e-12))  # An exact fit is a fit.
    fitting = min(limit // _BANKS_PER_GROUP_OF_DIE, hbm.MAX_BANK_GROUPS)
    groups = params.bank_groups or max(fitting, 1)
    per_die = groups * _BANKS_PER_GROUP_OF_DIE
    if groups > fitting:
        remedy = f"set bank_groups={fitting}" if fitting else "lower fpus_per_bank"
        raise InputError(
            f"{params.arrangement} with {per_die} banks on a die takes {per_die * per_bank:.2f} "
            f"mm², over the area limit of {params.die_area_mm2:g} mm² ({limit} banks fit); "
            f"{remedy} or raise die_area_mm2"
        )
    banks = per_die * hbm.DIES
    return Floorplan(
        arrangement=params.arrangement,
        bank_groups=groups,
        banks_per_die=per_die,
        bank_limit=limit,
        area_mm2=per_die * per_bank,
        banks=banks,
        fpus=round(banks * params.fpu_ratio),
        capacity_bytes=banks * hbm.ROWS * hbm.ROW_COLUMNS * hbm.COLUMN_BYTES,
    )


def channel_of(params: StackParams) -> ChannelParams:
    """The RTL parameters of one channel of the stack, with a softmax buffer for any context."""
    return ChannelParams(
        **params.model_dump(include={*TimingParams.model_fields, "accumulation", "buffer_entries"}),
        fpus_per_bank=params.fpu_ratio,
        pseudo_channels=hbm.PSEUDO_CHANNELS,
        groups=hbm.RANKS * floorplan(params).bank_groups,
        banks=hbm.GROUP_BANKS,
        rows=hbm.ROWS,
        row_columns=hbm.ROW_COLUMNS,
        max_context=1 << 22,
    )
