"""Who sees what: agents, their views, and the globs in those."""
