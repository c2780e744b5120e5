"""Whether each source in the view answers, and takes its secret."""

from functools import partial

from backends import CairnError, OutageError
from backends.keyring import NoKeyError
from backends.together import together
from vfs.cli.connecting import in_workspace
from vfs.cli.doctor.findings import Finding, failure
from vfs.cli.settings import Settings
from vfs.sources import probe_source, settings_of
from vfs.workspace import Source, Workspace, shown


def check_sources(settings: Settings) -> list[Finding]:
    """All at once, so that many dead ones take no longer than one."""

    async def check_all(workspace: Workspace) -> list[Finding]:
        await workspace.outside.refresh()
        checks = [partial(_check, workspace, one) for one in await workspace.sources.all()]
        return await together(checks, width=len(checks))

    try:
        return in_workspace(settings._replace(store=None, branch=None), check_all)
    except CairnError as error:
        return [failure("sources", error)]


async def _check(workspace: Workspace, source: Source) -> Finding:
    path, settings, is_owner = shown(source.path), settings_of(source), workspace.outside.is_owner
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
