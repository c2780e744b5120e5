"""Names, arguments, variables and output are UTF-8, whatever the locale says."""

import io
import os
import sys

# Starts another process of ours. The option is not an environment variable, which users' commands would get.
PYTHON = (sys.executable, "-X", "utf8", "-P")


def use_utf8() -> None:
    """Python fixes its encoding of names at its start, so in another locale this starts the program again."""
    if sys.getfilesystemencoding() != "utf-8":
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])
    for stream, errors in (
        (sys.stdin, "surrogateescape"), (sys.stdout, "surrogateescape"), (sys.stderr, "backslashreplace"),
    ):  # fmt: skip
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors=errors)
