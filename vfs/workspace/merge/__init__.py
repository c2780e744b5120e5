"""Three-way merging of a stale save: text by lines, JSON and front matter by keys.
Pure functions of bytes, which refuse rather than guess."""

from .files import MERGE_LIMIT, merge

__all__ = ["MERGE_LIMIT", "merge"]
