"""What commands and mounts show of the workspaces that `make.sh` fills.

As a script, with the folder that holds the mounts, it prints the answers of the mountctl on PATH.
"""

import hashlib
import json
import os
import stat as modes
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

COMMANDS = [
    "log --all --patch --limit 1000",
    "blame /notes/plan.md",
    "why /notes/summary.md",
    "tag",
    "agent list",
    "agent show clerk",
    "group list",
    "on-conflict",
    "retention",
    "branch list",
    "branch diff draft",
    "request list --all",
    *(f"request show {number}" for number in range(1, 6)),
    "share --list",
    "base show /crm/people",
    "index ignore",
    "audit --action view",
    "--workspace flows workflow list",
    "--workspace flows workflow host list",
    "--workspace flows workflow secret list",
    "--workspace flows workflow signing-key",
    "--workspace flows workflow show 1",
    "--workspace flows workflow show 2",
]
# The first part of each is an agent's mount.
TREES = ["owner", "clerk", "learner", "owner/.vfs/at/first", "owner/.vfs/branches/draft"]
# What these show is not stored, but made at each look.
_LIVE = {"WORKSPACE.md", "db"}


def _described(path: Path) -> dict:
    stat = path.lstat()
    found = {"mode": modes.filemode(stat.st_mode)}
    if path.is_symlink():
        return found | {"target": os.readlink(path)}
    if path.is_file():
        found |= {"sha256": hashlib.sha256(path.read_bytes()).hexdigest(), "links": stat.st_nlink}
        found |= {"mtime": stat.st_mtime_ns}
    return found | {
        "xattrs": sorted(f"{name}={os.getxattr(path, name).hex()}" for name in os.listxattr(path))
    }


def _tree(root: Path) -> dict[str, dict]:
    tops = [path for path in root.iterdir() if path.name not in _LIVE]
    paths = sorted(tops + [path for top in tops for path in top.rglob("*")])
    return {str(path.relative_to(root)): _described(path) for path in paths}


def survey(folder: Path, ask: Callable[..., object]) -> dict[str, dict]:
    return {
        "commands": {command: ask(*command.split()) for command in COMMANDS},
        "trees": {name: _tree(folder / name) for name in TREES},
    }


def _ask(*arguments: str) -> object:
    return json.loads(subprocess.check_output(["mountctl", "--json", *arguments]))


if __name__ == "__main__":
    json.dump(survey(Path(sys.argv[1]), _ask), sys.stdout, indent=1)
