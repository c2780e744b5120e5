"""How a failure becomes an errno."""

import errno
import logging

from backends import CairnError
from vfs.workspace import Workspace

log = logging.getLogger(__name__)


def errno_for(error: Exception, workspace: Workspace) -> int:
    """The sentence goes to .vfs/errors, since the kernel carries only the number."""
    if not isinstance(error, CairnError):
        log.error("a request failed unexpectedly", exc_info=error)
        error = CairnError(
            errno.EIO, "The mount met a fault of its own. Its log has the details; please report it."
        )
    workspace.note_refusal(error)
    # The kernel takes ENOSYS to mean that it need never send this kind of request again.
    return errno.EOPNOTSUPP if error.errno == errno.ENOSYS else error.errno
