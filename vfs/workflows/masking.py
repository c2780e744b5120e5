"""Running a command again without the entries that are hidden from its code's authors.

`make` and Python list folders whatever they go on to do, so a hidden name must not always mean a wait. But
a script may encode one. So the result that is used comes from an attempt that could not see such entries,
and the first attempt's only shows that their absence made no difference.
"""

import errno
import hashlib
import os
import re
import zlib
from collections import defaultdict
from collections.abc import Collection
from functools import partial
from pathlib import PurePosixPath

from msgspec.structs import replace

from backends import CairnError
from backends.postgres.api.jobs import Masking, Result
from backends.postgres.api.workflows import Disclosure
from backends.system.sandbox import Finished
from vfs.core.access.view import View
from vfs.formats.paths import name_bytes
from vfs.history.plans.comparisons import Comparison
from vfs.workflows.attempts import Attempt
from vfs.workflows.disclosure import bytes_of, digest_of, record_reads
from vfs.workflows.local_files import LocalFiles
from vfs.workflows.variables import filled
from vfs.workspace import Workspace

_SHELL_WORD = re.compile(r"""(?:"[^"]*"|'[^']*'|[^\s"';|&<>()=])+""")
# Durations and times of day, which may be the same in two attempts by chance.
_TIME = re.compile(rb"""\d{1,9}(?:\.\d{1,9})? ?(?:[mn]?s\b|sec)|time="[\d.]{1,20}"|\d\d:\d\d""")
# So that a timestamp differs between the two masked attempts, even in a zip file.
_PAUSE = 2
_MAX_PARTS = 20_000
# A full stop at its end is the sentence's.
_WORD = re.compile(rb"[\w\x80-\xff.-]{0,254}[\w\x80-\xff-]")
# As JSON, Python and ls write them.
_ESCAPE = re.compile(rb"(?:\\(?:u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|[0-3][0-7]{2}|[nrt]))+")
# Whether a new git object needs a new folder is chance.
_OBJECTS_FOLDER = re.compile(rb"\.git/objects/[0-9a-f]{2}$")
_MET = "it met entries that are hidden from an agent whose code it runs"


class Mask:
    """What one attempt at a command may not find, and what follows from what it has found."""

    def __init__(self, workspace: Workspace, attempt: Attempt, local: LocalFiles) -> None:
        self._workspace, self._attempt, self._masking = workspace, attempt, attempt.order.masking
        self._views = [View(rules) for rules in self._masking.views] if self._masking else []
        self._named = _paths_named(attempt)
        self._local, self._is_repeatable = local, True
        self._record_reads = partial(record_reads, workspace, attempt, inherited=local.inherited)

    def _is_named(self, path: bytes) -> bool:
        return path.rstrip(b"/").endswith(self._named)

    def hides(self, path: bytes) -> bool:
        return not all(view.level(path) for view in self._views) and not self._is_named(path)

    async def require_nothing_withheld(self, line: bytes | None) -> None:
        """For what a command does outside its transaction, which no request could hold and no later attempt
        undo. A message stays inside it."""
        is_message = bool(line and line.split()[0] == b"message")
        met = set() if is_message else self._workspace.read_set.entries
        entries = [path for path in met if not self._is_named(path)]
        reason = (await self._record_reads(entries=entries, has_ended=False)).reason
        if reason or (self._views and not is_message):
            raise CairnError(
                errno.EACCES,
                f"This step may change only its own working folder, since {reason or _MET}. Use another "
                "step, or name that agent under `disclose` in the workflow.",
            )
        self._is_repeatable &= is_message

    async def judge(self, end: Finished) -> Disclosure | Result:
        """Records what the command has read. Returns a `Result` if it is to run again."""
        workspace, attempt, masking = self._workspace, self._attempt, self._masking
        branch = await workspace.branches.current()
        assert branch
        await workspace.branches.finish_writing(branch)
        changes = await workspace.branches.changes(branch)
        written = {path for change in changes for path in change.paths}
        entries = [
            path
            for path in workspace.read_set.entries
            if not (self._is_named(path) and (path.endswith(b"/") or path in written))
        ]
        is_followed = any(attempt.step.name in step.needs for step in attempt.workflow.steps)
        told = await _told_of(workspace, entries, end.stdout * is_followed)
        found = await self._record_reads(entries=entries, told=told)
        changes = [] if end.failure else changes
        has_result = changes or is_followed or (not end.failure and await self._local.has_changed())
        if not masking and found.masked_views and self._is_repeatable and has_result:
            first = Masking(found.masked_views, branch.forked_at, await self._fingerprint(end, changes))
            return self._again(f"{found.reason}. It runs again without such entries.", first)
        if not masking or not masking.views:
            return found

        now = await self._fingerprint(end, changes)
        # What differs between the two masked attempts too is chance or the clock.
        steady = now.items() & (masking.masked or now).items()
        is_alike = now["outline"] == masking.unmasked["outline"] and not found.masked_views
        if is_alike and steady <= masking.unmasked.items():
            attempt.say("this result was made without the hidden entries, and agrees with the first.")
            return found
        used = [*workspace.read_set.versions.values(), *(one.before.stat for one in changes if one.before)]
        if any(masking.forked_at < stat.written <= branch.forked_at for stat in used):
            return self._again("its files have changed meanwhile, so it starts afresh.", None, None)
        if is_alike and not masking.masked:
            return self._again("its result differs, perhaps by chance.", replace(masking, masked=now), _PAUSE)
        return self._again("its result depends on the hidden entries, so it runs with them.", Masking())

    def _again(self, why: str, masking: Masking | None, seconds: float | None = 0) -> Result:
        self._attempt.say(why)
        return Result("again", log=self._attempt.log(), seconds=seconds, masking=masking)

    async def _fingerprint(self, end: Finished, changes: list[Comparison]) -> dict[str, str]:
        """Each part of a result, to a value that is the same if the part is."""
        parts = _parts_of("output", end.stdout)
        changes = [one for one in changes if not (one.after and _OBJECTS_FOLDER.search(one.after.path))]
        for change in changes:
            key, after = ascii(change.paths), change.after
            stat = after and (after.stat.mode, after.stat.target, after.stat.xattrs, change.same_bytes)
            parts[f"{key} stat"] = hashlib.sha256(ascii(stat).encode()).hexdigest()
            if after and after.stat.is_file and not change.same_bytes:
                data = await bytes_of(self._workspace, after.stat) if after.text is None else after.text
                if data is None or len(parts) > _MAX_PARTS:
                    parts[key] = await digest_of(self._workspace.files, after.path)
                else:
                    parts |= _parts_of(key, data)
        # It leaves the names out, since they may be random.
        return parts | {"outline": f"{end.failure} {len(changes)}"}


