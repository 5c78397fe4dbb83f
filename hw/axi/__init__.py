"""Standard AXI interfaces around the cores."""
