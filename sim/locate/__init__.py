"""Finding where inside a design a mismatch begins."""
