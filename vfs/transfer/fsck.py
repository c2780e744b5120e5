"""fsck: every invariant of a workspace's rows, and every block that its history needs."""

from collections.abc import Iterator
from functools import partial

import trio

from backends import CairnError, OutageError
from backends.postgres.admin.owner import Admin
from backends.postgres.replies import Block, WorkspaceSummary
from backends.retry import retry_in_thread
from vfs.core.content.blocks import BlockStore
from vfs.formats.paths import display_path
from vfs.transfer.import_tree import Progress

_RETRY_SECONDS = 30.0
_READERS = 4


def check_workspace(
    admin: Admin, workspace: WorkspaceSummary, store: BlockStore, progress: Progress, *, read_blocks: bool
) -> list[str]:
    """The order is what makes it safe beside writers: a block has a row, then an object, and then a use."""
    problems = [
        f"{what} ({count:,} found, such as {one})" for what, count, one in admin.broken_rows(workspace.name)
    ]
    used = admin.used_blocks(workspace.name)
    sizes = trio.run(_list, store)
    known = admin.known_blocks(workspace.id)
    problems += [
        f"the object {key} has no row" for key in sorted(sizes) if key.rpartition("/")[2] not in known
    ]
    faults = {
        block: "missing" if store.key(block) not in sizes else "the wrong size"
        for block, _ in used
        if sizes.get(store.key(block)) != block.size
    }
    if read_blocks:
        damaged = trio.run(
            _find_damaged, store, [block for block, _ in used if block not in faults], progress
        )
        faults |= dict.fromkeys(damaged, "damaged")
    return problems + [
        f"the block {store.key(block)} is {faults[block]}; it was written to {display_path(path or b'?')}"
        for block, path in used
        if block in faults
    ]


async def _list(store: BlockStore) -> dict[str, int]:
    return await retry_in_thread(
        lambda: dict(store.store.sizes(store.prefix)), trio.current_time() + _RETRY_SECONDS, finish=True
    )


async def _find_damaged(store: BlockStore, blocks: list[Block], progress: Progress) -> list[Block]:
    damaged: list[Block] = []
    outages: list[OutageError] = []
    count = size = 0
    total = sum(block.size for block in blocks)

    async def read(queue: Iterator[Block]) -> None:
        nonlocal count, size
        for block in queue:
            try:
                await retry_in_thread(partial(store.get, block), trio.current_time() + _RETRY_SECONDS)
            except OutageError as error:
                outages.append(error)
                return
            except CairnError:
                damaged.append(block)
            count, size = count + 1, size + block.size
            progress(count, size, len(blocks), total)

    async with trio.open_nursery() as nursery:
        shared = iter(blocks)
        for _ in range(_READERS):
            nursery.start_soon(read, shared)
    if outages:
        raise outages[0]
    return damaged
