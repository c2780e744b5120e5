"""A program writes at each instant of a fetch or a removal, and sync may be killed at any later one."""

import errno
import fcntl
import hashlib
import itertools
import os
from contextlib import ExitStack, suppress
from unittest.mock import Mock, patch

import pytest

from backends import CairnError
from backends.system import syscalls
from tests.sync.conftest import put, texts
from vfs.sync import displaced
from vfs.sync.folder import Folder
from vfs.sync.remote import RacedError

OLD, NEW = b"old\n", b"fetched\n"


class Killed(BaseException):
    pass


@pytest.fixture(params=["all", "no renameat2", "no leases", "neither"])
def filesystem(request, monkeypatch):
    """Takes away what some filesystems lack. Flushing is left out, since no test cuts the power."""
    real, writes = fcntl.fcntl, displaced._writes

    def without_leases(file, command, argument):
        if command == fcntl.F_SETLEASE:
            raise OSError(errno.EINVAL, "no leases")
        return real(file, command, argument)

    monkeypatch.setattr(os, "fsync", lambda _: None)
    if request.param in ("no renameat2", "neither"):
        monkeypatch.setattr(syscalls, "_renameat2", lambda *_: False)
    if request.param in ("no leases", "neither"):
        monkeypatch.setattr(fcntl, "fcntl", without_leases)
        # Reading all of /proc at each step would be slow.
        monkeypatch.setattr(
            displaced, "_writes", lambda pid, path: int(pid) == os.getpid() and writes(pid, path)
        )


def folder_with_file(root):
    (root / ".vfs").mkdir(parents=True)
    (root / "f").write_bytes(OLD)
    return Folder(root)


def change(folder, how):
    seen, known = folder.scan(lambda *_: False)[0][b"/f"], hashlib.sha256(OLD).digest()
    if how == "remove":
        folder.remove(b"/f", seen, known)
    elif how == "move":
        folder.move(b"/f", b"/g")
    else:
        with folder.spool() as spool:
            spool.write(NEW)
            folder.replace(b"/f", spool, hashlib.sha256(NEW).digest(), seen, known)


def visible(root):
    return {path.name: path.read_bytes() for path in root.iterdir() if path.is_file()}


def interrupted(folder, how, events):
    """Runs `events[n]` before the change's nth step on names. Returns how many steps there were."""
    steps = itertools.count()

    def stepping(real):
        def step(*arguments, **options):
            events.get(next(steps), lambda: None)()
            return real(*arguments, **options)

        return step

    with ExitStack() as stack, suppress(RacedError, Killed):
        for owner, name in (
            (os, "rename"),
            (os, "link"),
            (syscalls, "_renameat2"),
            (displaced, "has_writer"),
        ):
            stack.enter_context(patch.object(owner, name, stepping(getattr(owner, name))))
        change(folder, how)
    return next(steps)


def kill():
    raise Killed


@pytest.mark.parametrize("how", ["fetch", "remove", "move"])
@pytest.mark.parametrize("way", ["append", "rename", "hold open"])
def test_no_write_is_lost_whenever_it_comes(filesystem, tmp_path, how, way):
    def attempt(write_at, kill_at):
        folder, held = folder_with_file(root := tmp_path / f"{write_at}-{kill_at}"), []

        def write():
            held.append((root / ("temporary" if way == "rename" else "f")).open("ab", buffering=0))
            if way != "hold open":
                held[0].write(b"mine\n")
                held[0].close()
            if way == "rename":
                os.replace(root / "temporary", root / "f")

        steps = interrupted(folder, how, {write_at: write, kill_at: kill})
        list(Folder(root).settle_displaced())
        if way == "hold open":
            with held[0]:
                held[0].write(b"mine\n")
        assert sum(b"mine\n" in text for text in visible(root).values()) >= 1, (write_at, kill_at)
        assert how != "fetch" or "f" in visible(root)
        return steps

    for write_at in range(interrupted(folder_with_file(tmp_path / "undisturbed"), how, {})):
        for kill_at in range(write_at + 1, attempt(write_at, None)):
            attempt(write_at, kill_at)


def test_a_kill_alone_leaves_the_old_file_or_the_new_and_nothing_else(filesystem, tmp_path, monkeypatch):
    monkeypatch.setattr(displaced, "_MIN_WATCH_SECONDS", 0)
    monkeypatch.setattr(displaced, "_MAX_WATCHED_FILES", 0)
    for kill_at in range(interrupted(folder_with_file(tmp_path / "undisturbed"), "fetch", {}) + 1):
        interrupted(folder := folder_with_file(tmp_path / str(kill_at)), "fetch", {kill_at: kill})
        assert not list(Folder(folder.root).settle_displaced())
        assert visible(folder.root) in ({"f": OLD}, {"f": NEW})
        assert not list(folder.control.glob("displaced/*"))


def test_a_writer_that_cannot_be_found_is_kept_and_reported_however_late(sandbox):
    box = sandbox(log="a\n")
    put(box.there, log="a\ntheirs\n")
    with (
        patch.object(fcntl, "F_SETLEASE", -1),
        patch.object(displaced, "_has_visible_writer", lambda _: False),
        (box.here / "log").open("a") as log,
    ):
        box.sync()
        for note in box.root.glob(".vfs/displaced/*.note"):
            os.utime(note, (0, 0))
        box.sync()
        log.write("ours\n")
    assert "log.rejected" in box.fail()
    assert texts(box.here) == {"log": "a\ntheirs\n", "log.rejected": "a\nours\n"}
    assert not list(box.root.glob(".vfs/displaced/*"))


def test_a_filesystem_that_cannot_claim_a_name_is_refused(tmp_path, monkeypatch):
    folder = folder_with_file(tmp_path)
    monkeypatch.setattr(syscalls, "_renameat2", lambda *_: False)
    folder.prepare()
    monkeypatch.setattr(os, "link", Mock(side_effect=OSError(errno.EPERM, "no hard links")))
    with pytest.raises(CairnError, match="neither hard links"):
        folder.prepare()
    assert not list(folder.control.iterdir())


def test_a_write_just_after_the_last_check_is_merged(sandbox):
    box, check = sandbox(fetched="1\n2\n3\n4\n", removed="1\n", other=""), Folder._require_as_seen
    late = {"fetched": "1\n2\n3\nfour\n", "removed": "2\n"}

    def then_written(folder, path, descriptor, name, seen):
        check(folder, path, descriptor, name, seen)
        if text := late.pop(name.decode(), None):
            put(box.here, **{name.decode(): text})

    put(box.there, fetched="one\n2\n3\n4\n")
    (box.there / "removed").unlink()
    with patch.object(Folder, "_require_as_seen", then_written):
        box.sync()
    wanted = {"fetched": "one\n2\n3\nfour\n", "removed": "2\n", "other": ""}
    assert texts(box.here) == texts(box.there) == wanted
    assert not list(box.root.glob(".vfs/displaced/*"))
