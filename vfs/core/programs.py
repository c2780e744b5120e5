"""Guesses about what a program does with a file that it opens.

A wrong guess turns a merge into a conflict or the reverse. A program that is not listed gets `READ`, under
which a save that takes back another's edit leaves a conflict.
"""

import os
import re
import time
from collections.abc import Hashable
from dataclasses import dataclass, field
from enum import IntEnum

from vfs.core.lru import LruDict
from vfs.core.processes import SHELLS, Process

_VIEWERS = {"cat", "tac", "nl", "bat", "batcat", "less", "more", "view", "vi", "vim", "nvim", "nano", "emacs"}
_MEASURERS = {"wc", "file", "cmp", "cksum", "sum", "md5sum", "sha1sum", "sha256sum", "sha512sum", "b2sum"}
# Unless they are given the file's name, they only pass over it.
_SEARCHERS = {"grep", "rg", "ag", "ack", "ugrep"}
# They show nothing, and what they save over a file is not made from it.
_CARRIERS = {"git", "tar", "zip", "rsync", "flock"}
# What they write is made from what they read, and from nothing that they held before.
_FILTERS = {"sed", "awk", "gawk", "mawk", "grep", "jq", "yq", "sort", "uniq", "tr", "cut", "patch"}
# They read a file that they have opened from its start, whatever size it shows.
_STREAMERS = {"cat", "grep", "sed", "awk", "gawk", "mawk", "cut"}
_PLAIN_LS = re.compile(rb"-[1aAbCdFimNpQrRx]+|--|--(color|classify|hyperlink|group-directories-first)(=.*)?")
_WALKERS = {"find", "fd", "fdfind", "xargs", "parallel"}
_RECURSIVE = re.compile(rb"-[A-Za-z]*[rRa][A-Za-z]*|--recursive|--archive")
_QUIET = re.compile(rb"-[A-Za-z]*q[A-Za-z]*|--quiet|--silent")
# A reader of more files than this in a row is walking.
_MANY_FILES = 10
_MAX_READERS = 1024


class Attention(IntEnum):
    """How much of a version an agent has seen. `merge_base` stores the numbers."""

    # It was one of many files that a program went through.
    WALK = 1
    # A program measured it, or took a few bytes.
    GLANCE = 2
    # A program read it, and may have shown it. Whatever another run did is at most this.
    READ = 3
    # This run showed it whole, or wrote it.
    SEEN = 4


@dataclass(slots=True)
class Streak:
    """The files that one reader has opened in a row."""

    files: set[Hashable] = field(default_factory=set)
    last: Hashable = None
    at: float = 0.0

    @property
    def is_walk(self) -> bool:
        return len(self.files) > _MANY_FILES


class Streaks:
    """Each reader's latest streak, which a pause of so many seconds ends."""

    def __init__(self, pause: float) -> None:
        self._pause = pause
        self._latest: LruDict[Hashable, Streak] = LruDict(_MAX_READERS)

    def extend(self, reader: Hashable, file: Hashable) -> Streak:
        streak, now = self._latest.get(reader), time.monotonic()
        if streak is None or now - streak.at > self._pause:
            streak = self._latest[reader] = Streak()
        streak.last, streak.at = file, now
        if not streak.is_walk:
            streak.files.add(file)
        return streak

    def latest(self, reader: Hashable, seconds: float) -> Streak | None:
        """Unless it has not been extended for so long."""
        streak = self._latest.get(reader)
        return streak if streak and time.monotonic() - streak.at <= seconds else None

    def end(self, reader: Hashable) -> None:
        self._latest.pop(reader, None)


def attention_of(process: Process, name: bytes) -> Attention | None:
    """What a process's open of a file shows its agent. None if it surely shows nothing."""
    program = _program(process)
    if program in _CARRIERS:
        return Attention.READ if program == "git" and b"diff" in process.arguments else None
    if program in _SEARCHERS and name not in map(os.path.basename, process.arguments):
        return None
    if _walker_of(process) is not None:
        return Attention.WALK
    if program in _MEASURERS or (
        program in ("head", "tail")
        and any(word.startswith((b"-c", b"--bytes")) for word in process.arguments)
    ):
        return Attention.GLANCE
    # Down a pipe or into a file, it may have been shown to nobody.
    output, *later = process.outputs or [b""]
    is_shown = not (later or _is_copied(process, output))
    return Attention.SEEN if program in _VIEWERS and is_shown else Attention.READ


def _is_copied(process: Process, output: bytes) -> bool:
    """Whether an output is a file of its own, and no log or terminal."""
    return output.startswith(b"/") and not output.startswith(b"/dev/") and not process.shares_output


def attention_in_source(process: Process, name: bytes, *, is_value: bool = False) -> Attention:
    """As `attention_of`, for a row, an object or a table. No conflict can keep what a save takes back there,
    so a program that may have shown only a part has glanced, and one that is given many files is walking.

    `is_value` says that the file is one short line, which a script tests with `grep -q`.
    """
    program, attention = _program(process), attention_of(process, name)
    is_test = is_value and program == "grep" and any(map(_QUIET.fullmatch, process.arguments))
    if attention is None or (program in _SEARCHERS | {"head", "tail"} and not is_test):
        return Attention.GLANCE
    if process.outputs == (b"/dev/null",):
        attention = min(attention, Attention.READ)
    is_recursive = program in ("cp", "diff") and any(map(_RECURSIVE.fullmatch, process.arguments))
    is_given_many = program == "cat" and len(process.arguments) > _MANY_FILES
    return Attention.WALK if is_recursive or is_given_many else attention


