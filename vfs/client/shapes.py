"""The results that every front end gives. Each `of` makes one from what the core answered."""

from collections.abc import Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, Literal, Self

from msgspec import Struct, field, to_builtins

from backends.decoding import decoded, escaped
from backends.postgres import replies
from backends.postgres.api import workflows
from vfs.core.access.globs import rule_text
from vfs.formats.diff import lines_as_text
from vfs.formats.paths import path_text
from vfs.history import log
from vfs.history.change_requests import Review
from vfs.history.diffs import Diffs
from vfs.history.plans.commit_plan import Outcome
from vfs.history.plans.comparisons import Comparison
from vfs.history.plans.plan import MergeConflict

if TYPE_CHECKING:
    from vfs.memory import playbooks
    from vfs.search import results

Kind = Literal["file", "folder", "link", "special"]


class Shape(Struct, frozen=True):
    @classmethod
    def _from(cls, source: object, /, **given: object) -> Self:
        """A field that is not given is the source's attribute of the same name."""
        names = (name for name in cls.__struct_fields__ if name not in given)
        return cls(**{name: getattr(source, name) for name in names}, **given)

    def as_json(self, *without: str) -> dict[str, Any]:
        """As `mountctl --json` and `.vfs/watch` give it. Unlike REST, they leave out a null `from`, and write
        UTC as +00:00. The keys in `without` are left out at every depth."""

        def plain(value: Any) -> Any:
            if isinstance(value, dict):
                kept = (key for key in value if key not in without and (key, value[key]) != ("from", None))
                return {key: plain(value[key]) for key in kept}
            if isinstance(value, list):
                return [*map(plain, value)]
            return value.isoformat() if isinstance(value, datetime) else value

        fields: dict[str, Any] = plain(to_builtins(self, builtin_types=[datetime]))
        return fields


def _local(time: datetime | None) -> datetime | None:
    return time and time.astimezone()


class Entry(Shape, frozen=True):
    """A file or folder. `id` stays with it through saves and renames, and `version` changes with its bytes.
    What is in a source or in `.vfs` has neither. A listing gives a table, a query or a report size 0, and
    `stat` its true size."""

    path: str
    name: str
    kind: Kind
    size: int
    modified: datetime
    mode: int
    id: int | None
    version: str | None
    target: str | None


class Listing(Shape, frozen=True):
    """Pass `next` as `after` for more."""

    entries: list[Entry]
    next: str | None


class Content(Shape, frozen=True):
    data: bytes
    version: str | None
    # The workspace's, for text that is not UTF-8.
    default_encoding: str | None = None

    @property
    def text(self) -> str:
        """As `read_text` gives it."""
        return decoded(self.data, self.default_encoding)


class Changed(Shape, frozen=True):
    """With a `request`, the change is only proposed. `stale` says what became of a save from an old base,
    and `rewritten` that a function changed its bytes, or that a conflict kept others' changes beside them.
    `loaded` has the counts of a load into a table or a base."""

    path: str
    commit: int | None
    request: int | None
    created: bool = False
    version: str | None = None
    stale: Literal["merged", "conflict", "overwritten"] | None = None
    rewritten: bool = False
    loaded: str | None = None


class Effect(Shape, frozen=True):
    kind: str
    path: str
    old_path: str | None = field(default=None, name="from")

    @classmethod
    def of(cls, effect: log.Effect) -> Self:
        return cls(
            effect.verb, path_text(effect.path), path_text(effect.old_path) if effect.old_path else None
        )


class Save(Shape, frozen=True):
    commit: int
    save: int
    agent: str
    time: datetime
    message: str
    paths: list[str]
    changes: list[Effect]
    run: int
    landed_by: str | None
    request: int | None
    # The undos and restores that have taken it back, and whether some of its changes still stand.
    undone_by: list[int]
    partly_undone: bool

    @classmethod
    def of(cls, save: log.Save) -> Self:
        return cls._from(
            save,
            save=save.number,
            time=save.time.astimezone(),
            message=save.given_message or save.summary,
            paths=[*map(path_text, save.paths)],
            changes=[*map(Effect.of, save.effects)],
            undone_by=list(save.undone_by),
        )


class FieldChange(Shape, frozen=True):
    field: str
    old: str | None
    new: str | None


