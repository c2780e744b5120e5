"""What `doctor` asks of a database. Any role that can log in may ask it."""

import statistics
import time
from typing import NamedTuple

from backends.postgres.driver.connection import SCHEMA, connect, is_pooled, translated
from backends.postgres.schema import migrate

_TRIPS = 9


class Server(NamedTuple):
    """What a database server says of itself and of this connection."""

    version: str
    major: int
    encoding: str
    role: str
    host: str
    is_encrypted: bool
    is_pooled: bool
    round_trip: float
    # pgvector's version and schema, if the database has it; and whether the server could add it.
    pgvector: tuple[str, str] | None
    has_pgvector_files: bool
    # Whether the role that owns our schema may use pgvector's.
    may_use_pgvector: bool


_PGVECTOR = """
select extversion, extnamespace::regnamespace::text, has_schema_privilege(
           coalesce((select nspowner::regrole::text from pg_namespace where nspname = %s),
                    quote_ident(current_user))::regrole, extnamespace, 'usage')
  from pg_extension where extname = 'vector'"""


def examine(url: str) -> Server:
    with connect(url) as connection, translated():
        trips = []
        for _ in range(_TRIPS):
            start = time.perf_counter()
            connection.execute("select")
            trips.append(time.perf_counter() - start)
        found = connection.execute(_PGVECTOR, [SCHEMA]).fetchone()
        available = connection.execute("select from pg_available_extensions where name = 'vector'")
        version, number, encoding = connection.execute(
            """select current_setting('server_version'), current_setting('server_version_num')::integer,
                      current_setting('server_encoding')"""
        ).fetchall()[0]
        return Server(
            version=version.split()[0],
            major=number // 10000,
            encoding=encoding,
            role=migrate.role_and_database(connection)[0],
            host=connection.info.host,
            is_encrypted=connection.pgconn.ssl_in_use,
            is_pooled=is_pooled(connection),
            round_trip=statistics.median(trips),
            pgvector=(found[0], found[1]) if found else None,
            has_pgvector_files=available.rowcount > 0,
            may_use_pgvector=bool(found and found[2]),
        )
