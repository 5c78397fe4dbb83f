"""Measuring a bench by the faults that it catches."""
