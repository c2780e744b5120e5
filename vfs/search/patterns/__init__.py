"""The parts of indexed grep that know nothing of the workspace.

A file's signature rules it out cheaply, and the real grep reads the files that are left.
"""

from vfs.search.patterns.process import check_pattern, first_match, matching
from vfs.search.patterns.syntax import Pattern
from vfs.search.patterns.trigrams import needed, signature

__all__ = ["Pattern", "check_pattern", "first_match", "matching", "needed", "signature"]
