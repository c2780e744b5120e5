"""The control folder, `.vfs`, and the guide, `WORKSPACE.md`.

They let an agent that has only a shell do all that it may, with plain files.
"""

from vfs.control.branches import paths_summary, request_text
from vfs.control.folder import attach
from vfs.control.guide import guide_text
from vfs.control.reports import (
    IN_MEMORY_ONLY,
    conflict_lines,
    conflict_sentence,
    local_time,
    lock_cells,
    save_cells,
    save_heading,
)

__all__ = [
    "IN_MEMORY_ONLY",
    "attach",
    "conflict_lines",
    "conflict_sentence",
    "guide_text",
    "local_time",
    "lock_cells",
    "paths_summary",
    "request_text",
    "save_cells",
    "save_heading",
]
