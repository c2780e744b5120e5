"""Agents, their views and their tokens."""

import errno
import hashlib
import re
import secrets
from collections.abc import Sequence
from typing import Literal

from msgspec.structs import astuple

from backends import CairnError
from backends.postgres.api.calls import Calls
from backends.postgres.arguments import Rule
from backends.postgres.replies import Agent, MovedHide, Quota
from vfs.core.access.globs import Level, parse_rules

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,62}")
_TOKEN_ID = re.compile(r"[0-9a-f]{8}")
_TOKEN = re.compile(rf"cairn_({_TOKEN_ID.pattern})_[\w-]+")


def is_label(name: str) -> bool:
    return _NAME.fullmatch(name) is not None


def check_label(name: str, what: str) -> str:
    if not is_label(name):
        raise CairnError(
            errno.EINVAL,
            f"{name[:80]!r} cannot name {what}. Use up to 63 letters, digits, dots, dashes and underscores.",
        )
    return name


def group_rules(texts: Sequence[str]) -> list[Rule]:
    if any(rule.access == Level.GROUP for rule in parse_rules(texts)):
        raise CairnError(errno.EINVAL, "A group cannot hold a group. Give the agent both.")
    return parse_rules(texts)


def quota_text(most: Quota, used: Quota | None = None) -> str:
    parts = zip(astuple(most), astuple(used or Quota()), ("bytes", "files"), strict=True)
    return (
        ", ".join(
            f"{'' if count is None else f'{count:,} of '}{limit:,} {noun}"
            for limit, count, noun in parts
            if limit is not None
        )
        or "none"
    )


class Agents:
    """The workspace's agents, with their views, groups, quotas and tokens. Only the owner may change them."""

    def __init__(self, calls: Calls) -> None:
        self._calls = calls

    async def all(self) -> list[Agent]:
        """Every agent for the owner, and for another agent itself."""
        return await self._calls.agents()

    async def named(self, name: str) -> Agent:
        for agent in await self.all():
            if agent.name == name:
                return agent
        raise CairnError(errno.ENOENT, f"You can see no agent named {name}. See mountctl agent list.")

    async def put(
        self,
        how: Literal["add", "set", "apply", "grant"],
        name: str,
        rules: Sequence[str],
        *,
        person: bool | None = None,
    ) -> Agent:
        """`apply` is `set`, but keeps the hide rules that moves added, unless `rules` have their globs."""
        return await self._calls.put_agent(how, check_label(name, "an agent"), person, parse_rules(rules))

    async def groups(self) -> dict[str, list[tuple[int, bytes]]]:
        return await self._calls.groups()

    async def put_group(self, name: str, rules: Sequence[str] | None, *, keep_moved: bool = False) -> None:
        """None removes it. Its agents' mounts follow at once."""
        await self._calls.put_group(
            check_label(name, "a group"), None if rules is None else group_rules(rules), keep_moved
        )

    async def moved_hides(self) -> list[MovedHide]:
        return await self._calls.moved_hides()

    async def set_quota(self, name: str, quota: Quota) -> None:
        await self._calls.set_quota(check_label(name, "an agent"), quota)

    async def usage(self, name: str) -> Quota:
        return await self._calls.usage(check_label(name, "an agent"))

    async def remove(self, name: str) -> None:
        await self._calls.remove_agent(check_label(name, "an agent"))

    async def set_claims(self, name: str, claims: dict[str, str | None]) -> Agent:
        """None removes a claim."""
        return await self._calls.set_claims(check_label(name, "an agent"), claims)

    async def pause(self, name: str, *, paused: bool) -> None:
        await self._calls.pause(check_label(name, "an agent"), paused)

    async def transfer(self, name: str) -> list[str]:
        """Makes a person the owner, and returns the agents whose tokens had to be revoked."""
        return await self._calls.transfer(check_label(name, "an agent"))

    async def add_token(self, name: str, seconds: float | None) -> str:
        """Only its hash is stored, so this is the one time that it can be seen."""
        token_id = secrets.token_hex(4)
        token = f"cairn_{token_id}_{secrets.token_urlsafe(32)}"
        digest = hashlib.sha256(token.encode()).digest()
        await self._calls.add_token(check_label(name, "an agent"), token_id, digest, seconds)
        return token

    async def revoke(self, name: str, token_id: str | None) -> None:
        """With None, also ends the agent's mounts that were made without a token."""
        if token_id and (whole := _TOKEN.fullmatch(token_id)):
            token_id = whole[1]
        elif token_id is not None and not _TOKEN_ID.fullmatch(token_id):
            raise CairnError(errno.EINVAL, "That is no token and no token's id. See mountctl agent show.")
        await self._calls.revoke(check_label(name, "an agent"), token_id)
