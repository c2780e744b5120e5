"""Telling the user what is going on. It goes to standard error, since standard output is for results."""

import sys


def say(text: str) -> None:
    if sys.stderr:
        sys.stderr.write(f"{text}\n")
        sys.stderr.flush()
