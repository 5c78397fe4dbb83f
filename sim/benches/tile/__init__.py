"""The bench of ``tile``, which plays everything around one tile."""
