"""The door for the kernel: FUSE requests in, namespace calls out.

No rule lives here, only the bookkeeping that the kernel's caches need.
"""

from vfs.fuse.request_loop import prove_serving
from vfs.fuse.serve import serve, stop_serving, wait_for_stop

__all__ = ["prove_serving", "serve", "stop_serving", "wait_for_stop"]
