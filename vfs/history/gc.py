"""Retention, gc and purge, for the owner."""

import errno
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import trio

from backends import CairnError
from backends.postgres.api.upkeep import VersionKey
from backends.postgres.arguments import MAIN, Selection
from backends.postgres.replies import Difference, State
from backends.retry import retry_in_thread
from vfs.core.access.globs import compile_glob
from vfs.core.content.blocks import BlockCache, BlockStore
from vfs.core.fs.open_trees import Trees
from vfs.core.local.disk_handle import on_disk
from vfs.formats.paths import display_path, is_within
from vfs.history.audit import call_roll
from vfs.history.plans.commit_plan import CommitOptions, plan_and_commit
from vfs.history.plans.merge import plan_merge
from vfs.history.plans.plan import Plan
from vfs.history.purge_copies import find_copies

_BLOCKS_AT_ONCE = 500
_BACKUP_POLL_SECONDS = 0.25

Report = Callable[[str], None]
# Blanks and counts the rows that surveys hold at a path, or in a dry run only counts them. It blocks.
PurgeSurveys = Callable[[bytes, bool], int]


class Collected(NamedTuple):
    """What a gc or a purge removed, or in a dry run would remove."""

    versions: int
    blocks: int = 0
    # In rows and in blocks.
    size: int = 0
    # Files elsewhere that hold, or once held, what was purged.
    spared: tuple[bytes, ...] = ()
    # Editors' copies that went with it: those in the workspace, and those on this host alone.
    copies: tuple[bytes, ...] = ()
    private: tuple[bytes, ...] = ()
    # Files that are named like copies, and were kept.
    doubtful: tuple[bytes, ...] = ()
    surveyed_rows: int = 0


class GarbageCollector:
    """Removes old versions and their blocks: those that retention lets go, or all of one path."""

    def __init__(self, trees: Trees, store: BlockStore, cache: BlockCache) -> None:
        self._trees = trees
        self._calls = trees.shared.lease.calls.upkeep
        self._hooks = trees.shared.hooks
        self._store = store
        self._cache = cache

    async def set_retention(self, glob: str, seconds: float | None) -> None:
        """An editor's backup of a file holds an old version of it, and so goes by the same rule."""
        await self._calls.set_retention(compile_glob(glob, with_backups=True), seconds)

    async def retention(self) -> list[tuple[bytes, float | None]]:
        return await self._calls.retention()

    async def collect(self, report: Report) -> Collected:
        await call_roll(self._calls)
        await self._calls.end_abandoned()
        versions = 0
        reached: VersionKey | None = (-1, 0, 0)
        while reached:
            marked, reached = await self._calls.forget_expired(reached)
            versions += marked
            report(f"Found {versions:,} versions to forget")
        for hook in self._hooks.on_collected:
            await hook(())
        return await self._sweep(versions, report)

    async def purge(
        self, path: bytes, report: Report, *, dry_run: bool = False, surveys: PurgeSurveys | None = None
    ) -> Collected:
        if not path:
            raise CairnError(
                errno.EINVAL, "That would purge everything. Use mountctl workspace remove instead."
            )
        copies = await find_copies(self._calls, path, self._private_stores())
        documents = list(copies.stored)
        versions, spared = await self._calls.purge(path, documents, dry_run=True)
        found = Collected(
            versions,
            spared=tuple(spared),
            copies=tuple(sorted({one for paths in copies.stored.values() for one in paths})),
            private=tuple(sorted(copy.path for copy in copies.private)),
            doubtful=tuple(sorted(copies.doubtful - {*spared})),
            surveyed_rows=await trio.to_thread.run_sync(surveys, path, True) if surveys else 0,
        )
        is_known = versions or found.private or found.surveyed_rows
        history = self._trees.open(MAIN).calls.history
        if not is_known and not (await history.log(path, None, 1, True, Selection(everywhere=True)))[0]:
            raise CairnError(
                errno.ENOENT, f"There has never been a {display_path(path)} in the workspace. Check the path."
            )
        if dry_run:
            return found
        how = CommitOptions(
            f"Purge {display_path(path)[:2000]}", "Pause whoever is writing there, and purge again."
        )
        removal = partial(_plan_removal, path=path, copies=copies.stored)
        await plan_and_commit(self._trees.open(MAIN), removal, how)
        # Before the call that makes every mount drop what it has cached.
        with on_disk():
            for copy in copies.private:
                copy.store.destroy(copy.place)
        versions, spared = await self._calls.purge(path, documents, dry_run=False)
        for hook in self._hooks.on_collected:
            await hook((path, *found.copies))
        swept = await self._sweep(versions, report)
        # After the log, from which a survey would take the rows again.
        if surveys:
            await trio.to_thread.run_sync(surveys, path, False)
        return found._replace(versions=versions, blocks=swept.blocks, size=swept.size, spared=tuple(spared))

    def _private_stores(self) -> Path:
        """How their paths begin. Each is named INSTALLATION-WORKSPACE-AGENT."""
        own = self._trees.shared.rejected
        installation, workspace, _ = own.name.split("-", 2)
        return own.with_name(f"{installation}-{workspace}-")

    async def _sweep(self, versions: int, report: Report) -> Collected:
        """A block's row outlasts its object, so a sweep that is cut short is finished by the next."""
        size = await self._calls.sweep_extents()
        while (blocks := await self._calls.doom_blocks()) is None:
            report("Waiting for a backup to end, before removing blocks")
            await trio.sleep(_BACKUP_POLL_SECONDS)
        for first in range(0, len(blocks), _BLOCKS_AT_ONCE):
            report(f"Removing blocks: {first:,} of {len(blocks):,}")
            batch = blocks[first : first + _BLOCKS_AT_ONCE]
            delete = partial(self._store.store.delete, [self._store.key(block) for block in batch])
            await retry_in_thread(delete, trio.current_time() + 30, finish=True)
            for block in batch:
                self._cache.discard(block.id.hex)
            await self._calls.drop_blocks(batch)
        return Collected(versions, len(blocks), size + sum(block.size for block in blocks))


async def _plan_removal(plan: Plan, path: bytes, copies: dict[int, list[bytes]]) -> None:
    top = await plan.tree.metadata.at(path)
    documents = {stat.document for _, stat in await plan.tree.metadata.walk(top, path)} if top else set()
    documents |= copies.keys()
    await plan.load(documents)
    removals = []
    for document in documents:
        if (target := await plan.target(document)) and (state := plan.present_state(target)):
            named = copies.get(document, ())
            spots = [spot for spot in state.spots if is_within(spot.path, path) or spot.path in named]
            removals.append(Difference(document, State(state.stat, spots), None))
    await plan_merge(plan, [removal for removal in removals if removal.before and removal.before.spots])
