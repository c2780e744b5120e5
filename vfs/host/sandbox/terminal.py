"""A terminal of the sandbox's own, joined to the user's. With the user's, it could type into their shell."""

import fcntl
import os
import termios
import tty
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import trio

_CHUNK = 1 << 16


def is_in_foreground() -> bool:
    try:
        return os.isatty(1) and os.tcgetpgrp(0) == os.getpgrp()
    except OSError:
        return False


class Terminal:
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
