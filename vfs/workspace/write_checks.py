"""Refusing at `write` what a rule is sure to refuse at the commit, since shells ignore an error from `close`.

The commit has the last word. So bytes that pass cost no round trip, and a refusal is confirmed first.
"""

import errno
from collections.abc import Awaitable, Callable

from backends import CairnError
from backends.postgres.rule_calls import WriteTerms, write_terms_in
from vfs.workspace.checks import BrokenRuleError, Screen
from vfs.workspace.core import Core
from vfs.workspace.paths import shown
from vfs.workspace.views import Level

# Given a write's offset, or None for an append, and a number: up to that many of the bytes before it.
ReadBefore = Callable[[int | None, int], Awaitable[bytes]]

_CONTEXT_BYTES = 1024


class WriteChecks:
    """Screens one descriptor's writes. Each run of consecutive writes gets a screen of its own."""

    def __init__(self, core: Core, inode: int, size: int, terms: WriteTerms, read_before: ReadBefore) -> None:
        """`size` is the file's once it has been opened."""
        self._core = core
        self._inode = inode
        self._terms = terms
        self._read_before = read_before
        self._screen: Screen | None = None
        # Where the run ends, and whether its screen was given the bytes before it.
        self._end = size
        self._has_context = False
        if not size or terms.tail:
            self._begin(size, terms.tail if size else b"")

    def end_run(self) -> None:
        self._screen = None

    async def check(self, offset: int | None, data: bytes) -> None:
        """An append has no offset."""
        start = self._end if offset is None else offset
        if self._screen is None or start != self._end:
            self._begin(start, b"" if offset == 0 else None)
        fault = await self._fault(data)
        if fault and not self._has_context:
            self._begin(max(start, 1), await self._read_before(offset, _CONTEXT_BYTES))
            fault = await self._fault(data)
        self._end = start + len(data)
        if fault and await self._terms_still_hold():
            self._screen = None
            path = self._terms.path or None
            raise BrokenRuleError(errno.EINVAL, f"{shown(path)}: not saved: {fault}" if path else fault, path)

    def _begin(self, start: int, before: bytes | None) -> None:
        self._has_context = before is not None
        self._screen = self._core.committer.checks.screen(self._terms, start, before or b"")

    async def _fault(self, data: bytes) -> str | None:
        assert self._screen
        try:
            await self._screen.feed(data)
        except CairnError as error:
            return error.message
        return None

    async def _terms_still_hold(self) -> bool:
        """The file may have moved since it was opened, or a rule may have changed."""
        core, old = self._core, self._terms
        if old.role == "policy":
            return True
        opened = await core.replica.ask(lambda at: core.calls.open(at, self._inode, int(Level.APPEND), 0))
        self._terms = (opened and write_terms_in(opened.write_terms)) or WriteTerms()
        self._screen = None
        return (self._terms.role, self._terms.digest) == (old.role, old.digest)
