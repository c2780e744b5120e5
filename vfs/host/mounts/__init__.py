"""This host's mounts: their folders, their records, and the processes that serve them."""
