"""Files that stay on this host's disk: local paths, scratch, and rejected content."""
