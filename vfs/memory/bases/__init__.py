"""Bases as tables: their rows, queries, exports and loads."""
