"""History as users think of it: one entry for each save, with what it did in the end."""

import os
from collections.abc import AsyncGenerator, Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, NamedTuple

from backends.postgres.calls import Calls
from backends.postgres.records import Change, Commit
from vfs.workspace.names import is_backup
from vfs.workspace.paths import shown

Verb = Literal["create", "write", "append", "set", "remove", "rename"]

_WEIGHT: dict[Verb, int] = {"set": 0, "append": 1, "write": 2}


class Effect(NamedTuple):
    verb: Verb
    path: bytes
    old_path: bytes | None = None

    def __str__(self) -> str:
        return f"{self.verb} " + " -> ".join(shown(p) for p in (self.old_path, self.path) if p is not None)


class Save(NamedTuple):
    # Its last commit.
    commit: int
    number: int
    agent: str
    time: datetime
    given_message: str | None
    effects: list[Effect]

    @property
    def paths(self) -> list[bytes]:
        return [path for effect in self.effects for path in effect[1:] if isinstance(path, bytes)]

    @property
    def summary(self) -> str:
        more = len(self.effects) - 1
        return f"{self.effects[0]}" + (f" and {more:,} more" if more else "")

    def as_json(self) -> dict[str, Any]:
        def text(path: bytes) -> str:
            return os.fsdecode(path) or "/"

        return {
            "commit": self.commit,
            "save": self.number,
            "agent": self.agent,
            "time": self.time.astimezone().isoformat(),
            "message": self.given_message or self.summary,
            "paths": [text(path) for path in self.paths],
            "changes": [
                {"kind": verb, "path": text(path)} | ({"from": text(old)} if old else {})
                for verb, path, old in self.effects
            ],
        }


@dataclass(slots=True)
class _Fate:
    existed: bool
    exists: bool = True
    verb: Verb = "set"
    came_from: bytes | None = None
    quiet: bool = False


def _effects(changes: Iterable[Change], with_quiet: bool) -> list[Effect]:
    """Names that came and went within the save leave no trace."""
    fates: dict[bytes, _Fate] = {}
    for change in changes:
        existed = change.kind not in ("create", "rename") or change.replaced
        fate = fates.setdefault(change.path, _Fate(existed, quiet=change.quiet))
        fate.exists = change.kind != "remove"
        if change.kind in _WEIGHT:
            fate.verb = max(fate.verb, change.kind, key=_WEIGHT.__getitem__)
        elif fate.exists:
            fate.verb, fate.came_from = "write", None
        if change.old_path is not None:
            source = fates.setdefault(change.old_path, _Fate(existed=True, quiet=change.old_quiet))
            # In an exchange, the old name has just been given another file.
            source.exists = source.came_from == change.path and change.replaced
            fate.came_from = change.old_path if source.existed else source.came_from
    shown_fates = {path: fate for path, fate in fates.items() if with_quiet or not fate.quiet}
    moved = {fate.came_from for fate in shown_fates.values() if fate.exists}
    effects = []
    for path, fate in shown_fates.items():
        origin = shown_fates.get(fate.came_from) if fate.came_from and fate.came_from != path else None
        # A file that was moved aside for its next version is that version's backup.
        if fate.exists and origin and (origin.came_from or not origin.exists):
            effects.append(Effect("rename", path, fate.came_from))
        elif fate.exists:
            effects.append(Effect(fate.verb if fate.existed else "create", path))
        elif fate.existed and path not in moved:
            effects.append(Effect("remove", path))
    return sorted(effects, key=lambda effect: is_backup(effect.path))


def save_of(commits: list[Commit], *, with_quiet: bool = False) -> Save | None:
    """None if, in the end, the commits changed nothing worth showing."""
    effects = _effects((change for commit in commits for change in commit.changes), with_quiet)
    last = commits[-1]
    message = next((commit.message for commit in reversed(commits) if commit.message), None)
    return Save(last.number, last.save, last.agent, last.time, message, effects) if effects else None


async def log(calls: Calls, path: bytes, *, with_quiet: bool = False) -> AsyncGenerator[Save, None]:
    """Newest first. It follows the file or folder at `path` back through its renames."""
    seen: set[int] = set()
    before, limit = None, 32
    while True:
        page, before = await calls.log(path, before, limit, with_quiet)
        for commits in page:
            if commits[0].save not in seen and (save := save_of(commits, with_quiet=with_quiet)):
                yield save
            seen.add(commits[0].save)
        if before is None:
            return
        limit = min(limit * 4, 2000)
