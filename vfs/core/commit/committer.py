"""Submitting commits. Every change that this client makes passes through here, one at a time."""

import errno
import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

import trio
from msgspec.structs import replace

from backends import CairnError
from backends.postgres.api.calls import NewCommit
from backends.postgres.api.rules import NeedsValidation, Notes
from backends.postgres.arguments import Op, Tree
from backends.postgres.driver.errors import RenewError
from backends.postgres.replies import Invalidations, Receipt
from vfs.core.commit.save_groups import DirEntry, OpenSave
from vfs.core.commit.validation import Validator
from vfs.core.session.lease import Lease
from vfs.core.session.locks import Locks
from vfs.core.session.metadata_cache import MetadataCache
from vfs.core.session.read_set import ReadSet, RecentReads
from vfs.core.tasks import Mutex

MAX_MESSAGE_LENGTH = 4096

# Far more than a step takes, so that a large change set is not taken for an outage.
_SECONDS_PER_STEP = 0.005
# How often a commit is sent again because what it is checked against has changed.
_MAX_CHECKS = 50


@dataclass(slots=True)
class CommitContext:
    """One task's message, and where its commits went. A server's tasks share a lease."""

    message: str | None = None
    commit: int | None = None
    request: int | None = None


_context: ContextVar[CommitContext | None] = ContextVar("errand", default=None)


@contextmanager
def commit_context(message: str = "") -> Iterator[CommitContext]:
    token = _context.set(own := CommitContext(clean_text(message, "A message", MAX_MESSAGE_LENGTH)))
    try:
        yield own
    finally:
        _context.reset(token)


class CommitQueue:
    """What a lease's commits share, whichever tree they go to."""

    def __init__(self, checks: Validator, read_set: ReadSet, first_tree: Tree) -> None:
        self.checks = checks
        self.read_set, self.first_tree = read_set, first_tree
        self.readings = RecentReads()
        # The database relies on retry keys arriving in order.
        self.turn = Mutex()
        self.retry_keys = itertools.count(1)
        self.message: str | None = None
        self.last_commit = 0

    def set_message(self, text: str) -> None:
        self.message = clean_text(text, "A message", MAX_MESSAGE_LENGTH)

    def message_or(self, given: str) -> str | None:
        """One that is given comes first."""
        return clean_text(given, "A message", MAX_MESSAGE_LENGTH) or self.message


def clean_text(text: str, what: str, longest: int) -> str | None:
    """None for text that is empty."""
    if "\0" in text:
        raise CairnError(errno.EINVAL, f"{what} cannot hold NUL. Write it as plain UTF-8 text.")
    if len(text) > longest:
        raise CairnError(errno.EINVAL, f"{what} has at most {longest:,} characters. Shorten it.")
    return text.encode(errors="replace").decode().strip() or None


class Committer:
    def __init__(self, lease: Lease, line: CommitQueue, metadata: MetadataCache, locks: Locks) -> None:
        self._lease = lease
        self._line = line
        self.checks = line.checks
        self.readings = line.readings
        self._metadata = metadata
        self._locks = locks

    @property
    def run(self) -> int:
        return self._lease.identity.lease

    async def commit(
        self,
        steps: Sequence[Op],
        save: OpenSave,
        *,
        inode: int | None = None,
        now: int | None = None,
        keep: Callable[[Invalidations, Receipt], None] | None = None,
        label: str | None = None,
        place: DirEntry | None = None,
        unfinished: bool = False,
    ) -> Receipt:
        """`inode` is the file whose content changes, `place` its name and `now` its new ctime. `label` is a
        default message. `unfinished` says that it is one of several that belong together."""
        checks, notes = self._line.checks, Notes(unfinished=unfinished)
        if self._metadata.calls.tree != self._line.first_tree:
            await self._line.read_set.require_disclosable()
        if place and not self._metadata.calls.tree.branch:
            notes.verdicts = await checks.prevalidate(place, steps)

        def keep_landed(news: Invalidations, answer: Receipt | NeedsValidation) -> None:
            if keep and isinstance(answer, Receipt):
                keep(news, answer)

        for _ in range(_MAX_CHECKS):
            answer = await self._submit(steps, notes, save, inode, now, label, keep_landed)
            if isinstance(answer, Receipt):
                if place:
                    checks.learn(place, answer)
                is_rewritten = any(verdict.edit for verdict in notes.verdicts.values())
                return replace(answer, is_rewritten=True) if is_rewritten else answer
            notes.verdicts |= await checks.answer(answer)
        raise CairnError(errno.ESTALE, "The files kept changing while they were being checked. Try again.")

    async def _submit(
        self,
        steps: Sequence[Op],
        notes: Notes,
        save: OpenSave,
        inode: int | None,
        now: int | None,
        label: str | None,
        keep: Callable[[Invalidations, Receipt | NeedsValidation], None],
    ) -> Receipt | NeedsValidation:
        calls, line = self._metadata.calls, self._line
        size = len(steps) + len(notes.verdicts)
        deadline = trio.current_time() + calls.database.patience + size * _SECONDS_PER_STEP
        async with line.turn:
            notes.reads = line.readings.waiting() or None
            own = _context.get() or CommitContext()
            message = own.message or line.message or label
            new = NewCommit(next(line.retry_keys), save.number, now or time.time_ns(), message, steps, notes)
            while True:
                self._locks.require_none_lost(save.pid, inode)
                try:
                    answer = await self._metadata.ask(
                        lambda cursor: calls.commit(cursor, self._lease.identity.epoch, new, deadline),
                        keep,
                    )
                except RenewError:
                    await self._lease.renew()
                else:
                    if isinstance(answer, Receipt):
                        save.add(answer)
                        line.last_commit = own.commit = answer.commit
                        own.request = answer.request or own.request
                        line.readings.sent(notes.reads or [])
                    return answer
