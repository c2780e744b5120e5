"""Solves a lock's `specs` again and rewrites its package lists.

Usage: `python -m backends.system.conda_lock LOCK...`.
"""

import asyncio
import json
import sys
import tomllib
from pathlib import Path

import rattler
from rattler.exceptions import SolverError

from backends.system.conda import CHANNEL, PLATFORMS

# Solving for an old system rather than for this one keeps the lock usable on every supported host.
_OLDEST_SYSTEM = {"__glibc": "2.28", "__linux": "4.18", "__unix": "0"}


async def _solve(specs: list[str], platform: str) -> list[str]:
    system = [
        rattler.GenericVirtualPackage(
            rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0")
        )
        for name, version in _OLDEST_SYSTEM.items()
    ]
    platforms = [rattler.Subdir(platform), rattler.Subdir("noarch")]
    records = await rattler.solve([CHANNEL], specs, platforms=platforms, virtual_packages=system)
    return sorted(f'"{r.subdir}/{r.file_name}" = "{r.sha256.hex()}"' for r in records if r.sha256)


def relock(lock: Path) -> None:
    specs = tomllib.loads(lock.read_text())["specs"]
    lines = [
        f"# Packages from {CHANNEL}, with their SHA-256. To renew: python -m backends.system.conda_lock FILE",
        f"specs = {json.dumps(specs)}",
    ]
    for platform in PLATFORMS.values():
        try:
            lines += ["", f"[{platform}]", *asyncio.run(_solve(specs, platform))]
        except SolverError as error:
            sys.stderr.write(f"{lock}: leaving {platform} out: {error}\n")
    lock.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        relock(Path(argument))
