"""Changing the workspace's encoding. What Postgres keeps of records and rule files is then read again."""

import errno

from backends import CairnError
from backends.decoding import NotTextError, decoded, is_utf8, marked
from vfs.core.content.encoding import LEGACY_ENCODING
from vfs.core.write.bulk_save import NewText
from vfs.formats.paths import display_path
from vfs.memory.bases.base import records_of
from vfs.workspace import Workspace

_SCHEMA = b"BASE.yaml"


async def _read_otherwise(workspace: Workspace, name: str | None) -> list[NewText]:
    """The records and rule files that would be read in another encoding than they are now."""
    reader = workspace.reader()
    files = await reader.files(b"", names=[_SCHEMA, b"POLICY.md"], ignoring=False)
    for base in [file.path.rpartition(b"/")[0] for file in files if file.path.endswith(b"/" + _SCHEMA)]:
        files += await records_of(reader, base)
    for suffix in (b".workflow.yaml", b".function.yaml"):
        files += await reader.files(b"", suffix=suffix, ignoring=False)
    found = []
    async for file, version in reader.versions(files):
        default = LEGACY_ENCODING if version.is_legacy_text else None
        if (reader.encoding or default) in (None, name or default):
            continue
        data = await workspace.read_version(version, 0, version.size)
        if not (marked(data) or is_utf8(data) or b"\0" in data):
            found.append(NewText(file.path, data, version))
    return found


async def change_encoding(workspace: Workspace, name: str | None) -> int:
    """Returns how many files it saved again, with the same bytes. Refuses if one would be unreadable."""
    reader = workspace.reader()
    await workspace.head()
    before = reader.encoding
    texts = await _read_otherwise(workspace, name) if before != name else []
    for text in texts:
        try:
            decoded(text.data, name, fix="Save it as UTF-8 first.")
        except NotTextError as error:
            raise CairnError(
                errno.EINVAL, f"Nothing was changed. {display_path(text.path)}: {error.message}"
            ) from None
    # With no setting yet, the rules would refuse legacy text as new bytes.
    if texts and before:
        await reader.rehearse(texts)
    await workspace.set_encoding(name)
    try:
        if texts:
            await reader.save(texts, f"Read again as {name}")
    except CairnError as error:
        reason = f"The encoding is now {name}, but records still show as they were read before."
        raise CairnError(error.errno, f"{reason} Save each again. {error.message}") from error
    return len(texts)
