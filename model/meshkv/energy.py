"""The energy of what the twin counted. What each event costs is an assumption."""

from kvloom.model.meshkv.report import Counts
from kvloom.spec.meshkv import EnergyParams


def event_energies_j(p: EnergyParams, counts: Counts) -> dict[str, float]:
    picojoules = {
        "memory": counts.read.sum() * p.word_bits / 8 * p.memory_byte_pj,
        "links": counts.links.sum() * p.payload_bits / 8 * p.hop_byte_pj,
        "multipliers": counts.multiplied.sum() * p.word_elements * p.mac_pj,
    }
    return {name: float(pj) * 1e-12 for name, pj in picojoules.items()}
