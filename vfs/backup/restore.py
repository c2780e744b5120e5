"""Checking a backup, and restoring it. The database's commit comes last, so it is all there or none."""

import gzip
import re
import uuid
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path

import msgspec

from backends import CairnError
from backends.blobs.store import Store
from backends.postgres.admin.backup_rows import Loader, loading, reserve_id
from backends.postgres.replies import Block, Installation
from backends.postgres.schema.migrate import SQL_FOLDER, migrations
from backends.system.keyring import Keyring
from vfs.backup.archive import TOTALS, Manifest, Reader, Totals, too_new
from vfs.backup.places import Input
from vfs.backup.transfers import in_order, with_retries
from vfs.core.content.blocks import BlockStore
from vfs.transfer.import_tree import Progress

_ROWS = re.compile(r"rows/(\w+)/\d+\.gz")
_BLOCK = re.compile(r"blocks/(\d+)/([0-9a-f]{32})")


def verify(backup: Input, progress: Progress) -> tuple[Manifest, Totals]:
    """Reads all of it. Raises unless it is whole, and this version can restore it."""
    reader, totals = backup.reader(), b""
    for name, data in reader.members():
        totals = data if name == TOTALS else totals
        _tell(reader, backup.size, progress)
    if reader.manifest.schema > (known := len(migrations())):
        raise too_new(f"schema version {reader.manifest.schema}", known)
    try:
        return reader.manifest, msgspec.json.decode(totals, type=Totals)
    except msgspec.DecodeError:
        raise reader.damaged("it has no totals") from None


def restore(
    backup: Input,
    database: str,
    store: Store,
    keyring: Keyring,
    mark: Callable[[Installation], None],
    progress: Progress,
    sql_folder: Path = SQL_FOLDER,
) -> None:
    """Of a backup that has been verified. `mark` says in the store whose it is."""
    reader = backup.reader()
    version, tables, installation = reader.manifest.schema, reader.manifest.tables, reserve_id(database)
    with loading(database, installation, store.url, version, tables, keyring, sql_folder) as loader:
        _clear(store, installation)
        try:
            mark(Installation(installation, version, version, store.url))
            tell = partial(_tell, reader, backup.size, progress)
            for _ in in_order(_load(reader, loader, store, installation, tell)):
                pass
        except BaseException:
            with suppress(CairnError):
                if loader.is_alone():
                    _clear(store, installation)
            raise


def _tell(reader: Reader, size: int, progress: Progress) -> None:
    progress(0, reader.position, 0, max(size, reader.position))


def _load(
    reader: Reader, loader: Loader, store: Store, installation: uuid.UUID, tell: Callable[[], None]
) -> Iterator[Callable[[], None]]:
    """Loads the rows, and gives the blocks' uploads."""
    tables = {table.name: table for table in reader.manifest.tables}
    for name, data in reader.members():
        if (match := _ROWS.fullmatch(name)) and match[1] in tables:
            try:
                rows = gzip.decompress(data)
            except (OSError, EOFError, zlib.error):
                raise reader.damaged(f"{name} cannot be unpacked") from None
            loader.add(tables[match[1]], rows)
        elif match := _BLOCK.fullmatch(name):
            block = Block(uuid.UUID(match[2]), len(data), "")
            yield partial(store.put, BlockStore(store.url, installation, int(match[1])).key(block), data)
        elif name != TOTALS:
            raise reader.damaged(f"it has a part named {name!r}")
        tell()


def _clear(store: Store, installation: uuid.UUID) -> None:
    """Only an unfinished restore has written under this id."""
    while keys := with_retries(
        lambda: [key for key, _ in islice(store.sizes(f"{installation.hex}/"), 10_000)]
    ):
        with_retries(partial(store.delete, keys))
