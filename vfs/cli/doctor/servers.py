"""Whether the database and the store can be used, and how well."""

import platform
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from backends import CairnError
from backends.postgres.admin import administer
from backends.postgres.health import Server, examine
from backends.postgres.migrate import OLDEST_POSTGRES, client_version, require_compatible
from backends.postgres.pooling import can_listen
from backends.postgres.portable import is_loopback
from backends.postgres.records import Installation
from backends.postgres.urls import without_password
from backends.store import open_store
from backends.version import VERSION
from vfs.cli.connecting import database_url, in_workspace
from vfs.cli.doctor.findings import Finding, failure
from vfs.cli.doctor.key import check_key
from vfs.cli.doctor.sources import check_sources
from vfs.cli.leases import live_leases
from vfs.cli.settings import Settings
from vfs.cli.stores import is_marked, mark, wrong_store

if TYPE_CHECKING:
    from vfs.workspace import Workspace

# Each open, listing and save waits for at least one round trip.
SLOW_TRIP_SECONDS = 0.01

_OWN_VERSIONS = f"cairnfs {VERSION} for schema {client_version()}, Python {platform.python_version()}"
_LATER_CHECKS = ("connection", "round trip", "extensions", "versions", "access", "key", "store")


def check_servers(settings: Settings) -> Iterator[Finding]:
    """What rests on a check that did not pass is skipped."""
    made = set()
    for finding in _check_in_order(settings):
        made.add(finding.check)
        yield finding
    for check in _LATER_CHECKS:
        if check == "versions" and check not in made:
            yield Finding(check, "ok", _OWN_VERSIONS)
        elif check not in made:
            yield Finding(check, "skipped", "it needs the database")


def _check_in_order(settings: Settings) -> Iterator[Finding]:
    if not settings.database and not settings.home.embedded().exists():
        fix = "Run mountctl up for a private one, mountctl init for your own, or mountctl join."
        yield Finding("database", "warning", "none is set up yet", fix)
        return
    try:
        server = examine(url := database_url(settings))
        with administer(url) as admin:
            installation = admin.installation() if admin.is_installed() else None
            outsiders = admin.outsiders() if installation and admin.owns_schema() else []
        listens = can_listen(url)
    except CairnError as error:
        yield failure("database", error)
        return
    yield _database(url, server, installation, outsiders)
    yield _connection(server, listens=listens)
    yield _round_trip(server)
    yield _extensions(server)
    if installation:
        yield (versions := _versions(settings, installation))
        has_access = False
        if versions.state != "failed":
            yield (access := _access(settings))
            if has_access := access.state == "ok":
                yield check_key(settings)
        yield _store(settings, installation)
        if has_access:
            yield from check_sources(settings)


def _database(url: str, server: Server, installation: Installation | None, outsiders: list[str]) -> Finding:
    what = f"Postgres {server.version} at {without_password(url).partition('?')[0]}"
    if server.major < OLDEST_POSTGRES:
        return Finding(
            "database", "failed", f"{what} is too old", f"Use Postgres {OLDEST_POSTGRES} or later."
        )
    if server.encoding != "UTF8":
        return Finding("database", "failed", f"{what} is in {server.encoding}", "Create a database in UTF8.")
    if installation is None or installation.store is None:
        return Finding("database", "failed", f"{what} is not set up for cairnfs", "Run mountctl init.")
    if outsiders:
        detail = f"{what} gives {', '.join(outsiders)} rights in the schema cairnfs, which pass by all views"
        return Finding("database", "warning", detail, "Run mountctl migrate, which takes them away.")
    return Finding("database", "ok", what)


def _connection(server: Server, *, listens: bool) -> Finding:
    is_local = server.host[:1] in ("/", "@") or is_loopback(server.host)
    what = "TLS" if server.is_encrypted else "within this machine" if is_local else "not encrypted"
    what += ", through a pooler" if server.is_pooled else ", direct"
    if not (server.is_encrypted or is_local):
        return Finding("connection", "warning", what, "Add sslmode=verify-full to the database's URL.")
    if not listens:
        fix = "For changes to show at once in open files, use a direct connection or a pooler's session mode."
        return Finding("connection", "warning", f"{what} that passes no notifications, so mounts poll", fix)
    return Finding("connection", "ok", what)


def _round_trip(server: Server) -> Finding:
    what = f"{server.round_trip * 1000:.1f} ms to the database"
    if server.round_trip > SLOW_TRIP_SECONDS:
        fix = "Mount in the database's region, or spare reads the trip with mount --lag SECONDS."
        return Finding("round trip", "warning", f"{what}, which each open and save waits for", fix)
    return Finding("round trip", "ok", what)


def _extensions(server: Server) -> Finding:
    def lacking(what: str, fix: str) -> Finding:
        return Finding("extensions", "warning", f"{what}, so search goes by words only", fix)

    if server.pgvector is None:
        add = "have an administrator run CREATE EXTENSION vector."
        fix = (
            add[0].upper() + add[1:] if server.has_pgvector_files else f"Install it on the server, and {add}"
        )
        return lacking("the database has no pgvector", fix)
    version, schema = server.pgvector
    if version.startswith(tuple(f"0.{minor}." for minor in range(8))):
        return lacking(
            f"pgvector {version} is too old", "Install 0.8 or later: ALTER EXTENSION vector UPDATE."
        )
    if not server.may_use_pgvector:
        fix = f"Have an administrator grant USAGE on the schema {schema} to the role that ran mountctl init."
        return lacking(f"pgvector's schema {schema} is closed to cairnfs", fix)
    return Finding("extensions", "ok", f"pgvector {version} in the schema {schema}")


def _versions(settings: Settings, installation: Installation) -> Finding:
    try:
        require_compatible(installation)
    except CairnError as error:
        return failure("versions", error)
    what = f"{_OWN_VERSIONS}; the database has schema {installation.schema_version}"
    if installation.schema_version > client_version():
        return Finding("versions", "warning", what, "Upgrade cairnfs on this host, and mount again.")
    try:
        leases = live_leases(settings)
    except CairnError:
        # The check of access says why.
        leases = []
    ours = VERSION, client_version()
    if hosts := sorted({lease.host for lease in leases if (lease.version, lease.schema_version) != ours}):
        fix = "See mountctl status --all. Upgrade each host, then run mountctl down and mountctl up there."
        return Finding("versions", "warning", f"{what}; another version runs on {', '.join(hosts)}", fix)
    return Finding("versions", "ok", what)


def _access(settings: Settings) -> Finding:
    async def identify(workspace: "Workspace") -> str:
        return f"as {workspace.agent} in workspace {workspace.name}"

    try:
        return Finding("access", "ok", in_workspace(settings._replace(store=None), identify))
    except CairnError as error:
        return failure("access", error)


def _store(settings: Settings, installation: Installation) -> Finding:
    if not (url := settings.store or installation.store):
        return Finding("store", "failed", "none is set", "Run mountctl init.")
    try:
        store = open_store(url)
        if not is_marked(store, installation):
            raise wrong_store(store, installation)
        start = time.perf_counter()
        is_marked(store, installation)
        milliseconds = (time.perf_counter() - start) * 1000
        # The same bytes again, which proves the right to write and needs none to delete.
        mark(store, installation)
    except CairnError as error:
        return failure("store", error)
    return Finding("store", "ok", f"{store.url} can be read and written; a read took {milliseconds:.1f} ms")
