"""From Amaranth components to Verilog that people can read."""
