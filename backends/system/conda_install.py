"""The child process of `backends.system.conda`: installs what its input lists into the prefix it is given."""

import asyncio
import json
import os
import re
import shutil
import sys
from pathlib import Path

import rattler


def _record(channel: str, path: str, sha256: str) -> rattler.RepoDataRecord:
    subdir, file_name = path.split("/")
    name, version, build = file_name.removesuffix(".conda").removesuffix(".tar.bz2").rsplit("-", 2)
    package = rattler.PackageRecord(
        name, version, rattler.BuildString(build), 0, subdir, sha256=bytes.fromhex(sha256)
    )
    base = rattler.Channel(channel).base_url.rstrip("/")
    return rattler.RepoDataRecord(package, file_name, f"{base}/{path}", base)


async def _install(prefix: Path, channel: str, specs: list[str], packages: dict[str, str]) -> None:
    # Inside the prefix, so that an interrupted install leaves no half-unpacked package for the next one.
    unpacked = prefix / ".packages"
    if packages:
        records = [_record(channel, path, sha256) for path, sha256 in packages.items()]
    else:
        gateway = rattler.Gateway(cache_dir=unpacked / "index")
        records = await rattler.solve(
            [channel], specs, gateway, virtual_packages=rattler.VirtualPackage.detect()
        )
    await rattler.install(records, prefix, cache_dir=unpacked, show_progress=False)
    shutil.rmtree(unpacked)


def main(prefix: Path) -> int:
    try:
        asyncio.run(_install(prefix, **json.load(sys.stdin)))
    except Exception as error:  # noqa: BLE001 (rattler's errors share no base class)
        # A proxy's URL may hold a password.
        print(re.sub(r"//[^/\s]*@", "//", str(error)), file=sys.stderr, flush=True)  # noqa: T201
        return 1
    return 0


if __name__ == "__main__":
    # rattler's threads can still call into Python while it shuts down, which crashes it.
    os._exit(main(Path(sys.argv[1])))
