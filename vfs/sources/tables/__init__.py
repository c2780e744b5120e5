"""A database as files: a folder of rows for each table, whole tables, and queries."""

from vfs.sources.tables.folders import DatabaseFolder
from vfs.sources.tables.names import FORMATS
from vfs.sources.tables.queries import QueryFile
from vfs.sources.tables.staged_changes import apply_change, assess_changes, readable_changes
from vfs.sources.tables.state import Tables

__all__ = [
    "FORMATS",
    "DatabaseFolder",
    "QueryFile",
    "Tables",
    "apply_change",
    "assess_changes",
    "readable_changes",
]
