"""Whether this machine can mount and run a sandbox, and whether its servers can be used, and how well."""

import os
import platform
import shutil
import socket
import subprocess
import time
from collections.abc import Iterator
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Literal, NamedTuple

import trio

from backends import CairnError, OutageError
from backends.blobs.store import open_store
from backends.gather import together
from backends.postgres.admin.health import Server, examine
from backends.postgres.admin.owner import administer
from backends.postgres.driver.connection import can_listen
from backends.postgres.driver.portable import is_loopback
from backends.postgres.driver.urls import without_password
from backends.postgres.replies import Installation, Source
from backends.postgres.schema.migrate import OLDEST_POSTGRES, client_version, require_compatible
from backends.system.keyring import GET_THE_KEY, NoKeyError
from backends.system.sandbox import Limits, run_sandboxed
from backends.version import VERSION
from vfs.formats.paths import display_path
from vfs.host.connect import database_url, identity, in_workspace
from vfs.host.doctor.status import live_leases
from vfs.host.keys import unreadable_secrets
from vfs.host.mounts import mount_points
from vfs.host.sandbox.network.namespace import require_programs
from vfs.host.settings import Settings
from vfs.host.stores import is_marked, mark, wrong_store
from vfs.sources import SourceAdmin, probe_source, settings_of
from vfs.workspace import Workspace

SYSCTL = Path("/proc/sys")

_SECONDS = 10
_IN_CONTAINER = (
    "In a container, add --device /dev/fuse --cap-add SYS_ADMIN --security-opt apparmor=unconfined, or mount "
    "on the host and bind the folder in. Elsewhere, fusermount3 must be set-user-id root."
)
_APPARMOR = (
    "AppArmor keeps user namespaces from programs that have no profile. Put `profile bwrap {program} "
    "flags=(unconfined) {{ userns, }}` after the line `abi <abi/4.0>,` in /etc/apparmor.d/bwrap, and run "
    "sudo apparmor_parser -r /etc/apparmor.d/bwrap."
)
# Each open, listing and save waits for at least one round trip.
SLOW_TRIP_SECONDS = 0.01

_OWN_VERSIONS = f"cairnfs {VERSION} for schema {client_version()}, Python {platform.python_version()}"
_LATER_CHECKS = ("connection", "round trip", "extensions", "versions", "access", "key", "store")


class Finding(NamedTuple):
    """What a check has found."""

    check: str
    # With a warning everything works, but less well, or has yet to be set up.
    state: Literal["ok", "warning", "failed", "skipped"]
    detail: str
    fix: str | None = None


def failure(check: str, error: CairnError) -> Finding:
    fix = error.fix or "Put that right, and run mountctl doctor again."
    detail = error.cause.rstrip(".:") if error.fix else error.message
    return Finding(check, "failed", detail, fix[0].upper() + fix[1:])


def check_machine() -> Iterator[Finding]:
    return (check() for check in (check_fuse, check_sandbox, check_network))


def check_fuse() -> Finding:
    try:
        mount_points.require_fuse()
        import_module("vfs.fuse")
        complaint = _try_mounting()
    except CairnError as error:
        return failure("fuse", error)
    except (ImportError, OSError) as error:
        fix = "Run sudo apt-get install fuse3 libfuse3-dev, and install cairnfs again."
        return Finding("fuse", "failed", f"FUSE cannot be used ({error})", fix)
    if complaint is not None:
        return Finding("fuse", "failed", f"a trial mount failed ({complaint})", _IN_CONTAINER)
    return Finding("fuse", "ok", "a trial mount worked")


def _try_mounting() -> str | None:
    """As libfuse asks for a mount. Closing the sockets ends it, and it is then cleared away."""
    with mount_points.temporary("cairnfs-doctor-") as folder:
        ours, theirs = socket.socketpair()
        with ours, theirs:
            done = subprocess.run(
                ["fusermount3", "-o", "ro,subtype=cairnfs-doctor", "--", folder],
                env=os.environ | {"_FUSE_COMMFD": str(theirs.fileno()), "LC_ALL": "C"},
                pass_fds=[theirs.fileno()],
                capture_output=True,
                text=True,
                errors="replace",
                check=False,
            )
    return done.stderr.strip() if done.returncode else None


