"""Finding the paths that a git repository has tracked, which decide who may read it."""
