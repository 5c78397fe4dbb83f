"""Chunked, pipelined prefill on a wafer: MOCAP and its baselines."""
