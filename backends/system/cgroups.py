"""Having the kernel limit the memory and processes of a tree of processes, where this user may."""

import os
import re
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

_ROOT = Path("/sys/fs/cgroup")
_PREFIX = "cairnfs-run-"
_SYSTEMD_SECONDS = 5


def _folder_of(pid: int, controller: str) -> Path:
    """A process's cgroup in that controller's hierarchy of version 1, or else in version 2."""
    lines = [line.split(":", 2) for line in Path(f"/proc/{pid}/cgroup").read_text().splitlines()]
    paths = {name: path.lstrip("/") for _, names, path in lines for name in names.split(",")}
    return _ROOT / controller / paths[controller] if controller in paths else _ROOT / paths.get("", "")


def usable_memory() -> int:
    """The bytes of this host's memory, or fewer if a cgroup holds this process to that."""
    sizes = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    with suppress(OSError):
        own = _folder_of(os.getpid(), "memory")
        for folder in (own, *own.parents):
            for name in ("memory.max", "memory.limit_in_bytes"):
                with suppress(OSError, ValueError):
                    sizes.append(int((folder / name).read_text()))
    return min(sizes)


class Cgroups(ExitStack):
    """Puts a process that has no children yet under limits. This blocks.

    With version 1 that takes a cgroup beneath this process's own. With version 2, where a cgroup that has
    processes can have no such child, it takes a scope from systemd.
    """

    def __init__(self, pid: int, memory: int, tasks: int) -> None:
        super().__init__()
        self._pid, self._name = pid, f"{_PREFIX}{os.getpid()}"
        # The files that count how often each limit was hit. One is None where the kernel holds no limit.
        self.memory_events: Path | None = None
        self.task_events: Path | None = None
        with suppress(OSError, subprocess.SubprocessError):
            if (_ROOT / "cgroup.controllers").exists():
                self._start_scope(memory, tasks)
            else:
                self._make_children(memory, tasks)

    def has_killed_for_memory(self) -> bool:
        return _has_counted(self.memory_events, "oom_kill")

    def has_refused_a_task(self) -> bool:
        return _has_counted(self.task_events, "max")

    def _make_children(self, memory: int, tasks: int) -> None:
        with suppress(OSError):
            folder = self._join_child("memory", "memory.limit_in_bytes", memory)
            self.memory_events = folder / "memory.oom_control"
            (folder / "memory.swappiness").write_text("0")
        self.task_events = self._join_child("pids", "pids.max", tasks) / "pids.events"

    def _join_child(self, controller: str, setting: str, limit: int) -> Path:
        own = _folder_of(os.getpid(), controller)
        # A cgroup has this file, and a folder that merely has the same path does not.
        (own / "cgroup.procs").stat()
        for abandoned in _abandoned(own):
            _remove(abandoned)
        (folder := own / self._name).mkdir(exist_ok=True)
        self.callback(_remove, folder)
        (folder / setting).write_text(str(limit))
        (folder / "cgroup.procs").write_text(str(self._pid))
        return folder

    def _start_scope(self, memory: int, tasks: int) -> None:
        # systemd removes an empty scope with its counts, so this stays in it until they have been read.
        keeper = self.enter_context(
            subprocess.Popen(["cat"], stdin=subprocess.PIPE, cwd="/", start_new_session=True)
        )
        unit = f"{self._name}.scope"
        properties = [
            f"PIDs au 2 {self._pid} {keeper.pid}",
            f"MemoryMax t {memory}",
            "MemorySwapMax t 0",
            f"TasksMax t {tasks + 1}",
            # Without it, systemd stops the whole scope when the kernel kills one process.
            "Delegate b true",
            "CollectMode s inactive-or-failed",
        ]
        manager = "org.freedesktop.systemd1 /org/freedesktop/systemd1 org.freedesktop.systemd1.Manager"
        call = f"StartTransientUnit ssa(sv)a(sa(sv)) {unit} fail {len(properties)} {' '.join(properties)} 0"
        command = f"busctl {'--user' if os.getuid() else '--system'} call {manager} {call}"
        subprocess.run(command.split(), capture_output=True, check=True, timeout=_SYSTEMD_SECONDS)
        deadline = time.monotonic() + _SYSTEMD_SECONDS
        while (folder := _folder_of(self._pid, "memory")).name != unit:
            if time.monotonic() > deadline:
                return
            time.sleep(0.005)
        # A user's systemd has only the controllers that were delegated to it.
        self.memory_events, self.task_events = (
            path if path.exists() else None for path in (folder / "memory.events", folder / "pids.events")
        )


def _has_counted(events: Path | None, name: str) -> bool:
    with suppress(OSError):
        return bool(events and re.search(f"^{name} [1-9]", events.read_text(), re.MULTILINE))
    return False


def _abandoned(parent: Path) -> Iterator[Path]:
    """The cgroups of runs that were killed."""
    for folder in parent.glob(f"{_PREFIX}*"):
        if not Path("/proc", folder.name.removeprefix(_PREFIX)).exists():
            yield folder


def _remove(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
