"""Waiting for a descriptor that is likely to be ready in a moment.

A trip through trio's scheduler costs more than most kernel requests do, and a program on a mount mostly
sends one request after another. So while nothing else could run, a task waits in place. It does that for a
few milliseconds at most, and gives way as soon as another watched descriptor is ready.
"""

import math
import os
import select
import time
from contextlib import suppress

import trio
from trio._core._run import GLOBAL_RUN_CONTEXT

_WAIT_MILLISECONDS = 4
_SPIN_SECONDS = 0.00025
# The scheduler gets a turn this often, for timers.
_TURN_SECONDS = 0.01
_PROCESSORS = os.cpu_count() or 1


class Waiting:
    """The descriptors that the tasks of one thread wait for."""

    def __init__(self) -> None:
        self._poll = select.poll()
        self._turn_due, self._may_spin = 0.0, False
        # What `current_statistics` counts, but cheaply. They are private, so trio's range is closed.
        runner = GLOBAL_RUN_CONTEXT.runner
        self._runnable, self._from_threads = runner.runq, runner.entry_queue.queue
        # A thread that finishes writes to this, and its task must not wait out another's wait.
        self.watch(runner.entry_queue.wakeup.wakeup_sock.fileno())
        # Runnable tasks that have nothing to do unless the present one blocks.
        self.standing_by = 0

    def watch(self, descriptor: int) -> None:
        """Until `unwatch`, whoever waits in place gives way when this is readable."""
        self._poll.register(descriptor, select.POLLIN)

    def unwatch(self, descriptor: int) -> None:
        # libpq closes a lost connection's socket itself, so its number may have been unwatched already.
        with suppress(KeyError):
            self._poll.unregister(descriptor)

    async def readable(self, descriptor: int, deadline: float = math.inf, is_near: bool = False) -> None:
        """For a watched descriptor. Unlike trio's own, this is not always a checkpoint.

        Past `deadline` it raises `trio.TooSlowError`. A cancel scope would cost more than most waits.
        `is_near` says that it is likely to be ready within microseconds.
        """
        if time.monotonic() < self._turn_due and self._is_alone():
            ready = (is_near and self._may_spin and self._spin()) or self._poll.poll(_WAIT_MILLISECONDS)
            if len(ready) == 1 and ready[0][0] == descriptor:
                return
        with trio.fail_at(deadline):
            await trio.lowlevel.wait_readable(descriptor)
        # With no processor idle, a spin only takes time from the process that it waits for.
        self._may_spin = os.getloadavg()[0] < _PROCESSORS + 1
        self._turn_due = time.monotonic() + _TURN_SECONDS

    async def writable(self, descriptor: int, deadline: float) -> None:
        """A peer that keeps up is sent a large message in a few turns, however busy the other tasks are."""
        if time.monotonic() < self._turn_due:
            room = select.poll()
            room.register(descriptor, select.POLLOUT)
            if room.poll(_WAIT_MILLISECONDS):
                return
        with trio.fail_at(deadline):
            await trio.lowlevel.wait_writable(descriptor)
        self._turn_due = time.monotonic() + _TURN_SECONDS

    def _spin(self) -> list[tuple[int, int]]:
        """Waking an idle processor can take longer than such a wait, above all in a virtual machine."""
        until = time.monotonic() + _SPIN_SECONDS
        while not (ready := self._poll.poll(0)) and time.monotonic() < until:
            os.sched_yield()
        return ready

    def _is_alone(self) -> bool:
        return len(self._runnable) <= self.standing_by and not self._from_threads


_waiting: trio.lowlevel.RunVar[Waiting] = trio.lowlevel.RunVar("waiting")


def waiting() -> Waiting:
    try:
        return _waiting.get()
    except LookupError:
        _waiting.set(Waiting())
        return _waiting.get()
