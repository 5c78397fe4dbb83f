"""PAPI and its baselines: decoding on GPUs and PIM stacks, step by step."""
