"""The functions for workflows and their runs, and what they take and answer."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, Literal
from uuid import UUID, uuid4

from msgspec import Struct

from backends.postgres.api.calls import StoredFile
from backends.postgres.api.leased import NOTHING, SubjectCalls, as_json
from backends.postgres.replies import Reply, Stat

Json = dict[str, Any]
RunState = Literal["running", "succeeded", "failed", "cancelled", "stopped"]


class Listed(Reply, frozen=True):
    """A workflow or a function."""

    path: bytes
    spec: Json
    granted_by: str
    # Why it is not in effect.
    hindrance: str | None
    due: datetime | None
    last_run: tuple[int, RunState] | None
    may_start: bool


class Needs(Reply, frozen=True):
    faults: list[tuple[int, str]]
    # None for an agent that is no person.
    hosts: list[str] | None
    secrets: list[str] | None
    # Its agent's. None if that may do everything, or the caller may not know.
    rules: list[tuple[int, bytes]] | None
    # The narrower agents that can write what its commands may read, with their globs if the caller may know.
    writers: list[tuple[str, list[bytes]]]


class PastSave(Reply, frozen=True):
    commit: int
    is_move: bool
    # None if it is out of sight.
    stat: Stat | None


class StepReads(Struct, frozen=True):
    """What a step has read and been given. A version is an inode and a commit, and a tree is its name."""

    versions: list[tuple[int, int]]
    # For a version, the commits of the saves that have left nothing in it.
    overwritten: dict[int, dict[int, list[int]]]
    paths: list[tuple[str, bytes]]
    # The paths of the entries that a command has met, and of those that its output may tell of. A folder's
    # ends in a slash. A group of them is hidden only if all in it are.
    entries: list[list[bytes]]
    told: list[list[bytes]]
    whole_view: bool
    # The steps whose outputs it was given, those that it uses, and those that choose its file.
    earlier: list[str]
    outputs: list[str]
    choosing: list[str]
    # The withheld steps whose local files it has used.
    inherited: list[str]
    # Whether it uses a variable that comes from the run's file, or from whoever set the run off.
    uses_file: bool
    uses_inputs: bool
    has_ended: bool
    # Of the rows and objects that it asks about, or that were approved before it.
    digests: dict[bytes, str]


class Disclosure(Reply, frozen=True):
    # Why the step's result is withheld from some agents, if it is.
    reason: str | None
    # A path of its transaction that one of them could see.
    disclosed: bytes | None
    # Whether it must ask a person before it does anything.
    must_ask: bool
    is_withheld_from_approver: bool
    # The rules of those from whom it is withheld only for entries that it has met.
    masked_views: list[list[tuple[int, bytes]]]
    # The git directories that count as hidden from an author until they are scanned.
    unscanned: list[int]


class StepRun(Reply, frozen=True):
    name: str
    state: str
    attempts: int
    started: datetime | None
    due: datetime | None
    ended: datetime | None
    commit: int | None
    request: int | None
    error: str | None
    output: str
    log: str


class Run(Reply, frozen=True):
    id: int
    path: bytes
    agent: str
    event: str
    file: bytes | None
    state: RunState
    reason: str | None
    created: datetime
    ended: datetime | None
    # Whether the caller gets its errors, outputs and logs.
    is_shown_whole: bool
    steps: list[StepRun]
    # It has not ended, and no worker has been heard from lately.
    lacks_worker: bool


class SeenFile(Reply, frozen=True):
    file: StoredFile
    content: int
    written: int


class Sighting(Reply, frozen=True):
    """What one save did at one path that a workflow watches."""

    id: int
    commit: int
    path: bytes
    triggers: list[Json] | None
    agent: str
    is_from_outside: bool
    seconds_ago: float
    existed: bool
    exists: bool
    # None for a row or an object.
    before: SeenFile | None
    after: SeenFile | None
    # What was moved there, as it was before.
    moved: SeenFile | None


class Firing(Reply, frozen=True):
    sighting: int
    commit: int
    # None starts no run.
    event: str | None = None
    variables: dict[str, str] | None = None
    put_off: float = 0


class DueSchedule(Reply, frozen=True):
    workflow: int
    spec: Json
    since: datetime
    now: datetime


class Triggered(Reply, frozen=True):
    queue: str
    sightings: list[Sighting]
    schedules: list[DueSchedule]
    pause: float


class WorkflowCalls(SubjectCalls):
    async def listed(self) -> list[Listed]:
        return await self._call(list[Listed], "api_workflows")

    async def needs(self, spec: object = None) -> Needs:
        return await self._call(Needs, "api_workflow_needs", as_json(spec or {}))

    async def set_host(self, host: str, *, listed: bool) -> None:
        await self._call(NOTHING, "api_set_host", host, listed)

    async def set_secret(self, name: str, value: str | None) -> None:
        await self._call(NOTHING, "api_set_secret", name, value)

    async def signing_key(self, new: str | None, *, replace: bool) -> str | None:
        return await self._call(str | None, "api_signing_key", new, replace)

    async def runs(self, path: bytes | None, state: str | None, limit: int) -> list[Run]:
        """Newest first, and without their outputs and logs."""
        return await self._slow_call(list[Run], "api_runs", path, state, limit)

    async def run(self, number: int) -> Run | None:
        return await self._call(Run | None, "api_run", number)

    async def start(
        self, path: bytes, file: bytes | None, variables: dict[str, str], key: UUID | None = None
    ) -> int:
        """With a key that the caller has used, it gives that run again."""
        return await self._call(int, "api_start_run", str(key or uuid4()), path, file, as_json(variables))

    async def cancel(self, number: int) -> None:
        await self._call(NOTHING, "api_cancel_run", number)

    async def retry(self, number: int) -> None:
        await self._call(NOTHING, "api_retry_run", number)

    async def forget_runs(self, path: bytes | None) -> None:
        await self._slow_call(NOTHING, "api_forget_runs", path)

    async def triggered(self) -> Triggered | None:
        return await self._call(Triggered | None, "api_triggered")

    async def fire(self, firings: Sequence[Firing]) -> list[tuple[int, bytes, str]]:
        """Returns the runs that were stopped at once, each with its workflow and the reason."""
        return await self._call(list[tuple[int, bytes, str]], "api_fire", as_json(firings))

    async def fire_schedule(
        self, due: DueSchedule, following: datetime | None, firings: Sequence[dict[str, str]]
    ) -> None:
        times = [time.isoformat() if time else None for time in (due.since, due.now, following)]
        await self._call(NOTHING, "api_fire_schedule", due.workflow, *times, as_json(firings))

    async def report_step(self, log: str, output: str | None = None) -> None:
        await self._call(NOTHING, "api_report_step", log, output)

    async def saves_behind(
        self, versions: Sequence[tuple[int, int]], most: int
    ) -> list[tuple[int, int, list[PastSave]]]:
        """Of those versions that have 2 to `most` saves, and in which it may matter whose bytes are left."""
        shape = list[tuple[int, int, list[PastSave]]]
        return await self._slow_call(shape, "api_saves_behind", as_json(versions), most) if versions else []

    async def record_reads(self, reads: StepReads) -> Disclosure:
        return await self._slow_call(Disclosure, "api_record_reads", as_json(reads))

    async def hold_step(self, title: str) -> int:
        """Makes a request of the step's transaction, and returns its id."""
        return await self._slow_call(int, "api_hold_step", str(uuid4()), title)
