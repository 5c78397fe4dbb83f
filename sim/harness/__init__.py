"""Runs any ``Bench`` in lock-step with a simulator.

A bench never sees the RTL's outputs, so it can run ahead in this process while cocotb plays its
stimulus, a batch of cycles at a time, in the simulator's.
"""
