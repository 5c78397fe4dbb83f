"""The golden twin of ``hw.vector``, the unit that runs a model's program."""
