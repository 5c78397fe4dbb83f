"""Language models as shapes: how large each matrix and the KV cache is, with no weights."""
