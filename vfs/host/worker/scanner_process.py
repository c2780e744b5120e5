"""The process that scans git repositories for a narrow client. It ends when its standard input does.

It logs in by itself, as any command on this host would, so the client never holds more than its own view.
"""

import json
import sys
from contextlib import suppress

from backends import CairnError
from vfs.host.settings import Settings, load_settings
from vfs.host.worker.workers import worker_state


def run_detached() -> None:
    flags, installation = json.loads(sys.stdin.readline())
    # The client says what to do about a scan that nobody takes on.
    with suppress(CairnError):
        settings = load_settings(**flags)
        if not worker_state(settings)["pid"]:
            _scan(settings, installation)


def _scan(settings: Settings, installation: str) -> None:
    import trio

    from vfs.host.connect import installation_id, open_access
    from vfs.workspace import Access, Options, open_workspace

    async def end_with_input(scope: trio.CancelScope) -> None:
        await trio.lowlevel.wait_readable(sys.stdin)
        scope.cancel()

    async def serve(access: Access) -> None:
        options = Options(settings.home.data, settings.home.blocks, holds_history=False)
        async with open_workspace(access, options) as workspace:
            if (await workspace.agents.named(workspace.agent)).owner:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(end_with_input, nursery.cancel_scope)
                    await workspace.git_scans.poll()
                    nursery.cancel_scope.cancel()

    if installation_id(settings) == installation:
        trio.run(serve, open_access(settings))
