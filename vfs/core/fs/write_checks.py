"""Refusing at `write` what a rule or a quota is sure to refuse, since shells ignore an error from `close`."""

import errno
from collections.abc import Iterable

from backends import CairnError
from backends.postgres.api.rules import ValidationResult, WriteConstraints, write_constraints_in
from backends.postgres.replies import Extent, QuotaRoom
from vfs.core.access.globs import Level
from vfs.core.commit.validation import BrokenRuleError, Rules, Screen, refusal_text
from vfs.core.fs.open_file import OpenFile
from vfs.core.session.metadata_cache import MetadataCache
from vfs.formats.paths import display_path

_CONTEXT_BYTES = 1024


class WriteChecks:
    """Holds one descriptor's writes to the rules. Each run of consecutive writes gets its own screen."""

    def __init__(
        self,
        metadata: MetadataCache,
        rules: Rules,
        file: OpenFile,
        size: int,
        constraints: WriteConstraints,
    ) -> None:
        """`size` is the file's once it has been opened."""
        self._metadata, self._rules, self._file = metadata, rules, file
        self._constraints = constraints
        self._screen: Screen | None = None
        # Where the run ends, and whether its screen was given the bytes before it.
        self._end = size
        self._has_context = False
        # What the screen has found, and Postgres has yet to check.
        self._claims: ValidationResult | None = None
        if not size or constraints.tail:
            self._begin(size, constraints.tail if size else b"")

    def end_run(self) -> None:
        self._screen = None

    async def check(self, offset: int | None, data: bytes) -> None:
        """An append has no offset."""
        start = self._end if offset is None else offset
        if self._screen is None or start != self._end:
            self._begin(start, b"" if offset == 0 else None)
        fault = await self._fault(data)
        if fault and not self._has_context:
            self._begin(max(start, 1), await self._file.read_before(offset, _CONTEXT_BYTES))
            fault = await self._fault(data)
        self._end = start + len(data)
        if fault and await self._constraints_still_hold():
            self._screen = None
            path = self._constraints.path or None
            raise BrokenRuleError(
                errno.EINVAL, f"{display_path(path)}: not saved: {fault}" if path else fault, path
            )
        claims, self._claims = self._claims, None
        if claims:
            await self._require_allowed(claims)

    async def _require_allowed(self, claims: ValidationResult) -> None:
        assert self._screen
        fault = await self._screen.fault_in(claims, self._metadata.calls, self._file.inode)
        # A merge may replace the value at fault with someone else's newer one.
        if fault and not await self._file.may_be_merged():
            self._screen = None
            raise BrokenRuleError(errno.EINVAL, refusal_text([fault]), fault.path, [fault])

    def _begin(self, start: int, before: bytes | None) -> None:
        self._has_context = before is not None
        self._screen = self._rules.screen(
            self._constraints, start, before or b"", self._metadata.encoding.name
        )

    async def _fault(self, data: bytes) -> str | None:
        assert self._screen
        try:
            self._claims = await self._screen.feed(data)
        except CairnError as error:
            return error.message
        return None

    async def _constraints_still_hold(self) -> bool:
        """The file may have moved since it was opened, or a rule may have changed."""
        old = self._constraints
        if not old.digest:
            return True
        opened = await self._metadata.ask(
            lambda at: self._metadata.calls.open(at, self._file.inode, int(Level.APPEND), 0)
        )
        self._constraints = (opened and write_constraints_in(opened.write_constraints)) or WriteConstraints()
        self._screen = None
        return (self._constraints.role, self._constraints.digest) == (old.role, old.digest)


class QuotaCheck:
    """Holds one descriptor's writes to the agent's quota."""

    def __init__(self, metadata: MetadataCache, file: OpenFile, room: QuotaRoom) -> None:
        self._metadata, self._file = metadata, file
        self._room: QuotaRoom | None = room
        self._written = 0

    async def check(self, offset: int | None, data: bytes) -> None:
        """An append has no offset."""
        room, buffer = self._room, self._file.buffer
        self._written += len(data)
        if room is None or buffer is None or self._written <= room.left:
            return
        stored = (await self._metadata.stat(self._file.inode)).size
        start = buffer.size if offset is None else offset
        stop = start + len(data)
        size = stored + stop if buffer.append else max(buffer.size_over(stored), stop)
        if size <= room.charged + room.left:
            return

        def held_from(first: int) -> int:
            """How many bytes the buffer will hold from an offset on."""
            new = max(first, start)
            replaced = _overlap(buffer.extents, new, stop)
            return _overlap(buffer.extents, first, size) - replaced + max(stop - new, 0)

        added = None if buffer.keep is not None else held_from(0 if buffer.append else stored)
        self._room = await self._metadata.calls.require_quota_room(self._file.inode, held_from(0), added)
        self._written = 0


def _overlap(extents: Iterable[Extent], start: int, stop: int) -> int:
    return sum(max(min(extent.stop, stop) - max(extent.start, start), 0) for extent in extents)
