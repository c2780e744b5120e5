"""Telling Postgres what a step has read, and learning whether its result must wait for a person.

`workflows/disclosure.sql` decides. This adds what takes the files' bytes or the workflow's text to know.
"""

import hashlib
import re
from collections.abc import Callable, Sequence
from contextlib import suppress

import msgspec
import trio

from backends import CairnError, OutageError
from backends.postgres.api.git import GitCalls
from backends.postgres.api.jobs import Result
from backends.postgres.api.workflows import Disclosure, StepReads, WorkflowCalls
from backends.postgres.arguments import MAIN
from backends.postgres.driver.errors import WithheldError
from backends.postgres.replies import Stat
from vfs.core.fs.path_ops import Files
from vfs.formats.paths import display_path, name_bytes
from vfs.workflows.attempts import Attempt
from vfs.workflows.authorship import Save, overwritten
from vfs.workflows.variables import names_in, storable, variable_name
from vfs.workspace import Workspace

# Beyond these, every save of a file counts, and a file is taken to name every variable.
_MAX_SAVES, _MAX_BYTES = 200, 1 << 20
_VARIABLE = re.compile(
    rb"\b(?:(?:OUTPUT|INPUT|FIELD)_[A-Z0-9_]*|FILE\b|NAME\b|STEM\b|OLD\b|NEW\b|MESSAGE\b|PATHS\b)"
)
_FROM_FILE = ("FILE", "NAME", "STEM", "FIELD_", "OLD", "NEW")
_FROM_STARTER = ("INPUT_", "MESSAGE", "PATHS")


async def record_reads(
    workspace: Workspace,
    attempt: Attempt,
    *,
    asked_rows: Sequence[bytes] = (),
    entries: Sequence[bytes] = (),
    told: Sequence[list[bytes]] = (),
    inherited: Callable[[], list[str]] = list,
    has_ended: bool = True,
) -> Disclosure:
    """`asked_rows` are the paths in sources that the step's question is about. `entries` are those that its
    command has met, and `told` and `inherited` are as in `StepReads`."""
    read, step = workspace.read_set, attempt.step
    versions, paths = dict(read.versions), [(str(tree), path) for tree, path in read.paths]
    names = await _variables_used(workspace, attempt, list(versions.values()))
    if "PATHS" in names:
        paths += [("main", name_bytes(path)) for path in attempt.variables["PATHS"].splitlines()]
    earlier = [one.name for one in attempt.workflow.before(step)]

    def outputs(variables: set[str]) -> list[str]:
        return [name for name in earlier if f"OUTPUT_{variable_name(name)}" in variables]

    uses_file = any(name.startswith(_FROM_FILE) for name in names)
    used = {path for _, path in paths} | {attempt.order.file if uses_file else None}
    rows = [*asked_rows, *(path for path in attempt.order.approved_rows if has_ended and path in used)]
    gone: dict[int, dict[int, list[int]]] = {}
    for inode, commit, saves in await WorkflowCalls(workspace.calls).saves_behind(list(versions), _MAX_SAVES):
        texts = [Save(one.commit, await bytes_of(workspace, one.stat), one.is_move) for one in saves]
        gone.setdefault(inode, {})[commit] = await trio.to_thread.run_sync(overwritten, texts)
    reads = StepReads(
        versions=list(versions),
        overwritten=gone,
        paths=paths,
        entries=[[path] for path in entries],
        told=list(told),
        whole_view=read.has_whole_view,
        earlier=earlier,
        outputs=outputs(names),
        choosing=outputs(set(names_in(step.subject))),
        inherited=inherited(),
        uses_file=uses_file,
        uses_inputs=any(name.startswith(_FROM_STARTER) for name in names),
        has_ended=has_ended,
        digests={path: await digest_of(workspace.files_in(MAIN), path) for path in rows},
    )
    found = await WorkflowCalls(workspace.calls).record_reads(reads)
    if not found.unscanned:
        return found
    for repository in set(found.unscanned):
        # With no scan, it stays withheld.
        with suppress(WithheldError):
            await workspace.git_scans.wait(GitCalls(workspace.calls), repository)
    return await WorkflowCalls(workspace.calls).record_reads(reads)


async def _variables_used(workspace: Workspace, attempt: Attempt, files: list[Stat]) -> set[str]:
    """Those with a value that the step's text names, or for a command any file that it has read."""
    step, given = attempt.step, {name for name, value in attempt.variables.items() if value}
    if step.kind == "webhook" and step.body == "null":
        return given
    text = msgspec.json.encode(step).replace(b"\\n", b" ").replace(b"\\t", b" ")
    if step.kind != "run":
        return given & set(names_in(text.decode()))
    found = set(_VARIABLE.findall(text))
    for file in files if any(_VARIABLE.match(name.encode()) for name in given) else ():
        if file.is_file:
            if (data := await bytes_of(workspace, file)) is None:
                return given
            found.update(_VARIABLE.findall(data))
    # A bare prefix is how a script goes through all the variables of a kind.
    prefixes = tuple(name.decode() for name in found if name.endswith(b"_"))
    return {name for name in given if name.encode() in found or name.startswith(prefixes)}


async def digest_of(files: Files, path: bytes) -> str:
    if not (found := await files.find(path)):
        return ""
    digest = hashlib.sha256()
    async with files.reading(found) as reading:
        async for chunk in reading.chunks():
            digest.update(chunk)
    return digest.hexdigest()


async def bytes_of(workspace: Workspace, file: Stat | None) -> bytes | None:
    try:
        return await workspace.read_version(file, 0, file.size) if file and file.size <= _MAX_BYTES else None
    except CairnError as error:
        if isinstance(error, OutageError):
            raise
        return None


def asking_first(attempt: Attempt, found: Disclosure) -> Result:
    """Postgres puts a question of its own in place of this one if an approval is outdated."""
    attempt.say("it waits for a person. See mountctl request list.")
    question = f"May it go on? It would send out something that is withheld: {found.reason}."
    return Result("asking", attempt.title, log=attempt.log(), question=storable(question))


async def commit_or_withhold(
    workspace: Workspace, attempt: Attempt, found: Disclosure, output: str
) -> Result:
    """Commits the step's transaction, unless it must wait for a person."""
    branch = await workspace.branches.current()
    assert branch
    await workspace.branches.finish_writing(branch)
    if found.must_ask:
        return asking_first(attempt, found)
    if found.disclosed is None:
        if found.reason:
            attempt.say(f"its output is withheld: {found.reason}.")
        return await attempt.commit(workspace, branch, output)
    attempt.say(f"its change to {display_path(found.disclosed)} waits for a person: {found.reason}.")
    await WorkflowCalls(workspace.calls).report_step(attempt.log(), output)
    await WorkflowCalls(workspace.calls).hold_step(storable(attempt.title))
    await workspace.branches.remove(branch)
    return attempt.done(output)
