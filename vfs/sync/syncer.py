"""Rounds, one after another: until the two sides agree, or for ever."""

import errno
import math
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from queue import Empty, SimpleQueue

from backends import CairnError, OutageError
from backends.system.durable import write_file
from vfs.sync.folder import LEDGER, Folder, is_workspace
from vfs.sync.ledger import Ledger, starting_afresh
from vfs.sync.moves import announce_moves, follow_moves
from vfs.sync.remote import RacedError, RefusedError, Remote, Tree
from vfs.sync.reporter import Reporter, Tell
from vfs.sync.round import Missing, Round
from vfs.sync.sides import Sides, view_of

_MAX_ROUNDS = 10
_IDLE_SECONDS = 1.0
# A change is sent when it has been left alone for this long, or has gone on for that long.
_SETTLE_SECONDS = 0.25
_MAX_SETTLING = 5.0
_FEW_FILES = 10
_WHOLE_FOLDER = b""


@contextmanager
def open_syncer(
    root: Path, remote: Remote, tell: Tell, warn: Callable[[str], None], *, adopt: bool, retry_timeout: float
) -> Iterator["Syncer"]:
    """`retry_timeout` is how many seconds to wait for the server."""
    folder = Folder(root)
    if outer := next((one for one in root.parents if is_workspace(bytes(one))), None):
        raise CairnError(
            errno.EINVAL,
            f"{root} is inside {outer}, which is a mount or is synced. Name a folder outside it.",
        )
    tree = _with_retries(partial(remote.tree, None), retry_timeout, warn)
    if not (folder.control / LEDGER).exists():
        _require_usable(folder, tree, adopt=adopt)
        folder.control.mkdir(parents=True, exist_ok=True)
        (folder.control / ".gitignore").write_text("*\n")
    with closing(Ledger(folder.control)) as ledger:
        if ledger.origin is None:
            ledger.belong_to(tree.origin)
        folder.prepare()
        yield Syncer(folder, remote, ledger, Reporter(folder.control, tell, warn), tree, retry_timeout)


def _require_usable(folder: Folder, tree: Tree, *, adopt: bool) -> None:
    root, view = folder.root, view_of(tree.agent)
    if folder.control.is_symlink() or (folder.control / "ctl").exists():
        raise CairnError(errno.EINVAL, f"{root} is a mount, or has a .vfs that is not its own. Name another.")
    if root.exists() and not root.is_dir():
        raise CairnError(errno.ENOTDIR, f"{root} is not a folder. Name a new or empty one.")
    for entry in root.iterdir() if root.exists() and not adopt else ():
        path = b"/" + os.fsencode(entry.name) + b"/" * entry.is_dir()
        if entry != folder.control and not view.is_local(path):
            raise CairnError(
                errno.ENOTEMPTY,
                f"{root} has files and was never synced. Name a new or empty folder, or add --adopt to send "
                "what it has to the workspace.",
            )


def _with_retries(work: Callable[[], Tree], seconds: float, warn: Callable[[str], None]) -> Tree:
    deadline, has_warned = time.monotonic() + seconds, False
    while True:
        try:
            return work()
        except OutageError as error:
            if time.monotonic() >= deadline:
                raise
            if not has_warned:
                warn(f"{error.message} Trying again.")
            has_warned = True
            time.sleep(_SETTLE_SECONDS * 2)


