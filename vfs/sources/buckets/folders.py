"""A prefix as a folder. It exists while a key lies under it, if only its own marker."""

import errno
import io
import os
import stat as modes
from contextlib import aclosing

from backends import CairnError, suppress_errno
from backends.buckets.model import Listing, Object, entries
from backends.gather import together
from backends.postgres.arguments import RenameMode
from vfs.core.access.globs import Level
from vfs.core.nodes import Caller, Handle, Node, Page, is_writing
from vfs.formats.file_names import ANY_FILE, has_file_type, is_set_aside, scratch_for, scratch_targets
from vfs.formats.paths import display_path
from vfs.sources.buckets.descriptions import is_marker
from vfs.sources.buckets.files import BucketFile, needed_to_open, open_buffer
from vfs.sources.buckets.keys import escaped, folder_path, is_escaped, last_part, name_of, start_of
from vfs.sources.buckets.objects import Objects
from vfs.sources.buckets.rename import rename_file
from vfs.sources.buckets.write_buffer import ObjectBuffer, buffer_at, is_unsaved
from vfs.sources.common.nodes import SourceFolder


class BucketFolder(SourceFolder):
    """A prefix as a folder."""

    def __init__(self, objects: Objects, prefix: str = "") -> None:
        super().__init__(objects.site, folder_path(objects.path, prefix))
        self._objects, self._prefix = objects, prefix

    async def names(self, after: bytes = b"") -> Page:
        objects = self._objects
        await objects.refresh()
        if not objects.folder_level(self._prefix):
            raise CairnError(errno.ENOENT, f"There is no {display_path(self.path)}.")
        listing = await objects.bucket.list(self._prefix, after.decode() or None)
        shown: dict[bytes, Object | str] = {
            _folder_name(prefix): prefix for prefix in listing.prefixes if objects.folder_level(prefix)
        }
        for found in listing.objects:
            if not is_marker(found) and self._shows(found.key):
                part = last_part(found.key)
                is_taken = name_of(part) in shown or await self._is_folder_elsewhere(found.key, listing)
                shown[escaped(part) if is_taken else name_of(part)] = objects.known[found.key] = found
        for name, entry in shown.items():
            objects.listed[self.path + b"/" + name] = entry
        new = {name_of(last_part(buffer.key)) for buffer in self._new_buffers()}
        names = shown.keys() - new if after else shown.keys() | new
        return Page(sorted(names), listing.token.encode() if listing.token else None)

    async def _is_folder_elsewhere(self, key: str, page: Listing) -> bool:
        """Whether another page has a folder of that name, as when `logs.txt` parts `logs` from `logs/`."""
        ends = (*page.prefixes[-1:], page.objects[-1].key)
        may_follow = page.token is not None and any(end.startswith(key) for end in ends)
        came_before = isinstance(self._objects.listed.get(self._objects.path_of(key)), str)
        return (may_follow or came_before) and await self._has_folder(key + "/")

    def _new_buffers(self) -> list[ObjectBuffer]:
        return [
            buffer
            for path, buffer in self.site.buffers.items()
            if isinstance(buffer, ObjectBuffer) and path.rpartition(b"/")[0] == self.path
            if buffer.is_new and self._shows(buffer.key)
        ]

    def _shows(self, key: str) -> bool:
        return bool(self._objects.level(key)) and not self.site.has_made_way(self._objects.path_of(key))

    async def _has_folder(self, prefix: str) -> bool:
        return bool(self._objects.folder_level(prefix)) and await self._objects.has_folder(prefix)

    async def lookup(self, name: bytes, *, listed: bool = False) -> Node | None:
        objects = self._objects
        entry = objects.listed.get(self.path + b"/" + name) if listed else None
        if isinstance(entry, Object):
            return BucketFile(objects, entry.key, entry, listed=True) if self._shows(entry.key) else None
        if entry is None:
            await objects.refresh()
            key = self._plain_key(name)
            if key and (buffer := buffer_at(objects, key)) and buffer.is_new and self._shows(key):
                return BucketFile(objects, key, None)
            entry = await self._find(name)
        if isinstance(entry, Object):
            return BucketFile(objects, entry.key, entry)
        return BucketFolder(objects, entry) if entry and objects.folder_level(entry) else None

    def _plain_key(self, name: bytes) -> str | None:
        return self._prefix + name.decode() if _is_text(name) and not is_escaped(name) else None

    async def _find(self, name: bytes) -> Object | str | None:
        """What the view shows under a name: an object, or a folder's prefix."""
        if (key := self._plain_key(name)) is None:
            entry = await self._find_escaped(name)
            if isinstance(entry, Object):
                return await self._objects.head(entry.key) if self._shows(entry.key) else None
            return entry if entry and self._objects.folder_level(entry) else None

        async def folder() -> Object | str | None:
            return key + "/" if await self._has_folder(key + "/") else None

        async def file() -> Object | str | None:
            return await self._objects.head(key) if self._shows(key) else None

        prefix, found = await together([folder, file], width=2)
        return prefix or found

    async def _find_escaped(self, name: bytes) -> Object | str | None:
        """Only by listing: a server might read a made-up `..` in a key as a way out of the prefix."""
        if not _is_text(name):
            return None
        async with aclosing(entries(self._objects.bucket, self._prefix + start_of(name))) as found:
            async for entry in found:
                if isinstance(entry, str):
                    if _folder_name(entry) == name:
                        return entry
                elif not is_marker(entry) and escaped(last_part(entry.key)) == name:
                    return entry
        return None

    async def _key_to_write(self, name: bytes) -> str:
        """The key of the file that has this name, or would have it."""
        path = self.path + b"/" + name
        self.site.require_writable(path)
        if key := self._plain_key(name):
            return key
        if isinstance(entry := await self._find_escaped(name), Object) and self._objects.level(entry.key):
            return entry.key
        raise self._unfit(name)

    def _unfit(self, name: bytes) -> CairnError:
        reason = "a new name in a bucket must be UTF-8, and cannot end in %file or %dir. Choose another."
        return self.site.refusal(self.path + b"/" + name, reason, errno.EINVAL)

    async def _require_no_hidden_folder(self, key: str) -> None:
        """An object of its name would put its keys out of reach on some servers."""
        objects = self._objects
        if not objects.folder_level(key + "/") and await objects.has_folder(key + "/"):
            self.site.require_level(objects.path_of(key), Level.HIDE, Level.WRITE)

    async def hosts_scratch(self, name: bytes, targets: list[bytes]) -> bool:
        view, folder = self.site.source_log.view, self.path + b"/"
        if not targets or not self.site.settings.writable:
            return False
        if view.singling_out(folder, folder + name) == Level.HIDE or await self._find(name):
            return False
        if ANY_FILE in targets:
            return Level.WRITE in {view.covering(folder), *view.levels_beneath(folder)}
        return any(
            view.singling_out(folder, folder + one) == Level.WRITE for one in await self._likely(targets)
        )

    async def _likely(self, targets: list[bytes]) -> list[bytes]:
        return [one for one in targets if one == ANY_FILE or has_file_type(one) or await self._find(one)]

    async def create(self, name: bytes, mode: int, flags: int, caller: Caller) -> tuple[Node, Handle]:
        objects = self._objects
        await objects.refresh()
        key = await self._key_to_write(name)
        path = objects.path_of(key)
        await objects.require(key, Level.APPEND, to_replace=not flags & os.O_APPEND)
        await self._require_no_hidden_folder(key)
        if await self._likely(scratch_targets(name, flags, mode)):
            objects.expect_scratch(key)
        if self.site.take_way(path):
            flags = flags & ~os.O_EXCL | os.O_TRUNC
        had = objects.saves.deleted_versions(key, await self.site.bases.process_of(caller))
        if is_claimed := bool(flags & os.O_EXCL):
            found: Object | None = await self._claim(key, caller)
            flags &= ~os.O_TRUNC
        elif (found := await objects.head(key)) and is_writing(flags):
            self.site.require_level(path, objects.level(key), needed_to_open(flags))
        handle = await open_buffer(objects, key, found, flags, caller, makes=True)
        if is_claimed or found is None:
            handle.buffer.deleted = had
        return BucketFile(objects, key, found), handle

    async def _claim(self, key: str, caller: Caller) -> Object:
        """Only the bucket can say which of several mounts came first."""
        maker = await self.site.bases.process_of(caller)
        with suppress_errno(errno.ESTALE):
            if not is_unsaved(self._objects, key):
                return await self._objects.put(key, io.BytesIO(), 0, None, caller.pid, maker)
        raise _exists(self._objects.path_of(key))

    async def make(
        self, name: bytes, mode: int, caller: Caller, *, rdev: int = 0, target: bytes | None = None
    ) -> Node:
        objects, path = self._objects, self.path + b"/" + name
        if modes.S_ISREG(mode):
            node, handle = await self.create(name, mode, os.O_WRONLY | os.O_EXCL, caller)
            await handle.aclose()
            return node
        if not modes.S_ISDIR(mode):
            raise self.site.refusal(path, "a bucket holds only files and folders.", errno.EPERM)
        await objects.refresh()
        if (key := self._plain_key(name)) is None:
            raise self._unfit(name)
        await self.site.require_direct(path, objects.folder_level(key + "/"), Level.APPEND)
        if not objects.level(key):
            self.site.require_level(path, Level.HIDE, Level.APPEND)
        if await self._find(name):
            raise _exists(path)
        try:
            await objects.make_folder(key + "/", caller.pid)
        except CairnError as error:
            if error.errno == errno.ESTALE:
                raise _exists(path) from error
            raise
        return BucketFolder(objects, key + "/")

    async def _existing(self, name: bytes) -> Object | str:
        """A file that is being written is saved first, so that the bucket has all there is."""
        await self._objects.refresh()
        if (key := self._plain_key(name)) and (buffer := buffer_at(self._objects, key)):
            await buffer.sync()
        if (entry := await self._find(name)) is None:
            raise CairnError(errno.ENOENT, f"There is no {display_path(self.path + b'/' + name)}.")
        return entry

    async def remove(self, name: bytes, caller: Caller, *, folder: bool) -> None:
        objects, path = self._objects, self.path + b"/" + name
        entry = await self._existing(name)
        if isinstance(entry, str) != folder:
            code, kind = (errno.ENOTDIR, "a file") if folder else (errno.EISDIR, "a folder")
            raise self.site.refusal(path, f"it is {kind}.", code)
        if isinstance(entry, str):
            await BucketFolder(objects, entry)._remove_if_empty(caller)
            return
        await objects.require(entry.key, Level.WRITE)
        process = await self.site.bases.process_of(caller)
        has_scratch = objects.has_scratch(process, beside=entry)
        if self.site.makes_way(objects.path_of(entry.key), caller, has_scratch=has_scratch):
            return
        if not (objects.is_own_scratch(entry) or objects.is_own_placeholder(entry, process)):
            self.site.require_deletable(path)
            if entry.size:
                self.site.require_no_cleanup(objects.path_of(entry.key), caller)
        await objects.remove(entry, caller.pid)
        if buffer := buffer_at(objects, entry.key):
            await buffer.discard()

    async def _remove_if_empty(self, caller: Caller) -> None:
        objects = self._objects
        await self.site.require_direct(self.path, objects.folder_level(self._prefix), Level.WRITE)
        not_empty = self.site.refusal(self.path, "the folder is not empty.", errno.ENOTEMPTY)
        if self._new_buffers():
            raise not_empty
        async with aclosing(entries(objects.bucket, self._prefix, limit=2)) as found:
            async for entry in found:
                if isinstance(entry, str) or not is_marker(entry):
                    raise not_empty
        self.site.require_deletable(self.path)
        if marker := await objects.head(self._prefix):
            await objects.remove_folder(marker, caller.pid)

    def address_of(self, name: bytes) -> tuple[int, bytes]:
        return self.site.source_log.address_of(self.path + b"/" + name)

    async def rename(
        self, name: bytes, new_parent: Node, new_name: bytes, how: RenameMode, caller: Caller
    ) -> None:
        objects, path = self._objects, self.path + b"/" + name
        if how == "exchange":
            raise self.site.refusal(path, "a bucket cannot exchange two names.", errno.EINVAL)
        entry = await self._existing(name)
        is_within = isinstance(new_parent, BucketFolder) and new_parent._objects is objects
        if isinstance(entry, str) or not is_within:
            # Refused now, mv does not leave a copy behind when it finds that it cannot remove the original.
            if isinstance(entry, str) or not objects.is_own_scratch(entry):
                self.site.require_deletable(path)
                if target := new_parent.address_of(new_name):
                    await self.site.source_log.announce_move(path, target, is_folder=isinstance(entry, str))
            raise CairnError(
                errno.EXDEV, f"{display_path(path)} cannot be moved in one step. Copy it, as mv does."
            )
        assert isinstance(new_parent, BucketFolder)
        key = await new_parent._key_to_write(new_name)
        await objects.require(entry.key, Level.WRITE)
        if self._is_only_set_aside(entry, key) and await new_parent.hosts_scratch(
            new_name, scratch_targets(new_name)
        ):
            # The namespace answers EACCES by masking the name, and the object stays as it is.
            raise self.site.refusal(path, "an object cannot be renamed to a scratch name.")
        await new_parent._require_no_hidden_folder(key)
        await rename_file(objects, entry, key, caller, replaces=how == "replace")

    def _is_only_set_aside(self, source: Object, key: str) -> bool:
        """As by an editor that is about to write the file anew."""
        if self._objects.is_own_scratch(source):
            return False
        name, new_name = last_part(source.key).encode(), last_part(key).encode()
        is_backup = scratch_for(new_name) == name or (
            is_set_aside(new_name) and name in scratch_targets(new_name)
        )
        return key == source.key + "~" or (is_backup and not self.site.settings.allow_delete)


def _folder_name(prefix: str) -> bytes:
    return name_of(last_part(prefix[:-1]), folder=True)


def _is_text(name: bytes) -> bool:
    return name.decode(errors="ignore").encode() == name


def _exists(path: bytes) -> CairnError:
    return CairnError(errno.EEXIST, f"{display_path(path)} exists already.")
