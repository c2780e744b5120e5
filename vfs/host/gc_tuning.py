"""Keeping Python's garbage collector from slowing a process's start and end."""

import atexit
import gc

_OBJECTS_BETWEEN_COLLECTIONS = 100_000
_USUAL_THRESHOLDS = gc.get_threshold()


def collect_rarely() -> None:
    """Most objects come from imports, and looking for garbage among them is a sixth of a start."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)


def collect_as_usual() -> None:
    """For a running mount, whose garbage may hold whole blocks. What it has loaded stays for good."""
    gc.freeze()
    gc.set_threshold(*_USUAL_THRESHOLDS)