def keeps_copy(process: Process) -> bool:
    """Whether what it reads goes into a file, which may be saved back long after."""
    if _program(process) in _MEASURERS:
        return False
    return is_copier(process) or any(_is_copied(process, output) for output in process.outputs[-1:])


def is_source_base(reader: Process, saver: Process) -> bool:
    """Whether a save of a row or an object is made from a process's read. zip updates its own archive."""
    is_update = _program(reader) == "zip" and reader.id == saver.id
    return (
        is_update or _copies_for(reader, saver) or (saves_what_it_reads(reader) and works_for(reader, saver))
    )


def _copies_for(reader: Process, saver: Process) -> bool:
    """Whether the reader is a `cp`, and the saver a `cp` or `mv` of the copy that it made."""
    if _program(reader) != "cp" or _program(saver) not in ("cp", "mv") or not reader.arguments:
        return False
    *sources, target = _paths_named(reader)
    copies = {target, *(os.path.join(target, os.path.basename(source)) for source in sources)}
    return not copies.isdisjoint(_paths_named(saver)[:-1])


def _paths_named(process: Process) -> list[bytes]:
    return [os.path.normpath(os.path.join(process.folder, word)) for word in process.arguments]


def is_in_script(reader: Process, saver: Process) -> bool:
    """Whether the saver is a shell, and the reader is that shell or a command that it ran."""
    return is_shell(saver) and (reader.id == saver.id or reader.is_under(saver))


def prepares_for(reader: Process, saver: Process) -> bool:
    """Whether the reader's output goes into a variable or a file of the saver's script.

    The save may be of that output, or of something else that the script has.
    """
    output = reader.outputs[-1] if reader.outputs else b""
    if output.startswith(b"pipe:"):
        return is_shell(saver) and reader.is_under(saver) and output not in saver.outputs
    is_sibling = any(
        parent in reader.ancestors and is_shell(Process(name=parent[1])) for parent in saver.ancestors[:1]
    )
    is_in_reach = is_in_script(reader, saver) or (is_sibling and (saver.is_forked or not is_shell(saver)))
    return is_in_reach and _is_copied(reader, output)


def is_shell(process: Process) -> bool:
    return _program(process) in SHELLS


def opens_for_children(process: Process) -> bool:
    """Whether it is a shell that opens the file of a plain command's `>>` itself, and closes it last."""
    return _program(process) in ("sh", "dash", "ash", "busybox")


def is_viewer(process: Process) -> bool:
    return _program(process) in _VIEWERS


def is_filter(process: Process) -> bool:
    """Whether it turns what it reads straight into a file, with no other program in between."""
    return _program(process) in _FILTERS and not process.writes_to_pipe


def saves_what_it_reads(process: Process) -> bool:
    """Whether a save by this process, or by one that it feeds, is made from what it read."""
    program = _program(process)
    # Some shells open the file of a `<` themselves, for whatever they run, and so read nothing of it.
    return process.is_forked if program in SHELLS else program not in _MEASURERS | _CARRIERS


def works_for(reader: Process, saver: Process) -> bool:
    """Whether what one reads goes into the other's save: by its output, or within one `find` or `xargs`."""
    walker = _walker_of(reader)
    return reader.feeds(saver) or (walker is not None and walker == _walker_of(saver))


def ignores_size(process: Process, *, is_open: bool) -> bool:
    """`head` asks an open file for its size only to count from the end."""
    return process.name in _STREAMERS or (process.name == "head" and not is_open)


def lists_only_names(process: Process) -> bool:
    """Whether it is `ls`, with no option that shows a size or a time, or sorts by one."""
    options = [argument for argument in process.arguments if argument.startswith(b"-")]
    return process.name == "ls" and bool(process.arguments) and all(map(_PLAIN_LS.fullmatch, options))


def is_copier(process: Process) -> bool:
    """Whether it changes nothing between its stat of a file and its open."""
    return _program(process) in ("git", "tar", "bsdtar", "cpio", "pax", "zip", "rsync", "cp")


def compares_seconds(process: Process) -> bool:
    """Whether it takes two files for equal if their sizes are, and their mtimes to the second."""
    return _program(process) == "rsync"


def names_to_add(process: Process) -> set[bytes]:
    """`git add NAME` looks for NAME in a listing. If it exists and is not there, git succeeds without it."""
    if not is_git(process) or not {b"add", b"stage"} & set(process.arguments):
        return set()
    return {re.sub(rb"^:\(.*?\)", b"", path).rpartition(b"/")[2] for path in process.arguments}


def is_git(process: Process) -> bool:
    return _program(process) == "git"


def is_mover(process: Process) -> bool:
    """Whether it may be `mv`, which from another filesystem removes the target, copies and sets times."""
    return process.name in ("mv", "busybox", "")


def _walker_of(process: Process) -> int | None:
    return next((pid for pid, name in process.ancestors[:3] if name in _WALKERS), None)


def _program(process: Process) -> str:
    """`vim.basic` is vim, and `git-merge` is git."""
    return "git" if process.name.startswith("git-") else process.name.partition(".")[0]
