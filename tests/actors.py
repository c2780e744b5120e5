"""Other processes that a test steers, and what it asks of any mount."""

import ast
import errno
import os
import select
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from tests.services.forking import Forked

_PROGRAM = """
import errno, os, signal, struct, sys
from fcntl import *
for line in sys.stdin:
    try:
        answer = eval(line)
    except OSError as error:
        answer = "EDEADLK" if error.errno == errno.EDEADLK else errno.errorcode[error.errno]
    print(repr(answer), flush=True)
"""


class Lines:
    """A process whose output is read a line at a time, so that a test fails rather than waits for ever."""

    def __init__(self, *command, environment=None):
        self.process = Forked(
            list(map(str, command)), stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0, cwd="/",
            env=environment,
        )  # fmt: skip
        self.pid = self.process.pid

    def line(self, seconds=20) -> str:
        assert select.select([self.process.stdout], [], [], seconds)[0], f"no line in {seconds} s"
        return self.process.stdout.readline().decode()

    def kill(self) -> int:
        self.process.kill()
        status = self.process.wait(20)
        self.process.stdin.close()
        self.process.stdout.close()
        return status


class Actor(Lines):
    """Has a file open as `f`, and evaluates what it is told. A failure is answered with the errno's name."""

    def __init__(self, path: Path, flags: int):
        super().__init__(sys.executable, "-S", "-c", _PROGRAM)
        self.opened = self.do(f"(f := os.open({str(path)!r}, {flags}, 0o644))")

    def begin(self, expression: str) -> None:
        self.process.stdin.write(f"{expression}\n".encode())

    def answer(self):
        return ast.literal_eval(self.line())

    def do(self, expression: str):
        self.begin(expression)
        return self.answer()


class Cast(ExitStack):
    """Ends the processes that it started."""

    def actor(self, path: Path, flags: int = os.O_RDWR | os.O_CREAT) -> Actor:
        self.callback((actor := Actor(path, flags)).kill)
        assert isinstance(actor.opened, int), actor.opened
        return actor

    def start(self, *command, environment=None) -> Lines:
        self.callback((lines := Lines(*command, environment=environment)).kill)
        return lines

    def cat(self, path: Path) -> Lines:
        """Returns once the file is open."""
        reader = self.start("sh", "-c", 'exec < "$0"; echo open; exec cat', path)
        assert reader.line() == "open\n"
        return reader


def error_of(function, *arguments) -> str | None:
    try:
        function(*arguments)
    except OSError as error:
        return errno.errorcode[error.errno]
    return None


def append(path: Path, text: str) -> None:
    with path.open("a") as file:
        file.write(text)


def control(path: Path) -> Path:
    """The control folder of the mount that `path` is in."""
    return next(folder for folder in (path, *path.parents) if folder.is_mount()) / ".vfs"


def command(path: Path, line: str) -> None:
    (control(path) / "ctl").write_text(f"{line}\n")


def errors(path: Path) -> str:
    return (control(path) / "errors").read_text()
