"""A table's or a base's file, with the options of a load after its `?`."""

import errno
from contextlib import suppress
from weakref import WeakKeyDictionary

from vfs.sources.handles import SourceHandle
from vfs.sources.nodes import SourceFile
from vfs.sources.site import Site
from vfs.tabular import LoadOptions, load_options
from vfs.tabular.load_options import OPTIONS
from vfs.tabular.query import is_filter, options_in
from vfs.workspace import CairnError, Caller, Handle, Outside, Recent, Stat, is_writing, shown

# What the last load said, by the file's path. A write has no way to answer a shell.
_summaries: WeakKeyDictionary[Outside, Recent[bytes, bytes]] = WeakKeyDictionary()


def is_for_loading(options: bytes | None) -> bool:
    """A column may have an option's name, but then an operator follows it."""
    with suppress(CairnError):
        return any(name in OPTIONS and not is_filter(value) for name, value in options_in(options or b""))
    return False


def note_summary(site: Site, path: bytes, summary: str | None) -> None:
    kept = _summaries.setdefault(site.outside, Recent(100))
    kept[path] = f"{summary}\n".encode() if summary else b""


class LoadableFile(SourceFile):
    # Those of the next open for writing.
    load_options = LoadOptions(spelling="name")


class LoadName(SourceFile):
    """Writing it loads `file`, and reading it tells what came of that."""

    def __init__(self, file: LoadableFile, options: bytes) -> None:
        super().__init__(file.site, file.path)
        self.inode = file.site.outside.inode_of(file.path + b"?" + options)
        self._file, self._options = file, options

    @property
    def _summary(self) -> bytes:
        return _summaries.get(self.site.outside, Recent(0)).get(self.path, b"")

    def _with_options(self) -> LoadableFile:
        try:
            given = ((name, value or "") for name, value in options_in(self._options))
            self._file.load_options = load_options(given, "name")
        except CairnError as error:
            raise self.site.refusal(self.path, error.message, error.errno) from None
        return self._file

    async def stat(self) -> Stat:
        self._size = len(self._summary)
        return await super().stat()

    async def prepare_open(self, flags: int) -> None:
        if is_writing(flags):
            note_summary(self.site, self.path, None)
            await self._with_options().prepare_open(flags)
        elif not self._summary:
            reason = "the last load here has not succeeded. Write rows to this name, and then read it."
            raise CairnError(errno.EINVAL, f"{shown(self.path)}: {reason}", self.path)

    async def open(self, flags: int, caller: Caller) -> Handle:
        if not is_writing(flags):
            return _Summary(self.site, self.path, caller, self._summary)
        handle = await self._with_options().open(flags, caller)
        assert isinstance(handle, SourceHandle)
        handle.inode = self.inode
        return handle


class _Summary(SourceHandle):
    def __init__(self, site: Site, path: bytes, caller: Caller, text: bytes) -> None:
        super().__init__(site, path, caller)
        self._text = text

    async def read(self, offset: int, size: int) -> bytes:
        return self._text[offset : offset + size]
