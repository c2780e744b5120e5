"""One grep process, within limits, for any number of files."""

import errno
import math
import os
import resource
import shutil
import signal
import subprocess
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager, nullcontext, suppress
from typing import BinaryIO, Generic, TypeVar

import trio

from backends import CairnError
from backends.system.syscalls import memory_file
from vfs.search.patterns.outlines import Pattern

_BATCH = 64 * 1024

K = TypeVar("K")

_MAX_PATTERN_LENGTH = 4096
_MEMORY_MIB = 1024
_CHECK_SECONDS = 2
_SYSTEM_PATH = "/usr/bin:/bin:/usr/local/bin:/run/current-system/sw/bin"
_SYNTAX_FLAGS = {"basic": "-G", "extended": "-E", "fixed": "-F", "perl": "-P"}


class Feed(Generic[K]):
    """Many files as one stream of lines, and the way back from a line of it to its file."""

    def __init__(self, files: AsyncIterable[tuple[K, AsyncIterable[bytes]]]) -> None:
        self._files = files
        # Each file with the number of lines before it, from the file of the latest match on.
        self._starts: deque[tuple[int, K]] = deque()
        self.failure: Exception | None = None

    def locate(self, number: int) -> tuple[K, int]:
        """The file and line of the stream's line `number`, which never goes down between calls."""
        while len(self._starts) > 1 and self._starts[1][0] < number:
            self._starts.popleft()
        before, key = self._starts[0]
        return key, number - before

    async def write_to(self, process: trio.Process) -> None:
        assert process.stdin
        try:
            async with aclosing(self._batches()) as batches:
                async for batch in batches:
                    try:
                        await process.stdin.send_all(batch)
                    except trio.BrokenResourceError:
                        # The process has ended, and its status says why.
                        return
            await process.stdin.aclose()
        except Exception as error:  # noqa: BLE001
            self.failure = error
            # Closing its input would make it take half a line for a whole one.
            process.kill()

    async def _batches(self) -> AsyncGenerator[bytes]:
        lines = 0
        batch = bytearray()
        async with _closing(self._files):
            async for key, pieces in self._files:
                self._starts.append((lines, key))
                ended = True
                async with _closing(pieces):
                    async for piece in pieces:
                        if piece:
                            lines += piece.count(b"\n")
                            ended = piece.endswith(b"\n")
                            batch += piece
                        if len(batch) >= _BATCH:
                            yield bytes(batch)
                            batch.clear()
                if not ended:
                    lines += 1
                    batch += b"\n"
        yield bytes(batch)


def _closing(source: AsyncIterable[object]) -> AbstractAsyncContextManager[object]:
    """A generator that holds a connection or a nursery must end in the task that started it."""
    return aclosing(source) if isinstance(source, AsyncGenerator) else nullcontext()


async def check_pattern(pattern: Pattern) -> None:
    """Refuses a pattern that `matching` would refuse, before any file is fetched."""
    async with _running(pattern, _CHECK_SECONDS, subprocess.DEVNULL) as (process, complaints):
        if failure := _failure(await process.wait(), complaints, _CHECK_SECONDS):
            raise CairnError(errno.EINVAL, failure.message)


@asynccontextmanager
async def matching(
    pattern: Pattern, files: AsyncIterable[tuple[K, AsyncIterable[bytes]]], seconds: float
) -> AsyncIterator[AsyncIterator[tuple[K, int, bytes]]]:
    """The key, number and text of each line that grep finds, in order.

    `seconds` is grep's CPU time, rounded up. `files` is read in another task, which closes the generators
    that it has started. An error from it, or from grep, is raised by the iterator.
    """
    feed = Feed(files)
    async with _running(pattern, seconds, subprocess.PIPE) as (process, complaints):
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(feed.write_to, process)
                async with aclosing(_found(process, feed, complaints, seconds)) as found:
                    yield found
                nursery.cancel_scope.cancel()
        except BaseExceptionGroup as group:
            if len(group.exceptions) > 1:
                raise
            raise group.exceptions[0] from group.exceptions[0].__cause__


async def first_match(pattern: Pattern, line: bytes, seconds: float) -> tuple[int, int]:
    """Where it starts and stops, in a line that grep has found. An empty match counts as at the start."""
    with os.fdopen(memory_file("grep-line"), "w+b") as file:
        file.write(line)
        file.seek(0)
        async with _running(pattern, seconds, file.fileno(), "-abo") as (process, _):
            assert process.stdout
            received = bytearray()
            async for part in process.stdout:
                received += part
                if b"\n" in part:
                    break
    start, _, match = received.partition(b"\n")[0].partition(b":")
    return (int(start), int(start) + len(match)) if match else (0, 0)


