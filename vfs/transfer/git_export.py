"""Writing the history of a part of the workspace as a git repository."""

import errno
import os
import re
import stat as modes
from bisect import bisect_right
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from backends import CairnError, suppress_errno
from backends.git.fast_import import EXECUTABLE, FILE, LINK, Blob, NewRepository, Person, Stream
from backends.postgres.arguments import Tree
from backends.postgres.driver.errors import WithheldError
from backends.postgres.replies import Stat, Tag
from vfs.core.content.blocks import BLOCK_SIZE
from vfs.core.content.reader import ContentReader
from vfs.core.fs.open_trees import Trees
from vfs.formats.paths import display_path
from vfs.transfer.export_tree import marks_source, stored_at
from vfs.transfer.git_history import GitCommit, replay
from vfs.transfer.import_tree import Progress, local_files

_IGNORED_ON_MACOS = re.compile("[\u200c-\u200f\u202a-\u202e\u206a-\u206f\ufeff]")


def _spellings(name: str, *short_names: str) -> re.Pattern[str]:
    """To git, a name also ends where it stops being UTF-8."""
    on_windows = rf"(?:\A|\\)(?:\.{name}|{'|'.join(short_names)})[ .]*(?:[:\\]|\Z)"
    return re.compile(rf"{on_windows}|\A\.{name}[\udc80-\udcff\ufffe\uffff]", re.IGNORECASE | re.ASCII)


def _file_spellings(name: str, hashed: str) -> re.Pattern[str]:
    fallbacks = [f"{hashed[:n]}~[1-9][0-9]{{{6 - n}}}" for n in range(7)]
    return _spellings(name, f"{name[:6]}~[1-4]", *fallbacks)


_REPOSITORY = _spellings("git", "git~1")
_MODULES = _file_spellings("gitmodules", "gi7eba")
_ATTRIBUTES = _file_spellings("gitattributes", "gi7d29")


def refused_part(path: bytes, stat: Stat | None) -> bytes | None:
    """The path as far as the first name that git refuses. Without a stat, it is a folder's."""
    names = path.split(b"/")
    for count, name in enumerate(names, 1):
        text = _IGNORED_ON_MACOS.sub("", name.decode(errors="surrogateescape"))
        leaf = stat if count == len(names) else None
        if (
            _REPOSITORY.search(text)
            or (not (leaf and leaf.is_file) and _MODULES.search(text))
            or (not leaf and _ATTRIBUTES.search(text))
        ):
            return b"/".join(names[:count])
    return None


def is_tag_name(label: str) -> bool:
    return ".." not in label and not label.endswith((".", ".lock"))


class ExportedHistory(NamedTuple):
    """What an export to git wrote, and what it left out."""

    commits: int
    tags: int
    # In the last tree.
    files: int
    # Of all versions.
    size: int
    # How many versions gc or purge had removed.
    forgotten: int
    # What was left out, with paths from the repository's root.
    refused_names: list[bytes]
    special_files: list[bytes]
    empty_folders: list[bytes]
    refused_tags: list[str]
    # Why files of git directories were left out.
    withheld: list[str]


async def export_history(
    trees: Trees, path: bytes, local: Path, progress: Progress, note: Callable[[str], None]
) -> ExportedHistory:
    """Main's history, up to the commit that the workspace was opened at, or else the latest."""
    tree, repository = trees.first, NewRepository(local)
    if tree.calls.tree.branch:
        raise CairnError(
            errno.EINVAL, "--git writes the history of main. Merge this branch, or export it without --git."
        )
    await tree.metadata.catch_up()
    last = tree.metadata.cursor.commit if tree.calls.tree.at is None else tree.calls.tree.at
    await stored_at(trees.open(Tree(at=last)).metadata, path)
    with local_files():
        _require_empty(local)
        async with repository.building():
            tags = [tag for tag in await tree.calls.history.tags() if tag.commit <= last]
            commits, empty = await replay(trees, path, last, [tag.commit for tag in tags], note)
            tree.audit.read(tree.calls.tree, None, path)
            async with repository.importing() as stream:
                writer = _Writer(
                    stream, tree.contents, trees.shared.lease.identity.workspace, commits, progress
                )
                await writer.write_commits()
                tagged = await writer.write_tags(tags)
            if writer.has_unused_blobs:
                await repository.drop_unused_blobs()
            if writer.commits:
                await repository.check_out(writer.tree)
    return ExportedHistory(
        commits=len(writer.commits),
        tags=tagged,
        files=len(writer.tree),
        size=writer.size,
        forgotten=len(writer.forgotten),
        refused_names=sorted(writer.refused | {p for f in empty if (p := refused_part(f[1:], None))}),
        special_files=sorted(writer.special),
        empty_folders=[folder[1:] for folder in empty if not refused_part(folder[1:], None)],
        refused_tags=[tag.name for tag in tags if not is_tag_name(tag.name)],
        withheld=sorted(writer.withheld),
    )


