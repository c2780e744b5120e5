"""The core's side of what features add to the tree: sources, and names that are not stored."""
