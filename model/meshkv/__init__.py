"""Golden twins of the MeshKV accelerator, and the host that drives it."""