def _parts_of(key: str, data: bytes) -> dict[str, str]:
    """A text's words show a missing name or a wrong number, even if something else in it is random."""
    data = _TIME.sub(b"", data)
    words = [] if b"\0" in data else data.split()
    parts = {f"{key} {zlib.crc32(word)}": "" for word in words[:_MAX_PARTS]}
    return parts | {key: hashlib.sha256(data).hexdigest(), f"{key} words": str(len(words))}


def _paths_named(attempt: Attempt) -> tuple[bytes, ...]:
    """The paths that the command spells out, and their folders. Whoever approved it has seen those."""
    paths: list[PurePosixPath] = []
    for word in _SHELL_WORD.findall(attempt.step.subject):
        path = PurePosixPath(
            "/", re.sub("[\"']", "", filled(word, attempt.variables) if "/" in word else word)
        )
        paths += path, *path.parents
    return tuple(name_bytes(str(path)) for path in paths)


async def _told_of(workspace: Workspace, entries: list[bytes], output: bytes) -> list[list[bytes]]:
    """The entries' folders, and the paths of each name that is in the output and in no file that was read."""
    paths_named, folders = defaultdict(list), set()
    for path in entries:
        folder, name = os.path.split(path.rstrip(b"/"))
        paths_named[name].append(path)
        folders.add(os.path.join(folder, b""))
    repeated = _names_in(paths_named, output)
    for file in list(workspace.read_set.versions.values()):
        if repeated and file.is_file:
            repeated -= _names_in(repeated, await bytes_of(workspace, file) or b"")
    return [[folder] for folder in folders] + [paths_named[name] for name in repeated]


def _names_in(names: Collection[bytes], text: bytes) -> set[bytes]:
    """Those whose words are all in it, so that quoting makes no difference."""
    words = {*_WORD.findall(text), *_WORD.findall(_ESCAPE.sub(_unescaped, text))}
    return {name for name in names if words.issuperset(_WORD.findall(name))}


def _unescaped(match: re.Match[bytes]) -> bytes:
    text = match[0].decode("unicode_escape")
    if b"\\u" not in match[0]:
        return text.encode("latin-1")
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace").encode()
