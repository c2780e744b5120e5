"""Reading the log as users think of it: one entry for each save, with what it did in the end."""

from collections.abc import AsyncGenerator, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from backends.postgres.api.history import HistoryCalls
from backends.postgres.arguments import Selection
from backends.postgres.replies import Change, Commit, Verb
from vfs.formats.file_names import is_backup
from vfs.formats.paths import display_path

_WEIGHT: dict[Verb, int] = {"set": 0, "append": 1, "write": 2}


class Effect(NamedTuple):
    """What a save did to one path in the end."""

    verb: Verb
    path: bytes
    old_path: bytes | None = None

    def __str__(self) -> str:
        return f"{self.verb} " + " -> ".join(
            display_path(p) for p in (self.old_path, self.path) if p is not None
        )


class Save(NamedTuple):
    """One entry of the log: the commits that made up one edit."""

    # Its last commit.
    commit: int
    number: int
    agent: str
    time: datetime
    given_message: str | None
    effects: list[Effect]
    run: int
    # Who merged or approved it, and as which request.
    landed_by: str | None
    request: int | None
    # Where it was made, if not on main.
    draft: str | None
    # The undos and restores that have taken it back, and whether some of its effects still stand.
    undone_by: tuple[int, ...] = ()
    partly_undone: bool = False

    @property
    def paths(self) -> list[bytes]:
        return [path for effect in self.effects for path in effect[1:] if isinstance(path, bytes)]

    @property
    def summary(self) -> str:
        more = len(self.effects) - 1
        return f"{self.effects[0]}" + (f" and {more:,} more" if more else "")


def undone_text(undone_by: Sequence[int], partly: bool = False) -> str:
    """How a log marks a save that has been undone. Empty for any other."""
    commits = ", ".join(map(str, undone_by))
    return f"{'partly ' * partly}undone by commit{'s' * (len(undone_by) > 1)} {commits}" if commits else ""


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
    if not effects:
        return None
    undoers = {
        path: change.undone_by
        for commit in commits
        for change in commit.changes
        for path in (change.old_path, change.path)
    }
    undone_by = {undoers[effect.path] for effect in effects}
    return Save(
        last.number,
        last.save,
        last.agent,
        last.time,
        message,
        effects,
        last.run,
        last.landed_by,
        last.request,
        last.draft,
        tuple(sorted(filter(None, undone_by))),
        None in undone_by and len(undone_by) > 1,
    )


async def log(
    calls: HistoryCalls, path: bytes, selection: Selection, *, with_quiet: bool = False
) -> AsyncGenerator[Save, None]:
    """Newest first. It follows the file or folder at `path` back through its renames."""
    seen: set[int] = set()
    before, limit = None, 32
    while True:
        page, before = await calls.log(path, before, limit, with_quiet, selection)
        for commits in page:
            if commits[0].save not in seen and (save := save_of(commits, with_quiet=with_quiet)):
                if selection.removals:
                    save = save._replace(effects=[e for e in save.effects if e.verb == "remove"])
                if save.effects:
                    yield save
            seen.add(commits[0].save)
        if before is None:
            return
        limit = min(limit * 4, 2000)
