"""Checking the floating-point units in bulk: operands, a fast runner, and outside oracles."""
