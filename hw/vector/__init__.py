"""The vector unit: it runs a model's program, and does all but matrices and attention."""
