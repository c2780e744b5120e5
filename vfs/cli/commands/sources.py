"""mountctl source …"""

import errno
import os
import shutil
import tempfile
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from backends import CairnError
from vfs.cli.options import (
    command_group,
    in_workspace,
    load_flags,
    load_json,
    opened,
    parse_claims,
    stacked,
    with_settings,
)
from vfs.cli.output import fields_of, print_json, print_list, say_or_json
from vfs.formats.paths import display_path, normal_path, printable
from vfs.formats.quantities import duration_text, plural
from vfs.host.messages import say
from vfs.host.mounts.path_arguments import is_local_file, locate
from vfs.host.secret_input import url_from, with_asked_password
from vfs.host.settings import Settings

if TYPE_CHECKING:
    from backends.postgres.replies import Source
    from vfs.formats.tables import LoadOptions
    from vfs.sources.materialize import Materialized
    from vfs.workspace import Workspace

_source_options = stacked(
    click.option(
        "--writable/--read-only", default=None, help="Whether it may be written. The default is not."
    ),
    click.option("--allow-delete/--no-delete", default=None, help="Whether rows and objects may be deleted."),
    click.option(
        "--allow-cascade/--no-cascade", default=None, help="Whether a delete may take other rows with it."
    ),
    click.option(
        "--allow-sql/--no-sql", default=None, help="Whether agents may run their own read-only SQL."
    ),
    click.option(
        "--role", metavar="ROLE", help="Act as this role, with each agent's claims, for row security."
    ),
    click.option(
        "--claim",
        "claims",
        metavar="KEY=VALUE",
        multiple=True,
        callback=lambda _, __, texts: parse_claims(texts),
        help="A claim that every agent has.",
    ),
    click.option("--schema", "schemas", metavar="NAME", multiple=True, help="Show only these schemas."),
    click.option("--query", metavar="SQL", help="Make PATH a file with this query's result."),
    click.option(
        "--schema-snapshot",
        "snapshot",
        flag_value=True,
        default=None,
        help="Make PATH a file with every table's definition.",
    ),
    click.option(
        "--every", metavar="TIME", help="Refresh the file this often, or look for outside changes; or never."
    ),
    click.option(
        "--watch", "watched", metavar="TABLE", multiple=True, help="Look for outside changes only in these."
    ),
    click.option(
        "--index",
        "indexed",
        metavar="TABLE",
        multiple=True,
        help="Let search find these rows; * for all, or a bucket.",
    ),
    click.option("--no-index", flag_value=True, default=None, help="Take it out of search."),
    click.option("--timeout", metavar="TIME", help="How long a request may take. The default is 30s."),
    click.option(
        "--keep", metavar="SIZE", help="How much of a replaced object is kept for undo. The default is 64M."
    ),
    click.option(
        "--host-keys", is_flag=True, help="Store no keys for a bucket, and let each host use its own."
    ),
)


@command_group
def source() -> None:
    """Show a database, a query or a bucket as files.

    URL is postgresql://…, s3://BUCKET/PREFIX or a Supabase project's https:// URL. To keep a password out
    of the command line, give env:NAME, file:PATH or - (standard input) in its place, or set PGPASSWORD,
    AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or SUPABASE_KEY. On a terminal, a missing Postgres password
    is asked for.
    """


def _address(url: str) -> str:
    return with_asked_password(url_from(url))


def _as_json(found: "Source") -> dict[str, Any]:
    from msgspec.structs import asdict

    from vfs.sources import settings_of

    return {"path": found.path} | asdict(settings_of(found)) | fields_of(found, "refreshed", "problem")


@source.command()
@click.argument("path")
@click.argument("url", required=False)
@_source_options
@with_settings
async def add(settings: Settings, path: str, url: str | None, host_keys: bool, **options: Any) -> None:
    """Show a source at PATH, read-only unless --writable.

    For a query, URL may be the path of a database source, whose login it then shares; inside that source's
    folder it may be left out.
    """
    from vfs import sources
    from vfs.host.setup import source_setup

    settings, where = locate(settings, path)
    given = source_setup.given_settings(options)
    address = _address(url) if url is not None and not url.startswith("/") else None
    async with opened(settings._replace(branch=None)) as workspace:
        login: sources.Secret | Source
        if address is not None:
            kind, shown_url, login = sources.split_address(address, os.environ, own_keys=host_keys)
            its = sources.Settings(kind, shown_url, **given)
        elif given.keys() & {"query", "snapshot"}:
            parent = locate(settings, url)[1] if url else where.rpartition(b"/")[0]
            login = await sources.source_at(workspace, parent)
            its = source_setup.borrowing(sources.settings_of(login), given)
        else:
            raise click.UsageError("Give the source's URL.")
        added = await source_setup.add(settings, workspace, where, its, login)
    shows = f"{added.settings['url']}{'' if given.get('writable') else ', read-only'}"
    say_or_json(settings, _as_json(added), f"{display_path(where)} shows {shows}.")


