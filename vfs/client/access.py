"""Agents and their views, links, and public folders."""

import errno
import re
import secrets
from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated
from urllib.parse import quote

from msgspec import Meta

from backends import CairnError
from backends.postgres.api import shares as share_calls
from backends.postgres.api.shares import ShareCalls
from backends.postgres.arguments import MAIN
from backends.system.keyring import NoKeyError
from vfs.client.base import ClientBase, WorkspacePath, path_in
from vfs.client.review import Duration
from vfs.client.shapes import Agent, Share
from vfs.core.access.globs import Level
from vfs.core.access.view import View
from vfs.formats.paths import display_path, name_bytes, path_text
from vfs.formats.quantities import parse_duration

SHARE_ID = re.compile(r"[0-9a-f]{12}")

Rules = Annotated[
    Sequence[str],
    Meta(description="hide|read|append|propose|write|local:GLOB, or group:NAME. The last match wins."),
]


class AccessMethods(ClientBase):
    async def me(self) -> Agent:
        """Show who the caller is, and its view."""
        return Agent.of(await self.workspace.agents.named(self.workspace.agent))

    async def agents(self) -> list[Agent]:
        """List the agents. Only the owner sees the others."""
        return [*map(Agent.of, await self.workspace.agents.all())]

    async def access_to(self, path: WorkspacePath) -> dict[str, str]:
        """Show what each agent's view gives at a path, there or not. Only the owner sees the others."""
        found = await self.workspace.files.find(where := path_in(path), follow=False)
        is_folder = found.stat.is_folder if found else name_bytes(path).endswith(b"/")
        where = (found.path if found else where) + b"/" * is_folder
        return {
            agent.name: (Level.WRITE if agent.owner else View(agent.rules).level(where)).name.lower()
            for agent in await self.workspace.agents.all()
        }

    async def add_agent(self, name: str, rules: Rules = (), *, person: bool = False) -> Agent:
        """Add an agent with a view. It takes the owner."""
        return Agent.of(await self.workspace.agents.put("add", name, rules, person=person))

    async def set_view(self, name: str, rules: Rules, *, keep: bool = False) -> Agent:
        """Replace an agent's rules, or with `keep` add to them. It takes the owner."""
        return Agent.of(await self.workspace.agents.put("grant" if keep else "set", name, rules))

    async def pause(self, name: str, *, paused: bool = True) -> None:
        """Refuse an agent's writes, or take them again. It takes the owner."""
        await self.workspace.agents.pause(name, paused=paused)

    async def remove_agent(self, name: str) -> None:
        """Remove an agent, and end its access. It takes the owner."""
        await self.workspace.agents.remove(name)

    async def share(
        self, path: WorkspacePath, *, duration: Duration | None = None, public: bool = False
    ) -> Share:
        """Make a signed link to a file or folder, which lasts an hour by default. It takes a person.

        With `public`, the owner lets anyone read a folder at its usual address, by default for ever.
        """
        found = await self.workspace.files_in(MAIN).need(path_in(path))
        if public and not found.stat.is_folder:
            raise CairnError(
                errno.ENOTDIR,
                f"Only a folder can be public, and {display_path(found.path)} is a file. Share a link.",
            )
        seconds = None if public and duration is None else parse_duration(duration or "1h")
        document = found.stat.document if found.is_stored else None
        signature = stored = digest = None
        if not public:
            digest = share_calls.digest_of(signature := secrets.token_hex(20))
            # Only a later listing needs this copy.
            with suppress(NoKeyError):
                stored = await self.workspace.secrets.encrypt(signature)
        with self._changing():
            made = await ShareCalls(self.workspace.calls).add(
                secrets.token_hex(6), document, found.path, seconds, stored, digest
            )
        return await self._share(made, signature)

    async def stable_url(self, path: WorkspacePath) -> str:
        """The address, after the server's, that a file keeps through saves and renames. It needs a token."""
        found = await self.workspace.files_in(MAIN).need(path_in(path))
        own = f"documents/{found.stat.document}" if found.is_stored else f"files{quote(found.path)}"
        return f"/v1/{self.workspace.name}/{own}"

    async def shares(self) -> list[Share]:
        """List one's links, and for the owner all links and public folders."""
        return [await self._share(one) for one in await ShareCalls(self.workspace.calls).all()]

    async def revoke_share(self, share: str) -> None:
        """End a link, or make a public folder private again."""
        if not SHARE_ID.fullmatch(share) or not await ShareCalls(self.workspace.calls).revoke(share):
            raise CairnError(errno.ENOENT, "You have no link with that id. See mountctl share --list.")

    async def _share(self, share: share_calls.Share, signature: str | None = None) -> Share:
        files, name = self.workspace.files_in(MAIN), self.workspace.name
        path = (await files.path_of(share.document) if share.document else None) or share.path
        if share.signature and not signature:
            with suppress(NoKeyError):
                signature = self.workspace.secrets.keyring.decrypt(share.signature, "a link")
        link = signature and f"/s/{name}/{share.id}.{signature}/{quote(path.rpartition(b'/')[2] or b'root')}"
        url = link if share.digest else f"/v1/{name}/files{quote(path)}/"
        return Share(share.id, path_text(path), share.agent, not share.digest, url, share.expires)
