"""Golden twins of the hardware, and the system models built on them."""