@source.command("set")
@click.argument("path")
@click.argument("url", required=False)
@_source_options
@with_settings
async def set_(settings: Settings, path: str, url: str | None, host_keys: bool, **options: Any) -> None:
    """Change a source's options; or, with URL, its address and secret.

    Live mounts follow at once, so this is how a password or key is rotated.
    """
    from vfs import sources
    from vfs.host.setup import source_setup

    settings, where = locate(settings, path)
    given, secret = source_setup.given_settings(options), None
    if url is not None:
        given["kind"], given["url"], secret = sources.split_address(
            _address(url), os.environ, own_keys=host_keys
        )
    if not given:
        raise click.UsageError("Give a new URL, or the options to change.")
    async with opened(settings._replace(branch=None)) as workspace:
        found = await sources.source_at(workspace, where)
        await source_setup.change(
            settings, workspace, found, source_setup.revised(sources.settings_of(found), given), secret
        )


@source.command("list")
@with_settings
def list_(settings: Settings) -> None:
    """List the sources in your view. No secret is shown."""
    from vfs.sources import SourceAdmin, settings_of

    found = in_workspace(settings, lambda workspace: SourceAdmin(workspace).all())
    rows = []
    for one in found:
        its = settings_of(one)
        allowed = {
            "write": its.writable,
            "delete": its.allow_delete,
            "cascade": its.allow_cascade,
            "sql": its.allow_sql,
        }
        kind = "query" if its.query is not None else "schema" if its.snapshot else its.kind
        rights = " ".join(["read", *(right for right in allowed if allowed[right])])
        every = duration_text(its.every) if its.every else ""
        rows.append([display_path(one.path), kind, its.url, rights, every, printable(one.problem or "")])
    header = ["path", "kind", "url", "allows", "every", "problem"]
    print_list(settings, map(_as_json, found), header, rows, "There are no sources.")


@source.command()
@click.argument("path")
@with_settings
async def remove(settings: Settings, path: str) -> None:
    """Stop showing a source, and forget its secret. Its data is not touched."""
    from vfs.host.setup import source_setup
    from vfs.sources import source_at

    settings, where = locate(settings, path)
    async with opened(settings._replace(branch=None)) as workspace:
        await source_setup.remove(settings, workspace, await source_at(workspace, where))
    say(f"Removed the source at {display_path(where)}.")


@source.command()
@click.argument("path", required=False)
@with_settings
def refresh(settings: Settings, path: str | None) -> None:
    """Refresh a source now, or all of them.

    A scheduled file gets its result, a folder with --every is looked at for outside changes, and any other
    source is only asked to answer.
    """
    from vfs.host.setup.source_setup import refresh_all

    settings, where = locate(settings, path)
    changed, problems = in_workspace(settings._replace(branch=None), partial(refresh_all, settings, where))
    if settings.json:
        paths = sorted([*changed, *problems])
        print_json([{"path": p, "changed": bool(changed.get(p)), "problem": problems.get(p)} for p in paths])
    else:
        for one in sorted(changed):
            say(f"{display_path(one)} {'has changed' if changed[one] else 'is up to date'}.")
    if problems:
        raise CairnError(
            errno.EIO, "\n".join(f"{display_path(one)}: {problems[one]}" for one in sorted(problems))
        )


@click.command()
@click.argument("path")
@click.option("--into", metavar="SOURCE.TABLE", required=True, help="Such as db.customer or /db/customer.")
@click.option("--append", is_flag=True, help="Insert every row, as >> does. The rows then need no key.")
@click.option("--force", is_flag=True, help="Load an old export even if that takes back later changes.")
@load_flags
@with_settings
def materialize(
    settings: Settings, path: str, into: str, append: bool, force: bool, options: "LoadOptions"
) -> None:
    """Upsert the rows in a file or folder into a table, all or none.

    It reads .csv, .xlsx, .jsonl and .json files and Markdown with front matter, as they are at the latest
    commit. A stored file with one row and no key has its name as its key. PATH may also be a file on this
    host's disk, or - for standard input.
    """
    from vfs import sources

    is_local = path == "-" or is_local_file(path)
    settings, where = (settings, os.fsencode(path)) if is_local else locate(settings, path)
    settings, table = locate(settings, into) if into.startswith("/") else (settings, os.fsencode(into))
    if settings.branch:
        raise CairnError(errno.EINVAL, "materialize works on the live tree. Merge the branch first.")

    async def work(workspace: "Workspace") -> "Materialized":
        load = partial(
            sources.materialize, workspace, into=table, options=options, appends=append, force=force
        )
        if not is_local:
            return await load(where)
        if path != "-" and (stored := await _also_stored(workspace, path)):
            return await load(stored)
        # A load makes several passes, which a pipe does not allow.
        with click.open_file(path, "rb") as given, tempfile.TemporaryFile() as copy:
            shutil.copyfileobj(given, copy)
            copy.flush()
            return await load(where, local=copy)

    done = in_workspace(settings, work)
    skipped = f" Skipped {plural(done.skipped, 'other file')}." if done.skipped else ""
    summary = options.summary(f"{done.table}: {done.counts}, from {plural(done.files, 'file')}")
    say_or_json(settings, load_json(done._asdict(), options), summary + skipped)


async def _also_stored(workspace: "Workspace", path: str) -> bytes | None:
    """For the path of a local file. From the root, it means the workspace's file if there is one."""
    if ".." in path.split("/") or not await workspace.files.find(where := normal_path(os.fsencode(path))):
        return None
    if not path.startswith("/"):
        fix = f"Write {os.fsdecode(where)} for the stored one, or the whole path of the other."
        raise CairnError(errno.EINVAL, f"{path} is both in the workspace and on this host's disk. {fix}")
    return where
