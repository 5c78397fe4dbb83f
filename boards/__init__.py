"""Synthesis, platforms and bitstreams."""
