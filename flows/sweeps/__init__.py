"""The parts of ``kvloom sweep``."""
