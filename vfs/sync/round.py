"""One round: each path's two sides are compared with the ledger, and the one that changed is followed."""

import errno
from collections.abc import Callable, Hashable
from functools import partial
from typing import Literal

from msgspec.structs import replace

from vfs.formats.file_names import is_scratch
from vfs.sync import contents
from vfs.sync.ledger import SAMPLED_WORDS, Synced
from vfs.sync.remote import RacedError, RefusedError
from vfs.sync.sides import Sides, as_synced, is_same_thing, is_under_any

# What to do about files that are gone from the folder.
Missing = Literal["remove", "restore", "hold"]

_RETRY_SECONDS = 3
_RETRY_REFUSED_SECONDS = 60
# Some filesystems' clocks move only each second, so a file that is younger could change under the same stamp.
_TRUSTED_AGE = 2.0


class Round:
    def __init__(self, sides: Sides, missing: Missing, is_settled: Callable[[bytes], bool]) -> None:
        self._sides, self._missing, self._is_settled = sides, missing, is_settled
        self._ledger, self._report = sides.ledger, sides.report
        # Paths whose whole subtree is left for a later round.
        self._later: set[bytes] = set()
        self._refused: dict[bytes, RefusedError] = {}
        self.troubled: set[bytes] = set()
        self.has_raced = False

    def run(self) -> None:
        sides = self._sides
        for path in reversed(sides.known):
            synced = self._ledger.agreed[path]
            if not (
                is_same_thing(synced, sides.here.get(path)) and is_same_thing(synced, sides.there.get(path))
            ):
                self._try(path, partial(self._follow_removal, path, synced))
        # One file may be what a rule wants of another, such as a record that it links to.
        paths = sorted(sides.here.keys() | sides.there.keys())
        while paths:
            before, self._refused = self._report.changes, {}
            for path in paths:
                if not is_under_any(path, self._later):
                    self._try(path, partial(self._follow, path))
            is_worth_repeating = self._report.changes > before
            paths = [p for p in self._refused if sides.here[p].kind == "file" and is_worth_repeating]
            for path in self._refused.keys() - set(paths):
                self._try(path, partial(self._take_refusal, path, self._refused[path]))

    def _try(self, path: bytes, step: Callable[[], None]) -> None:
        if self._report.is_waiting(path, self._circumstances(path)):
            self.troubled.add(path)
            self._later.add(path)
            return
        try:
            step()
        except RacedError:
            self.has_raced = True
        except RefusedError as error:
            self._wait(path, f"not in step yet: {error.message}", _RETRY_SECONDS)
        except OSError as error:
            self._wait(path, f"not in step yet: {error.strerror}.", _RETRY_SECONDS)

    def _circumstances(self, path: bytes) -> Hashable:
        here, agent = self._sides.here.get(path), self._sides.agent
        stamp = here and (here.stamp if here.kind == "file" else here.stamp.inode)
        return stamp, self._sides.there.get(path), agent.paused, *agent.rules

    def _wait(self, path: bytes, why: str | None, seconds: float, named: bytes | None = None) -> None:
        self.troubled.add(path)
        self._later.add(path)
        self._report.wait(path, self._circumstances(path), seconds)
        if why:
            self._report.problem(path, why, named=named)

    def _is_final(self, error: RefusedError) -> bool:
        return not (error.is_passing or self._sides.agent.paused)

    def _follow_removal(self, path: bytes, synced: Synced) -> None:
        """An edit outweighs a removal. Not in the ledger, the file is new, and so goes to the other side."""
        sides = self._sides
        if is_same_thing(synced, sides.there.get(path)):
            if self._missing == "hold":
                return
            if self._missing == "remove" and not sides.is_edited_there(path, synced):
                self._remove_there(path, synced)
        elif is_same_thing(synced, sides.here.get(path)) and not sides.is_edited_here(path, synced):
            if sides.folder.remove(path, sides.here[path], synced.digest):
                del sides.here[path]
                self._report.did("removed here", path)
            elif path not in sides.there:
                # It stays for what is in it. Only a file that is sent brings it back in the workspace.
                return
        self._ledger.forget(path)

    def _remove_there(self, path: bytes, synced: Synced) -> None:
        try:
            saved = self._sides.remote.remove(path, synced.version)
        except RefusedError as error:
            if not self._is_final(error) or any(one.startswith(path + b"/") for one in self.troubled):
                raise
            if error.errno != errno.ENOTEMPTY:
                self._report.turn_back(path, f"{error.message} It comes back here.", named=error.path)
            return
        del self._sides.there[path]
        self._report.sent("removed", path, saved)

    def _follow(self, path: bytes) -> None:
        sides, synced = self._sides, self._ledger.agreed.get(path)
        here, there = sides.here.get(path), sides.there.get(path)
        if synced:
            if is_same_thing(synced, here) and is_same_thing(synced, there):
                self._keep_in_step(path, synced)
            elif not is_same_thing(synced, here):
                self._later.add(path)
        elif there is None:
            self._sending(path, partial(self._send_new, path))
        elif here is None:
            self._fetch_new(path)
        elif here.kind == there.kind == "file":
            contents.compare(sides, path)
        elif is_same_thing(as_synced(there), here):
            self._ledger.put(path, replace(as_synced(there), id=there.id, inode=here.stamp.inode))
        else:
            self._later.add(path)
            contents.give_way(sides, path, f"not saved: the workspace has another {there.kind} of this name.")

    def _fetch_new(self, path: bytes) -> None:
        there = self._sides.there[path]
        if there.kind == "file":
            contents.fetch(self._sides, path, None)
            return
        self._sides.folder.make(path, there.target)
        self._ledger.put(path, replace(as_synced(there), id=there.id))
        self._report.did("fetched", path)

    def _send_new(self, path: bytes) -> None:
        here, remote = self._sides.here[path], self._sides.remote
        if here.kind == "file":
            contents.send_new(self._sides, path)
            return
        saved = remote.make_folder(path) if here.target is None else remote.make_link(path, here.target)
        self._ledger.put(path, replace(as_synced(here), inode=here.stamp.inode))
        self._report.sent("sent", path, saved)

    def _keep_in_step(self, path: bytes, synced: Synced) -> None:
        sides = self._sides
        here, there = sides.here[path], sides.there[path]
        is_file, was_trusted = here.kind == "file", here.age > _TRUSTED_AGE
        if sides.is_edited_here(path, synced):
            self._sending(path, partial(contents.send_edit, sides, path, synced))
        elif sides.is_edited_there(path, synced):
            contents.fetch(sides, path, synced)
        else:
            # An earlier release kept none.
            if is_file and synced.words is None:
                synced = replace(synced, words=sides.folder.words(path, here)[:SAMPLED_WORDS])
            if is_file and here.executable != there.executable:
                synced = replace(synced, executable=self._agree_on_mode(path, synced))
            elif is_file:
                synced = replace(
                    synced, executable=here.executable, stamp=here.stamp if was_trusted else None
                )
            self._ledger.put(path, replace(synced, id=there.id, inode=here.stamp.inode))

    def _agree_on_mode(self, path: bytes, synced: Synced) -> bool:
        sides = self._sides
        here, there = sides.here[path], sides.there[path]
        if here.executable != synced.executable:
            try:
                saved = sides.remote.set_executable(path, here.executable)
                sides.report.sent("sent", path, saved, "its mode")
                return here.executable
            except RefusedError as error:
                if not self._is_final(error):
                    raise
                self._report.turn_back(path, f"{error.message} Its mode is put back.", named=error.path)
        sides.folder.set_executable(path, here, there.executable)
        self._report.did("fetched", path, "its mode")
        return there.executable

    def _sending(self, path: bytes, send: Callable[[], None]) -> None:
        kind = self._sides.here[path].kind
        if kind == "file" and not self._is_settled(path):
            return
        try:
            send()
        except RefusedError as error:
            if not self._is_final(error):
                raise
            self._refused[path] = error
            if kind == "folder":
                self._later.add(path)

    def _take_refusal(self, path: bytes, error: RefusedError) -> None:
        if path in self._ledger.agreed:
            contents.give_way(self._sides, path, error.message, error.path)
        else:
            is_noise = is_scratch(path.rpartition(b"/")[2]) and not path.lower().endswith(b".md")
            why = None if is_noise else f"{error.message} It stays in this folder only."
            self._wait(path, why, _RETRY_REFUSED_SECONDS, error.path)
