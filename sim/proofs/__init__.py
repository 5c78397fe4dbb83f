"""Formal proofs: Verilog and its monitor as one circuit, and the engines that decide it."""
