"""What is in `.vfs`."""

from functools import partial

from vfs.control import reports, streams
from vfs.control.conflicts import ConflictsFolder
from vfs.control.ctl import CtlFile
from vfs.control.guide import GuideFile
from vfs.control.virtual import FixedFolder, StreamFile, TextFile
from vfs.workspace import Workspace


def attach(workspace: Workspace, *, guide: bool) -> None:
    folder = FixedFolder(
        {
            b"agents": lambda _: TextFile(partial(reports.agents, workspace)),
            b"conflicts": lambda _: ConflictsFolder(workspace),
            b"ctl": lambda _: CtlFile(workspace),
            b"errors": lambda _: TextFile(partial(reports.errors, workspace)),
            b"follow": lambda _: streams.FollowFolder(workspace),
            b"locks": lambda _: TextFile(partial(reports.locks, workspace)),
            b"log": lambda options: TextFile(partial(reports.log, workspace, options)),
            b"status": lambda _: TextFile(partial(reports.status, workspace)),
            b"watch": lambda options: StreamFile(partial(streams.watch, workspace, options)),
        }
    )
    workspace.namespace.attach_unlisted(b".vfs", folder)
    if guide:
        workspace.namespace.attach_default(b"WORKSPACE.md", GuideFile(workspace))