class Syncer:
    def __init__(
        self,
        folder: Folder,
        remote: Remote,
        ledger: Ledger,
        report: Reporter,
        tree: Tree,
        retry_timeout: float,
    ) -> None:
        self._folder, self._remote, self._ledger, self.report = folder, remote, ledger, report
        self._tree, self._retry_timeout, self._status_stamp = tree, retry_timeout, ""
        self._wakes: SimpleQueue[None] = SimpleQueue()
        self._is_stopping = False
        self._was_missing: set[bytes] = set()
        # Since when each path has been changing, as of the last round and of this one.
        self._unsettled: dict[bytes, float] = {}
        self._still_unsettled: dict[bytes, float] = {}

    def once(self, missing: Missing | None) -> None:
        """`missing` decides for all that is gone from the folder now, however much that is."""

        def rounds() -> Tree:
            for _ in range(_MAX_ROUNDS):
                if not self._round(missing, settles=False):
                    break
            return self._tree

        self.report.end_waits()
        _with_retries(rounds, self._retry_timeout, self.report.warn)

    def until_stopped(self) -> None:
        """Ends with what was written last, so that stopping loses nothing."""
        threading.Thread(target=self._listen, name="events", daemon=True).start()
        while not self._is_stopping:
            began = time.monotonic()
            try:
                is_busy = self._round(None, settles=True)
            except OutageError as error:
                self.report.warn(f"{error.message} Trying again.")
                self._wait_for_server()
                continue
            # A large folder is looked at less often, so that an idle sync stays idle.
            idle = max(_IDLE_SECONDS, 5 * (time.monotonic() - began))
            self._rest(0 if is_busy else _SETTLE_SECONDS if self._unsettled else idle)
        self.report.turned_back = 0
        self.once(None)

    def stop(self) -> None:
        """Safe in a signal handler."""
        self._is_stopping = True
        self._wakes.put(None)

    def _rest(self, seconds: float) -> None:
        time.sleep(0.02)
        with suppress(Empty):
            self._wakes.get(timeout=seconds)
            while True:
                self._wakes.get_nowait()

    def _wait_for_server(self) -> None:
        while not self._is_stopping:
            self._rest(_IDLE_SECONDS)
            with suppress(OutageError):
                self._tree = self._remote.tree(self._tree)
                self.report.warn(f"{self._remote.url} answers again.")
                return

    def _listen(self) -> None:
        """Events only hasten a round. Quiet paths and changes of view have none."""
        while True:
            with suppress(CairnError):
                for _ in self._remote.saves():
                    self._wakes.put(None)
            time.sleep(_IDLE_SECONDS)

    def _look(self) -> Sides:
        self._tree = self._remote.tree(self._tree)
        if self._tree.origin != self._ledger.origin:
            raise CairnError(
                errno.EINVAL,
                f"{self._folder.root} was synced as another agent, or with another workspace or a copy of "
                f"this one. Use that token and server. {starting_afresh(self._folder.control)}",
            )
        try:
            for path, kept in self._folder.settle_displaced():
                self.report.turn_back(path, "not saved: it was written just as a sync replaced it.", kept)
            return Sides(self._folder, self._remote, self._ledger, self.report, self._tree)
        finally:
            self._ledger.require_in_place()

    def _round(self, missing: Missing | None, *, settles: bool) -> bool:
        """True if another should follow at once."""
        before, sides = self.report.changes, self._look()
        self._still_unsettled = {}
        try:
            # A removal may be half of a save or of a rename, or the start of emptying the folder.
            gone, was_gone = sides.missing(), self._was_missing
            self._was_missing = gone
            if settles and not gone <= was_gone:
                if not self._has_waited_enough(_WHOLE_FOLDER):
                    return False
                self._still_unsettled[_WHOLE_FOLDER] = -math.inf
                missing = "hold"
            while True:
                waiting = announce_moves(sides)
                sides.leave_alone(waiting)
                if not follow_moves(sides, may_send=missing in (None, "remove")):
                    break
                sides = self._look()
            troubled = {*sides.unread, *waiting}
            if missing is None and (why := _why_not_to_remove(sides)):
                self.report.problem(_WHOLE_FOLDER, why)
                missing, troubled = "hold", {_WHOLE_FOLDER, *troubled}
            for path, error in sides.unread.items():
                if not isinstance(error, FileNotFoundError | NotADirectoryError):
                    self.report.problem(path, f"left as it is: {error.strerror}.")
            one = Round(sides, missing or "remove", partial(self._is_settled, sides) if settles else bool)
            one.run()
            self.report.keep_only(troubled | one.troubled)
            if self.report.changes == before:
                self._copy_status()
            return self.report.changes > before or (one.has_raced and not settles)
        finally:
            self._unsettled = self._still_unsettled
            self.report.flush()

    def _is_settled(self, sides: Sides, path: bytes) -> bool:
        here = sides.here[path]
        if not 0 <= here.age < _SETTLE_SECONDS and not self._folder.is_being_written(path, here):
            return True
        if not here.stamp.size:
            # Nobody is to see the empty file between a truncate and its write.
            self._unsettled.pop(path, None)
        return self._has_waited_enough(path)

    def _has_waited_enough(self, path: bytes) -> bool:
        since = self._unsettled.get(path, time.monotonic())
        if time.monotonic() - since < _MAX_SETTLING:
            self._still_unsettled[path] = since
        return path not in self._still_unsettled

    def _copy_status(self) -> None:
        if self._status_stamp != self._tree.stamp:
            with suppress(RacedError, RefusedError):
                write_file(status := self._folder.control / "status", self._remote.status())
                status.chmod(0o644)
                self._status_stamp = self._tree.stamp


def _why_not_to_remove(sides: Sides) -> str | None:
    """A repository's own files come and go by the thousand, so they are not counted."""
    agreed = sides.ledger.agreed
    gone = sides.missing()
    files = [p for p in sides.known if agreed[p].kind == "file" and b"/.git/" not in p] if gone else []
    count = sum(path in gone for path in files)
    # `rm -rf *` spares dotted names, and `find -type f -delete` folders.
    left = [path for path, one in sides.here.items() if one.kind != "folder"]
    is_emptied = not left or (all(b"/." in p for p in left) and any(b"/." not in p for p in gone))
    if (count and is_emptied) or (count >= _FEW_FILES and count * 2 > len(files)):
        return (
            f"{count:,} of {len(files):,} files are gone from {sides.folder.root}, so no removal is sent. "
            "Run mountctl sync with --missing restore to fetch them, or --missing remove if it was meant."
        )
    return None
