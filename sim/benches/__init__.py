"""One lock-step bench per design."""
