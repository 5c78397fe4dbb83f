"""The golden twin of ``hw.matrix``: ``matrix`` has the timing, and ``matrix_math`` the values."""
