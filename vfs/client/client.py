"""The `Client` class, which joins the parts, and opening one."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from vfs.client.access import AccessMethods
from vfs.client.files import FileMethods
from vfs.client.history import PastMethods
from vfs.client.review import TogetherMethods
from vfs.client.search import FindingMethods
from vfs.client.workflows import WorkflowMethods
from vfs.control import attach
from vfs.features import provide
from vfs.workspace import Access, Options, open_workspace


class Client(FileMethods, FindingMethods, PastMethods, TogetherMethods, WorkflowMethods, AccessMethods):
    """One agent in one workspace. A failure is a `CairnError`, with an errno and a sentence."""


@asynccontextmanager
async def client_in(
    access: Access, options: Options, downloads: Path, *, merges_writes: bool = True
) -> AsyncIterator[Client]:
    """WORKSPACE.md is about a shell, so it is left out."""
    async with open_workspace(access, options) as workspace:
        provide(workspace)
        attach(workspace, downloads=downloads, guide=False)
        yield Client(workspace, downloads, merges_writes=merges_writes)
