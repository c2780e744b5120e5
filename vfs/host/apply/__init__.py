"""`mountctl apply`: agents, views, conflict rules and sources, from a file."""
