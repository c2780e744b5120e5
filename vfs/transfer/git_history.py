"""The history of one path, oldest first, as the files that each save removed and wrote."""

import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Collection
from datetime import datetime
from typing import NamedTuple

from backends.postgres.arguments import Selection, Tree
from backends.postgres.replies import Commit, Revision, Stat
from vfs.core.fs.open_trees import Trees
from vfs.formats.paths import is_within
from vfs.history.log import save_of

_LOG_PAGE = 500
# As `is_editor_file` in SQL, which keeps these out of the log.
_EDITOR_FILE = re.compile(rb"(?:~|/\.[^/]+\.sw[a-px]x?|/4913|/#[^/]+#|/\.#[^/]+)\Z")


class Entry(NamedTuple):
    """A save without its paths, of which a long history has too many to keep."""

    commit: int
    first_commit: int
    agent: str
    time: datetime
    message: str
    landed_by: str | None
    # Whether the default log leaves it out.
    quiet: bool


class GitCommit(NamedTuple):
    """A future git commit. Its paths start with a slash at the replayed folder, or are a lone file's name."""

    save: Entry
    removed: list[bytes]
    written: list[tuple[bytes, Stat]]


class Replayed(NamedTuple):
    """A path's history, as git commits."""

    git_commits: list[GitCommit]
    # In the last tree.
    empty_folders: list[bytes]


async def replay(
    trees: Trees, path: bytes, last: int, stops: Collection[int], note: Callable[[str], None]
) -> Replayed:
    """A git commit for each save in the log, and for quiet saves that none by the same agent can take along.

    None is taken along past a commit in `stops`.
    """
    past = _Past(trees, path, last)
    groups = _grouped(await past.saves(note), stops)
    places = await past.places([group[-1].commit for group in groups], note)
    files, git_commits = _Files(), []
    for n, (group, place) in enumerate(zip(groups, places, strict=True)):
        note(f"Compared {n:,} of {len(groups):,} saves.")
        # The last tree is listed, since the log cannot show all that a move above the path brought in sight.
        if n == len(groups) - 1:
            await past.list_into(files, path, path, last)
        elif n and place != places[n - 1]:
            await past.list_into(files, place, place, group[-1].commit)
        else:
            await past.apply(files, group, place)
        git_commits.append(GitCommit(group[-1], *files.take_changes()))
    # Backups and swap files outlast a save by a moment. Only those that stayed to the end count.
    for git_commit in git_commits:
        git_commit.written[:] = [
            (name, stat)
            for name, stat in git_commit.written
            if not _EDITOR_FILE.search(name) or name in files.paths_of(stat.document)
        ]
    return Replayed(git_commits, files.empty_folders())


def _entry(commits: list[Commit]) -> Entry:
    logged, last = save_of(commits), commits[-1]
    save = logged or save_of(commits, with_quiet=True)
    message = (save.given_message or save.summary) if save else last.message or "write"
    return Entry(last.number, last.save, last.agent, last.time, message, last.landed_by, quiet=not logged)


def _grouped(saves: list[Entry], stops: Collection[int]) -> list[list[Entry]]:
    """A database would otherwise be copied whole for each of its transactions."""
    groups: list[list[Entry]] = []
    ahead = sorted(stops, reverse=True)
    for save in saves:
        stopped = False
        while ahead and ahead[-1] < save.commit:
            stopped = True
            ahead.pop()
        if groups and not stopped and groups[-1][-1].quiet and groups[-1][-1].agent == save.agent:
            groups[-1].append(save)
        else:
            groups.append([save])
    return groups


def _inside(place: bytes, path: bytes, stat: Stat) -> bytes:
    is_the_file = path == place and not stat.is_folder
    return b"/" + path.rpartition(b"/")[2] if is_the_file else path[len(place) :]


class _Files:
    """The tree so far. Where saves overlap, a file can come before its folder, or take a name still held."""

    def __init__(self) -> None:
        self._stats: dict[bytes, Stat] = {}
        self._children: defaultdict[bytes, set[bytes]] = defaultdict(set)
        self._paths: defaultdict[int, set[bytes]] = defaultdict(set)
        # What each changed path had when the changes were last taken.
        self._before: dict[bytes, Stat | None] = {}

    def paths_of(self, document: int) -> set[bytes]:
        return set(self._paths.get(document, ()))

    def put(self, path: bytes, stat: Stat) -> None:
        if stat.is_folder:
            self._vacate(path)
        else:
            self.remove(path)
        self._before.setdefault(path, None)
        self._stats[path] = stat
        self._paths[stat.document].add(path)
        while path and path not in self._children[folder := path.rpartition(b"/")[0]]:
            if folder in self._stats and not self._stats[folder].is_folder:
                self._vacate(folder)
            self._children[folder].add(path)
            path = folder

    def remove(self, path: bytes) -> None:
        self._children.get(path.rpartition(b"/")[0], set()).discard(path)
        doomed = [path]
        while doomed:
            self._vacate(path := doomed.pop())
            doomed += self._children.pop(path, ())

    def take_changes(self) -> tuple[list[bytes], list[tuple[bytes, Stat]]]:
        removed, written = [], []
        for path, before in sorted(self._before.items()):
            now = self._stats.get(path)
            if now and not now.is_folder:
                if now != before:
                    written.append((path, now))
            elif before and not before.is_folder:
                removed.append(path)
        self._before = {}
        return removed, written

    def empty_folders(self) -> list[bytes]:
        return sorted(p for p, s in self._stats.items() if p and s.is_folder and not self._children.get(p))

    def _vacate(self, path: bytes) -> None:
        if stat := self._stats.pop(path, None):
            self._before.setdefault(path, stat)
            self._paths[stat.document].discard(path)
            if not self._paths[stat.document]:
                del self._paths[stat.document]


