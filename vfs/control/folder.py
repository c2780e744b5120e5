"""What is in `.vfs`."""

from functools import partial
from pathlib import Path

from vfs.control import memory, reports, streams, workflows
from vfs.control.conflicts import ConflictsFolder
from vfs.control.ctl import CtlFile
from vfs.control.drafts import BranchesFolder, RequestsFolder
from vfs.control.guide import GuideFile
from vfs.control.objects import ObjectsFolder
from vfs.control.past import AtFolder, HistoryFolder
from vfs.control.playbooks import playbooks
from vfs.control.search import AnswersFolder, Searches
from vfs.control.status import status
from vfs.control.virtual import FixedFolder, StreamFile, TextFile
from vfs.workspace import Workspace


def attach(workspace: Workspace, *, downloads: Path, guide: bool) -> None:
    """`downloads` is where this host keeps models."""
    searches = Searches(workspace, downloads)
    folder = FixedFolder(
        {
            b"agents": lambda _: TextFile(partial(reports.agents, workspace)),
            b"ask": lambda _: AnswersFolder(searches.ask),
            b"at": lambda _: AtFolder(workspace),
            b"branches": lambda _: BranchesFolder(workspace),
            b"conflicts": lambda _: ConflictsFolder(workspace),
            b"ctl": lambda _: CtlFile(workspace),
            b"errors": lambda _: TextFile(partial(reports.errors, workspace)),
            b"follow": lambda _: streams.FollowFolder(workspace),
            b"grep": lambda _: AnswersFolder(searches.grep),
            b"history": lambda _: HistoryFolder(workspace),
            b"links": lambda _: memory.ReportsFolder(workspace, memory.links),
            b"lint": lambda options: TextFile(partial(memory.lint, workspace, downloads, options)),
            b"locks": lambda _: TextFile(partial(reports.locks, workspace)),
            b"log": lambda options: TextFile(partial(reports.log, workspace, options)),
            b"objects": lambda _: ObjectsFolder(workspace),
            b"playbooks": lambda options: TextFile(partial(playbooks, workspace, downloads, options)),
            b"requests": lambda _: RequestsFolder(workspace),
            b"runs": lambda _: workflows.RunsFolder(workspace),
            b"search": lambda _: AnswersFolder(searches.search),
            b"status": lambda _: TextFile(partial(status, workspace)),
            b"watch": lambda options: StreamFile(partial(streams.watch, workspace, options)),
            b"why": lambda _: memory.ReportsFolder(workspace, memory.why),
            b"workflows": lambda _: TextFile(partial(workflows.workflows, workspace)),
        },
        # A walk must not come to these: a stream never ends, and a question may be paid for. A folder that
        # lists nothing is not enough, since rg opens .gitignore in each by name.
        unlisted={b"ask", b"follow", b"watch"},
    )
    workspace.namespace.attach_unlisted(b".vfs", folder)
    if guide:
        workspace.namespace.attach_default(b"WORKSPACE.md", GuideFile(workspace))
