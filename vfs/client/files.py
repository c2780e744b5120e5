"""Reading, listing and changing files."""

import base64
import errno
import stat as modes
from collections.abc import AsyncIterable, AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from datetime import UTC, datetime
from typing import Annotated, BinaryIO

import trio
from msgspec import Meta
from msgspec.structs import replace

from backends import CairnError
from backends.decoding import decoded, encoding_named
from backends.postgres.arguments import Tree
from backends.postgres.replies import Stat
from vfs.client.base import ClientBase, Limit, Message, Offset, When, WorkspacePath, path_in
from vfs.client.editing import MAX_EDIT_SIZE, replaced
from vfs.client.shapes import Agent, Changed, Content, Entry, Kind, Listing, WholeTree
from vfs.core.content.encoding import LEGACY_ENCODING
from vfs.core.fs.path_ops import Bookmark, Files, Found, written_in
from vfs.core.fs.path_reader import PathReader
from vfs.core.fs.text_files import GIVE_ENCODING, about, bytes_for
from vfs.core.nodes import Caller
from vfs.core.write.put import Condition, PutRequest, UnmetError, as_chunks, version_of
from vfs.formats.paths import display_path, name_bytes, name_text, path_text

_EDIT_TRIES = 20
_KINDS: dict[int, Kind] = {modes.S_IFREG: "file", modes.S_IFDIR: "folder", modes.S_IFLNK: "link"}
_PIECE = 1 << 20
_LAST_SECOND = datetime(9999, 1, 1, tzinfo=UTC).timestamp()

Bytes = bytes | bytearray | memoryview | BinaryIO | AsyncIterable[bytes]
Data = str | Bytes
Versions = str | Sequence[str] | None
EncodingName = Annotated[str, Meta(description="Only for text that is not UTF-8, such as windows-1251.")]


def entry_of(found: Found) -> Entry:
    return _entry(found.path, found.stat, is_stored=found.is_stored)


def _entry(path: bytes, stat: Stat, *, is_stored: bool) -> Entry:
    return Entry(
        path_text(path),
        name_text(path.rpartition(b"/")[2]),
        _KINDS.get(modes.S_IFMT(stat.mode), "special"),
        stat.size,
        datetime.fromtimestamp(min(stat.mtime / 1e9, _LAST_SECOND), UTC),
        modes.S_IMODE(stat.mode),
        stat.document if is_stored else None,
        version_of(stat) if is_stored and stat.is_file else None,
        (stat.target and name_text(stat.target)) or None,
    )


async def listing_of(files: Files, folder: Found, after: str | None, limit: int, top: bytes = b"") -> Listing:
    """Its paths start beneath `top`."""
    try:
        page, _, name = base64.urlsafe_b64decode(after or "").partition(b"\0")
    except ValueError:
        raise CairnError(errno.EINVAL, "That is no place in a listing. Pass its `next` as it is.") from None
    found, following = await files.children(folder, Bookmark(page, name), limit)
    mark = base64.urlsafe_b64encode(b"\0".join(following)).decode() if following else None
    return Listing([entry_of(one._replace(path=one.path.removeprefix(top))) for one in found], mark)


def _condition(versions: Versions, *, is_new: bool = False) -> Condition:
    return Condition(
        None if versions is None else (versions,) if isinstance(versions, str) else tuple(versions), is_new
    )


def named_in(encoding: str | None) -> str | None:
    return encoding_named(encoding) if encoding else None


@contextmanager
def _advising(code: int, advice: str) -> Iterator[None]:
    """The core words its refusals for someone with a shell."""
    try:
        yield
    except CairnError as error:
        if error.errno != code:
            raise
        raise CairnError(code, f"{error.message} {advice}", error.path) from error


async def _chunks(data: Bytes) -> AsyncIterator[bytes]:
    if isinstance(data, bytes | bytearray | memoryview):
        data = as_chunks(bytes(data))
    if isinstance(data, AsyncIterable):
        async for chunk in data:
            yield chunk
    else:
        while chunk := await trio.to_thread.run_sync(data.read, _PIECE):
            yield chunk


