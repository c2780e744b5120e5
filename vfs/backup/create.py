"""Making a backup beside live writers: the rows of one snapshot, and then the blocks that they name."""

import errno
import gzip
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from datetime import UTC, datetime
from functools import cache, partial
from typing import IO

import msgspec

from backends import CairnError, OutageError
from backends.postgres.admin.backup_rows import Snapshot, blocks_kept, snapshot
from backends.postgres.replies import Block, Installation
from vfs.backup.archive import FORMAT, MANIFEST, TOTALS, Manifest, Totals, Writer
from vfs.backup.encryption import Recipient, encrypting
from vfs.backup.places import new_output, scratch_file
from vfs.backup.transfers import in_order
from vfs.core.content.blocks import BlockStore
from vfs.transfer.import_tree import Progress

_PART_BYTES = 4 << 20


def create(
    place: str,
    recipients: list[Recipient],
    database: str,
    store: str,
    installation: Installation,
    workspace: str | None,
    report: Callable[[str], None],
    progress: Progress,
    *,
    skip_damaged: bool = False,
) -> tuple[Manifest, Totals]:
    """With no recipients, it is not encrypted."""
    totals, now = Totals(), datetime.now(UTC)
    with (
        new_output(place) as output,
        encrypting(output, recipients) if recipients else nullcontext(output) as file,
        scratch_file() as listed,
    ):
        writer = Writer(file, now)
        # This ends before the checksum is written, so a pipe gets no whole backup if the lock was lost.
        with blocks_kept(database):
            # A snapshot slows every commit while it lasts, so it ends before the blocks are fetched.
            with snapshot(database, workspace) as rows:
                manifest = Manifest(FORMAT, installation.schema_version, now, rows.heads, rows.tables)
                writer.add(MANIFEST, msgspec.json.format(msgspec.json.encode(manifest)))
                _add_rows(writer, rows, totals, report)
                count, size = _list_blocks(rows, listed)
            stores = cache(partial(BlockStore, store, installation.id))
            blocks = (msgspec.json.decode(line, type=tuple[int, Block]) for line in listed)
            for name, data in in_order(partial(_fetch, stores(of), of, block) for of, block in blocks):
                if isinstance(data, bytes):
                    writer.add(name, data)
                    totals.blocks, totals.block_bytes = totals.blocks + 1, totals.block_bytes + len(data)
                elif skip_damaged:
                    totals.skipped += 1
                else:
                    raise CairnError(
                        errno.EIO, f"{data.message} To back up all the rest, add --skip-damaged."
                    )
                progress(totals.blocks, totals.block_bytes, count, size)
        writer.add(TOTALS, msgspec.json.encode(totals))
        writer.finish()
    return manifest, totals


def _add_rows(writer: Writer, rows: Snapshot, totals: Totals, report: Callable[[str], None]) -> None:
    for table in rows.tables:
        for number, lines in enumerate(_parts(rows.rows(table)), 1):
            writer.add(f"rows/{table.name}/{number:06}.gz", gzip.compress(b"".join(lines), 1))
            totals.rows += len(lines)
            report(f"Copied {totals.rows:,} rows")


def _parts(lines: Iterable[bytes]) -> Iterator[list[bytes]]:
    part, size = [], 0
    for line in lines:
        part.append(line)
        if (size := size + len(line)) >= _PART_BYTES:
            yield part
            part, size = [], 0
    if part:
        yield part


def _list_blocks(rows: Snapshot, listed: IO[bytes]) -> tuple[int, int]:
    """How many there are, and their size."""
    count = size = 0
    for workspace, block in rows.blocks():
        listed.write(msgspec.json.encode((workspace, block)) + b"\n")
        count, size = count + 1, size + block.size
    listed.seek(0)
    return count, size


def _fetch(store: BlockStore, workspace: int, block: Block) -> tuple[str, bytes | CairnError]:
    """The member's name, and its bytes or why the store no longer has them."""
    name = f"blocks/{workspace}/{block.id.hex}"
    try:
        return name, store.get(block)
    except CairnError as error:
        if isinstance(error, OutageError) or error.errno != errno.EIO:
            raise
        return name, error
