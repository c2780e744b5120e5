"""Every column that holds a secret: listing them, and encrypting them under one key. These calls block."""

import shlex
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

import psycopg

from backends.postgres.driver.connection import SCHEMA
from backends.system.keyring import Key, Keyring, NoKeyError, key_id_of


class _Column(NamedTuple):
    table: str
    column: str
    # For people, with {} for `name`. Without `command`, nothing needs it set again.
    title: str
    command: str | None = None
    # The rest is SQL, about the row `t`.
    name: str = "''"
    condition: str = "true"
    # Where it is in a column of JSON.
    path: str | None = None
    workspace: str = "t.workspace"

    @property
    def value(self) -> str:
        return f"t.{self.column} #>> '{self.path}'" if self.path else f"t.{self.column}"

    def holding(self, value: str) -> str:
        return f"jsonb_set(t.{self.column}, '{self.path}', to_jsonb({value}))" if self.path else value


_COLUMNS = (
    _Column(
        "installation", "mount_password", "the mount role's password", "key rotate --force", workspace="0"
    ),
    _Column(
        "source",
        "secret",
        "the source {}",
        "source set {} URL",
        f"{SCHEMA}.shown(t.path)",
        # One with no password or key stays plain, so that a host without the key can use it.
        """case when t.secret like '{%' then
               t.secret::jsonb not in ('{}', jsonb_build_object('url', t.settings -> 'url')) else true end""",
    ),
    _Column("secret", "value", "the workflow secret {}", "workflow secret set {}", "t.name"),
    _Column("automation", "signing_key", "the key that signs webhooks", "workflow signing-key --renew"),
    *(
        _Column(
            "search_index",
            "settings",
            f"the key of the index's {role}, {{}}",
            f"index {role} {{}} --url URL --key env:NAME",
            f"t.settings #>> '{{{role},name}}'",
            path=f"{{{role},key}}",
        )
        for role in ("model", "reranker", "chat")
    ),
    # After search_index, whose lock keeps a new copy of its model from being added.
    _Column("vector_set", "model", "the key of a model that has made vectors", path="{key}"),
    # A link is checked against its digest. This copy only lets it be listed.
    _Column("share", "signature", "a link"),
)


class StoredSecret(NamedTuple):
    """One secret in the database, and the command that sets it again."""

    workspace: str | None
    title: str
    # What sets it again, if anything needs that.
    command: str | None
    value: str

    def __repr__(self) -> str:
        return f"StoredSecret({self.title})"

    def is_readable(self, keyring: Keyring) -> bool:
        try:
            keyring.decrypt(self.value, self.title)
        except NoKeyError:
            return False
        return True


def current_key_id(connection: psycopg.Connection[Any]) -> str | None:
    """Of the key under which new secrets are stored. None if the schema is older than keys."""
    if connection.execute(f"select where to_regclass('{SCHEMA}.current_key') is null").rowcount:
        return None
    row = connection.execute(f"select id from {SCHEMA}.current_key").fetchone()
    return row[0] if row else None


def stored_secrets(connection: psycopg.Connection[Any]) -> Iterator[StoredSecret]:
    for place in _COLUMNS:
        query = f"""select w.name, {place.name}, {place.value}
                      from {SCHEMA}.{place.table} t left join {SCHEMA}.workspace w on w.id = {place.workspace}
                     where {place.value} <> '' and {place.condition} order by 1, 2"""
        for workspace, name, value in connection.execute(query.encode()).fetchall():
            start = f"mountctl --workspace {workspace}" if workspace else "mountctl"
            command = place.command and f"{start} {place.command.format(shlex.quote(name))}"
            yield StoredSecret(workspace, place.title.format(name), command, value)


def use_key(connection: psycopg.Connection[Any], keyring: Keyring, key: Key) -> None:
    """Makes it the current key, and encrypts under it all that is plain or that `keyring` opens.

    What cannot be read stays as it is, for the day that its key turns up.
    """

    # Equal values stay equal, since search compares a model with its copy.
    @cache
    def converted(stored: str) -> str | None:
        with suppress(NoKeyError):
            return key.encrypt(keyring.decrypt(stored, "a secret")) if key_id_of(stored) != key.id else None
        return None

    with connection.transaction():
        # This waits for those who are storing a secret; see `require_current_key`.
        replacing = "on conflict ((true)) do update set id = excluded.id"
        connection.execute(f"insert into {SCHEMA}.current_key values (%s) {replacing}", [key.id])
        for place in _COLUMNS:
            table = f"{SCHEMA}.{place.table} t"
            query = f"""select ctid::text, {place.value} from {table}
                         where {place.value} <> '' and {place.condition} for no key update"""
            rows = connection.execute(query.encode()).fetchall()
            changes = {row: value for row, stored in rows if (value := converted(stored))}
            change = f"""update {table} set {place.column} = {place.holding("new.value")}
                           from unnest(%s::tid[], %s::text[]) new (place, value) where t.ctid = new.place"""
            connection.execute(change.encode(), [[*changes], [*changes.values()]])