class _Past:
    """A `place` is where the replayed path was at some commit."""

    def __init__(self, trees: Trees, path: bytes, last: int) -> None:
        self._trees, self._path, self._last = trees, path, last
        self._calls = trees.open(Tree(at=last)).calls.history

    async def saves(self, note: Callable[[str], None]) -> list[Entry]:
        """In the order in which they ended."""
        found: dict[int, Entry] = {}
        before = None
        while True:
            page, before = await self._calls.log(
                self._path, before, _LOG_PAGE, with_quiet=True, selection=Selection(until=self._last)
            )
            found |= {commits[0].save: _entry(commits) for commits in page}
            note(f"Found {len(found):,} saves.")
            if before is None:
                return sorted(found.values())

    async def places(self, commits: list[int], note: Callable[[str], None]) -> list[bytes]:
        """Going back, the path follows the innermost of its files and folders that was already there."""
        place, later, places = self._path, self._last, []
        chain = await self._chain(place, later)
        for commit in reversed(commits):
            if place and commit < later:
                revisions = await self._revisions(list(chain), commit, later)
                were = {
                    document: [spot.path for spot in revision.before.spots]
                    for document, revision in revisions.items()
                    if revision.before
                }
                if place not in chain.values() or any(p not in were.get(d, ()) for d, p in chain.items()):
                    innermost = next((d for d in reversed(chain) if were.get(d)), None)
                    if innermost and chain[innermost] not in were[innermost]:
                        place = were[innermost][0] + place[len(chain[innermost]) :]
                    chain = await self._chain(place, commit)
            later = commit
            places.append(place)
            note(f"Followed the path through {len(places):,} of {len(commits):,} saves.")
        return places[::-1]

    async def apply(self, files: _Files, group: list[Entry], place: bytes) -> None:
        """Takes only the group's own documents, so that no agent gets the half-made save of another."""
        commit, documents = group[-1].commit, await self._documents(group)
        revisions = await self._revisions(documents, min(save.first_commit for save in group) - 1, commit)
        present = []
        for document in documents:
            kept = set()
            if (revision := revisions.get(document)) and (state := revision.after):
                paths = [spot.path for spot in state.spots if is_within(spot.path, place)]
                kept = {_inside(place, path, state.stat) for path in paths}
                present += [(path, state.stat, bool(revision.before or revision.hidden)) for path in paths]
            for gone in files.paths_of(document) - kept:
                files.remove(gone)
        for path, stat, existed in sorted(present, key=lambda item: item[0]):
            inside = _inside(place, path, stat)
            if stat.is_folder and existed and inside not in files.paths_of(stat.document):
                await self.list_into(files, place, path, commit)
            else:
                files.put(inside, stat)

    async def list_into(self, files: _Files, place: bytes, path: bytes, commit: int) -> None:
        """A folder moves by one change, and under its new name a view may show other things of it."""
        metadata = self._trees.open(Tree(at=commit)).metadata
        files.remove(path[len(place) :])
        if top := await metadata.at(path):
            for found, stat in await metadata.walk(top, path):
                files.put(_inside(place, found, stat), stat)

    async def _documents(self, group: list[Entry]) -> list[int]:
        *quiet, save = group
        selections = [Selection(commit=save.commit, until=save.commit)]
        if quiet:
            first = min(earlier.first_commit for earlier in quiet)
            selections.append(Selection(after=first - 1, until=quiet[-1].commit, agent=save.agent))
        return sorted({d for chosen in selections for d in await self._calls.changed(chosen, self._path)})

    async def _revisions(self, documents: list[int], after: int, until: int) -> dict[int, Revision]:
        items = await self._calls.revisions(Selection(after=after, until=until), documents, for_undo=False)
        return {item.document: item.revisions[0] for item in items}

    async def _chain(self, place: bytes, commit: int) -> dict[int, bytes]:
        """The documents on the way to a place, outermost first, with their paths."""
        metadata = self._trees.open(Tree(at=commit)).metadata
        paths = itertools.accumulate(b"/" + name for name in place.split(b"/")[1:])
        return {stat.document: path for path in paths if (stat := await metadata.at(path))}
