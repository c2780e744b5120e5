"""The `mountctl` commands: each parses, calls and prints.

A command imports what loads trio or psycopg only when it runs, which keeps `--help` and completion quick.
"""

from vfs.cli.main import main

__all__ = ["main"]
