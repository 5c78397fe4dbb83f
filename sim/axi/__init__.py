"""The AXI tops in a simulator, behind cocotbext-axi."""
