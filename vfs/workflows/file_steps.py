"""The steps that write, append to, update, move or remove a file. Each goes through the agent's namespace."""

import errno

from backends import CairnError
from backends.decoding import decoded, saved_like
from backends.postgres.api.jobs import Result
from backends.tables.values import Row, indented, parse
from vfs.core.fs.path_ops import Files, Found
from vfs.core.fs.text_files import about, bytes_for
from vfs.core.write.put import PutRequest, as_chunks
from vfs.formats.paths import display_path
from vfs.rules.records import SIZE_LIMIT, with_body, with_fields
from vfs.rules.wikilinks import is_markdown
from vfs.workflows.attempts import Attempt
from vfs.workflows.disclosure import commit_or_withhold, record_reads
from vfs.workflows.variables import file_variables, filled, filled_data
from vfs.workspace import Workspace


async def change_file(workspace: Workspace, attempt: Attempt) -> Result:
    """The workspace is in a transaction. The output is the file's path, as $FILE would have it."""
    step, files = attempt.step, workspace.files
    path, text = attempt.path(step.subject), filled(step.text or "", attempt.variables)
    fields = filled_data(parse(step.fields), attempt.variables)
    assert isinstance(fields, dict)
    if step.kind == "move":
        is_into = step.to.endswith("/")
        target = (
            attempt.path(f"{step.to}x")[:-1] + path.rpartition(b"/")[2] if is_into else attempt.path(step.to)
        )
        await _existing(files, path)
        if await files.find(target, follow=False):
            raise CairnError(
                errno.EEXIST, f"{display_path(target)} is already there. Put $RUN in the new name."
            )
        await files.move(path, path := target)
    elif step.kind == "remove":
        await _existing(files, path)
        await files.remove(path)
    else:
        data, is_append = b"", step.kind == "append"
        if step.kind == "update":
            with about(path):
                data = _with_fields(path, await _read(files, path), fields, files.encoding)
        elif fields:
            data = _with_fields(path, data, fields, None)
            data = with_body(data, _line(text)) if text and is_markdown(path) else data
        elif step.text or is_append:
            data = await bytes_for(files, path, _line(text), append=is_append)
        await files.write(path, as_chunks(data), PutRequest(append=is_append))
    attempt.say(f"{step.kind} {display_path(path)}")
    found = await record_reads(workspace, attempt)
    return await commit_or_withhold(workspace, attempt, found, attempt.output(file_variables(path)["FILE"]))


def _line(text: str) -> str:
    return text if text.endswith("\n") else f"{text}\n"


def _with_fields(path: bytes, data: bytes, fields: Row, encoding: str | None) -> bytes:
    if is_markdown(path):
        return with_fields(data, fields, encoding)
    try:
        before = parse(decoded(data, encoding) or "{}") if path.lower().endswith(b".json") else None
    except ValueError:
        before = None
    if not isinstance(before, dict):
        raise CairnError(
            errno.EINVAL, f"{display_path(path)} has no fields. Name Markdown, or a JSON object or row."
        )
    return saved_like(data, _line(indented(before | fields)), encoding)


async def _read(files: Files, path: bytes) -> bytes:
    async with files.reading(await _existing(files, path)) as reading:
        data = await reading.part(0, SIZE_LIMIT + 1)
    if len(data) > SIZE_LIMIT:
        raise CairnError(
            errno.EFBIG, f"{display_path(path)} is over {SIZE_LIMIT >> 20} MiB. Change it with a command."
        )
    return data


async def _existing(files: Files, path: bytes) -> Found:
    if found := await files.find(path):
        return found
    raise CairnError(
        errno.ENOENT, f"there is no {display_path(path)} in the view. It may have gone since the trigger."
    )
