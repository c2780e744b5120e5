"""What `agent invite` gives another host, and how `join` takes it in."""

import errno
import hashlib
import os
import re
from pathlib import Path
from typing import Literal
from urllib.parse import unquote, urlsplit

import msgspec
from msgspec.structs import replace

from backends import CairnError
from backends.blobs.s3_location import S3Location
from backends.decoding import NotTextError, decoded
from backends.postgres.admin.owner import administer
from backends.postgres.driver.portable import Login, is_loopback
from backends.postgres.driver.urls import without_password
from backends.system.durable import write_file
from backends.system.keyring import format_keys, key_id_of, parse_keys
from vfs.host.connect import identity, in_workspace, installation_id
from vfs.host.mounts.mounting import require_no_other_mounts
from vfs.host.mounts.records import MountRecords
from vfs.host.settings import Home, Settings, read_config, write_config
from vfs.workspace import Workspace

LARGEST = 1 << 20

_ADDRESS = re.compile(r"(?:\[([0-9A-Fa-f:.]+)\]|([A-Za-z0-9_][A-Za-z0-9._-]*))(?::([0-9]{1,5}))?")


class Invitation(msgspec.Struct, frozen=True):
    cairnfs_invitation: Literal[1]
    workspace: str
    agent: str
    token: str
    # Of the role without table rights.
    login: Login
    # For the secrets of the sources in its view, and of search's models. As in a key file.
    keys: str = ""

    def __repr__(self) -> str:
        return f"Invitation({self.agent}@{self.workspace})"

    def encoded(self) -> bytes:
        return msgspec.json.format(msgspec.json.encode(self)) + b"\n"


def parse_invitation(data: bytes) -> Invitation:
    try:
        return msgspec.json.decode(decoded(data), type=Invitation)
    except (ValueError, NotTextError):
        # The reason may quote a secret.
        raise CairnError(
            errno.EINVAL,
            "That is no invitation, or only part of one. Give all that mountctl agent invite NAME printed, "
            "from the same release as this.",
        ) from None


def reachable_login(login: Login, address: str | None) -> Login:
    if address is not None:
        if not (found := _ADDRESS.fullmatch(address)) or int(found[3] or 0) > 65535:
            raise CairnError(errno.EINVAL, "Write --host as HOST or HOST:PORT, with an IPv6 address in [ ].")
        return replace(login, host=found[1] or found[2], port=found[3] or login.port.partition(",")[0])
    if login.is_socket:
        raise CairnError(
            errno.ENETUNREACH,
            "This host reaches the database by a socket, which another host cannot. Give the address that it "
            "should use, with --host HOST:PORT.",
        )
    return login


def _store_folder(store: str) -> Path | None:
    return None if store.startswith("s3://") else Path(unquote(store.removeprefix("file://")))


def _require_shareable_store(store: str, home: Home) -> None:
    if (folder := _store_folder(store)) and folder.is_relative_to(home.data):
        raise CairnError(
            errno.ENETUNREACH,
            f"Large files are kept in {folder}, which another host cannot reach. Stop the mounts, copy that "
            "folder to a bucket, and run mountctl init --store s3://BUCKET/PREFIX.",
        )


def _what_else_is_needed(login: Login, store: str) -> list[str]:
    notes = []
    if any(map(is_loopback, login.host.split(","))):
        notes.append(
            f"{login.host} is this machine. For another, add --host with the database's address there."
        )
    if folder := _store_folder(store):
        return [*notes, f"That host needs the store {folder} too, on a shared filesystem."]
    location = S3Location.parse(store)
    notes.append(
        f"It holds no keys for {location.name}: give that host its own, to get and put objects there."
    )
    endpoint = (
        location.endpoint or os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    )
    if endpoint and not location.endpoint:
        notes.append("Set AWS_ENDPOINT_URL there too, since the store's URL names no endpoint.")
    elif endpoint and is_loopback(urlsplit(endpoint).hostname or ""):
        notes.append(
            "The store's endpoint is this machine. On another, give mountctl join --store its URL there."
        )
    return notes


def invite(
    settings: Settings, name: str, host: str | None, seconds: float | None
) -> tuple[Invitation, list[str]]:
    """Returns it with notes on what else the other host needs."""
    login, store, keys = _mount_login(settings)
    login = reachable_login(login, host)
    _require_shareable_store(store, settings.home)

    async def make(workspace: Workspace) -> Invitation:
        if (await workspace.agents.named(name)).owner:
            raise CairnError(
                errno.EINVAL,
                f"{name} owns the workspace, and an invitation holds no owner's credential. Invite another "
                "agent, or run mountctl init on that host.",
            )
        token = await workspace.agents.add_token(name, seconds)
        return Invitation(1, workspace.name, name, token, login, keys)

    return in_workspace(settings, make), _what_else_is_needed(login, store)


def _mount_login(settings: Settings) -> tuple[Login, str, str]:
    """With the store's URL, and the keys that this database uses."""
    if not settings.database:
        raise CairnError(
            errno.ENETUNREACH,
            "The embedded database listens only on this host, so no other can join it. Move the workspace to "
            "a Postgres server and a bucket (mountctl backup, and mountctl init), or reach it over HTTP "
            "(mountctl serve).",
        )
    with administer(settings.database) as admin:
        store, keyring = admin.installation().store or "", settings.home.keyring()
        if login := admin.mount_login(keyring):
            used = {admin.key_id(), *(key_id_of(one.value) for one in admin.stored_secrets())}
            return login, store, format_keys([key for key in keyring.keys().values() if key.id in used])
        if not admin.owns_schema():
            raise CairnError(errno.EACCES, "This host has joined as an agent. Invite from the owner's host.")
    raise CairnError(
        errno.EACCES,
        "Mounts log in as the role that owns the schema, whose password an invitation must not hold. Run "
        "mountctl init again, which says how to get them a role of their own.",
    )


def accept(settings: Settings, invitation: Invitation) -> tuple[str, str, str]:
    """Makes this home the invited agent's. Returns the agent, the workspace and the database's address."""
    home, pem = settings.home, (invitation.login.authority or "").encode()
    _require_no_owners_login(home)
    home.create()
    authority = home.data / f"authority-{hashlib.sha256(pem).hexdigest()[:16]}.pem"
    if pem not in (b"", b"system"):
        write_file(authority, pem)
    url = invitation.login.url(authority)
    joined = settings._replace(database=url, token=invitation.token, workspace=None, agent=None)
    require_no_other_mounts(joined, installation := installation_id(joined))
    agent, name = identity(joined, check_store=True)
    store = {"store": settings.store} if settings.store else {}
    home.keyring().add(parse_keys(invitation.keys.encode(), "the invitation's keys"))
    write_config(home, {"database": url, "token": invitation.token} | store)
    _renew_mounts(home, (installation, name, agent), invitation.token)
    return agent, name, without_password(url)


def _require_no_owners_login(home: Home) -> None:
    config = read_config(home)
    if "token" not in config and ("database" in config or home.embedded().exists()):
        raise CairnError(
            errno.EEXIST,
            "This home has a database of its own, which joining would hide. Set MOUNTCTL_HOME to a new "
            "folder, and join there.",
        )


def _renew_mounts(home: Home, whose: tuple[str, str, str], token: str) -> None:
    """So that `up` brings the agent's mounts back once their old token has ended."""
    records = MountRecords(home)
    for record in records.all():
        if (record.installation, record.workspace, record.agent) == whose:
            records.save(replace(record, token=token))
