"""The network: routers, duplicate suppression and meshes."""
