"""Opening a client with all that a mount has."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from vfs.client.client import Client
from vfs.control import attach
from vfs.features import provide
from vfs.workspace import Access, Options, open_workspace


@asynccontextmanager
async def client_in(
    access: Access, options: Options, downloads: Path, *, merges_writes: bool = True
) -> AsyncIterator[Client]:
    """WORKSPACE.md is about a shell, so it is left out."""
    async with open_workspace(access, options) as workspace:
        provide(workspace)
        attach(workspace, downloads=downloads, guide=False)
        yield Client(workspace, downloads, merges_writes=merges_writes)
