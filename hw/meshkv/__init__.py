"""The MeshKV accelerator: placement, homes, requesters and attention tiles."""