async def _found(
    process: trio.Process, feed: Feed[K], complaints: BinaryIO, seconds: float
) -> AsyncGenerator[tuple[K, int, bytes]]:
    assert process.stdout
    unfinished: list[bytes] = []
    async for received in process.stdout:
        *lines, rest = bytes(received).split(b"\n")
        if lines:
            lines[0] = b"".join([*unfinished, lines[0]])
            unfinished.clear()
        unfinished.append(rest)
        for line in lines:
            number, _, text = line.partition(b":")
            yield *feed.locate(int(number)), text
    status = await process.wait()
    if failure := feed.failure or _failure(status, complaints, seconds):
        raise failure


@asynccontextmanager
async def _running(
    pattern: Pattern, seconds: float, stdin: int, output: str = "-an"
) -> AsyncIterator[tuple[trio.Process, BinaryIO]]:
    # A file, since grep's warnings about one pattern can fill a pipe.
    with os.fdopen(memory_file("grep-complaints"), "rb") as complaints:
        process = await _start(pattern, stdin, complaints, output)
        try:
            _limit(process.pid, seconds)
            yield process, complaints
        finally:
            process.kill()
            with trio.CancelScope(shield=True):
                await process.wait()
                for pipe in filter(None, (process.stdin, process.stdout)):
                    await pipe.aclose()


async def _start(pattern: Pattern, stdin: int, complaints: BinaryIO, output: str) -> trio.Process:
    arguments = _arguments(pattern)
    program = _program()
    try:
        return await trio.lowlevel.open_process(
            ["grep", output, *arguments],
            executable=program,
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=complaints,
            env={"LC_ALL": "C.UTF-8"},
            cwd="/",
        )
    except OSError as error:
        message = f"{program} could not be started: {error.strerror}. Put that right, and try again."
        raise CairnError(errno.EIO, message) from error


def _program() -> str:
    # PATH may lead into a workspace, where any agent could have put a program of that name.
    found = shutil.which("grep", path=_SYSTEM_PATH)
    if found is None:
        # Not ENOSYS: after that from one open of .vfs/grep, the kernel would never send the mount another.
        raise CairnError(errno.ENOPKG, "grep is not installed on this host. Install GNU grep, and try again.")
    return found


def _arguments(pattern: Pattern) -> list[str | bytes]:
    if not pattern.text:
        raise CairnError(errno.EINVAL, "The pattern is empty. Give some text to find, or ^ for every line.")
    if b"\0" in pattern.text:
        raise CairnError(errno.EINVAL, "The pattern holds a NUL byte, which no text file does. Take it out.")
    if len(pattern.text) > _MAX_PATTERN_LENGTH:
        raise CairnError(
            errno.EINVAL,
            f"The pattern is {len(pattern.text):,} bytes long, and the limit is {_MAX_PATTERN_LENGTH:,}. "
            "Shorten it, or search for its parts one by one.",
        )
    flags = _SYNTAX_FLAGS[pattern.syntax] + "i" * pattern.ignore_case + "w" * pattern.whole_words
    return ["--line-buffered", flags, "-e", pattern.text]


def _limit(pid: int, seconds: float) -> None:
    whole = max(1, math.ceil(seconds))
    # The soft CPU limit sends SIGXCPU, which tells it apart from any other kill.
    for kind, soft, hard in (
        (resource.RLIMIT_AS, _MEMORY_MIB << 20, _MEMORY_MIB << 20),
        (resource.RLIMIT_CORE, 0, 0),
        (resource.RLIMIT_CPU, whole, whole + 1),
    ):
        _, ceiling = resource.getrlimit(kind)
        most = hard if ceiling == resource.RLIM_INFINITY else min(hard, ceiling)
        with suppress(ProcessLookupError):
            resource.prlimit(pid, kind, (min(soft, most), most))


def _failure(status: int, complaints: BinaryIO, seconds: float) -> CairnError | None:
    if status in (0, 1):
        return None
    if status == -signal.SIGXCPU:
        return CairnError(
            errno.ETIMEDOUT,
            f"grep used up its {max(1, math.ceil(seconds))} s of CPU time. Search a smaller folder, or "
            "simplify the pattern: back-references and large repeat counts are slow.",
        )
    if status < 0:
        return CairnError(errno.EIO, f"grep was ended by signal {-status}. Try again.")
    complaints.seek(0)
    said = complaints.read().decode(errors="replace").strip().rpartition("\n")[2]
    said = said.removeprefix("grep: ").removeprefix("(standard input): ").rstrip(".")
    if any(sign in said.lower() for sign in ("memory", "stack", "heap")):
        return CairnError(
            errno.ENOMEM,
            f"grep ran out of memory ({said}); it may use {_MEMORY_MIB:,} MiB. "
            "Simplify the pattern, or leave out files with very long lines.",
        )
    return CairnError(
        errno.EINVAL,
        f"grep refused the pattern: {said}. Correct it, or search for it as a fixed string.",
    )
