"""The `mountctl` commands: each parses, wires the parts together, calls and prints.

They import the rest only when they run, which keeps `--help` quick.
"""

from vfs.cli.main import main

__all__ = ["main"]
