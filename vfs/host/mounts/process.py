"""The process that serves one mount. In the background, it reads its orders from standard input."""

import errno
import logging
import os
import sys
from collections.abc import Callable
from functools import partial

import msgspec
import trio
from msgspec.structs import replace

from backends import CairnError
from vfs.control.folder import attach
from vfs.features import provide
from vfs.formats.paths import display_path
from vfs.fuse import prove_serving, serve, wait_for_stop
from vfs.host.detached import READY
from vfs.host.interpreter import collect_as_usual
from vfs.host.logs import add_to_log_lines, start_logging
from vfs.host.mounts.records import MountRecord, MountRecords
from vfs.host.scanners import run_scanner
from vfs.host.settings import Settings, find_home
from vfs.host.supervisor import Supervisor
from vfs.workspace import Access, Options, open_workspace


def run(access: Access, record: MountRecord, on_ready: Callable[[], None]) -> None:
    home = find_home()
    records = MountRecords(home)
    is_recorded, supervisor = record.descriptor is None, Supervisor()
    if is_recorded and not records.claim(record.path):
        raise CairnError(
            errno.EBUSY, f"Another process still serves {record.path}. Run mountctl unmount --force on it."
        )
    start_logging("mount")
    add_to_log_lines(mount=display_path(record.folder))
    logging.getLogger("vfs").setLevel(logging.INFO)
    options = Options(
        state=home.data,
        cache=home.blocks,
        cache_bytes=record.cache_mib << 20,
        timeout=record.timeout,
        lease_seconds=record.lease,
        lag=record.lag,
        live=True,
        mount=display_path(record.folder),
        branch=record.branch,
        at=record.at,
        # With the home's own database: this process is not told the owner's URL.
        run_scanner=partial(run_scanner, Settings(home, None, access.store, record.token, None, None, False)),
    )

    async def main() -> None:
        async with open_workspace(access, options) as workspace:
            add_to_log_lines(agent=workspace.agent, workspace=workspace.name)
            if record.metrics:
                from vfs.host.metrics import serve_metrics

                serve_metrics(record.metrics, role="mount", agent=workspace.agent, workspace=workspace.name)
            provide(workspace)
            attach(workspace, downloads=home.downloads, guide=record.guide)

            def mounted() -> None:
                at = None if workspace.tree.at is None else str(workspace.tree.at)
                now = replace(
                    record, agent=workspace.agent, workspace=workspace.name, at=at, run=workspace.run
                )
                if is_recorded:
                    records.save(now)
                collect_as_usual()
                on_ready()
                supervisor.ready(prove_serving, until=wait_for_stop)

            await serve(
                workspace,
                record.path,
                mounted,
                allow_other=record.allow_other,
                owner=record.owner,
                flags=record.flags,
            )

    trio.run(main)
    if not record.comes_back:
        records.forget(record.path)


def run_detached() -> None:
    access, record = msgspec.json.decode(sys.stdin.buffer.read(), type=tuple[Access, MountRecord])
    with os.fdopen(os.dup(1), "wb") as starter:
        os.dup2(2, 1)

        def ready() -> None:
            starter.write(READY)
            starter.close()

        try:
            run(access, record, ready)
        except (CairnError, OSError) as error:
            if starter.closed:
                raise
            starter.write(str(error).encode(errors="replace"))
            sys.exit(1)
