"""A table's or a base's file, with the options of a load after its `?`."""

import errno
from contextlib import suppress
from functools import cached_property
from weakref import WeakKeyDictionary

from backends import CairnError
from backends.postgres.replies import Stat
from vfs.core.lru import LruDict
from vfs.core.nodes import Caller, Handle, is_writing
from vfs.formats.paths import display_path
from vfs.formats.tables import LoadOptions, load_options
from vfs.formats.tables.load_options import OPTIONS
from vfs.formats.tables.query import is_filter, options_in
from vfs.sources.common.handles import SourceHandle
from vfs.sources.common.nodes import SourceFile
from vfs.sources.common.site import Site
from vfs.sources.common.source_log import SourceLog
from vfs.sources.tables.load_files import LoadHandle

# What the last load through each name said. A write has no way to answer a shell.
_summaries: WeakKeyDictionary[SourceLog, LruDict[bytes, bytes]] = WeakKeyDictionary()


def is_for_loading(options: bytes | None) -> bool:
    """A column may have an option's name, but then an operator follows it."""
    with suppress(CairnError):
        return any(name in OPTIONS and not is_filter(value) for name, value in options_in(options or b""))
    return False


class LoadableFile(SourceFile):
    """A table's or a base's file, which loads the rows that are written to it."""

    # Those of the next open for writing.
    load_options = LoadOptions(spelling="name")


class LoadName(SourceFile):
    """A name with a load's options. Writing it loads `file`, and reading it tells what came of that."""

    def __init__(self, file: LoadableFile, options: bytes) -> None:
        super().__init__(file.site, file.path)
        self.inode = file.site.source_log.inode_of(file.path + b"?" + options)
        self._file, self._options = file, options
        self._summaries = _summaries.setdefault(file.site.source_log, LruDict(100))
        with suppress(CairnError):
            self.is_generated = self._name in self._summaries

    def _parsed(self) -> LoadOptions:
        try:
            return load_options(((name, value or "") for name, value in options_in(self._options)), "name")
        except CairnError as error:
            raise self.site.refusal(self.path, error.message, error.errno) from None

    @cached_property
    def _name(self) -> bytes:
        """Every dry run of a file answers at one name."""
        return self.path + b"?" + (b"dry-run" if self._parsed().dry_run else self._options)

    def _note(self, summary: str) -> None:
        self._summaries[self._name] = f"{summary}\n".encode()

    async def stat(self) -> Stat:
        with suppress(CairnError):
            self._size = len(self._summaries.get(self._name, b""))
        return await super().stat()

    async def prepare_open(self, flags: int) -> None:
        if is_writing(flags):
            self._summaries.pop(self._name, None)
            self._file.load_options = self._parsed()
            await self._file.prepare_open(flags)
        elif self._name not in self._summaries:
            reason = "these are a load's options. Write rows to this name, and if that succeeds, read it."
            raise CairnError(errno.EINVAL, f"{display_path(self._name)}: {reason}", self.path)

    async def open(self, flags: int, caller: Caller) -> Handle:
        if not is_writing(flags):
            return _Summary(self.site, self.path, caller, self._summaries.get(self._name, b""))
        self._file.load_options = self._parsed()
        handle = await self._file.open(flags, caller)
        assert isinstance(handle, LoadHandle)
        handle.inode, handle.tell = self.inode, self._note
        return handle


class _Summary(SourceHandle):
    def __init__(self, site: Site, path: bytes, caller: Caller, text: bytes) -> None:
        super().__init__(site, path, caller)
        self._text = text

    async def read(self, offset: int, size: int) -> bytes:
        return self._text[offset : offset + size]
