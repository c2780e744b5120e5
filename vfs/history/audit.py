"""The audit trail, for the owner: what was reported and recorded, with the commits merged in by time."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import NamedTuple

import trio

from backends.postgres.api.calls import Calls
from backends.postgres.api.upkeep import AuditFilter, UpkeepCalls
from backends.postgres.arguments import Selection
from backends.postgres.replies import AuditEntry
from vfs.formats.paths import display_path
from vfs.history.log import Effect, Save, log
from vfs.history.when import commit_at, time_at

_PAGE = 2000
_ROLL_CALL_SECONDS = 3


class AuditQuery(NamedTuple):
    """Which entries of the audit trail to read."""

    path: bytes = b""
    agent: str | None = None
    run: int | None = None
    # Each a WHEN.
    since: str | None = None
    until: str | None = None
    # Empty for all.
    actions: tuple[str, ...] = ()


async def call_roll(calls: UpkeepCalls) -> None:
    """Returns when every live mount has reported its reads and its open files, or has had time to."""
    number = await calls.call_roll()
    deadline = trio.current_time() + _ROLL_CALL_SECONDS
    while await calls.count_absent(number) and trio.current_time() < deadline:  # noqa: ASYNC110
        await trio.sleep(0.02)


async def audit(calls: Calls, query: AuditQuery) -> AsyncGenerator[AuditEntry, None]:
    """Newest first."""
    await call_roll(calls.upkeep)
    async with aclosing(_recorded(calls, query)) as recorded, aclosing(_written(calls, query)) as written:
        entry, write = await anext(recorded, None), await anext(written, None)
        while entry or write:
            if entry and (write is None or entry.time > write.time):
                yield entry
                entry = await anext(recorded, None)
            elif write:
                yield write
                write = await anext(written, None)


async def _recorded(calls: Calls, query: AuditQuery) -> AsyncGenerator[AuditEntry, None]:
    since, until = [
        when and (time_at(when) or await calls.upkeep.commit_time(await commit_at(calls.history, when)))
        for when in (query.since, query.until)
    ]
    wanted = AuditFilter(query.path, query.actions, query.agent, query.run, since or None)
    before = (until, 1 << 62) if until else None
    while page := await calls.upkeep.audit(wanted, before, _PAGE):
        for entry in page:
            yield entry
        before = page[-1].time, page[-1].id


async def _written(calls: Calls, query: AuditQuery) -> AsyncGenerator[AuditEntry, None]:
    if query.actions and "write" not in query.actions:
        return
    after, until = [
        await commit_at(calls.history, when) if when else None for when in (query.since, query.until)
    ]
    selection = Selection(after=after, until=until, agent=query.agent, run=query.run, everywhere=True)
    async with aclosing(log(calls.history, query.path, selection, with_quiet=True)) as saves:
        async for save in saves:
            for effect in save.effects:
                yield AuditEntry(
                    save.time, save.commit, save.agent, save.run, "write", effect.path, _detail(save, effect)
                )


def _detail(save: Save, effect: Effect) -> str:
    parts = [
        effect.verb + (f" from {display_path(effect.old_path)}" if effect.old_path else ""),
        f"commit {save.commit}",
    ]
    if save.draft:
        parts.append(f"in {save.draft}")
    if save.landed_by:
        parts.append(f"landed by {save.landed_by}")
    return ", ".join(parts)
