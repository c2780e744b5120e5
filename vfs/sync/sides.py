"""One look at the folder, the workspace and the ledger.

The agent's view tells what is `local` and what can only be added to. It is the server that enforces it.
"""

import os

from vfs.core.access.globs import Level
from vfs.core.access.view import View
from vfs.formats.paths import name_bytes
from vfs.sync.folder import REJECTED, Folder, Local
from vfs.sync.ledger import Ledger, Synced
from vfs.sync.remote import Agent, Listed, Remote, Tree
from vfs.sync.reporter import Reporter


def view_of(agent: Agent) -> View:
    parts = (rule.partition(":") for rule in agent.rules)
    return View([(Level[level.upper()], name_bytes(glob)) for level, _, glob in parts])


def is_same_thing(synced: Synced, side: Local | Listed | None) -> bool:
    """A link that leads elsewhere is another link."""
    return side is not None and (synced.kind, synced.target) == (side.kind, _target(side))


def as_synced(side: Local | Listed) -> Synced:
    """For a folder or a link."""
    return Synced(side.kind, _target(side))


def _target(side: Local | Listed) -> bytes | None:
    return None if side.target is None else os.fsencode(side.target)


def is_under_any(path: bytes, tops: set[bytes]) -> bool:
    while tops and path:
        if path in tops:
            return True
        path = path.rpartition(b"/")[0]
    return False


class Sides:
    """Both sides of a round. What cannot be synced is on neither: sources, devices and unreadable folders."""

    def __init__(self, folder: Folder, remote: Remote, ledger: Ledger, report: Reporter, tree: Tree) -> None:
        self.folder, self.remote, self.ledger, self.report = folder, remote, ledger, report
        self.agent, self.view = tree.agent, view_of(tree.agent)

        def is_left_alone(path: bytes, is_folder: bool) -> bool:
            if there := tree.entries.get(path):
                return there.kind == "special"
            is_rejected = path.endswith(REJECTED) and path not in ledger.agreed
            return is_rejected or self.view.is_local(path + b"/" * is_folder)

        here, self.unread = folder.scan(is_left_alone)
        apart = {*self.unread, *(path for path, one in here.items() if one.kind == "special")}
        apart |= {path for path, one in tree.entries.items() if one.kind == "special"}
        self.here, self.there, self.known = here, tree.entries, sorted(ledger.agreed)
        self.leave_alone(apart)

    def leave_alone(self, tops: set[bytes]) -> None:
        self.here = {path: one for path, one in self.here.items() if not is_under_any(path, tops)}
        self.there = {path: one for path, one in self.there.items() if not is_under_any(path, tops)}
        self.known = [path for path in self.known if not is_under_any(path, tops)]

    def missing(self) -> set[bytes]:
        """What the workspace still has, and the folder no longer."""
        agreed = self.ledger.agreed
        return {
            path
            for path in self.known
            if is_same_thing(agreed[path], self.there.get(path))
            and not is_same_thing(agreed[path], self.here.get(path))
        }

    def is_edited_here(self, path: bytes, synced: Synced) -> bool:
        here = self.here[path]
        if here.kind != "file" or here.stamp == synced.stamp:
            return False
        return here.stamp.size != synced.size or self.folder.digest(path, here) != synced.digest

    def is_edited_there(self, path: bytes, synced: Synced) -> bool:
        return synced.kind == "file" and (synced.is_behind or self.there[path].version != synced.version)
