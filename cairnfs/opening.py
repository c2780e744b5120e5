"""Opening a `Client` with the settings that `mountctl` has."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from cairnfs.arguments import check_arguments
from vfs.client import Client
from vfs.host.connect import open_client
from vfs.host.settings import load_settings


@asynccontextmanager
async def connect_async(
    agent: str | None = None,
    *,
    workspace: str | None = None,
    token: str | None = None,
    database: str | None = None,
    branch: str | None = None,
) -> AsyncIterator[Client]:
    """What is not given comes from the environment and the config file. The agent is by default the token's,
    or else the owner."""
    given = {"agent": agent, "workspace": workspace, "token": token, "database": database}
    settings = load_settings(
        json=False, **{name: value for name, value in given.items() if value is not None}
    )
    async with open_client(settings._replace(branch=branch)) as client:
        check_arguments(client)
        yield client
