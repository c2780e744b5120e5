"""The core's records as JSON, for the command line and every other door."""

from collections.abc import Sequence
from typing import Any

from msgspec import to_builtins
from msgspec.structs import asdict

from backends.postgres.replies import Agent, Conflict, ListedLock, Quota
from vfs.core.access.globs import rule_text
from vfs.formats.paths import path_text
from vfs.history.change_requests import Review
from vfs.history.plans import Comparison, Outcome
from vfs.workspace import Workspace

Json = dict[str, Any]


def request_json(review: Review) -> Json:
    found = review.request
    return {
        name: getattr(found, name)
        for name in ("id", "revision", "agent", "message", "run", "branch", "submitted", "approver")
    } | {
        "state": review.state,
        "paths": [path_text(path) for path in review.paths],
        "time": found.created.astimezone().isoformat(),
        "moved": [{"path": path_text(old), "to": path_text(new)} for old, new in review.moved],
        "mergeable": review.is_pending and not review.conflicts,
        "conflicts": [{"path": path_text(path), "reason": reason} for path, reason in review.conflicts],
        "commit": max((note.commit for note in found.notes if note.commit), default=None),
    }


async def whole_request_json(workspace: Workspace, review: Review, *, by_fields: bool = True) -> Json:
    changes = [
        item | {"outcome": outcome}
        for outcome in (None, "merged", "rejected", "withdrawn")
        for item in await diffs_json(workspace, review.changes(outcome), by_fields=by_fields)
    ]
    notes = [
        {name: getattr(note, name) for name in ("agent", "kind", "revision", "text", "commit")}
        | {"time": note.time.astimezone().isoformat()}
        for note in review.request.notes
    ]
    return request_json(review) | {"changes": changes, "comments": notes}


async def diffs_json(
    workspace: Workspace, changes: Sequence[Comparison], *, by_fields: bool = True
) -> list[Json]:
    return [(await workspace.diffs.of(change, by_fields=by_fields)).as_json() for change in changes]


def outcome_json(outcome: Outcome) -> Json:
    return {
        "commit": outcome.commit,
        "changes": [change.effect.as_json() for change in outcome.changes],
        "conflicts": [{"path": path_text(path), "reason": reason} for path, reason in outcome.conflicts],
    }


def conflict_json(conflict: Conflict) -> Json:
    fields = ("id", "commit", "outcome", "reason", "resolved", "resolved_by", "agent", "other_agent")
    return {name: getattr(conflict, name) for name in fields} | {
        "path": path_text(conflict.path),
        "time": conflict.time.astimezone().isoformat(),
        "overwritten": [
            asdict(one) | {"version": one.version.version, "time": one.time.astimezone().isoformat()}
            for one in conflict.overwritten
        ],
    }


def lock_json(lock: ListedLock) -> Json:
    fields: Json = to_builtins(asdict(lock))
    return fields | {"path": path_text(lock.path)}


def quota_json(quota: Quota) -> Json:
    return {"bytes": quota.size, "files": quota.files}


def agent_json(agent: Agent) -> Json:
    return {
        "name": agent.name,
        "person": agent.person,
        "owner": agent.owner,
        "paused": agent.paused,
        "claims": agent.claims,
        "rules": [rule_text(*rule) for rule in agent.rules],
        "given": [rule_text(*rule) for rule in agent.given],
        "quota": quota_json(agent.quota),
        "tokens": [
            {"id": t.id, "created": t.created.isoformat(), "expires": t.expires and t.expires.isoformat()}
            for t in agent.tokens
        ],
    }
