"""Leaving the machine to the writers while they are busy."""

import trio

from vfs.workspace import Workspace

_LOOK_SECONDS = 0.25
# A task rests at most this many times as long as it has worked, so the index moves even in an endless stream.
_REST = 15


async def give_way(workspace: Workspace, began: float) -> None:
    """After work that began at that time."""
    now = trio.current_time()
    until = now + _REST * (now - began)
    while (left := until - trio.current_time()) > 0:
        if not (await workspace.search_calls.setup()).is_busy:
            return
        await trio.sleep(min(left, _LOOK_SECONDS))
