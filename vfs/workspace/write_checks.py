"""Refusing at `write` what a rule is sure to refuse at the commit, since shells ignore an error from `close`.

The commit has the last word. So a refusal is confirmed first, and bytes that pass cost no round trip, unless
they give a record a new key or relation.
"""

import errno

from backends import CairnError
from backends.postgres.rule_calls import Verdict, WriteTerms, write_terms_in
from vfs.workspace.checks import BrokenRuleError, Screen
from vfs.workspace.core import Core
from vfs.workspace.open_file import OpenFile
from vfs.workspace.paths import shown
from vfs.workspace.views import Level

_CONTEXT_BYTES = 1024


class WriteChecks:
    """Screens one descriptor's writes. Each run of consecutive writes gets a screen of its own."""

    def __init__(self, core: Core, file: OpenFile, size: int, terms: WriteTerms) -> None:
        """`size` is the file's once it has been opened."""
        self._core = core
        self._file = file
        self._terms = terms
        self._screen: Screen | None = None
        # Where the run ends, and whether its screen was given the bytes before it.
        self._end = size
        self._has_context = False
        # Keys and relations that the screen has found, and that Postgres has yet to check.
        self._claims: Verdict | None = None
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
            self._begin(max(start, 1), await self._file.read_before(offset, _CONTEXT_BYTES))
            fault = await self._fault(data)
        self._end = start + len(data)
        if fault and await self._terms_still_hold():
            self._screen = None
            path = self._terms.path or None
            raise BrokenRuleError(errno.EINVAL, f"{shown(path)}: not saved: {fault}" if path else fault, path)
        claims, self._claims = self._claims, None
        if claims:
            await self._require_allowed(claims)

    async def _require_allowed(self, claims: Verdict) -> None:
        fault = await self._core.calls.rules.record_fault(self._file.inode, self._terms.digest, claims)
        # A merge may replace the value at fault with someone else's newer one.
        if fault and not await self._file.may_be_merged():
            self._screen = None
            raise BrokenRuleError(errno.EINVAL, f"{shown(fault[0])}: not saved: {fault[1]}", fault[0])

    def _begin(self, start: int, before: bytes | None) -> None:
        self._has_context = before is not None
        self._screen = self._core.committer.checks.screen(self._terms, start, before or b"")

    async def _fault(self, data: bytes) -> str | None:
        assert self._screen
        try:
            self._claims = await self._screen.feed(data)
        except CairnError as error:
            return error.message
        return None

    async def _terms_still_hold(self) -> bool:
        """The file may have moved since it was opened, or a rule may have changed."""
        core, old = self._core, self._terms
        if old.role == "policy":
            return True
        opened = await core.replica.ask(
            lambda at: core.calls.open(at, self._file.inode, int(Level.APPEND), 0)
        )
        self._terms = (opened and write_terms_in(opened.write_terms)) or WriteTerms()
        self._screen = None
        return (self._terms.role, self._terms.digest) == (old.role, old.digest)