class FileMethods(ClientBase):
    async def files_at(self, at: When | None) -> Files:
        """The core's own way to a tree's paths."""
        if at is None:
            return self.workspace.files
        return self.workspace.files_in(Tree(at=await self.workspace.history.commit_at(at)))

    async def stat(self, path: WorkspacePath, *, at: When | None = None) -> Entry:
        """Describe a file or folder."""
        found = await (await self.files_at(at)).need(path_in(path), follow=False)
        if found.node.is_generated:
            found = found._replace(
                stat=(await self.workspace.snapshots.take(found.node, Caller.myself())).stat
            )
        return entry_of(found)

    async def exists(self, path: WorkspacePath) -> bool:
        """Whether the path is there, and in view."""
        return await self.workspace.files.find(path_in(path)) is not None

    async def listing(
        self,
        path: WorkspacePath = "/",
        *,
        after: str | None = None,
        limit: Limit = 1000,
        at: When | None = None,
    ) -> Listing:
        """List one page of a folder."""
        files = await self.files_at(at)
        return await listing_of(files, await files.need(path_in(path)), after, limit)

    async def entries(self, path: WorkspacePath = "/", *, at: When | None = None) -> list[Entry]:
        """All that is in a folder."""
        page = await self.listing(path, at=at)
        found = page.entries
        while page.next:
            page = await self.listing(path, after=page.next, at=at)
            found += page.entries
        return found

    async def tree(self, *, since: str | None = None) -> WholeTree:
        """List all that is stored in the caller's view, or nothing if `since` is still the stamp."""
        workspace, entries = self.workspace, None
        if (stamp := f"{workspace.identity}-{await workspace.head()}-{workspace.view_number}") != since:
            entries = [
                _entry(path, stat, is_stored=True)
                if stat.source is None
                else replace(_entry(path, stat, is_stored=False), kind="special")
                for path, stat in await workspace.files.everything()
            ]
        agent = Agent.of(await workspace.agents.named(workspace.agent))
        return WholeTree(workspace.identity, stamp, agent, entries)

    @asynccontextmanager
    async def reading(self, path: WorkspacePath, *, at: When | None = None) -> AsyncIterator[PathReader]:
        """One version of a file, to read in parts."""
        files = await self.files_at(at)
        async with files.reading(await files.need(path_in(path)), as_base=True) as reading:
            yield reading

    async def read(
        self, path: WorkspacePath, offset: Offset = 0, size: Offset | None = None, *, at: When | None = None
    ) -> Content:
        """A file's bytes, or some of them, and their version."""
        async with self.reading(path, at=at) as reading:
            data = await reading.part(offset, None if size is None else offset + size)
            if len(data) == reading.size:
                reading.note_seen()
            legacy = LEGACY_ENCODING if reading.is_legacy_text else None
            return Content(data, reading.version, self.workspace.encoding or legacy)

    async def read_text(
        self, path: WorkspacePath, *, at: When | None = None, encoding: EncodingName | None = None
    ) -> str:
        """A file's text, without its byte order mark. One whose encoding is not known is refused."""
        async with self.reading(path, at=at) as reading:
            setting, named = self.workspace.encoding, named_in(encoding)
            data = await (await reading.for_text(setting, named)).part()
            with about(path_in(path)):
                text = decoded(data, setting, named, fix=GIVE_ENCODING)
            reading.note_seen()
        return text

    async def download(self, path: WorkspacePath, into: BinaryIO, *, at: When | None = None) -> None:
        """Copy a file of any size into an open file."""
        async with self.reading(path, at=at) as reading:
            async for chunk in reading.chunks():
                await trio.to_thread.run_sync(into.write, chunk)
            reading.note_seen()

    async def write(
        self,
        path: WorkspacePath,
        data: Data,
        *,
        message: Message = "",
        if_version: Versions = None,
        if_new: bool = False,
        base: str | None = None,
        fetched: Sequence[str] = (),
        keep_refused: bool = True,
        encoding: EncodingName | None = None,
    ) -> Changed:
        """Save a file as one commit, with any folders that it needs.

        Text gets the encoding, byte order mark and line ends that the file has. Bytes are saved as they are.

        `if_version` and `if_new` refuse unless the file is so. `base` is the version that the data was made
        from: what others have saved since is merged in, as `on-conflict` says. `fetched` is for a copy whose
        writer may not have read it: the versions that it has had, of which the last is the base. Taking back
        an edit of theirs leaves a conflict. Without `keep_refused`, a refusal leaves no NAME.rejected.
        """
        condition = _condition(if_version, is_new=if_new)
        how = PutRequest(condition=condition, merges=self._merges_writes, keeps_refused=keep_refused)
        if base is None and fetched:
            since = written_in(fetched[0]) if fetched[1:] else None
            base, how = fetched[-1], how._replace(how="fetched", fetched_since=since)
        if base is not None and (base,) != condition.versions:
            with self._changing():
                how = how._replace(base=await self.workspace.files.base(base))
        return await self._put(path, data, how, message, encoding)

    async def append(
        self,
        path: WorkspacePath,
        data: Data,
        *,
        message: Message = "",
        keep_refused: bool = True,
        encoding: EncodingName | None = None,
    ) -> Changed:
        """Add to the end of a file, or make it. Appends from many agents all land."""
        return await self._put(
            path, data, PutRequest(append=True, keeps_refused=keep_refused), message, encoding
        )

    async def edit(
        self,
        path: WorkspacePath,
        old: str,
        new: str,
        *,
        replace_all: bool = False,
        if_version: Versions = None,
        message: Message = "",
        encoding: EncodingName | None = None,
    ) -> Changed:
        """Replace exact text, which must be there once, in the file as it is now."""
        files, where, named = self.workspace.files, path_in(path), named_in(encoding)
        for _ in range(_EDIT_TRIES):
            async with files.reading(await files.need(where)) as reading:
                text = await reading.for_text(files.encoding, named)
                data, version = await text.part(0, MAX_EDIT_SIZE + 1), reading.version
            _condition(if_version).require(where, version or "")
            with about(where):
                edited = replaced(where, data, old, new, files.encoding, named, replace_all=replace_all)
            try:
                return await self._put(
                    path, edited, PutRequest(condition=_condition(version), how="replacement"), message
                )
            except UnmetError:
                continue
        raise CairnError(errno.ESTALE, f"Other agents kept changing {display_path(where)}. Lock it first.")

    async def mkdir(self, path: WorkspacePath, *, message: Message = "") -> Changed:
        """Make a folder, and those above it."""
        with self._changing(message) as done:
            is_new = await self.workspace.files.make_folder(where := path_in(path))
        return Changed(path_text(where), done.commit, done.request, is_new)

    async def symlink(self, path: WorkspacePath, target: str, *, message: Message = "") -> Changed:
        """Make a symbolic link, and the folders above it."""
        with self._changing(message) as done:
            await self.workspace.files.make_link(where := path_in(path), name_bytes(target))
        return Changed(path_text(where), done.commit, done.request, True)

    async def set_executable(
        self, path: WorkspacePath, *, executable: bool = True, message: Message = ""
    ) -> Changed:
        """Set or clear a file's executable bits."""
        with self._changing(message) as done:
            await self.workspace.files.set_executable(where := path_in(path), executable)
        return Changed(path_text(where), done.commit, done.request)

    async def move(
        self, path: WorkspacePath, to: WorkspacePath, *, replace: bool = False, message: Message = ""
    ) -> Changed:
        """Give a file or folder a new path. Its history goes with it."""
        with self._changing(message) as done, _advising(errno.EXDEV, "Without a mount, copy each file."):
            await self.workspace.files.move(path_in(path), where := path_in(to), replace=replace)
        return Changed(path_text(where), done.commit, done.request)

    async def announce_move(self, path: WorkspacePath, to: WorkspacePath) -> None:
        """Say that a path is about to be moved by copying it, so that hide rules follow it."""
        await self.workspace.files.announce_move(path_in(path), path_in(to))

    async def remove(
        self,
        path: WorkspacePath,
        *,
        recursive: bool = False,
        if_version: Versions = None,
        message: Message = "",
    ) -> Changed:
        """Remove a file or an empty folder; with `recursive`, all that is in it. History keeps it."""
        with (
            self._changing(message) as done,
            _advising(errno.ENOTEMPTY, "Give `recursive` to remove all of it."),
        ):
            await self.workspace.files.remove(
                where := path_in(path), _condition(if_version), recursive=recursive
            )
        return Changed(path_text(where), done.commit, done.request)

    async def _put(
        self, path: str, data: Data, how: PutRequest, message: str, encoding: str | None = None
    ) -> Changed:
        with self._changing(message) as done:
            files, where = self.workspace.files, path_in(path)
            if isinstance(data, str):
                data = await bytes_for(files, where, data, append=how.append, named=named_in(encoding))
            put = await files.write(where, _chunks(data), how)
        return Changed(
            path_text(where),
            done.commit,
            done.request,
            put.is_new,
            put.version,
            put.outcome,
            put.is_rewritten,
            put.summary,
        )
