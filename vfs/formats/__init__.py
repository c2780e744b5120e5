"""Pure functions on bytes and text: paths, quantities, merges, diffs and tables."""
