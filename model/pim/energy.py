"""Energy from command counts. Refresh, static power and the softmax's arithmetic are left out."""

from typing import NamedTuple

from kvloom.model.pim.run import ChannelRun
from kvloom.spec.pim.channel import ChannelParams
from kvloom.spec.pim.commands import Kind, Unload
from kvloom.spec.pim.stack import COLUMN_BYTES, RANKS, StackParams

_WORD_BITS = 8 * COLUMN_BYTES
_PICO = 1e-12


class Energy(NamedTuple):
    dram_j: float
    fpu_j: float
    transfer_j: float


def channel_energy(stack: StackParams, channel: ChannelParams, run: ChannelRun) -> Energy:
    counts, unloads = run.counts.tolist(), run.unloads.tolist()
    row_bits = channel.all_groups * channel.banks * channel.row_columns * _WORD_BITS
    dram = counts[Kind.ACTAB] * row_bits * stack.activate_pj
    dram += counts[Kind.MACAB] * channel.units * _WORD_BITS * stack.read_pj
    fpu = run.fpu_macs * channel.units * channel.lanes * stack.mac_pj

    # A broadcast is charged for one path, as in AttAcc. Other moves carry a word in each
    # pseudo-channel, and one that gathers the context carries a word from each rank.
    words = counts[Kind.MVGB] + counts[Kind.MVSB] + (RANKS - 1) * unloads[Unload.CONTEXT]
    inside = counts[Kind.WRGB] + channel.pseudo_channels * words
    outside = counts[Kind.WRGB] + channel.pseudo_channels * unloads[Unload.OUTPUTS]
    outside += unloads[Unload.CONTEXT]
    transfer = _WORD_BITS * (inside * stack.die_path_pj + outside * stack.interposer_pj)
    return Energy(dram * _PICO, fpu * _PICO, transfer * _PICO)
