"""Who sees what, and who holds which lock."""

from starlette.responses import Response

from vfs.server.page.visit import Visit

_MAX_LOCKS = 500


async def agents(visit: Visit) -> Response:
    client, path = visit.client, visit.fields.get("path", "")
    locks = await client.locks()
    return await visit.page(
        "agents",
        agents=await client.agents(),
        mounted={one.agent for one in await client.workspace.calls.present()},
        path=path,
        access=await client.access_to(path) if path else None,
        locks=locks[:_MAX_LOCKS],
        lock_count=len(locks),
    )
