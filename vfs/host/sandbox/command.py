"""Running the command as if there were no sandbox between: with its terminal, signals and exit status."""

import errno
import fcntl
import json
import os
import signal
import termios
import tty
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, ExitStack, asynccontextmanager, nullcontext, suppress
from pathlib import Path

import trio

from backends import CairnError
from backends.system.sandbox import start_sandbox, walls
from backends.system.syscalls import memory_file
from vfs.host.sandbox.layout import Layout
from vfs.host.sandbox.limits import Limiter

_CHUNK = 1 << 16
# A terminal sends these to a whole job.
_FOR_THE_GROUP = (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP, signal.SIGWINCH)
_FOR_THE_PROCESS = (signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)
# bubblewrap also goes on when its pipe is closed, as when this process is killed. The first line stops there.
_START = """read -r _ < /proc/1/fd/{go} || exit
command -v -- "$1" >/dev/null || {{
echo "mountctl: The sandbox has no $1. Bring it in with --ro-bind." >&2; exit 127; }}
exec /usr/bin/setsid $0 "$@"
"""
_LOOK_SECONDS, _BUILD_SECONDS = 0.01, 60

# What is kept up around a sandbox while its command runs, given the pid of its first process.
Attendant = Callable[[int], AbstractAsyncContextManager[None]]


def is_in_foreground() -> bool:
    try:
        return os.isatty(1) and os.tcgetpgrp(0) == os.getpgrp()
    except OSError:
        return False


class Terminal:
    """The sandbox's own terminal, joined to the user's. With the user's, it could type into their shell."""

    def __init__(self) -> None:
        self._outer, self.inner = os.openpty()
        os.set_blocking(self._outer, False)
        termios.tcsetattr(self.inner, termios.TCSANOW, termios.tcgetattr(0))
        self.resize()

    def resize(self) -> None:
        with suppress(OSError):
            fcntl.ioctl(self._outer, termios.TIOCSWINSZ, fcntl.ioctl(0, termios.TIOCGWINSZ, bytes(8)))

    @asynccontextmanager
    async def joined(self) -> AsyncIterator[None]:
        """Leaving waits for the last output, so all that had the inner end must be gone by then."""
        modes = termios.tcgetattr(0)
        tty.setraw(0, termios.TCSADRAIN)
        try:
            async with trio.open_nursery() as showing, trio.open_nursery() as typing:
                showing.start_soon(self._show)
                typing.start_soon(self._type)
                try:
                    yield
                finally:
                    os.close(self.inner)
                    typing.cancel_scope.cancel()
        finally:
            os.close(self._outer)
            with suppress(termios.error):
                termios.tcsetattr(0, termios.TCSADRAIN, modes)

    async def _show(self) -> None:
        while data := await _read(self._outer):
            # In a thread, since the mount must be served while the user's terminal takes no more.
            with suppress(OSError):
                while data:
                    data = data[await trio.to_thread.run_sync(os.write, 1, data) :]

    async def _type(self) -> None:
        with suppress(OSError):
            while data := await _read(0):
                while data:
                    await trio.lowlevel.wait_writable(self._outer)
                    with suppress(BlockingIOError):
                        data = data[os.write(self._outer, data) :]


async def _read(descriptor: int) -> bytes:
    """Nothing, once the other end has been closed."""
    while True:
        await trio.lowlevel.wait_readable(descriptor)
        try:
            return os.read(descriptor, _CHUNK)
        except BlockingIOError:
            continue
        except OSError:
            return b""


