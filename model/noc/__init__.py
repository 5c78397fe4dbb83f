"""The golden network."""
