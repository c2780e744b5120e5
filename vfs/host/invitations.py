"""What `agent invite` gives another host, and how `join` takes it in."""

import errno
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
from backends.postgres.driver.portable import Login, is_loopback
from vfs.host.settings import Home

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


def require_shareable_store(store: str, home: Home) -> None:
    if (folder := _store_folder(store)) and folder.is_relative_to(home.data):
        raise CairnError(
            errno.ENETUNREACH,
            f"Large files are kept in {folder}, which another host cannot reach. Stop the mounts, copy that "
            "folder to a bucket, and run mountctl init --store s3://BUCKET/PREFIX.",
        )


def what_else_is_needed(login: Login, store: str) -> list[str]:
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
