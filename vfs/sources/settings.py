"""What a source is, and what it allows. The core stores this, and its secret apart from it."""

from typing import Any, Literal

import msgspec

from backends.postgres.replies import Source
from backends.system.keyring import Keyring
from vfs.formats.paths import display_path
from vfs.workspace import Workspace

Kind = Literal["postgres", "bucket", "supabase"]

DEFAULT_KEEP = 64 << 20


class Settings(msgspec.Struct, frozen=True, omit_defaults=True):
    kind: Kind
    # With no password or key in it.
    url: str
    writable: bool = False
    allow_delete: bool = False
    allow_cascade: bool = False
    allow_sql: bool = False
    role: str | None = None
    claims: dict[str, str] = {}
    schemas: tuple[str, ...] = ()
    # Either makes it a file: a query's result, or the definitions of all the tables.
    query: str | None = None
    snapshot: bool = False
    # A file is refreshed this often. A folder is looked at this often for changes from outside.
    every: float | None = None
    # The tables that are looked at; empty for all.
    watched: tuple[str, ...] = ()
    # The tables that search reads. A * stands for all, or for a bucket.
    indexed: tuple[str, ...] = ()
    timeout: float = 30.0
    # The most bytes of an object that a change keeps for undo. With 0 none are, and no change is refused.
    keep: int = DEFAULT_KEEP

    @property
    def is_file(self) -> bool:
        return self.query is not None or self.snapshot

    def stored(self) -> dict[str, Any]:
        found: dict[str, Any] = msgspec.to_builtins(self)
        return found


class Secret(msgspec.Struct, frozen=True, omit_defaults=True):
    # A database's whole URL.
    url: str | None = None
    # A bucket's access key and its secret; or a Supabase project's key and its JWT secret.
    key: str | None = None
    secret: str | None = None

    def __repr__(self) -> str:
        return "Secret()"

    def is_empty(self, url: str) -> bool:
        """Whether it says no more than the source's address does."""
        return self in (Secret(), Secret(url=url))

    async def stored(self, workspace: Workspace, url: str) -> str:
        """An empty one stays plain, so that a host without the key can use the source."""
        text = msgspec.json.encode(self).decode()
        return text if self.is_empty(url) else await workspace.secrets.encrypt(text)


def settings_of(source: Source) -> Settings:
    return msgspec.convert(source.settings, Settings)


def objects_in(source: Source) -> bytes | None:
    """The folder of a source under which its objects are. None if it has only rows."""
    settings = settings_of(source)
    if settings.kind == "supabase" and not settings.is_file:
        return source.path + b"/.storage"
    return source.path if settings.kind == "bucket" else None


def secret_of(source: Source, keyring: Keyring) -> Secret:
    text = keyring.decrypt(source.secret or "{}", f"the secret of the source {display_path(source.path)}")
    return msgspec.json.decode(text, type=Secret)
