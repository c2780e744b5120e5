"""One source as one tree of one client has it: its settings, and what its files share."""

import errno
import time
from typing import Protocol

from backends import CairnError
from backends.postgres.replies import Source
from vfs.core.access.globs import Level
from vfs.core.lru import LruDict
from vfs.core.nodes import Caller
from vfs.core.processes import Process, process_of
from vfs.core.session.read_effects import when_read
from vfs.formats.file_names import is_scratch
from vfs.formats.paths import display_path
from vfs.sources.common.settings import Secret, Settings, secret_of, settings_of
from vfs.sources.common.source_log import SourceLog
from vfs.sources.common.source_versions import Versions
from vfs.sources.common.writers import is_editor, is_mover, is_zip

# How soon the second half of what a program does follows the first.
_MOMENT = 5.0


class Descriptor(Protocol):
    """A handle that stands for a process's descriptor, and may write."""

    path: bytes
    inode: int | None
    caller: Caller


class Writer(Protocol):
    """A handle that buffers what is written, until it is saved."""

    size: int
    appends: bool
    is_written: bool

    async def read(self, offset: int, size: int) -> bytes: ...

    async def truncate(self, size: int) -> None: ...

    async def abandon(self) -> None: ...


class Site:
    """One source, as one tree of one client has it."""

    def __init__(self, source_log: SourceLog, source: Source) -> None:
        self.source_log, self.bases = source_log, source_log.bases
        self.id, self.path = source.id, source.path
        self._source, self._settings = source, settings_of(source)
        self._decrypted: tuple[str | None, Secret] = None, Secret()
        self.started_ns = time.time_ns()
        # The files that are being written: the latest handle on each path, and all handles.
        self.buffers: dict[bytes, Writer] = {}
        self.writers: set[Writer] = set()
        self.descriptors: set[Descriptor] = set()
        self._failed_saves: LruDict[tuple[bytes, int], float] = LruDict(100)
        self._readers: LruDict[bytes, int] = LruDict(100_000)
        self._making_way: LruDict[bytes, float] = LruDict(1000)

    @property
    def source(self) -> Source:
        """As of the last `refresh`."""
        now = self.source_log.sources.get(self.id)
        if now is None:
            raise CairnError(errno.ENOENT, f"The source at {display_path(self.path)} is gone.")
        return now

    @property
    def settings(self) -> Settings:
        if (now := self.source) is not self._source:
            self._source, self._settings = now, settings_of(now)
        return self._settings

    @property
    def secret(self) -> Secret:
        if (now := self.source).secret != self._decrypted[0]:
            self._decrypted = now.secret, secret_of(now, self.source_log.keyring)
        return self._decrypted[1]

    async def refresh(self) -> None:
        """Afterwards the view and the settings are those of now."""
        await self.source_log.refresh()

    def refusal(self, path: bytes, reason: str, code: int = errno.EACCES) -> CairnError:
        return CairnError(code, f"{display_path(path)}: not changed: {reason}", path)

    def require_writable(self, path: bytes) -> None:
        if not self.settings.writable:
            raise self.refusal(
                path,
                "this source is read-only. The owner can allow writing with "
                f"mountctl source set {display_path(self.path)} --writable.",
                errno.EROFS,
            )

    def require_deletable(self, path: bytes) -> None:
        self.require_writable(path)
        if not self.settings.allow_delete:
            raise self.refusal(
                path,
                "this source deletes nothing. The owner can allow it with "
                f"mountctl source set {display_path(self.path)} --allow-delete.",
                errno.EPERM,
            )

    def require_level(self, path: bytes, level: Level, needed: Level) -> None:
        """Whether `propose` will do is for the caller to say."""
        if level < needed and level != Level.PROPOSE:
            may = "only add to it" if level == Level.APPEND else "not write there"
            raise self.refusal(
                path, f"{self.source_log.agent} may {may}. See .vfs/status, or ask the owner for access."
            )

    async def require_direct(
        self,
        path: bytes,
        level: Level,
        needed: Level,
        *,
        base: bytes | None = None,
        with_writers: bool = False,
    ) -> None:
        """For a change that cannot wait in a branch or a request."""
        self.require_writable(path)
        self.require_level(path, level, needed)
        if self.source_log.tree.branch or level == Level.PROPOSE:
            raise self.refusal(
                path, "only rows of a Postgres source can wait in a branch, a transaction or a request."
            )
        await self.source_log.check(self.id, path, needed, base=base, with_writers=with_writers)

    def note_read(self, path: bytes, caller: Caller) -> None:
        when_read(lambda: self._readers.update({path: caller.pid}))
        self.source_log.note_read(path)

    def versions_of(self, path: bytes, saver: Process) -> Versions:
        """Of a row or an object, as of the last check before a write."""
        return self.source_log.versions.for_save(
            self.id, path, self.bases.stored(self.id, path).versions, saver
        )

    def forget(self, path: bytes) -> None:
        """The agent has removed a row or an object, or makes it anew."""
        self.bases.forget(self.id, path)
        self.source_log.versions.forget(self.id, path)

    def note_failed_save(self, path: bytes, caller: Caller) -> None:
        self._failed_saves[path, caller.pid] = time.monotonic() + _MOMENT

    def require_no_cleanup(self, path: bytes, caller: Caller) -> None:
        """A program removes what it has failed to write. Here that would be what it never replaced."""
        if self._failed_saves.pop((path, caller.pid), 0) > time.monotonic():
            reason = "your save failed, so this is not what you wrote. To delete it anyway, remove it again."
            raise self.refusal(path, reason, errno.EPERM)

    def makes_way(self, path: bytes, caller: Caller, *, has_scratch: bool = False) -> bool:
        """Whether a removal is the first half of a save, as when mv comes from another filesystem. If so the
        name only looks free, until it is made again. One that moves the file away has read it first.

        `has_scratch` says that the caller has a temporary file waiting in the source.
        """
        reader = self._readers.get(path)
        moves_it_away = reader is not None and process_of(reader) == process_of(caller.pid)
        is_saver = is_editor(caller.pid) or (has_scratch and is_zip(caller.pid))
        is_edited = is_saver and not is_scratch(path.rpartition(b"/")[2])
        if not is_edited and (moves_it_away or not is_mover(caller.pid)):
            return False
        self._making_way[path] = time.monotonic() + _MOMENT
        return True

    def has_made_way(self, path: bytes) -> bool:
        return self._making_way.get(path, 0) > time.monotonic()

    def take_way(self, path: bytes) -> bool:
        """When the name is made again. Returns whether it had only looked free."""
        return self._making_way.pop(path, 0) > time.monotonic()
