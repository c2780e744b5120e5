"""Running a shell command in bubblewrap: with the host's programs, no network, and at most one folder."""

import errno
import os
import shutil
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import trio

from backends.errors import CairnError, Fault
from backends.system.process_usage import is_over_memory, process_tree

WORKING_FOLDER = "/workspace"
MAX_PROCESSES = 256

PROGRAMS = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64")
# What programs need of /etc in order to start. The rest of it may hold secrets.
_SETTINGS = (
    "alternatives",
    "ld.so.cache",
    "localtime",
    "fonts",
    "mime.types",
    "magic",
    "ImageMagick-*",
    "java-*",
)
_ENVIRONMENT = {"PATH": "/usr/local/bin:/usr/bin:/bin", "HOME": "/tmp", "LANG": "C.UTF-8"}
_MAX_FILE_SIZE = 4 << 30
_LOOK_SECONDS = 0.1


class Limits(NamedTuple):
    """The most that a command may use."""

    seconds: float
    memory: int
    # Of standard output and standard error together.
    output: int


class Finished(NamedTuple):
    """A command's output, and why it failed if it did."""

    stdout: bytes
    stderr: bytes
    # How it failed, to follow "the command".
    failure: str | None


@cache
def _bubblewrap() -> tuple[str, str]:
    """The program, and the text that names its options."""
    if not (program := shutil.which("bwrap")):
        raise CairnError(
            errno.ENOSYS, "bubblewrap is not installed here.", fix="Run sudo apt-get install bubblewrap."
        )
    return program, subprocess.run([program, "--help"], capture_output=True, text=True, check=False).stdout


def walls() -> Iterator[str]:
    """bubblewrap and the options that every sandbox starts with."""
    program, options = _bubblewrap()
    yield from (program, "--unshare-all", "--unshare-user", "--die-with-parent", "--new-session")
    yield from ("--cap-drop", "ALL", "--hostname", "sandbox", "--proc", "/proc", "--dev", "/dev")
    yield from ["--disable-userns"] * ("--disable-userns" in options)
    for path in map(Path, PROGRAMS):
        yield from ("--symlink", str(path.readlink())) if path.is_symlink() else ("--ro-bind-try", str(path))
        yield str(path)
    for path in (path for name in _SETTINGS for path in Path("/etc").glob(name)):
        yield from ("--ro-bind-try", str(path), str(path))


def sized_tmpfs(path: str, size: int) -> list[str]:
    """The options for an empty folder in memory. bubblewrap can limit its size from version 0.7."""
    return [*["--size", str(size)] * ("--size" in _bubblewrap()[1]), "--tmpfs", path]


def start_sandbox(arguments: Sequence[str], **options: Any) -> trio.Process:
    """`--die-with-parent` goes by the thread that started it. trio's `open_process` would use a worker
    thread, which ends after ten idle seconds."""
    started = subprocess.Popen(arguments, **options)
    streams = []
    for pipe in (started.stdin, started.stdout, started.stderr):
        streams.append(trio.lowlevel.FdStream(os.dup(pipe.fileno())) if pipe else None)
        if pipe:
            pipe.close()
    return trio.Process._create(started, *streams)


def _arguments(command: str, limits: Limits, folder: Path | None) -> Iterator[str]:
    yield from walls()
    for scratch in ("/tmp", "/dev/shm"):
        yield from sized_tmpfs(scratch, limits.memory)
    yield from ("--bind", str(folder), WORKING_FOLDER) if folder else ()
    yield from ("--remount-ro", "/dev", "--remount-ro", "/", "--chdir", WORKING_FOLDER if folder else "/tmp")
    limited = (
        f'ulimit -d {limits.memory >> 10} -f {_MAX_FILE_SIZE >> 10} -c 0 && exec bash -eo pipefail -c "$0"'
    )
    yield from ("bash", "-c", limited, command)


async def run_sandboxed(
    command: str,
    variables: Mapping[str, str],
    limits: Limits,
    *,
    folder: Path | None = None,
    stdin: bytes = b"",
    on_output: Callable[[bytes], object] = lambda _: None,
) -> Finished:
    """Variables go by the environment, which other users cannot read as they can arguments."""
    try:
        process = start_sandbox(
            list(_arguments(command, limits, folder)),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env={**variables, **_ENVIRONMENT},
            cwd="/",
        )
    except OSError as error:
        raise CairnError(
            error.errno or errno.EIO, f"the command could not be started: {error.strerror}."
        ) from error
    watch = _Watch(process, limits, on_output)
    try:
        with trio.move_on_after(limits.seconds) as timer:
            await watch.until_end(stdin)
    finally:
        process.kill()
        with trio.CancelScope(shield=True):
            await process.wait()
            for stream in filter(None, (process.stdin, process.stdout, process.stderr)):
                await stream.aclose()
    stdout, stderr = map(bytes, watch.output)
    if timer.cancelled_caught:
        return Finished(stdout, stderr, f"took over its limit of {limits.seconds:g} s")
    if process.returncode and stderr.startswith(b"bwrap: "):
        reason = stderr.decode(errors="replace").strip().rstrip(".")
        raise CairnError(
            errno.EPERM,
            f"{reason}. Let this user make user namespaces, which bubblewrap needs.",
            faults=[Fault(reason.partition(". ")[0])],
        )
    failure = watch.excess or (f"ended with status {process.returncode}" if process.returncode else None)
    return Finished(stdout, stderr, failure)


class _Watch:
    def __init__(self, process: trio.Process, limits: Limits, on_output: Callable[[bytes], object]) -> None:
        self._process, self._limits, self._on_output = process, limits, on_output
        self.output = bytearray(), bytearray()
        self.excess: str | None = None

    async def until_end(self, stdin: bytes) -> None:
        process = self._process
        assert process.stdout
        assert process.stderr
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._feed, stdin)
            nursery.start_soon(self._weigh)
            async with trio.open_nursery() as readers:
                readers.start_soon(self._read, process.stdout, self.output[0])
                readers.start_soon(self._read, process.stderr, self.output[1])
            await process.wait()
            nursery.cancel_scope.cancel()

    def _end(self, excess: str) -> None:
        self.excess = self.excess or excess
        self._process.kill()

    async def _feed(self, data: bytes) -> None:
        assert self._process.stdin
        with suppress(trio.BrokenResourceError):
            await self._process.stdin.send_all(data)
        await self._process.stdin.aclose()

    async def _read(self, stream: trio.abc.ReceiveStream, kept: bytearray) -> None:
        async for chunk in stream:
            room = max(self._limits.output - sum(map(len, self.output)), 0)
            kept += chunk[:room]
            self._on_output(bytes(chunk[:room]))
            if len(chunk) > room:
                self._end(f"printed over its limit of {self._limits.output >> 20} MiB")

    async def _weigh(self) -> None:
        """ulimit holds each process by itself, and this holds them all."""
        while True:
            await trio.sleep(_LOOK_SECONDS)
            running = await trio.to_thread.run_sync(lambda: [*process_tree(self._process.pid)])
            if len(running) > MAX_PROCESSES:
                self._end(f"started over {MAX_PROCESSES} processes")
            elif await trio.to_thread.run_sync(is_over_memory, running, self._limits.memory):
                self._end(f"used over its limit of {self._limits.memory >> 20} MiB of memory")
