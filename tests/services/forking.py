"""Most of what a process of ours costs is its imports, which are always the same. So tests fork them."""

import json
import os
import select
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

from vfs.host import detached

_ROOT = Path(__file__).parents[2]
MOUNTCTL = [sys.executable, str(_ROOT / "mountctl.py")]

_DETACHED = detached.command_for("")[:-1]
_USUAL_IMPORTS = (
    "vfs.cli",
    "vfs.client",
    "vfs.host.mounts.process",
    "vfs.host.sandbox.run",
    "vfs.host.worker.main",
    "vfs.host.worker.step_runner",
    "vfs.search.indexer",
    "yaml",
)
_SERVER_IMPORTS = ("vfs.cli", "vfs.host.server")
# What is read as a process starts, and so cannot be changed in a copy.
_STARTING_VARIABLES = ("PYTHON", "LANG", "LC_", "LD_", "TZ")


def _at_start(environment) -> dict[str, str]:
    return {name: value for name, value in environment.items() if name.startswith(_STARTING_VARIABLES)}


class Servers(ExitStack):
    """One fork server for each list of imports, from when it is first needed. A copy has only its `own`."""

    def __init__(self, own: socket.socket | None = None) -> None:
        super().__init__()
        self.environment = _at_start(os.environ)
        self._orders = dict.fromkeys((_USUAL_IMPORTS, _SERVER_IMPORTS), own) if own else {}
        self._lock = threading.Lock()

    def orders(self, imports: tuple[str, ...]) -> socket.socket:
        with self._lock:
            if imports not in self._orders:
                ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
                command = [sys.executable, "-X", "utf8", "-m", "tests.services.fork_server", *imports]
                # Python's streams remember whether they can seek, so all three must be ones that cannot.
                with theirs:
                    server = subprocess.Popen(
                        command, stdin=theirs, stdout=theirs, stderr=theirs, env=self.environment, cwd=_ROOT
                    )
                self.callback(server.wait)
                self.callback(server.kill)
                self._orders[imports] = self.enter_context(ours)
            return self._orders[imports]


class Forked(subprocess.Popen):
    """A Popen that forks mountctl or a detached process where it can, and starts all else as usual."""

    servers: Servers | None = None
    _channel: socket.socket | None = None

    def _execute_child(self, command, executable, before, close, keep, cwd, env, *rest):
        words = list(map(os.fsdecode, command)) if isinstance(command, list) else []
        environment = os.environ if env is None else env
        is_detached = words[:-1] == _DETACHED
        if not (
            (is_detached or words[: len(MOUNTCTL)] == MOUNTCTL)
            and self.servers
            and self.servers.environment == _at_start(environment)
        ):
            return super()._execute_child(command, executable, before, close, keep, cwd, env, *rest)
        # By their places among the arguments of Popen's own method.
        pipes, new_session = rest[3:9], rest[-2]
        stdin, _, _, stdout, _, stderr = pipes
        order = {
            "arguments": [detached.__file__, words[-1]] if is_detached else words[1:],
            "cwd": os.path.abspath(cwd or "."),
            "environment": {name: os.fsdecode(value) for name, value in environment.items()},
            "new_session": new_session,
        }
        streams = [own if given == -1 else given for own, given in enumerate((stdin, stdout, stderr))]
        orders = self.servers.orders(_SERVER_IMPORTS if "serve" in words else _USUAL_IMPORTS)
        self._channel, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            socket.send_fds(
                orders, [json.dumps(order).encode()], [*streams, theirs.fileno(), orders.fileno()]
            )
        self._close_pipe_fds(*pipes)
        pid = self._channel.recv(16)
        assert pid, f"The fork server has failed: {orders.recv(1 << 16)}"
        self.pid = int(pid)
        return None

    def poll(self):
        return self._status(0) if self._channel else super().poll()

    def wait(self, timeout=None):
        if not self._channel:
            return super().wait(timeout)
        if self._status(timeout) is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode

    def _status(self, seconds: float | None) -> int | None:
        if self.returncode is None:
            ended = select.poll()
            ended.register(self._channel, select.POLLIN)
            if ended.poll(None if seconds is None else max(seconds, 0) * 1000):
                with self._channel:
                    self.returncode = int(self._channel.recv(16))
        return self.returncode

    def __del__(self):
        if self._channel:
            self._channel.close()
        super().__del__()


@contextmanager
def forking():
    """Until this ends, `Forked` forks, and so do the mounts and workers that this process starts."""
    with (
        Servers() as servers,
        patch.object(Forked, "servers", servers),
        patch.object(detached, "subprocess", SimpleNamespace(Popen=Forked, PIPE=subprocess.PIPE)),
    ):
        yield
