"""A grid of dies with contended compute, memory ports and links. It holds no policy."""