def check_sandbox() -> Finding:
    try:
        complaint = trio.run(run_sandboxed, "true", {}, Limits(_SECONDS, 1 << 30, 1 << 20)).failure
    except CairnError as error:
        if not shutil.which("bwrap"):
            return failure("bubblewrap", error)
        complaint = error.fault.reason
    if complaint is None:
        return Finding("bubblewrap", "ok", "a trial sandbox ran")
    detail = f"a trial sandbox failed ({complaint}), so mountctl run and workflows' commands will too"
    return Finding("bubblewrap", "failed", detail, sandbox_fix())


def check_network() -> Finding:
    try:
        require_programs()
    except CairnError as error:
        return failure("network", error)._replace(state="warning")
    return Finding("network", "ok", "the programs that --net and --allow-host need are installed")


def sandbox_fix() -> str:
    if _setting("kernel/apparmor_restrict_unprivileged_userns") == "1":
        return _APPARMOR.format(program=os.path.realpath(shutil.which("bwrap") or "/usr/bin/bwrap"))
    if _setting("kernel/unprivileged_userns_clone") == "0":
        return "Run sudo sysctl kernel.unprivileged_userns_clone=1, and keep that in /etc/sysctl.d."
    if _setting("user/max_user_namespaces") == "0":
        return "Run sudo sysctl user.max_user_namespaces=15000, and keep that in /etc/sysctl.d."
    return (
        "Let this user make user namespaces. In a container, add --security-opt seccomp=unconfined "
        "--security-opt apparmor=unconfined --security-opt systempaths=unconfined."
    )


def _setting(name: str) -> str | None:
    try:
        return (SYSCTL / name).read_text().strip()
    except OSError:
        return None


def check_key(settings: Settings) -> Finding:
    keyring = settings.home.keyring()
    try:
        held = keyring.keys()
        with administer(database_url(settings)) as admin:
            if admin.owns_schema():
                current, lacking = admin.key_id(), unreadable_secrets(admin, keyring)
            else:
                current, lacking = in_workspace(settings, lambda opened: opened.secrets.key_id()), []
    except CairnError as error:
        return failure("key", error)
    if current not in held:
        titles = "".join(f"; it cannot read {one.title}" for one in lacking if one.workspace)
        detail = f"this host lacks the key {current}, so it can neither use nor store secrets{titles}"
        return Finding("key", "failed" if titles else "warning", detail, GET_THE_KEY)
    if lacking:
        commands = "; ".join(str(one.command) for one in lacking)
        return Finding(
            "key",
            "failed",
            f"this host has no key for {', '.join(one.title for one in lacking)}",
            f"Give it the earlier key with mountctl key import, or set each again: {commands}",
        )
    return Finding("key", "ok", f"this host has the key {current}, which encrypts the secrets")


def check_sources(settings: Settings) -> list[Finding]:
    """All at once, so that many dead ones take no longer than one."""

    async def check_all(workspace: Workspace) -> list[Finding]:
        await workspace.source_log.refresh()
        checks = [partial(_check, workspace, one) for one in await SourceAdmin(workspace).all()]
        return await together(checks, width=len(checks))

    try:
        return in_workspace(settings._replace(store=None, branch=None), check_all)
    except CairnError as error:
        return [failure("sources", error)]


async def _check(workspace: Workspace, source: Source) -> Finding:
    path, settings, is_owner = display_path(source.path), settings_of(source), workspace.source_log.is_owner
    check = f"source {path}"
    if settings.is_file and settings.every and not is_owner:
        return Finding(check, "skipped", "only the owner has its secret")
    try:
        has_content = await probe_source(workspace, source)
    except NoKeyError as error:
        return failure(check, error)
    except CairnError as error:
        command = f"mountctl source set {path}" if is_owner else f"the owner's mountctl source set {path}"
        fix = (
            f"Start its server, or open the way to it from this host. If it has moved, use {command} URL."
            if isinstance(error, OutageError)
            else f"Put that right in the source, or give it a new secret or settings with {command}."
        )
        return Finding(check, "failed", error.message, fix)
    if not has_content and is_owner:
        detail = "it answers, but has no table that its login or role may read"
        return Finding(check, "warning", detail, "Grant it USAGE on the schema, and SELECT on the tables.")
    if source.problem and is_owner:
        detail = f"it answers, but its last refresh failed: {source.problem}"
        return Finding(check, "warning", detail, f"Put that right, and run mountctl source refresh {path}.")
    return Finding(check, "ok", f"{settings.url} answers")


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
    try:
        agent, name = identity(settings._replace(store=None))
    except CairnError as error:
        return failure("access", error)
    return Finding("access", "ok", f"as {agent} in workspace {name}")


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