class Diff(Shape, frozen=True):
    """`diff` has unified hunks, for what `fields` does not show."""

    kind: str
    path: str
    added: int
    removed: int
    notes: list[str]
    fields: list[FieldChange]
    diff: str
    old_path: str | None = field(default=None, name="from")
    outcome: str | None = None

    @classmethod
    async def of_all(
        cls, diffs: Diffs, changes: Sequence[Comparison], outcome: str | None = None, **how: bool
    ) -> list[Self]:
        """`how` is as for `Diffs.of`."""
        found = []
        for change in changes:
            diff, effect = await diffs.of(change, **how), Effect.of(change.effect)
            fields = [FieldChange._from(one) for one in diff.fields]
            text = escaped(lines_as_text(diff.hunks, diff.encoding))
            counted = effect.kind, effect.path, diff.added, diff.removed
            found.append(cls(*counted, diff.notes, fields, text, effect.old_path, outcome))
        return found


class Clash(Shape, frozen=True):
    path: str
    reason: str

    @classmethod
    def of(cls, conflict: MergeConflict) -> Self:
        return cls(path_text(conflict.path), conflict.reason)


class Landed(Shape, frozen=True):
    commit: int | None
    changes: list[Effect]
    conflicts: list[Clash]
    request: int | None = None
    # For an undo that finds nothing to change: the commits that have already undone its work.
    undone_by: list[int] = []

    @classmethod
    def of(cls, outcome: Outcome, request: int | None = None) -> Self:
        changes = [Effect.of(change.effect) for change in outcome.changes]
        return cls(
            outcome.commit, changes, [*map(Clash.of, outcome.conflicts)], request, [*outcome.undone_by]
        )


class Move(Shape, frozen=True):
    path: str
    to: str


class Comment(Shape, frozen=True):
    agent: str
    kind: str
    revision: int
    text: str | None
    commit: int | None
    time: datetime


class Request(Shape, frozen=True):
    """A change request, or with an `approver` a workflow's question."""

    id: int
    revision: int
    agent: str
    message: str | None
    run: int
    branch: str | None
    submitted: bool
    approver: str | None
    state: str
    paths: list[str]
    time: datetime
    moved: list[Move]
    mergeable: bool
    conflicts: list[Clash]
    commit: int | None

    @classmethod
    def of(cls, review: Review, **more: object) -> Self:
        return cls._from(
            review.request,
            state=review.state,
            paths=[*map(path_text, review.paths)],
            time=review.request.created.astimezone(),
            moved=[Move(path_text(old), path_text(new)) for old, new in review.moved],
            mergeable=review.is_pending and not review.conflicts,
            conflicts=[*map(Clash.of, review.conflicts)],
            commit=max((note.commit for note in review.request.notes if note.commit), default=None),
            **more,
        )


class RequestInFull(Request, frozen=True):
    changes: list[Diff]
    comments: list[Comment]

    @classmethod
    async def with_diffs(cls, diffs: Diffs, review: Review, *, by_fields: bool) -> Self:
        changes: list[Diff] = []
        for outcome in (None, "merged", "rejected", "withdrawn"):
            changes += await Diff.of_all(diffs, review.changes(outcome), outcome, by_fields=by_fields)
        comments = [Comment._from(note, time=note.time.astimezone()) for note in review.request.notes]
        return cls.of(review, changes=changes, comments=comments)


class Overwritten(Shape, frozen=True):
    """A version that `agent` saved over without having seen what `other_agents` had written."""

    version: int
    time: datetime
    agent: str
    other_agents: list[str]
    reason: str


class Conflict(Shape, frozen=True):
    id: int
    commit: int
    outcome: str
    reason: str
    resolved: bool
    agent: str
    other_agent: str
    path: str
    time: datetime
    overwritten: list[Overwritten]
    resolved_by: str | None

    @classmethod
    def of(cls, conflict: replies.Conflict) -> Self:
        overwritten = [
            Overwritten._from(one, version=one.version.version, time=one.time.astimezone())
            for one in conflict.overwritten
        ]
        path, time = path_text(conflict.path), conflict.time.astimezone()
        return cls._from(conflict, path=path, time=time, overwritten=overwritten)


class Lock(Shape, frozen=True):
    path: str
    kind: str
    agent: str
    exclusive: bool
    waiting: bool
    first: int | None
    last: int | None
    since: datetime
    until: datetime | None
    host: str | None
    pid: int | None

    @classmethod
    def of(cls, lock: replies.ListedLock) -> Self:
        return cls._from(lock, path=path_text(lock.path))


class Held(Shape, frozen=True):
    path: str
    until: datetime


