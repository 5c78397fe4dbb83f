"""A whole model on the accelerator: its program and memory image, and the twin that runs them."""
