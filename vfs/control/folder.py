"""Building `.vfs`: which node serves each of its names."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from vfs.control import memory, reports, workflows
from vfs.control.branches import BranchesFolder, RequestsFolder
from vfs.control.conflicts import ConflictsFolder
from vfs.control.ctl import CtlFile
from vfs.control.guide import GuideFile
from vfs.control.history import AtFolder, FollowFolder, HistoryFolder, watch
from vfs.control.objects import ObjectsFolder
from vfs.control.search import AnswersFolder, NamedQueries
from vfs.control.status import status
from vfs.control.virtual import AnswerFile, FixedFolder, StreamFile, TextFile
from vfs.core.nodes import Node
from vfs.features import provide
from vfs.workspace import Access, Options, Workspace, open_workspace

if TYPE_CHECKING:
    from vfs.client import Client

# These note what they show as read, or show only the client's own doings. Others may tell of the whole view.
_NO_REPORTS = {b"ask", b"at", b"branches", b"ctl", b"errors", b"grep", b"lint", b"search"}


def attach(workspace: Workspace, *, downloads: Path, guide: bool) -> None:
    """Adds `.vfs` to a workspace's namespace. `downloads` is where this host keeps models."""
    queries = NamedQueries(workspace, downloads)
    makers: dict[bytes, Callable[[bytes], Node]] = {
        b"agents": lambda _: TextFile(partial(reports.agents, workspace)),
        b"ask": lambda _: AnswersFolder(queries.ask, AnswerFile),
        b"at": lambda _: AtFolder(workspace),
        b"branches": lambda _: BranchesFolder(workspace),
        b"conflicts": lambda _: ConflictsFolder(workspace),
        b"ctl": lambda _: CtlFile(workspace),
        b"errors": lambda _: TextFile(partial(reports.errors, workspace)),
        b"follow": lambda _: FollowFolder(workspace),
        b"grep": lambda _: AnswersFolder(queries.grep, TextFile),
        b"history": lambda _: HistoryFolder(workspace),
        b"links": lambda _: memory.ReportsFolder(workspace, memory.links),
        b"lint": lambda options: TextFile(partial(memory.lint, workspace, downloads, options)),
        b"locks": lambda _: TextFile(partial(reports.locks, workspace)),
        b"log": lambda options: TextFile(partial(reports.log, workspace, options)),
        b"objects": lambda _: ObjectsFolder(workspace),
        b"playbooks": lambda options: TextFile(partial(memory.playbooks, workspace, downloads, options)),
        b"requests": lambda _: RequestsFolder(workspace),
        b"runs": lambda _: workflows.RunsFolder(workspace),
        b"search": lambda _: AnswersFolder(queries.search, AnswerFile),
        b"status": lambda _: TextFile(partial(status, workspace)),
        b"watch": lambda options: StreamFile(partial(watch, workspace, options)),
        b"why": lambda _: memory.ReportsFolder(workspace, memory.why),
        b"workflows": lambda _: TextFile(partial(workflows.workflows, workspace)),
    }

    def report(make: Callable[[bytes], Node], options: bytes) -> Node:
        workspace.read_set.has_whole_view = True
        return make(options)

    makers |= {name: partial(report, make) for name, make in makers.items() if name not in _NO_REPORTS}
    # A walk must not come to these: a stream never ends, and a question may be paid for. A folder that
    # lists nothing is not enough, since rg opens .gitignore in each by name.
    folder = FixedFolder(makers, unlisted={b"ask", b"follow", b"watch"})
    workspace.namespace.attach_unlisted(b".vfs", folder)
    if guide:
        workspace.namespace.attach_default(b"WORKSPACE.md", GuideFile(workspace))


@asynccontextmanager
async def client_in(
    access: Access, options: Options, downloads: Path, *, merges_writes: bool = True
) -> AsyncIterator["Client"]:
    """Opens a `Client` that has `.vfs`. WORKSPACE.md is about a shell, so it is left out."""
    from vfs.client import Client

    async with open_workspace(access, options) as workspace:
        provide(workspace)
        attach(workspace, downloads=downloads, guide=False)
        yield Client(workspace, downloads, merges_writes=merges_writes)
