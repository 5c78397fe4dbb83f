"""The software side of the AXI tops."""
