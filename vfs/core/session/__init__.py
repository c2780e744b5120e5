"""One client's connection: its lease, metadata cache, prefetch, locks and audit buffer."""