class Hit(Shape, frozen=True):
    path: str
    line: int
    score: float
    text: str
    last_line: int
    best_line: int
    heading: str | None
    commit: int | None
    agent: str | None
    time: datetime | None

    @classmethod
    def of(cls, hit: "results.Hit") -> Self:
        by = hit.written
        commit, agent, time = (by.commit, by.agent, by.time.astimezone()) if by else (None, None, None)
        place = {"path": path_text(hit.path), "best_line": hit.best_line, "score": round(hit.score, 4)}
        return cls._from(hit.passage, **place, commit=commit, agent=agent, time=time)


class Hits(Shape, frozen=True):
    """`notes` say in what ways the search was less than it could be."""

    hits: list[Hit]
    notes: list[str]


class Line(Shape, frozen=True):
    """Of a long line, `text` is the part around the match. It starts at `column`, and each cut is marked."""

    path: str
    line: int
    text: str
    column: int = 1


class Playbook(Shape, frozen=True):
    kind: str
    path: str
    name: str
    description: str

    @classmethod
    def of(cls, playbook: "playbooks.Playbook") -> Self:
        return cls._from(playbook, path=path_text(playbook.file.path))


class Token(Shape, frozen=True):
    id: str
    created: datetime
    expires: datetime | None


class Quota(Shape, frozen=True):
    bytes: int | None
    files: int | None

    @classmethod
    def of(cls, quota: replies.Quota) -> Self:
        return cls(quota.size, quota.files)


class Agent(Shape, frozen=True):
    """`rules` is its view: what it was `given`, with each group spelled out."""

    name: str
    person: bool
    owner: bool
    paused: bool
    claims: dict[str, str]
    rules: list[str]
    given: list[str]
    quota: Quota
    tokens: list[Token]

    @classmethod
    def of(cls, agent: replies.Agent) -> Self:
        rules, given = ([rule_text(*rule) for rule in some] for some in (agent.rules, agent.given))
        tokens = [Token._from(token) for token in agent.tokens]
        return cls._from(agent, rules=rules, given=given, quota=Quota.of(agent.quota), tokens=tokens)


class WholeTree(Shape, frozen=True):
    """`origin` names the database, workspace and agent, within which ids and versions hold. `stamp` changes
    when the entries may have. A source is one entry, of the kind `special`."""

    origin: str
    stamp: str
    agent: Agent
    entries: list[Entry] | None


class Share(Shape, frozen=True):
    """`url` follows the server's address. A listing lacks it unless this host and the link's had the key."""

    id: str
    path: str
    agent: str
    public: bool
    url: str | None
    expires: datetime | None


class LastRun(Shape, frozen=True):
    id: int
    state: str


class Workflow(Shape, frozen=True):
    name: str
    path: str
    kind: str
    description: str
    agent: str | None
    on: list[str]
    may_start: bool
    granted_by: str
    active: bool
    problem: str | None
    next: datetime | None
    last_run: LastRun | None

    @classmethod
    def of(cls, one: workflows.Listed) -> Self:
        from vfs.workflows.model import is_function, name_of
        from vfs.workflows.reports import trigger_texts

        return cls._from(
            one,
            name=name_of(one.path),
            path=path_text(one.path),
            kind="function" if is_function(one.path) else "workflow",
            description=one.spec.get("description", ""),
            agent=one.spec.get("agent"),
            on=trigger_texts(one),
            active=one.hindrance is None,
            problem=one.hindrance,
            next=_local(one.due),
            last_run=one.last_run and LastRun(*one.last_run),
        )


class Step(Shape, frozen=True):
    name: str
    state: str
    attempts: int
    commit: int | None
    request: int | None
    error: str | None
    started: datetime | None
    due: datetime | None
    ended: datetime | None
    output: str = ""
    log: str = ""


class Run(Shape, frozen=True):
    id: int
    workflow: str
    path: str
    agent: str
    event: str
    file: str | None
    state: str
    reason: str | None
    started: datetime
    ended: datetime | None
    steps: list[Step]

    @classmethod
    def of(cls, run: workflows.Run, *, with_logs: bool = True) -> Self:
        from vfs.workflows.model import name_of

        blank = {} if with_logs else {"output": "", "log": ""}
        steps = [
            Step._from(s, started=_local(s.started), due=_local(s.due), ended=_local(s.ended), **blank)
            for s in run.steps
        ]
        path, file = path_text(run.path), None if run.file is None else path_text(run.file)
        times = {"started": run.created.astimezone(), "ended": _local(run.ended)}
        return cls._from(run, workflow=name_of(run.path), path=path, file=file, steps=steps, **times)
