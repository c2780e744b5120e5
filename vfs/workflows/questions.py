"""The `approve` step: its question, and the files that the question is about."""

import errno
import re
from contextlib import suppress

from backends import CairnError, OutageError
from backends.postgres.api.jobs import Result
from vfs.core.fs.path_ops import Found
from vfs.formats.paths import name_bytes, normal_path
from vfs.workflows.attempts import Attempt
from vfs.workflows.disclosure import record_reads
from vfs.workflows.variables import filled, names_in, storable
from vfs.workspace import Workspace

_MAX_QUESTION_LENGTH = 4000
_MAX_PATHS_NAMED = 50
_PATH = re.compile(r"""[^\s"'`()\[\]<>,;]*[/.][^\s"'`()\[\]<>,;]*[^\s"'`()\[\]<>,;.:?!]""")
_QUOTING = ("OUTPUT_", "FIELD_", "OLD", "NEW")


async def ask(workspace: Workspace, attempt: Attempt) -> Result:
    """Postgres adds the files that earlier steps made, and those that the question's text came from."""
    step = attempt.step
    text = filled(step.text or "", attempt.variables).strip()[:_MAX_QUESTION_LENGTH]
    in_text = [
        normal_path(name_bytes(word)) for word in _PATH.findall(text)[:_MAX_PATHS_NAMED] if ".." not in word
    ]
    named = [attempt.order.file] if attempt.order.file else []
    named += [path for path in in_text if await _target(workspace, path)]
    paths = named + _taken_later(attempt)
    targets = [target for path in paths if (target := await _target(workspace, path))]
    rows = [one.path for one in targets if one.stat.is_file and not one.is_stored]
    if (await record_reads(workspace, attempt, asked_rows=rows)).is_withheld_from_approver:
        raise CairnError(
            errno.EACCES,
            f"its message is withheld from {step.subject}. Ask another person, or use `disclose`.",
        )
    return Result(
        "asking",
        attempt.title,
        seconds=step.seconds,
        question=storable(text),
        about=sorted({*paths, *(one.path for one in targets)}),
        is_open_ended=not named,
        quotes_run=any(name.startswith(_QUOTING) for name in names_in(step.text or "")),
    )


def _taken_later(attempt: Attempt) -> list[bytes]:
    """What the steps after this one move or load, as far as that is known already."""
    workflow, paths = attempt.workflow, []
    for step in workflow.steps:
        is_known = all(attempt.variables.get(name) for name in names_in(step.subject))
        if step.kind in ("move", "materialize") and is_known and attempt.step in workflow.before(step):
            with suppress(CairnError):
                paths.append(attempt.path(step.subject))
    return paths


async def _target(workspace: Workspace, path: bytes) -> Found | None:
    """Where a path leads through symbolic links, if anything is there."""
    try:
        return await workspace.files.find(path) if path else None
    except CairnError as error:
        if isinstance(error, OutageError):
            raise
        return None
