"""Bit-exact twins of the floating-point units. Numbers are bit patterns held in integers."""
