"""Connections to Postgres on trio: libpq, the pool, URLs and errors."""