async def run_command(
    command: Sequence[str],
    agent: str,
    layout: Layout,
    variables: Mapping[str, str],
    limiter: Limiter,
    network: Attendant | None,
    mount: Path,
) -> int:
    """Returns its exit status, when all that it started has gone too."""
    terminal = Terminal() if is_in_foreground() else None
    with ExitStack() as stack:
        signals = stack.enter_context(trio.open_signal_receiver(*_FOR_THE_GROUP, *_FOR_THE_PROCESS))
        files = {path: _holding(content, stack) for path, content in layout.files(agent).items()}
        reading, writing = os.pipe()
        reports = trio.lowlevel.FdStream(reading)
        stack.callback(reports.close)
        # bubblewrap starts the command when it has read a byte from this. Its first process keeps `go`.
        held, release = os.pipe()
        for descriptor in (held, release, go := os.dup(held)):
            stack.callback(os.close, descriptor)
        program, *options = walls()
        options += layout.options(mount, files, limiter.limits.tmp_size)
        options += ("--json-status-fd", str(writing), "--block-fd", str(held), "--sync-fd", str(go))
        for name, value in {**layout.variables(agent), **variables}.items():
            options += ("--setenv", name, value)
        # Through a descriptor, since every user can read a command line.
        hidden = _holding(b"".join(os.fsencode(option) + b"\0" for option in options), stack)
        stdin, stdout, stderr = (terminal.inner if terminal and os.isatty(n) else None for n in range(3))
        shell = ("/bin/sh", "-c", _START.format(go=go), "-c --" if terminal else "--")
        try:
            process = start_sandbox(
                [program, "--args", str(hidden), *shell, *command],
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                pass_fds=[*files.values(), hidden, writing, held, go],
                env={},
                cwd="/",
                start_new_session=True,
            )
        finally:
            os.close(writing)

        @asynccontextmanager
        async def started(first: int) -> AsyncIterator[None]:
            async with limiter.holding(first, layout.tmpfs()), network(first) if network else nullcontext():
                os.write(release, b".\n")
                yield

        async with terminal.joined() if terminal else nullcontext():
            has_run = await _see_through(process, reports, started, signals, terminal)
    status = await process.wait()
    if status > 0 and not has_run:
        raise CairnError(
            errno.EPERM, "bubblewrap could not make the sandbox. See its message above, and mountctl doctor."
        )
    # The command may have seen its fork fail, and exited before the limiter looked.
    if "processes" in limiter.hit:
        status = -signal.SIGKILL
    return 128 - status if status < 0 else status


def _holding(content: bytes, stack: ExitStack) -> int:
    file = stack.enter_context(os.fdopen(memory_file("sandbox"), "w+b"))
    file.write(content)
    file.seek(0)
    return file.fileno()


async def _see_through(
    process: trio.Process,
    reports: trio.abc.ReceiveStream,
    started: Attendant,
    signals: AsyncIterator[int],
    terminal: Terminal | None,
) -> bool:
    """Returns whether the command was started. bubblewrap reports the sandbox's first process, which is the
    command's parent, and later the command's end."""
    said = b""
    while b"\n" not in said and (more := await reports.receive_some()):
        said += more
    if not said:
        return False
    first = json.loads(said.partition(b"\n")[0])["child-pid"]
    try:
        deadline = trio.current_time() + _BUILD_SECONDS
        while not _is_built(first):
            if process.poll() is not None:
                return False
            if trio.current_time() > deadline:
                raise CairnError(
                    errno.EPERM,
                    f"/proc/{first}/root cannot be read, so the sandbox cannot be limited. "
                    "Use a bubblewrap that is not setuid.",
                )
            await trio.sleep(_LOOK_SECONDS)
        async with started(first), trio.open_nursery() as nursery:
            nursery.start_soon(_pass_on, signals, first, terminal)
            while b"exit-code" not in said and (more := await reports.receive_some()):
                said += more
            await process.wait()
            # Its last processes still close their files, through the mount.
            while _is_running(first):  # noqa: ASYNC110
                await trio.sleep(_LOOK_SECONDS)
            nursery.cancel_scope.cancel()
    finally:
        # `--die-with-parent` does not reach a sandbox that is still held.
        if process.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(first, signal.SIGKILL)
    return b"exit-code" in said


def _is_built(first: int) -> bool:
    """Whether bubblewrap has moved to the sandbox's root, in whose /proc it is process 1."""
    try:
        return os.readlink(f"/proc/{first}/root/proc/1/ns/pid") == os.readlink(f"/proc/{first}/ns/pid")
    except OSError:
        return False


async def _pass_on(signals: AsyncIterator[int], first: int, terminal: Terminal | None) -> None:
    async for number in signals:
        if terminal and number == signal.SIGWINCH:
            terminal.resize()
            continue
        while not (command := _command_of(first)):  # noqa: ASYNC110
            await trio.sleep(_LOOK_SECONDS)
        with suppress(ProcessLookupError):
            (os.killpg if number in _FOR_THE_GROUP else os.kill)(command, number)


def _command_of(first: int) -> int | None:
    """Its pid, once it leads a group of its own."""
    with suppress(OSError, IndexError):
        pid = int(Path(f"/proc/{first}/task/{first}/children").read_text().split()[0])
        return pid if os.getpgid(pid) == pid else None
    return None


def _is_running(pid: int) -> bool:
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False
