"""From an LLM's config.json to verified Verilog and system-level figures.

``__init__.pyi`` lists the public names. Each loads on first use, so importing kvloom is instant.
"""

import lazy_loader

__version__ = "0.1.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
