"""Scanning git repositories for the paths that they have tracked, and waiting for that.

Postgres withholds a repository's files from a view that could hide one of its paths, until they are scanned.
"""

import errno
import logging
import math
import re
import shutil
import sqlite3
import tempfile
from collections.abc import Awaitable, Callable, Iterable
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import trio

from backends import CairnError
from backends.git.object_files import (
    SUBMODULE,
    TREE,
    Entry,
    GitObject,
    UnreadableError,
    index_entries,
    lfs_pointer_ids,
    loose_object,
    packed_objects,
    tree_entries,
)
from backends.postgres.api.git import GitCalls, GitFile
from backends.postgres.arguments import Tree
from backends.postgres.driver.errors import UnscannedError, WithheldError
from backends.postgres.replies import Extent
from vfs.core.content.blocks import Blocks
from vfs.core.lru import LruDict
from vfs.core.session.lease import Lease
from vfs.formats.paths import MAX_PATH_LENGTH, display_path

Stamp = tuple[int, int]

_SCHEMA = """
    create table tree (id primary key, body);
    -- Where a tree stands in some commit, whether or not it has come yet.
    create table placed (id, folder, primary key (id, folder)) without rowid;
    -- The trees and blobs that have a path.
    create table named (id primary key) without rowid;
    -- Each part of each path.
    create table basename (name primary key) without rowid;
    -- A file, with each tree and blob in it that has no path yet.
    create table waiting (content, written, id, primary key (content, written, id)) without rowid;
    -- An LFS file, with the ids that its pointer has under SHA-1 and SHA-256.
    create table large (content, written, sha1, sha256);
    create table shared_index (id primary key, data);
"""
_ID = rb"([0-9a-f]{40}(?:[0-9a-f]{24})?)"
# How a commit starts, or a tag.
_POINTER = re.compile(rb"(?:tree|object) %s\n(?:parent %s|type (commit))?" % (_ID, _ID))

log = logging.getLogger(__name__)

# Long enough for a busy worker to open the workspace.
_MAX_UNCLAIMED_SECONDS = 10.0
# Long enough for a client that is already there to take a scan on.
_SCANNER_DELAY = 0.3
_POLL_SECONDS = 0.2
_FIRST_PAUSE, _MAX_PAUSE = 0.01, 0.25
_FILES_AT_ONCE = 100


class Findings(NamedTuple):
    """What a scan of a repository has found."""

    paths: list[bytes]
    # The files that hold nothing under any path but those found so far.
    stamps: list[Stamp]
    # Each with its first parent.
    commits: list[tuple[bytes, bytes | None]]


