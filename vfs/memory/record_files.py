"""The files that are a folder's records, in the caller's tree."""

from backends.postgres.api.search import StoredFile
from vfs.core.fs.tree_reader import TreeReader
from vfs.formats.file_names import is_record_name


async def records_of(reader: TreeReader, base: bytes) -> list[StoredFile]:
    """By path."""
    named = ((file, file.path[len(base) + 1 :]) for file in await reader.files(base, suffix=b".md"))
    records = (file for file, name in named if b"/" not in name and is_record_name(name))
    return sorted(records, key=lambda file: file.path)
