"""From an LLM's config.json to verified Verilog and system-level figures."""

__version__ = "0.1.0"
