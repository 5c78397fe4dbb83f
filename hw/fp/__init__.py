"""Pipelined IEEE 754 units, generic in the format."""
