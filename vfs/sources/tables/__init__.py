"""A database as files: a folder of rows for each table, whole tables, and queries."""

from vfs.sources.tables.state import Tables

__all__ = ["Tables"]
