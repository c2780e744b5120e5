"""What a source is and what it allows, and its URL split into what may be shown and what is secret.

The core stores the settings, and the secret apart from them.
"""

import errno
from collections.abc import Mapping
from typing import Any, Literal
from urllib.parse import unquote, urlsplit

import msgspec

from backends import CairnError
from backends.postgres.driver.urls import check_url, with_password, without_password
from backends.postgres.replies import Source
from backends.system.keyring import Keyring
from vfs.formats.paths import display_path
from vfs.workspace import Workspace

Kind = Literal["postgres", "bucket", "supabase"]

DEFAULT_KEEP = 64 << 20
_SUPABASE_KEYS = ("SUPABASE_KEY", "SUPABASE_SERVICE_ROLE_KEY", "SUPABASE_SECRET_KEY", "SUPABASE_ANON_KEY")


class Settings(msgspec.Struct, frozen=True, omit_defaults=True):
    """A source's kind and address, and what it allows."""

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
    """The part of a source's login that is stored encrypted."""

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


def split_address(url: str, environment: Mapping[str, str], *, own_keys: bool) -> tuple[Kind, str, Secret]:
    """What the URL leaves out is taken from the usual variables.

    With `own_keys`, a bucket's keys are not, and each host uses its own.
    """
    if url.startswith(("postgres://", "postgresql://")):
        return "postgres", without_password(check_url(url)), Secret(url=_with_password(url, environment))
    try:
        parts = urlsplit(url)
        user, password = parts.username, parts.password
    except ValueError:
        raise _not_a_source() from None
    shown = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
    if parts.scheme == "s3":
        if "endpoint=" not in parts.query and (endpoint := environment.get("AWS_ENDPOINT_URL")):
            shown += f"{'&' if parts.query else '?'}endpoint={endpoint}"
        if user and password:
            return "bucket", shown, Secret(key=unquote(user), secret=unquote(password))
        # A session's keys expire, so they are never stored.
        if own_keys or environment.get("AWS_SESSION_TOKEN"):
            return "bucket", shown, Secret()
        key, secret = (environment.get(name) for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"))
        return "bucket", shown, Secret(key=key, secret=secret)
    if parts.scheme in ("https", "http") and parts.hostname and not parts.query:
        key = password or user or next(filter(None, map(environment.get, _SUPABASE_KEYS)), None)
        if not key:
            raise CairnError(errno.EINVAL, "A Supabase project needs its API key. Put it in SUPABASE_KEY.")
        return (
            "supabase",
            shown.rstrip("/"),
            Secret(key=key.strip(), secret=environment.get("SUPABASE_JWT_SECRET")),
        )
    raise _not_a_source()


def _with_password(url: str, environment: Mapping[str, str]) -> str:
    if url != without_password(url) or not (password := environment.get("PGPASSWORD")):
        return url
    return with_password(url, password)


def _not_a_source() -> CairnError:
    # The text is not repeated, since a mistyped URL may hold a secret.
    return CairnError(
        errno.EINVAL,
        "That is not a source. Give postgresql://…, s3://BUCKET/PREFIX, a Supabase project's https:// "
        "URL, or for a query the path of a database source.",
    )
