"""What the two search benchmarks share: waiting for the index, and asking through the Python API."""

import os
import time
from collections.abc import Sequence
from unittest.mock import patch

from bench.checks import check
from bench.deployment import Deployment
from vfs.host.connect import in_workspace
from vfs.host.settings import load_settings
from vfs.search.results import Hit
from vfs.search.searcher import search_in
from vfs.workspace import Workspace


def indexed(deployment: Deployment, workspace: str) -> float:
    """Returns how many seconds that took."""
    start = time.perf_counter()
    state = deployment.site.json("--workspace", workspace, "index", "--wait")
    check(state["current"] and not state["skipped"], f"the index is not whole: {state}")
    return time.perf_counter() - start


def hits_for(
    deployment: Deployment,
    workspace: str,
    queries: Sequence[str],
    *,
    agent: str = "owner",
    limit: int = 10,
    exact: bool = False,
    by_words: bool = False,
) -> list[list[Hit]]:
    with patch.dict(os.environ, deployment.site.environment, clear=True):
        settings = load_settings(workspace=workspace, agent=agent)

    async def ask(opened: Workspace) -> list[list[Hit]]:
        hits = []
        for query in queries:
            found = await search_in(opened, settings.home.downloads, query, b"", limit=limit, exact=exact)
            check(by_words or not found.notes, f"a search was not whole: {found.notes}")
            hits.append(found.hits)
        return hits

    return in_workspace(settings, ask)
