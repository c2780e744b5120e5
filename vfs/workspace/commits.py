"""Submitting commits. Every change that this client makes passes through here, one at a time."""

import errno
import itertools
import time
from collections.abc import Callable, Sequence

import trio

from backends import CairnError
from backends.postgres.calls import Proposal
from backends.postgres.errors import RenewError
from backends.postgres.records import News, Receipt
from backends.postgres.requests import Step
from vfs.workspace.lease import Lease
from vfs.workspace.locks import Locks
from vfs.workspace.replica import Replica
from vfs.workspace.saves import OpenSave
from vfs.workspace.sync import Mutex

LONGEST_MESSAGE = 4096


class Committer:
    def __init__(self, lease: Lease, replica: Replica, locks: Locks) -> None:
        self._lease = lease
        self._replica = replica
        self._locks = locks
        # The database relies on retry keys arriving in order.
        self._turn = Mutex()
        self._retry_keys = itertools.count(1)
        self.message: str | None = None

    def set_message(self, text: str) -> None:
        """Goes with every later commit. Empty text clears it."""
        if "\0" in text:
            raise CairnError(errno.EINVAL, "A message cannot hold NUL. Write it as plain UTF-8 text.")
        if len(text) > LONGEST_MESSAGE:
            raise CairnError(errno.EINVAL, "A message has at most 4,096 characters. Shorten it.")
        self.message = text.encode(errors="replace").decode().strip() or None

    async def commit(
        self,
        steps: Sequence[Step],
        save: OpenSave,
        *,
        inode: int | None = None,
        now: int | None = None,
        keep: Callable[[News, Receipt], None] | None = None,
    ) -> Receipt:
        """`inode` is the file whose content changes, and `now` its new ctime."""
        calls = self._lease.calls
        deadline = trio.current_time() + calls.database.patience
        async with self._turn:
            proposal = Proposal(
                next(self._retry_keys), save.number, now or time.time_ns(), self.message, steps
            )
            while True:
                self._locks.require_none_lost(save.pid, inode)
                try:
                    receipt = await self._replica.ask(
                        lambda cursor: calls.commit(cursor, self._lease.identity.epoch, proposal, deadline),
                        keep,
                    )
                except RenewError:
                    await self._lease.renew()
                else:
                    save.add(receipt)
                    return receipt
