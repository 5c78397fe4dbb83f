"""Co-simulation, traces, proofs and mutation."""
