"""Waveforms: writing, reading and comparing them."""
