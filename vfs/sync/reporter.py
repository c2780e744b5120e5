"""Saying what was done and what was not, to whoever runs the sync and in `.vfs/errors`."""

import time
from collections.abc import Callable, Hashable
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from backends.system.durable import write_file
from vfs.formats.paths import display_path
from vfs.sync.remote import Saved

_KEPT_LINES = 1000

# Given what was done, to which path, and a note.
Tell = Callable[[str, bytes, str], None]


class _Wait(NamedTuple):
    # It ends early if this changes.
    circumstances: Hashable
    until: float


class Reporter:
    def __init__(self, control: Path, tell: Tell, warn: Callable[[str], None]) -> None:
        self._errors, self._tell, self.warn = control / "errors", tell, warn
        self._unwritten: list[str] = []
        self._waits: dict[bytes, _Wait] = {}
        self.changes = 0
        # The paths that are not in step, and why.
        self.problems: dict[bytes, str] = {}
        # How many changes were turned back, with their content kept.
        self.turned_back = 0

    def did(self, action: str, path: bytes, note: str = "") -> None:
        self.changes += 1
        self._tell(action, path, note)

    def sent(self, action: str, path: bytes, saved: Saved, note: str = "") -> None:
        outcomes = {
            "merged": "merged with another agent's save",
            "conflict": "in conflict with another agent's save; see .vfs/status",
            "overwritten": "over another agent's save",
        }
        notes = [
            note,
            outcomes.get(saved.stale or ""),
            saved.request and f"proposed in request {saved.request}",
        ]
        self.did(action, path, "; ".join(text for text in notes if text))

    def turn_back(self, path: bytes, why: str, kept_as: bytes = b"", *, named: bytes | None = None) -> None:
        self.changes, self.turned_back = self.changes + 1, self.turned_back + 1
        self._explain(path, f"{why} Yours is in {display_path(kept_as)}." if kept_as else why, named)

    def problem(self, path: bytes, why: str, *, named: bytes | None = None) -> None:
        """It is said once, however long it lasts."""
        if self.problems.get(path) != why:
            self._explain(path, why, named)
        self.problems[path] = why

    def wait(self, path: bytes, circumstances: Hashable, seconds: float) -> None:
        self._waits[path] = _Wait(circumstances, time.monotonic() + seconds)

    def is_waiting(self, path: bytes, circumstances: Hashable) -> bool:
        wait = self._waits.get(path)
        return wait is not None and wait.circumstances == circumstances and time.monotonic() < wait.until

    def end_waits(self) -> None:
        self._waits.clear()

    def keep_only(self, paths: set[bytes]) -> None:
        self.problems = {path: why for path, why in self.problems.items() if path in paths}
        self._waits = {path: wait for path, wait in self._waits.items() if path in paths}

    def flush(self) -> None:
        if self._unwritten:
            is_plain = self._errors.is_file() and not self._errors.is_symlink()
            earlier = self._errors.read_text(errors="replace").splitlines(keepends=True) if is_plain else []
            write_file(self._errors, "".join((earlier + self._unwritten)[-_KEPT_LINES:]).encode())
            self._errors.chmod(0o644)
            self._unwritten.clear()

    def _explain(self, path: bytes, why: str, named: bytes | None) -> None:
        """`named` is the path that `why` gives already."""
        text = why if path in (b"", named) else f"{display_path(path)}: {why}"
        self._unwritten.append(f"{datetime.now().astimezone():%Y-%m-%d %H:%M:%S} {text}\n")
        self.warn(text)
