"""The control folder, `.vfs`, and the guide, `WORKSPACE.md`.

They let an agent that has only a shell do all that it may, with plain files.
"""

from vfs.control.folder import attach
from vfs.control.guide import guide_text
from vfs.control.reports import conflict_sentence, local_time, lock_cells, save_cells

__all__ = ["attach", "conflict_sentence", "guide_text", "local_time", "lock_cells", "save_cells"]
