"""Scanning git repositories for the paths that they have tracked, and waiting for that.

Postgres withholds a repository's files from a view that could hide one of its paths, until they are scanned.
"""

import errno
import logging
import math
import shutil
import sqlite3
import tempfile
from collections.abc import Awaitable, Callable
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

import trio

from backends import CairnError
from backends.postgres.api.git import GitCalls, GitFile
from backends.postgres.arguments import Tree
from backends.postgres.driver.errors import UnscannedError, WithheldError
from backends.postgres.replies import Extent
from vfs.core.content.blocks import Blocks
from vfs.core.git_access.tracked_paths import TrackedPaths
from vfs.core.lru import LruDict
from vfs.core.session.lease import Lease
from vfs.formats.paths import display_path

log = logging.getLogger(__name__)

# Long enough for a busy worker to open the workspace.
_MAX_UNCLAIMED_SECONDS = 10.0
# Long enough for a client that is already there to take a scan on.
_SCANNER_DELAY = 0.3
_POLL_SECONDS = 0.2
_FIRST_PAUSE, _MAX_PAUSE = 0.01, 0.25
_FILES_AT_ONCE = 100


@dataclass(slots=True)
class _Scan:
    """What a repository had up to the commit `until`."""

    paths: TrackedPaths = field(default_factory=TrackedPaths)
    until: int = 0


# By workspace and repository. A worker closes an idle workspace, and should not then read every pack again.
_scans: LruDict[tuple[str, int], _Scan] = LruDict(32)


class GitScans:
    """Scans git repositories for the paths that they have tracked, or waits for another client to."""

    def __init__(
        self,
        lease: Lease,
        blocks: Blocks,
        identity: str,
        nursery: trio.Nursery,
        run_scanner: Callable[[], Awaitable[None]] | None,
    ) -> None:
        """`run_scanner` runs a client that can serve scans, for as long as that lives."""
        self._lease, self._blocks, self._identity = lease, blocks, identity
        self._nursery, self._run_scanner, self._has_scanner = nursery, run_scanner, False
        # By repository, the paths that need not be sent again. Each index names nearly the same ones.
        self._recorded: LruDict[int, set[bytes]] = LruDict(4)
        lease.calls.use_git_scans(self)

    async def prepare(self, error: UnscannedError, tree: Tree, attempt: int) -> None:
        """Makes it likely that a refused call will pass. The first attempt needs no other client."""
        calls = GitCalls(self._lease.calls.on(tree))
        if attempt == 0 and shutil.which("git"):
            with closing(TrackedPaths()) as paths:
                await self._scan(calls, error.repository, _Scan(paths))
        elif attempt:
            await self._wait(calls, error)
        await calls.update_access(error.repository)

    async def serve(self, poll_seconds: float = math.inf) -> None:
        """Scans what other clients wait for, if this one's view is the whole workspace."""
        calls, requested = GitCalls(self._lease.calls), self._lease.on_git_request.next()
        while not self._lease.has_ended:
            with trio.move_on_after(poll_seconds):
                await requested.wait()
            requested = self._lease.on_git_request.next()
            try:
                for repository in await calls.claim_scans() if shutil.which("git") else ():
                    # One that fails midway is not put back.
                    scan = _scans.pop((self._identity, repository), None) or _Scan()
                    await self._scan(calls, repository, scan)
                    _scans[self._identity, repository] = scan
            except CairnError as error:
                log.info("no scan of a git repository: %s", error.message)
                await trio.sleep(1)

    async def poll(self) -> None:
        """Serves in a client that hears no notifications, until its lease ends."""
        await self.serve(_POLL_SECONDS)

    async def _keep_scanner(self, run: Callable[[], Awaitable[None]]) -> None:
        try:
            await run()
        except* OSError as errors:
            log.warning("no scanner of git repositories: %s", errors.exceptions[0])
        finally:
            self._has_scanner = False

    async def _wait(self, calls: GitCalls, error: UnscannedError) -> None:
        deadline, pause = trio.current_time() + calls.database.retry_timeout, _FIRST_PAUSE
        progress = await calls.request_scan(error.repository, None)
        has_tried_scanner = False
        while not progress.is_done:
            if progress.unclaimed_seconds > _SCANNER_DELAY and not has_tried_scanner:
                has_tried_scanner = True
                if self._run_scanner and not self._has_scanner:
                    self._has_scanner = True
                    self._nursery.start_soon(self._keep_scanner, self._run_scanner)
            if progress.unclaimed_seconds > _MAX_UNCLAIMED_SECONDS and not self._has_scanner:
                advice = "Ask the owner to run mountctl worker, on a host that has git."
            elif trio.current_time() > deadline:
                advice = "That is under way. Try again in a minute."
            else:
                await trio.sleep(pause := min(pause * 1.5, _MAX_PAUSE))
                progress = await calls.request_scan(error.repository, progress.until)
                continue
            what = (
                f"{display_path(error.path or b'/')}: not read: it has yet to be checked against your view."
            )
            raise WithheldError(errno.EACCES, f"{what} {advice}", error.path)

    async def _scan(self, calls: GitCalls, repository: int, scan: _Scan) -> None:
        head, files = await calls.files(repository, scan.until)
        until = head
        # A split index can be read only after its shared half.
        files.sort(key=lambda file: b"/sharedindex." not in file.path)
        try:
            with tempfile.TemporaryDirectory(prefix="cairnfs-git-") as folder:
                for start in range(0, len(files), _FILES_AT_ONCE):
                    batch = files[start : start + _FILES_AT_ONCE]
                    for file, extents in zip(batch, await calls.extents(batch), strict=True):
                        if extents is None:
                            # So that the next scan meets it again.
                            until = scan.until
                        else:
                            await self._add(scan.paths, file, extents, Path(folder, "file"))
            found = await trio.to_thread.run_sync(scan.paths.take_findings)
        except (OSError, sqlite3.Error) as error:
            raise CairnError(
                errno.EIO, f"A git repository could not be scanned ({error}). See that TMPDIR has room."
            ) from error
        recorded = self._recorded.pop(repository, None) or set()
        new = [path for path in found.paths if path not in recorded]
        if await calls.record(repository, new, found.stamps, found.commits, head):
            recorded.update(new)
        self._recorded[repository] = recorded
        scan.until = until

    async def _add(self, paths: TrackedPaths, file: GitFile, extents: list[Extent], copy: Path) -> None:
        if file.path.startswith(b"/lfs/"):
            paths.add_large(file.stat.content_version, file.path, file.stat.size)
            return
        with copy.open("wb") as stream:
            for extent in extents:
                data = await self._blocks.get(extent.block) if extent.block else extent.data or b""
                stream.seek(extent.start)
                stream.write(memoryview(data)[extent.skip : extent.skip + extent.length])
        await trio.to_thread.run_sync(paths.add, file.stat.content_version, file.path, copy)
