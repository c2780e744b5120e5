"""What must change for a workspace to match the file, in an order in which each change can be made."""

import errno
import os
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import suppress
from difflib import ndiff
from functools import partial
from typing import Literal, NamedTuple

from msgspec.structs import asdict

from backends import CairnError
from backends.decoding import fallback_named
from backends.postgres.replies import Agent, MovedHide, Quota, Source
from backends.system.keyring import Keyring, NoKeyError
from vfs import sources
from vfs.core.access.agents import quota_text
from vfs.core.access.globs import Level, parse_rules, rule_text
from vfs.formats.paths import display_path, printable
from vfs.host.apply.wanted import Policy, Wanted, WantedAgent, WantedSource
from vfs.host.settings import Settings
from vfs.host.setup import source_setup
from vfs.memory.encoding_change import change_encoding
from vfs.sources import SourceAdmin
from vfs.workspace import Workspace

_Groups = dict[str, list[tuple[int, bytes]]]


class Difference(NamedTuple):
    action: Literal["add", "change", "remove"]
    kind: str
    name: str
    # Each starts with + or -, or with a space if it stays.
    lines: list[str]
    make: Callable[[], Awaitable[object]]


async def differences(settings: Settings, workspace: Workspace, wanted: Wanted) -> list[Difference]:
    groups, agents = await workspace.agents.groups(), await workspace.agents.all()
    _require_groups(wanted, groups, agents)
    moved = await workspace.agents.moved_hides()
    in_groups = [] if wanted.groups is None else [*_groups(workspace, groups, wanted.groups, moved)]
    found = [one for one in in_groups if one.action != "remove"]
    if wanted.agents is not None:
        found += _agents(workspace, agents, wanted.agents, moved)
    found += [one for one in in_groups if one.action == "remove"]
    if wanted.on_conflict is not None:
        found += _policies(workspace, await workspace.conflicts.policies(), wanted.on_conflict)
    if wanted.sources is not None:
        found += _sources(settings, workspace, await SourceAdmin(workspace).all(), wanted.sources)
    if wanted.encoding is not None:
        found += _encoding(workspace, wanted.encoding)
    return found


def _encoding(workspace: Workspace, want: str) -> Iterator[Difference]:
    if lines := _lines([workspace.encoding or "utf-8"], [want]):
        make = partial(change_encoding, workspace, fallback_named(want))
        yield Difference("change", "setting", "encoding", lines, make)


def _lines(before: Sequence[str], after: Sequence[str]) -> list[str]:
    """Empty, if they are the same."""
    return [] if before == after else [line for line in ndiff(before, after) if line[0] != "?"]


def _stored(rules: Sequence[tuple[int, bytes]]) -> list[str]:
    return [rule_text(*rule) for rule in rules]


def _parsed(texts: Sequence[str]) -> list[tuple[int, bytes]]:
    return [(rule.access, rule.glob.source) for rule in parse_rules(texts)]


def _with_moved(view: list[tuple[int, bytes]], moved: list[MovedHide]) -> list[tuple[int, bytes]]:
    """The view, and then the rules that moves added and it does not mention. It must agree with
    `unmentioned_hides` in access/moved_hides.sql, which keeps them."""
    hidden = {glob for access, glob in view if access == Level.HIDE}
    shown_again = {glob for access, glob in view if access not in (Level.HIDE, Level.GROUP, Level.GIT)}
    kept = dict.fromkeys(
        one.glob
        for one in moved
        if one.glob not in shown_again and (one.was_overruled or one.glob not in hidden)
    )
    return [*view, *((Level.HIDE, glob) for glob in kept)]


def _require_groups(wanted: Wanted, groups: _Groups, agents: list[Agent]) -> None:
    views = {agent.name: agent.given for agent in agents if wanted.agents is None or agent.owner}
    views |= {name: _parsed(agent.view) for name, agent in (wanted.agents or {}).items()}
    known = groups if wanted.groups is None else wanted.groups
    for name, view in views.items():
        for group in (os.fsdecode(glob) for access, glob in view if access == Level.GROUP):
            if group not in known:
                raise CairnError(errno.ENOENT, f"{name} has the group {group!r}. Add that under [groups].")


def _groups(
    workspace: Workspace, have: _Groups, want: dict[str, list[str]], moved: list[MovedHide]
) -> Iterator[Difference]:
    for name in dict.fromkeys([*want, *have]):
        after = (
            _with_moved(_parsed(want[name]), [m for m in moved if m.group == name]) if name in want else []
        )
        lines = _lines(_stored(have.get(name, [])), _stored(after))
        make = partial(workspace.agents.put_group, name, want.get(name), keep_moved=True)
        if name not in have or name not in want:
            yield Difference("add" if name in want else "remove", "group", name, lines, make)
        elif lines:
            yield Difference("change", "group", name, lines, make)


