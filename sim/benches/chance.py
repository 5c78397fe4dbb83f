"""Random numbers for compiled benches, which cannot use Python's generators."""

import numpy as np

from kvloom.model.jit import fragment
from kvloom.model.records import Ints, Record

_ONE = 1 << 16
_GOLDEN, _MULTIPLIER = 0x1E3779B97F4A7C15, 0x3F58476D1CE4E5B9
_LONGEST_SPELL = 60


class Dice(Record):
    count: int = 0


class Spell(Record):
    """A chance that changes every so often, so that a run has calm, busy and blocked spells."""

    chance: int = 0
    left: int = 0


def chances(*values: float) -> Ints:
    return (np.array(values) * _ONE).astype(np.int64)


@fragment
def scrambled(number: int) -> int:
    """Noise that follows from ``number`` alone. It wraps round, so call it only when compiled."""
    number *= _GOLDEN
    number = (number ^ number >> 31 & 0x1FFFFFFFF) * _MULTIPLIER
    return number ^ number >> 29 & 0x7FFFFFFFF


@fragment
def _roll(dice: Dice) -> int:
    dice.count += 1
    return scrambled(dice.count) >> 24 & _ONE - 1


@fragment
def happens(dice: Dice, spell: Spell, choices: Ints) -> bool:
    if not spell.left:
        spell.chance = choices[_roll(dice) % len(choices)]
        spell.left = 1 + _roll(dice) % _LONGEST_SPELL
    spell.left -= 1
    return _roll(dice) < spell.chance
