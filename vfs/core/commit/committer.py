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
from vfs.core.lru import LruDict
from vfs.core.session.lease import Lease
from vfs.core.session.locks import Locks
from vfs.core.session.metadata_cache import MetadataCache
from vfs.core.session.read_set import ReadSet
from vfs.core.tasks import Mutex

MAX_MESSAGE_LENGTH = 4096

# Far more than an op takes, so that a large change set is not taken for an outage.
_SECONDS_PER_OP = 0.005
# How often a commit is sent again because what it is checked against has changed.
_MAX_CHECKS = 50
# `core/commit.sql` keeps no more either.
_MAX_READS = 500


@dataclass(slots=True)
class CommitContext:
    """One task's message, and where its commits went. A server's tasks share a lease."""

    message: str | None = None
    commit: int | None = None
    request: int | None = None


_context: ContextVar[CommitContext | None] = ContextVar("commit_context", default=None)


@contextmanager
def commit_context(message: str = "") -> Iterator[CommitContext]:
    token = _context.set(own := CommitContext(clean_text(message, "A message", MAX_MESSAGE_LENGTH)))
    try:
        yield own
    finally:
        _context.reset(token)


class CommitQueue:
    """The queue in which a lease's commits take turns, whichever tree they go to, and what they share."""

    def __init__(self, validator: Validator, read_set: ReadSet, first_tree: Tree) -> None:
        self.validator = validator
        self.read_set, self.first_tree = read_set, first_tree
        # What has been read since the last commit, which the next one stores as its provenance.
        self.recent_reads: LruDict[int | bytes, int] = LruDict(_MAX_READS)
        # The database relies on retry keys arriving in order.
        self.lock = Mutex()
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
    """Sends one tree's commits, with the validation results that Postgres asks for."""

    def __init__(self, lease: Lease, queue: CommitQueue, metadata: MetadataCache, locks: Locks) -> None:
        self._lease = lease
        self._queue = queue
        self.validator = queue.validator
        self.recent_reads = queue.recent_reads
        self._metadata = metadata
        self._locks = locks

    @property
    def run(self) -> int:
        return self._lease.identity.lease

    async def commit(
        self,
        ops: Sequence[Op],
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
        validator, notes = self._queue.validator, Notes(unfinished=unfinished)
        if self._metadata.calls.tree != self._queue.first_tree:
            await self._queue.read_set.require_disclosable()
        if place and not self._metadata.calls.tree.branch:
            notes.results = await validator.prevalidate(place, ops)

        def keep_committed(invalidations: Invalidations, reply: Receipt | NeedsValidation) -> None:
            if keep and isinstance(reply, Receipt):
                keep(invalidations, reply)

        for _ in range(_MAX_CHECKS):
            reply = await self._submit(ops, notes, save, inode, now, label, keep_committed)
            if isinstance(reply, Receipt):
                if place:
                    validator.learn(place, reply)
                is_rewritten = any(result.edit for result in notes.results.values())
                return replace(reply, is_rewritten=True) if is_rewritten else reply
            notes.results |= await validator.validate_all(reply)
        raise CairnError(errno.ESTALE, "The files kept changing while they were being checked. Try again.")

    async def _submit(
        self,
        ops: Sequence[Op],
        notes: Notes,
        save: OpenSave,
        inode: int | None,
        now: int | None,
        label: str | None,
        keep: Callable[[Invalidations, Receipt | NeedsValidation], None],
    ) -> Receipt | NeedsValidation:
        calls, queue = self._metadata.calls, self._queue
        size = len(ops) + len(notes.results)
        deadline = trio.current_time() + calls.database.retry_timeout + size * _SECONDS_PER_OP
        async with queue.lock:
            notes.reads = list(queue.recent_reads.items()) or None
            own = _context.get() or CommitContext()
            message = own.message or queue.message or label
            new = NewCommit(next(queue.retry_keys), save.number, now or time.time_ns(), message, ops, notes)
            while True:
                self._locks.require_none_lost(save.pid, inode)
                try:
                    reply = await self._metadata.ask(
                        lambda cursor: calls.commit(cursor, self._lease.identity.epoch, new, deadline), keep
                    )
                except RenewError:
                    await self._lease.renew()
                else:
                    if isinstance(reply, Receipt):
                        save.add(reply)
                        queue.last_commit = own.commit = reply.commit
                        own.request = reply.request or own.request
                        for read, _ in queue.recent_reads.items() & set(notes.reads or ()):
                            del queue.recent_reads[read]
                    return reply
