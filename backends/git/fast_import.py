"""Making a repository with the git program, which is kept from all of the user's settings."""

import errno
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import trio

from backends.errors import CairnError

FILE, EXECUTABLE, LINK = 0o100644, 0o100755, 0o120000

_BUFFER = 1 << 16
_NO_ROOM = re.compile(rb"No space left on device|Out of diskspace|Disk quota exceeded")
# Git streams a file past the threshold, and the rest bounds how much of its packs it maps.
_SETTINGS = (
    "core.bigFileThreshold=8m",
    "core.packedGitWindowSize=16m",
    "core.packedGitLimit=64m",
    "fastimport.unpackLimit=0",
)
_VERBATIM = """\
# Keeps the exported bytes as they are. Remove this file to let .gitattributes convert them.
* -text -eol -filter -ident -working-tree-encoding
"""


class Person(NamedTuple):
    """A commit's author."""

    name: str
    address: str


class Blob(NamedTuple):
    """A file's mode, and the mark by which the stream names its bytes."""

    mode: int
    mark: int


def _quoted(path: bytes) -> bytes:
    return b'"%s"' % re.sub(rb'[^ -~]|["\\]', lambda found: b"\\%03o" % found[0][0], path)


def environment() -> dict[str, str]:
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("GIT_", "XDG_"))}
    return kept | {"HOME": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "GIT_ATTR_NOSYSTEM": "1", "LC_ALL": "C"}


class _Git:
    """One run of the program."""

    def __init__(self, process: trio.Process, folder: Path) -> None:
        self._process, self._folder = process, folder
        self._complaints = b""

    async def send(self, data: bytes | bytearray) -> None:
        assert self._process.stdin
        try:
            await self._process.stdin.send_all(data)
        except trio.BrokenResourceError:
            await self.finish()
            raise self._failure() from None

    async def finish(self) -> None:
        assert self._process.stdin
        assert self._process.stderr
        await self._process.stdin.aclose()
        async for text in self._process.stderr:
            self._complaints = (self._complaints + text)[:_BUFFER]
        if await self._process.wait():
            raise self._failure()

    def _failure(self) -> CairnError:
        # Git does not always say why a write failed.
        if _NO_ROOM.search(self._complaints) or shutil.disk_usage(self._folder).free < _BUFFER:
            return CairnError(
                errno.ENOSPC, f"{self._folder}: No space left on device. Free some space, and run it again."
            )
        said = self._complaints.decode(errors="replace").partition("\n")[0][:500]
        reason = repr(said) if said else f"status {self._process.returncode}"
        return CairnError(
            errno.EIO,
            f"git could not write {self._folder}, and stopped with {reason}. "
            "See that the disk has room and takes these files, and run it again.",
        )


class Stream:
    """The input of `git fast-import`. All data is counted and all paths quoted, so none is a command."""

    def __init__(self, git: _Git) -> None:
        self._git = git
        self._buffer = bytearray()
        self._marks = 0

    async def write(self, data: bytes | bytearray | memoryview) -> None:
        self._buffer += data
        if len(self._buffer) >= _BUFFER:
            await self._flush()

    async def start_blob(self, size: int) -> int:
        """Exactly `size` bytes must be written next. Returns the blob's mark."""
        self._marks += 1
        await self.write(b"blob\nmark :%d\ndata %d\n" % (self._marks, size))
        return self._marks

    async def commit(
        self, author: Person, committer: Person, time: datetime, text: str, changes: dict[bytes, Blob | None]
    ) -> int:
        """A path with None is removed. Returns the commit's mark."""
        self._marks += 1
        await self.write(b"commit refs/heads/main\nmark :%d\n" % self._marks)
        for role, person in (("author", author), ("committer", committer)):
            await self.write(
                f"{role} {person.name} <{person.address}> {int(time.timestamp())} +0000\n".encode()
            )
        message = text.encode()
        await self.write(b"data %d\n%s\n" % (len(message), message))
        # Removals come first, as a file may take the name of a folder, and a folder that of a file.
        for path, blob in sorted(changes.items(), key=lambda change: change[1] is not None):
            await self.write((b"M %o :%d " % blob if blob else b"D ") + _quoted(path) + b"\n")
        return self._marks

    async def tag(self, name: str, commit: int) -> None:
        await self.write(b"reset refs/tags/%s\nfrom :%d\n" % (name.encode(), commit))

    async def end(self) -> None:
        await self.write(b"done\n")
        await self._flush()

    async def _flush(self) -> None:
        data, self._buffer = self._buffer, bytearray()
        await self._git.send(data)


class NewRepository:
    """A repository being made. It has another name meanwhile, so `.git` appears only once all is there."""

    def __init__(self, folder: Path) -> None:
        program = shutil.which("git")
        if program is None:
            raise CairnError(
                errno.ENOENT, "There is no git program on PATH. Install git, or export without --git."
            )
        self._program, self._folder = str(Path(program).absolute()), folder.absolute()
        self._made: list[Path] = []
        self._filled: set[Path] = set()

    @asynccontextmanager
    async def building(self) -> AsyncIterator[None]:
        """The folder must be new or empty. After a failure it is as it was."""
        try:
            self._made = [folder for folder in (self._folder, *self._folder.parents) if not folder.exists()]
            self._folder.mkdir(parents=True, exist_ok=True)
            self._staging = Path(tempfile.mkdtemp(prefix="unfinished-export-", dir=self._folder))
            self._filled.add(self._staging)
            await self._run("init", "--quiet", "--template=", str(self._staging), inside=False)
            await self._run("symbolic-ref", "HEAD", "refs/heads/main")
            yield
            (self._staging / ".git").rename(self._folder / ".git")
            self._staging.rmdir()
        except BaseException:
            self._discard()
            raise

    @asynccontextmanager
    async def importing(self) -> AsyncIterator[Stream]:
        async with self._started("fast-import", "--quiet", "--done") as git:
            stream = Stream(git)
            yield stream
            await stream.end()

    async def drop_unused_blobs(self) -> None:
        await self._run("repack", "-adnq")

    async def check_out(self, paths: Iterable[bytes]) -> None:
        """`paths` are those of the last commit."""
        for path in paths:
            self._filled.add(self._folder / os.fsdecode(path.partition(b"/")[0]))
            if path.rpartition(b"/")[2].lower() == b".gitattributes":
                (self._staging / ".git/info").mkdir(exist_ok=True)
                (self._staging / ".git/info/attributes").write_text(_VERBATIM)
        await self._run("read-tree", "--reset", "-u", "refs/heads/main")

    def _discard(self) -> None:
        for path in self._filled:
            shutil.rmtree(path, ignore_errors=True)
            with suppress(OSError):
                path.unlink()
        for folder in self._made:
            with suppress(OSError):
                folder.rmdir()

    async def _run(self, *arguments: str, inside: bool = True) -> None:
        async with self._started(*arguments, inside=inside):
            pass

    @asynccontextmanager
    async def _started(self, *arguments: str, inside: bool = True) -> AsyncIterator[_Git]:
        options = [word for setting in _SETTINGS for word in ("-c", setting)]
        if inside:
            options += [f"--git-dir={self._staging}/.git", f"--work-tree={self._folder}"]
        process = await trio.lowlevel.open_process(
            [self._program, *options, *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            cwd=self._folder,
            env=environment(),
        )
        try:
            git = _Git(process, self._folder)
            yield git
            await git.finish()
        finally:
            with trio.CancelScope(shield=True):
                process.kill()
                await process.wait()
                for pipe in (process.stdin, process.stderr):
                    assert pipe
                    await pipe.aclose()
