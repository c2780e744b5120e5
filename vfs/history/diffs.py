"""A change's content, compared by lines or by fields, and put into words."""

import errno
import stat as modes
from typing import NamedTuple

import trio

from backends import CairnError
from backends.postgres.driver.errors import WithheldError
from vfs.core.content.reader import ContentReader
from vfs.core.session.audit_buffer import AuditBuffer
from vfs.core.session.metadata_cache import MetadataCache
from vfs.formats.diff import FieldChange, field_diff, is_text, line_counts, line_diff
from vfs.formats.merge import MERGE_LIMIT, is_markdown
from vfs.formats.paths import display_path, name_text, printable
from vfs.history.plans.comparisons import Comparison, Version


class Diff(NamedTuple):
    """How the two sides of a `Comparison` differ, as hunks, fields and notes."""

    comparison: Comparison
    # What neither lines nor fields show: a mode, a link's target, a size.
    notes: list[str]
    added: int = 0
    removed: int = 0
    fields: tuple[FieldChange, ...] = ()
    hunks: bytes = b""
    # The workspace's, for showing lines that are not UTF-8.
    encoding: str | None = None

    @property
    def counts(self) -> str:
        return f"+{self.added:,} -{self.removed:,}" if self.added or self.removed else "; ".join(self.notes)

    def as_bytes(self) -> bytes:
        """Where there are no fields, `patch -p1` can apply it."""
        lines = [
            str(self.comparison.effect),
            *(f"  {note}" for note in self.notes),
            *map(_field_line, self.fields),
        ]
        if self.hunks:
            sides = zip("ab", self.comparison[:2], strict=True)
            old, new = (
                prefix + display_path(side.path) if isinstance(side, Version) else "/dev/null"
                for prefix, side in sides
            )
            lines += [f"--- {old}", f"+++ {new}"]
        return "".join(f"{line}\n" for line in lines).encode() + self.hunks


def _field_line(change: FieldChange) -> str:
    if change.old is None or change.new is None:
        return printable(f"{'+' if change.old is None else '-'} {change.field}: {change.old or change.new}")
    return printable(f"~ {change.field}: {change.old} -> {change.new}")


class Diffs:
    """Makes a `Diff` by reading both sides, which counts as a read of the file."""

    def __init__(self, metadata: MetadataCache, contents: ContentReader, audit: AuditBuffer) -> None:
        self._metadata, self._contents, self._audit = metadata, contents, audit

    async def of(
        self,
        comparison: Comparison,
        *,
        by_fields: bool = True,
        counts_only: bool = False,
        whole_records: bool = False,
    ) -> Diff:
        """With `whole_records`, Markdown that is new or removed is by fields too."""
        before, after = comparison.before, comparison.after
        notes = _notes(before, after)
        if comparison.same_bytes or not any(side and side.stat.is_file for side in (before, after)):
            return Diff(comparison, notes)
        try:
            old, new = await self._text(before), await self._text(after)
        except WithheldError as error:
            return Diff(comparison, [*notes, error.message])
        except CairnError as error:
            if error.errno != errno.ENODATA:
                raise
            return Diff(comparison, [*notes, "its content has been removed by gc or purge"])
        if old is None or new is None:
            sizes = " -> ".join(f"{side.size:,}" for side in (before, after) if side)
            return Diff(comparison, [*notes, f"binary or over 1 MiB, {sizes} bytes"])
        if not counts_only:
            self._audit.read(self._metadata.calls.tree, None, comparison.path)
        is_record = whole_records and is_markdown(comparison.path)
        by_fields = by_fields and (is_record or bool(before and after))
        return await trio.to_thread.run_sync(
            _compare,
            Diff(comparison, notes, encoding=self._metadata.encoding.name),
            old,
            new,
            by_fields,
            counts_only,
        )

    async def _text(self, side: Version | None) -> bytes | None:
        if side is None:
            return b""
        if side.size > MERGE_LIMIT:
            return None
        if (text := side.text) is None:
            setting = self._metadata.encoding.name
            text = await self._contents.read_for_text(side.stat, 0, side.size, setting)
        return text if is_text(text) else None


def _compare(diff: Diff, old: bytes, new: bytes, by_fields: bool, counts_only: bool) -> Diff:
    added, removed = line_counts(old, new)
    diff = diff._replace(added=added, removed=removed)
    if counts_only:
        return diff
    if by_fields and (found := field_diff(diff.comparison.path, old, new, diff.encoding)):
        return diff._replace(fields=tuple(found.fields), hunks=found.body)
    return diff._replace(hunks=line_diff(old, new))


def _notes(before: Version | None, after: Version | None) -> list[str]:
    side = after or before
    assert side
    stat, notes = side.stat, []
    if stat.target is not None:
        notes.append(f"a symbolic link to {display_path(stat.target)}")
    elif not stat.is_file and not (before and after):
        notes.append("a folder" if stat.is_folder else f"a special file ({modes.filemode(stat.mode)})")
    if before and after and before.stat.mode != stat.mode:
        notes.append(f"mode {modes.S_IMODE(before.stat.mode):o} -> {modes.S_IMODE(stat.mode):o}")
    elif after and not before and stat.is_file and stat.mode & 0o7111:
        notes.append(f"mode {modes.S_IMODE(stat.mode):o}")
    if after and stat.is_file and stat.nlink > 1:
        notes.append(f"one of {stat.nlink} hard links")
    old, new = (before and before.stat.xattrs) or {}, stat.xattrs or {}
    return notes + [
        f"attribute {display_path(name)} "
        + (f"= {printable(name_text(new[name][:200]))}" if name in new else "removed")
        for name in old | new
        if after and old.get(name) != new.get(name)
    ]
