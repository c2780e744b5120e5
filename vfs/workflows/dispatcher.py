"""A worker's job in one workspace: starting a run for each trigger that has fired.

Postgres matches commits with globs, and knows when a save is over. This says what each save amounts to.
"""

import logging
from collections.abc import Callable
from contextlib import aclosing, suppress
from zoneinfo import ZoneInfo

import msgspec
import trio

from backends.postgres.api.workflows import DueSchedule, Firing, SeenFile, Sighting, WorkflowCalls
from vfs.core.access.view import glob_matches
from vfs.core.fs.tree_reader import TreeReader
from vfs.formats.file_names import is_backup, is_scratch
from vfs.formats.paths import display_path
from vfs.formats.tables.names import folded
from vfs.rules.field_values import key_part, value_of
from vfs.rules.graph import Graph
from vfs.rules.schema import Field
from vfs.rules.wikilinks import LARGEST, is_markdown
from vfs.workflows.model import Trigger, Workflow
from vfs.workflows.schedules import due_between
from vfs.workflows.variables import fields_in, variable_name
from vfs.workspace import Workspace

log = logging.getLogger(__name__)

# Asking costs less than listening, which would wake this for every commit.
_LOOK_SECONDS, _IDLE_SECONDS = 0.04, 0.5
# A file with a name like a temporary one counts if it is still there after this long.
_SCRATCH_SECONDS = 5.0


async def keep_dispatching(workspace: Workspace, serve_queue: Callable[[str], None]) -> None:
    """Ends only with the error that keeps it from the workspace."""
    calls = WorkflowCalls(workspace.calls)
    while True:
        if (found := await calls.triggered()) is None:
            await trio.sleep(_IDLE_SECONDS)
            continue
        serve_queue(found.queue)
        for due in found.schedules:
            await _fire_schedule(workspace, due)
        if found.sightings:
            judge = _Judge(workspace.reader())
            for run, path, reason in await calls.fire([await judge.firing(one) for one in found.sightings]):
                log.info(
                    "run %d of %s in %s was stopped: %s", run, display_path(path), workspace.name, reason
                )
        await trio.sleep(0 if found.sightings else min(found.pause, _LOOK_SECONDS))


async def _fire_schedule(workspace: Workspace, schedule: DueSchedule) -> None:
    workflow = msgspec.convert(schedule.spec, Workflow)
    due = await trio.to_thread.run_sync(due_between, workflow, schedule.since, schedule.now)
    firings = [
        {
            "TIME": time.astimezone(ZoneInfo(workflow.zone)).isoformat(timespec="seconds"),
            "MISSED": str(0 if number else due.missed),
        }
        for number, time in enumerate(due.times)
    ]
    await WorkflowCalls(workspace.calls).fire_schedule(schedule, due.following, firings)


class _Judge:
    def __init__(self, reader: TreeReader) -> None:
        self._reader, self._graph = reader, Graph(reader)

    async def firing(self, seen: Sighting) -> Firing:
        """One save at one path starts at most one run of a workflow, however many of its triggers fit."""
        nothing, name = Firing(seen.id, seen.commit), seen.path.rpartition(b"/")[2]
        if (event := _event(seen)) is None or is_backup(name):
            return nothing
        if is_scratch(name) and (seen.before or seen.after):
            if seen.exists and seen.seconds_ago < _SCRATCH_SECONDS:
                return msgspec.structs.replace(nothing, put_off=_SCRATCH_SECONDS - seen.seconds_ago)
            if not (await self._reader.stat(seen.path) if seen.exists else is_markdown(name)):
                return nothing
        fields = await self._fields(seen.after or seen.before)
        variables = fields | {"AGENT": seen.agent, "COMMIT": str(seen.commit)}
        for trigger in msgspec.convert(seen.triggers or [], list[Trigger]):
            if not (trigger.glob and glob_matches(trigger.glob, seen.path)):
                continue
            if trigger.kind == event or (trigger.kind == "source" and seen.is_from_outside):
                return Firing(seen.id, seen.commit, event, variables)
            if trigger.kind == "field" and (change := await self._change(trigger, seen, fields)):
                return Firing(seen.id, seen.commit, "field", variables | change)
        return nothing

    async def _fields(self, seen: SeenFile | None) -> dict[str, str]:
        if seen and is_markdown(seen.file.path) and 0 < seen.file.size <= LARGEST:
            async with aclosing(self._reader.texts([seen.file])) as texts:
                async for file, data in texts:
                    return fields_in(file.path, data, self._reader.encoding)
        return {}

    async def _change(
        self, trigger: Trigger, seen: Sighting, fields: dict[str, str]
    ) -> dict[str, str] | None:
        """A record that has only been renamed has not changed."""
        is_renamed = trigger.glob and seen.moved and glob_matches(trigger.glob, seen.moved.file.path)
        before = seen.before or (seen.moved if is_renamed else None)
        name = f"FIELD_{variable_name(trigger.field)}"
        old, new = (await self._fields(before)).get(name, ""), fields.get(name, "")
        schema = await self._graph.schema_of(seen.path.rpartition(b"/")[0])
        field = (schema.field(trigger.field) if schema else None) or Field(trigger.field)
        was, now = _meanings(field, old), _meanings(field, new)
        if (
            not seen.after
            or was == now
            or (trigger.to is not None and not _meanings(field, trigger.to) <= now - was)
        ):
            return None
        return {"FIELD": trigger.field, "OLD": old, "NEW": new}


def _event(seen: Sighting) -> str | None:
    if seen.existed != seen.exists:
        return "created" if seen.exists else "removed"
    before, after = (one and (one.content, one.written) for one in (seen.before, seen.after))
    return "changed" if seen.exists and (after is None or before != after) else None


def _meanings(field: Field, text: str) -> set[str]:
    """One for each item of a list. Two spellings of one value, such as `yes` and `true`, are no change."""
    found = set()
    for item in filter(None, text.splitlines()):
        meaning = folded(item)
        with suppress(ValueError):
            meaning = key_part(field, value_of(field, item))
        found.add(meaning)
    return found
