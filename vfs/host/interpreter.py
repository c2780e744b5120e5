"""Setting Python up for a process of ours: UTF-8 whatever the locale says, and rare garbage collection."""

import atexit
import gc
import io
import os
import sys

# Starts another process of ours. The option is not an environment variable, which users' commands would get.
PYTHON = (sys.executable, "-X", "utf8", "-P")

_OBJECTS_BETWEEN_COLLECTIONS = 100_000
_USUAL_THRESHOLDS = gc.get_threshold()


def use_utf8() -> None:
    """Python fixes its encoding of names at its start, so in another locale this starts the program again."""
    if sys.getfilesystemencoding() != "utf-8":
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])
    for stream, errors in (
        (sys.stdin, "surrogateescape"), (sys.stdout, "surrogateescape"), (sys.stderr, "backslashreplace"),
    ):  # fmt: skip
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors=errors)


def collect_rarely() -> None:
    """Most objects come from imports, and looking for garbage among them is a sixth of a start."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)


def collect_as_usual() -> None:
    """For a running mount, whose garbage may hold whole blocks. What it has loaded stays for good."""
    gc.freeze()
    gc.set_threshold(*_USUAL_THRESHOLDS)