class TrackedPaths:
    """Works out the paths that a repository has tracked, from its files in whatever order they come.

    It keeps the trees in a temporary database, and no file's content. Its methods block.
    """

    def __init__(self) -> None:
        self._db = sqlite3.connect("", check_same_thread=False)
        self._db.executescript(_SCHEMA)
        self._paths: set[bytes] = set()
        self._commits: dict[bytes, bytes | None] = {}
        self._unfinished: set[Stamp] = set()

    def close(self) -> None:
        self._db.close()

    def add(self, stamp: Stamp, path: bytes, file: Path) -> None:
        """`path` is from the git directory. A file that git cannot read is never among the findings."""
        folder, name = path.split(b"/")[-2:]
        with suppress(UnreadableError):
            if name.endswith(b".pack"):
                self._add_objects(stamp, packed_objects(file), is_pack=True)
            elif path.startswith(b"/objects/"):
                self._add_objects(stamp, [loose_object(file, bytes.fromhex((folder + name).decode()))])
            elif name == b"AUTO_MERGE":
                # Only this leads to the files that a merge has put conflict markers in.
                if top := re.match(_ID, file.read_bytes()):
                    self._place([(bytes.fromhex(top[1].decode()), b"")])
            else:
                self._add_index(name, file)
            self._unfinished.add(stamp)

    def add_large(self, stamp: Stamp, path: bytes, size: int) -> None:
        """An LFS file has the path of the blob that points to it."""
        self._db.execute(
            "insert into large values (?, ?, ?, ?)", (*stamp, *lfs_pointer_ids(path[-64:], size))
        )
        self._unfinished.add(stamp)

    def take_findings(self) -> Findings:
        """What is new since the last call."""
        parts = {part for path in self._paths for part in path.split(b"/")}
        self._db.executemany("insert or ignore into basename values (?)", zip(parts))
        self._db.execute("delete from waiting where exists (select 1 from named where id = waiting.id)")
        self._db.executemany("delete from waiting where id = ?", self._trees_with_no_news())
        self._db.execute("delete from large where exists (select 1 from named where id in (sha1, sha256))")
        waiting = set(
            self._db.execute("select content, written from waiting union select content, written from large")
        )
        found = Findings(list(self._paths), list(self._unfinished - waiting), list(self._commits.items()))
        self._paths, self._commits = set(), {}
        self._unfinished &= waiting
        self._db.commit()
        return found

    def _trees_with_no_news(self) -> list[tuple[bytes]]:
        """Those that are in no commit, as an aborted one leaves, but list only known names and blobs."""

        def is_known(mode: int, name: bytes, own: bytes) -> bool:
            query = (
                "select 1 from basename where name = ? and (? or exists (select 1 from named where id = ?))"
            )
            return bool(self._db.execute(query, (name, mode in (TREE, SUBMODULE), own)).fetchone())

        trees = self._db.execute("select id, body from tree where id in (select id from waiting)").fetchall()
        return [(own,) for own, body in trees if all(is_known(*one) for one in tree_entries(body, len(own)))]

    def _add_index(self, name: bytes, file: Path) -> None:
        if name.startswith(b"sharedindex."):
            row = name.removeprefix(b"sharedindex."), file.read_bytes()
            self._db.execute("replace into shared_index values (?, ?)", row)
        self._place(self._name(index_entries(file, self._shared_index), b""))

    def _shared_index(self, name: bytes) -> bytes | None:
        row = self._db.execute("select data from shared_index where id = ?", (name,)).fetchone()
        return row[0] if row else None

    def _add_objects(self, stamp: Stamp, objects: Iterable[GitObject], *, is_pack: bool = False) -> None:
        tops = []
        for one in objects:
            if one.kind in ("tree", "blob"):
                self._db.execute("insert or ignore into waiting values (?, ?, ?)", (*stamp, one.id))
            if one.kind == "tree":
                self._add_tree(one)
            elif (pointer := _POINTER.match(one.body)) and not pointer[3]:
                tops.append((bytes.fromhex(pointer[1].decode()), b""))
                if one.kind == "commit":
                    self._commits[one.id] = bytes.fromhex(pointer[2].decode()) if pointer[2] else None
        self._place(tops)
        if is_pack:
            self._place([(orphan, b"") for orphan in self._orphans(stamp)])

    def _add_tree(self, tree: GitObject) -> None:
        if self._db.execute("insert or ignore into tree values (?, ?)", (tree.id, tree.body)).rowcount:
            for (folder,) in self._db.execute(
                "select folder from placed where id = ?", (tree.id,)
            ).fetchall():
                self._place(self._name(tree_entries(tree.body, len(tree.id)), folder))

    def _orphans(self, stamp: Stamp) -> set[bytes]:
        """A pack's trees that are in no commit or other tree, as when a ref points at one."""
        trees = self._db.execute(
            "select id, body from waiting join tree using (id) where content = ? and written = ? "
            "and not exists (select 1 from named where id = waiting.id)",
            stamp,
        ).fetchall()
        inner = {entry.id for own, body in trees for entry in tree_entries(body, len(own))}
        return {own for own, _ in trees} - inner

    def _place(self, trees: list[tuple[bytes, bytes]]) -> None:
        """Puts each tree at a folder, and names all that is beneath it."""
        while trees:
            own, folder = trees.pop()
            if self._db.execute("insert or ignore into placed values (?, ?)", (own, folder)).rowcount:
                self._db.execute("insert or ignore into named values (?)", (own,))
                if row := self._db.execute("select body from tree where id = ?", (own,)).fetchone():
                    trees += self._name(tree_entries(row[0], len(own)), folder)

    def _name(self, entries: Iterable[Entry], folder: bytes) -> list[tuple[bytes, bytes]]:
        """Notes the files' paths, and returns the trees with theirs."""
        trees, blobs = [], []
        for mode, name, own in entries:
            path = folder + name.rstrip(b"/")
            if len(path) > MAX_PATH_LENGTH:
                continue
            if mode == TREE:
                trees.append((own, path + b"/"))
            else:
                blobs.append((own,))
            # A split index keeps some names in its other half.
            if name:
                self._paths.add(path + b"/" * (mode in (TREE, SUBMODULE)))
        self._db.executemany("insert or ignore into named values (?)", blobs)
        return trees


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
            await self.wait(calls, error.repository, error.path)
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

    async def wait(self, calls: GitCalls, repository: int, path: bytes | None = None) -> None:
        """Until another client has scanned it. `path` is for the error."""
        deadline, pause = trio.current_time() + calls.database.retry_timeout, _FIRST_PAUSE
        progress = await calls.request_scan(repository, None)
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
                progress = await calls.request_scan(repository, progress.until)
                continue
            what = f"{display_path(path or b'/')}: not read: it has yet to be checked against your view."
            raise WithheldError(errno.EACCES, f"{what} {advice}", path)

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