def _agent_lines(
    view: list[tuple[int, bytes]], person: bool, claims: dict[str, str], quota: Quota
) -> list[str]:
    return [
        *["a person"] * person,
        *_stored(view),
        *(f"claim {key}={value}" for key, value in sorted(claims.items())),
        *[f"quota {quota_text(quota)}"] * (quota != Quota()),
    ]


def _agents(
    workspace: Workspace, agents: list[Agent], want: dict[str, WantedAgent], moved: list[MovedHide]
) -> Iterator[Difference]:
    have = {agent.name: agent for agent in agents}
    before = {a.name: _agent_lines(a.given, a.person, a.claims, a.quota) for a in agents}
    for name, agent in have.items():
        if name not in want and not agent.owner:
            yield Difference(
                "remove", "agent", name, _lines(before[name], []), partial(workspace.agents.remove, name)
            )
    for name, wish in want.items():
        there = have.get(name)
        person = bool(there and there.owner) if wish.person is None else wish.person
        view = _parsed(wish.view)
        left = {
            os.fsdecode(glob)
            for access, glob in (there.given if there else [])
            if access == Level.GROUP and (access, glob) not in view
        }
        view = _with_moved(view, [one for one in moved if one.agent == name or one.group in left])
        lines = _lines(before.get(name, []), _agent_lines(view, person, wish.claims, wish.quota))
        if lines or not there:
            make = partial(_put_agent, workspace, name, there, wish._replace(person=person))
            yield Difference("change" if there else "add", "agent", name, lines, make)


async def _put_agent(workspace: Workspace, name: str, there: Agent | None, wish: WantedAgent) -> None:
    agents = workspace.agents
    if not there or (there.given, there.person) != (_parsed(wish.view), wish.person):
        there = await agents.put("apply" if there else "add", name, wish.view, person=wish.person)
    if there.claims != wish.claims:
        await agents.set_claims(name, {key: wish.claims.get(key) for key in (*there.claims, *wish.claims)})
    if there.quota != wish.quota:
        await agents.set_quota(name, wish.quota)


def _policies(
    workspace: Workspace, have: list[tuple[bytes, Policy]], want: dict[str, Policy]
) -> Iterator[Difference]:
    before = {os.fsdecode(glob): policy for glob, policy in have}

    async def make() -> None:
        for glob in (*want, *before.keys() - want.keys()):
            await workspace.conflicts.set_policy(glob, want.get(glob))

    if lines := _lines(
        *([f"{printable(glob)} {policy}" for glob, policy in one.items()] for one in (before, want))
    ):
        yield Difference("change", "rules", "on-conflict", lines, make)


def _source_lines(settings: sources.Settings) -> list[str]:
    values, chosen = asdict(settings), [name for name in settings.stored() if name != "kind"]
    values["claims"] = dict(sorted(settings.claims.items()))
    return [printable(f"{name.replace('_', '-')} {values[name]}".removesuffix(" True")) for name in chosen]


def _sources(
    settings: Settings, workspace: Workspace, attached: list[Source], want: dict[bytes, WantedSource]
) -> Iterator[Difference]:
    have = {source.path: source for source in attached}
    # A query goes before the source whose login it may share.
    for there in sorted(attached, key=lambda source: not sources.settings_of(source).is_file):
        if there.path not in want:
            lines = _lines(_source_lines(sources.settings_of(there)), [])
            make = partial(source_setup.remove, settings, workspace, there)
            yield Difference("remove", "source", display_path(there.path), lines, make)

    async def add(path: bytes, wish: WantedSource) -> None:
        login = (
            await sources.source_at(workspace, wish.login) if isinstance(wish.login, bytes) else wish.login
        )
        await source_setup.add(settings, workspace, path, wish.settings, login)

    for path, wish in want.items():
        after = _source_lines(wish.settings)
        if path not in have:
            yield Difference("add", "source", display_path(path), _lines([], after), partial(add, path, wish))
            continue
        secret = _new_secret(have[path], wish, workspace.secrets.keyring)
        if lines := _lines(
            _source_lines(sources.settings_of(have[path])), after + ["another secret"] * bool(secret)
        ):
            make = partial(source_setup.change, settings, workspace, have[path], wish.settings, secret)
            yield Difference("change", "source", display_path(path), lines, make)


def _new_secret(there: Source, wish: WantedSource, keyring: Keyring) -> sources.Secret | None:
    """A file that is applied without the password or keys at hand leaves the stored ones."""
    if isinstance(wish.login, bytes):
        return None
    with suppress(NoKeyError):
        if wish.login == sources.secret_of(there, keyring):
            return None
    is_bare = wish.login.is_empty(wish.settings.url)
    return None if is_bare and wish.settings.url == sources.settings_of(there).url else wish.login
