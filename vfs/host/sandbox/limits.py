"""Holding a run to its limits of memory, processes and temporary files."""

import errno
import os
import re
import resource
import signal
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import Literal, NamedTuple

import trio

from backends import CairnError
from backends.system.cgroups import Cgroups, usable_memory
from backends.system.process_usage import is_over_memory, process_tree
from vfs.formats.quantities import parse_size, size_text

_MIN_MEMORY, _MIN_TMP_SIZE = 16 << 20, 4096
_LOOK_SECONDS = 0.05
# Looking takes at most this part of the time, however many processes there are.
_LOOK_SHARE = 0.2
# RLIMIT_NPROC counts no refusals. It is set this much higher, so that the limit is seen to be passed.
_SPARE_TASKS = 256
# A program may remove what filled a folder before the next look.
_NEARLY_FULL = 0.9
_INODE_BYTES = 1024

Flag = Literal["memory", "processes", "tmp-size"]


class RunLimits(NamedTuple):
    # Bytes, for all its processes and temporary files together.
    memory: int
    # Threads count too, as they do for the kernel.
    processes: int
    # Bytes, for each tmpfs.
    tmp_size: int


def chosen_limits(memory: str | None, processes: int, tmp_size: str | None) -> RunLimits:
    in_all = usable_memory() // 2 if memory is None else _size("memory", memory, _MIN_MEMORY)
    each = in_all // 4 if tmp_size is None else _size("tmp-size", tmp_size, _MIN_TMP_SIZE)
    return RunLimits(in_all, processes, each)


def _size(flag: Flag, text: str, least: int) -> int:
    try:
        size = parse_size(text)
    except CairnError as error:
        raise CairnError(error.errno, f"--{flag}: {error.message}") from None
    if size < least:
        raise CairnError(errno.EINVAL, f"--{flag} is at least {size_text(least)}. Write it like 512M or 4G.")
    return size


class Limiter:
    """Enforces a run's limits: through cgroups where it can, and else by measuring the run's processes.

    `hit` has a sentence for each limit that was hit.
    """

    def __init__(self, limits: RunLimits) -> None:
        self.limits = limits
        self.hit: dict[Flag, str] = {}
        self._fullest: dict[str, int] = {}

    @asynccontextmanager
    async def holding(self, first: int, tmpfs: Sequence[str]) -> AsyncIterator[None]:
        """`first` is the sandbox's first process, which has not started the command yet."""
        with ExitStack() as stack:
            cgroups = stack.enter_context(await trio.to_thread.run_sync(self._confine, first))
            # Open, a tmpfs can still be measured once the sandbox has gone.
            folders = {}
            for path in tmpfs:
                folders[path] = os.open(f"/proc/{first}/root{path}", os.O_PATH)
                stack.callback(os.close, folders[path])
            # So that no other process is taken for it, once it has ended.
            stack.callback(os.close, process := os.open(f"/proc/{first}", os.O_RDONLY))

            async def watch() -> None:
                threads = trio.CapacityLimiter(1)
                while True:
                    took = await trio.to_thread.run_sync(
                        self._look, first, process, cgroups, folders, limiter=threads
                    )
                    await trio.sleep(max(_LOOK_SECONDS, took / _LOOK_SHARE))

            async with trio.open_nursery() as nursery:
                nursery.start_soon(watch)
                yield
                nursery.cancel_scope.cancel()
            self._look(first, process, cgroups, folders)

    def _confine(self, first: int) -> Cgroups:
        tasks = self.limits.processes + 1
        # If the host runs out all the same, as with many runs at once, the kernel takes these first.
        with suppress(OSError):
            Path(f"/proc/{first}/oom_score_adj").write_text("1000")
        # Before Linux 5.14 this would count all the user's processes, and not the sandbox's.
        if [*map(int, re.findall(r"\d+", os.uname().release)[:2])] >= [5, 14]:
            with suppress(OSError, ValueError):
                resource.prlimit(first, resource.RLIMIT_NPROC, (tasks + _SPARE_TASKS,) * 2)
        return Cgroups(first, self.limits.memory, tasks)

    def _look(self, first: int, process: int, cgroups: Cgroups, folders: Mapping[str, int]) -> float:
        """Returns the processor time that it took."""
        started, limits = time.thread_time(), self.limits
        in_tmpfs = sum(self._measure(path, folder) for path, folder in folders.items())
        running, tasks = [], 0
        if not (cgroups.memory_events and cgroups.task_events) and os.access("stat", os.F_OK, dir_fd=process):
            for one in process_tree(first):
                if one.pid != first:
                    running.append(one)
                    if (tasks := tasks + one.threads) > limits.processes:
                        break
        if tasks > limits.processes or cgroups.has_refused_a_task():
            self.hit["processes"] = (
                f"the run was ended, since it passed its limit of {limits.processes:,} processes and threads."
            )
            with suppress(ProcessLookupError):
                signal.pidfd_send_signal(process, signal.SIGKILL)
        is_over = not cgroups.memory_events and running and is_over_memory(running, limits.memory, in_tmpfs)
        if is_over:
            with suppress(ProcessLookupError):
                os.kill(max(running, key=lambda one: one.private + one.shared).pid, signal.SIGKILL)
        if is_over or cgroups.has_killed_for_memory():
            size = size_text(limits.memory)
            self.hit["memory"] = f"a process was killed, since the run passed its limit of {size} of memory."
        return time.thread_time() - started

    def _measure(self, path: str, folder: int) -> int:
        """The bytes of memory that a tmpfs takes."""
        found, limit = os.fstatvfs(folder), self.limits.tmp_size
        used = (found.f_blocks - found.f_bfree) * found.f_frsize
        if used >= limit * _NEARLY_FULL:
            self._fullest[path] = max(used, self._fullest.get(path, 0))
            self.hit["tmp-size"] = " ".join(
                f"{one} {'filled' if most >= limit else 'nearly filled'} its limit of {size_text(limit)}."
                for one, most in self._fullest.items()
            )
        return used + (found.f_files - found.f_ffree) * _INODE_BYTES