def _require_empty(local: Path) -> None:
    if os.path.lexists(local) and any(local.iterdir()):
        raise CairnError(
            errno.ENOTEMPTY, f"{display_path(bytes(local))} is not empty. Export into a new or empty folder."
        )


class _Writer:
    def __init__(
        self,
        stream: Stream,
        contents: ContentReader,
        workspace: str,
        commits: list[GitCommit],
        progress: Progress,
    ) -> None:
        self._stream, self._contents, self._workspace = stream, contents, workspace
        self._replayed, self._progress = commits, progress
        self._done = 0
        self._total = sum(
            {
                stat.content_version: stat.size
                for commit in commits
                for path, stat in commit.written
                if stat.is_file and not stat.forgotten and not refused_part(path, stat)
            }.values()
        )
        # Each content that has been sent, by its content version or a link's target.
        self._marks: dict[tuple[int, int] | bytes, int] = {}
        self._latest: dict[int, Blob] = {}
        self.tree: dict[bytes, Blob] = {}
        # The workspace's number and the mark of each.
        self.commits: list[tuple[int, int]] = []
        self.size = 0
        self.forgotten: set[tuple[int, int, int]] = set()
        self.refused: set[bytes] = set()
        self.special: set[bytes] = set()
        self.withheld: set[str] = set()
        self.has_unused_blobs = False

    async def write_commits(self) -> None:
        for commit in self._replayed:
            wanted: dict[bytes, Blob | None] = {path[1:]: None for path in commit.removed}
            wanted |= {path[1:]: await self._blob_at(path[1:], stat) for path, stat in commit.written}
            changes = {path: blob for path, blob in wanted.items() if blob != self.tree.get(path)}
            for path, blob in changes.items():
                if blob:
                    self.tree[path] = blob
                else:
                    del self.tree[path]
            save = commit.save
            if changes or not save.quiet:
                author, committer = self._person(save.agent), self._person(save.landed_by or save.agent)
                text = f"{save.message.rstrip()}\n\nWorkspace-Commit: {save.commit}\n"
                mark = await self._stream.commit(author, committer, save.time, text, changes)
                self.commits.append((save.commit, mark))
            self._done += 1
            self._advance(0)

    async def write_tags(self, tags: list[Tag]) -> int:
        """Each goes on the last commit that is no later. One from before the first has nothing to name."""
        count = 0
        for tag in tags:
            reached = bisect_right(self.commits, tag.commit, key=lambda commit: commit[0])
            if reached and is_tag_name(tag.name):
                await self._stream.tag(tag.name, self.commits[reached - 1][1])
                count += 1
        return count

    def _person(self, agent: str) -> Person:
        return Person(agent, f"{agent}@{self._workspace}.invalid")

    def _advance(self, size: int) -> None:
        self.size += size
        self._progress(self._done, self.size, len(self._replayed), self._total)

    async def _blob_at(self, path: bytes, stat: Stat) -> Blob | None:
        if refused := refused_part(path, stat):
            self.refused.add(refused)
            return None
        if (not stat.is_file and stat.target is None) or marks_source(stat):
            self.special.add(path)
            return None
        key = stat.content_version if stat.target is None else stat.target
        try:
            mark = None if stat.forgotten else self._marks.get(key) or await self._send(stat)
        except WithheldError as error:
            self.withheld.add(error.message)
            return None
        if mark is None:
            self.forgotten.add((stat.document, *stat.content_version))
            return self._latest.get(stat.document) or self.tree.get(path)
        mode = LINK if stat.target is not None else EXECUTABLE if stat.mode & modes.S_IXUSR else FILE
        self._marks[key] = mark
        blob = self._latest[stat.document] = Blob(mode, mark)
        return blob

    async def _send(self, stat: Stat) -> int | None:
        """None if the version has been forgotten since the export began."""
        if stat.target is not None:
            mark = await self._stream.start_blob(len(stat.target))
            await self._stream.write(stat.target)
            return mark
        if (data := await self._block(stat, 0)) is None:
            return None
        mark = await self._stream.start_blob(stat.size)
        for offset in range(0, stat.size, BLOCK_SIZE):
            if offset and data is not None:
                try:
                    data = await self._block(stat, offset)
                except WithheldError as error:
                    # It has closed midway, and the stream cannot go on without the rest.
                    raise CairnError(error.errno, error.message, error.path) from error
            # Git has been promised the whole size, even if gc takes the version midway.
            length = min(BLOCK_SIZE, stat.size - offset)
            await self._stream.write(bytes(length) if data is None else data)
            self._advance(length)
        self.has_unused_blobs |= data is None
        return None if data is None else mark

    async def _block(self, stat: Stat, offset: int) -> bytes | bytearray | memoryview | None:
        self._contents.read_ahead(stat, offset + BLOCK_SIZE)
        with suppress_errno(errno.ENODATA):
            return await self._contents.read(stat, offset, offset + BLOCK_SIZE)
        return None
