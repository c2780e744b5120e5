"""Files' bytes: extents, write buffers, blocks and their cache."""
