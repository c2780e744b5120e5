"""Three-way merging for stale saves, branches, requests and undo, by each file's format.
Pure functions of bytes, which refuse rather than guess."""

from .files import MERGE_LIMIT, Merged, merge, merge_keeping_ours, reapply
from .formats import is_markdown, is_prose

__all__ = ["MERGE_LIMIT", "Merged", "is_markdown", "is_prose", "merge", "merge_keeping_ours", "reapply"]
