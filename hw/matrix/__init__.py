"""A tile's lanes for matrix products, which take its weights as they come from memory."""
