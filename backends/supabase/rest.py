"""Requests to PostgREST, whose answers are rows with every digit kept."""

import errno
from collections.abc import Sequence
from typing import cast

from backends.errors import CairnError
from backends.supabase.client import Client, Reply, escaped, utf8
from backends.supabase.errors import RefusedError, unexpected
from backends.supabase.grammar import Parameters, by_key, query_string
from backends.tables.model import Key, Table
from backends.tables.values import Row, parse


class Rest:
    def __init__(self, client: Client, schemas: tuple[str, ...]) -> None:
        self._client = client
        # Where schemas are named, the default one is `public`, whichever the project puts first.
        self._default = "public" if schemas else None

    async def document(self, schema: str | None, *, as_key: bool = False) -> Reply:
        headers = {"Accept": "application/openapi+json", **self._profile("Accept-Profile", schema)}
        try:
            return await self._client.request("GET", "/rest/v1/", headers, as_key=as_key)
        except RefusedError as error:
            if error.errno != errno.EACCES or error.code:
                raise
            raise CairnError(
                errno.EACCES,
                f"{error.message} Listing tables needs the project's secret or service_role key.",
            ) from error

    async def read(self, table: Table, parameters: Parameters, *, as_key: bool = False) -> list[Row]:
        headers = {"Accept": "application/json", **self._profile("Accept-Profile", table.schema)}
        return _rows(await self._client.request("GET", _target(table, parameters), headers, as_key=as_key))

    async def one(self, table: Table, key: Key, select: str = "*") -> Row | None:
        try:
            rows = await self.read(table, [("select", select), *by_key(table, key), ("limit", "2")])
        except CairnError as error:
            # Text that is no value of the key's type: refused here, or by Postgres as a data exception.
            if (
                error.code.startswith("22")
                if isinstance(error, RefusedError)
                else error.errno == errno.EINVAL
            ):
                return None
            raise
        if len(rows) > 1:
            raise CairnError(errno.EINVAL, f"Several rows of {table.name} have this key. Read it as a whole.")
        return rows[0] if rows else None

    async def write(
        self, method: str, table: Table, parameters: Parameters, body: str | None, prefer: Sequence[str]
    ) -> list[Row]:
        headers = {"Accept": "application/json", "Prefer": ", ".join(prefer)}
        headers |= {"Content-Type": "application/json", **self._profile("Content-Profile", table.schema)}
        content = None if body is None else utf8(body)
        reply = await self._client.request(method, _target(table, parameters), headers, content)
        return _rows(reply) if reply.body else []

    def _profile(self, header: str, schema: str | None) -> dict[str, str]:
        name = schema or self._default
        # http.client sends headers as Latin-1, and PostgREST reads this one as UTF-8.
        return {header: utf8(name).decode("latin-1")} if name else {}


def _target(table: Table, parameters: Parameters) -> str:
    return f"/rest/v1/{escaped(table.name)}?{query_string(parameters)}"


def _rows(reply: Reply) -> list[Row]:
    try:
        rows = parse(reply.body.decode())
    except ValueError as error:
        raise unexpected() from error
    if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
        raise unexpected()
    return cast("list[Row]", rows)
