"""The benches of the AXI tops, in lock-step with the twins of their adapters and cores."""
