"""Working out the paths that a git repository has tracked, from its files in whatever order they come."""

import re
import sqlite3
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from backends.git.object_files import (
    SUBMODULE,
    TREE,
    Entry,
    GitObject,
    UnreadableError,
    index_entries,
    lfs_pointer_ids,
    loose_object,
    packed_objects,
    tree_entries,
)
from vfs.formats.paths import MAX_PATH_LENGTH

Stamp = tuple[int, int]

_SCHEMA = """
    create table tree (id primary key, body);
    -- Where a tree stands in some commit, whether or not it has come yet.
    create table placed (id, folder, primary key (id, folder)) without rowid;
    -- The trees and blobs that have a path.
    create table named (id primary key) without rowid;
    -- Each part of each path.
    create table basename (name primary key) without rowid;
    -- A file, with each tree and blob in it that has no path yet.
    create table waiting (content, written, id, primary key (content, written, id)) without rowid;
    -- An LFS file, with the ids that its pointer has under SHA-1 and SHA-256.
    create table large (content, written, sha1, sha256);
    create table shared_index (id primary key, data);
"""
_ID = rb"([0-9a-f]{40}(?:[0-9a-f]{24})?)"
# How a commit starts, or a tag.
_POINTER = re.compile(rb"(?:tree|object) %s\n(?:parent %s|type (commit))?" % (_ID, _ID))


class Findings(NamedTuple):
    """What a scan of a repository has found."""

    paths: list[bytes]
    # The files that hold nothing under any path but those found so far.
    stamps: list[Stamp]
    # Each with its first parent.
    commits: list[tuple[bytes, bytes | None]]


class TrackedPaths:
    """One repository's trees, in a temporary database. It keeps no file's content. Its methods block."""

    def __init__(self) -> None:
        self._db = sqlite3.connect("", check_same_thread=False)
        self._db.executescript(_SCHEMA)
        self._paths: set[bytes] = set()
        self._commits: dict[bytes, bytes | None] = {}
        self._unfinished: set[Stamp] = set()

    def close(self) -> None:
        self._db.close()

    def add(self, stamp: Stamp, path: bytes, file: Path) -> None:
        """`path` is from the git directory. A file that git cannot read is never among the findings."""
        folder, name = path.split(b"/")[-2:]
        with suppress(UnreadableError):
            if name.endswith(b".pack"):
                self._add_objects(stamp, packed_objects(file), is_pack=True)
            elif path.startswith(b"/objects/"):
                self._add_objects(stamp, [loose_object(file, bytes.fromhex((folder + name).decode()))])
            elif name == b"AUTO_MERGE":
                # Only this leads to the files that a merge has put conflict markers in.
                if top := re.match(_ID, file.read_bytes()):
                    self._place([(bytes.fromhex(top[1].decode()), b"")])
            else:
                self._add_index(name, file)
            self._unfinished.add(stamp)

    def add_large(self, stamp: Stamp, path: bytes, size: int) -> None:
        """An LFS file has the path of the blob that points to it."""
        self._db.execute(
            "insert into large values (?, ?, ?, ?)", (*stamp, *lfs_pointer_ids(path[-64:], size))
        )
        self._unfinished.add(stamp)

    def take_findings(self) -> Findings:
        """What is new since the last call."""
        parts = {part for path in self._paths for part in path.split(b"/")}
        self._db.executemany("insert or ignore into basename values (?)", zip(parts))
        self._db.execute("delete from waiting where exists (select 1 from named where id = waiting.id)")
        self._db.executemany("delete from waiting where id = ?", self._trees_with_no_news())
        self._db.execute("delete from large where exists (select 1 from named where id in (sha1, sha256))")
        waiting = set(
            self._db.execute("select content, written from waiting union select content, written from large")
        )
        found = Findings(list(self._paths), list(self._unfinished - waiting), list(self._commits.items()))
        self._paths, self._commits = set(), {}
        self._unfinished &= waiting
        self._db.commit()
        return found

    def _trees_with_no_news(self) -> list[tuple[bytes]]:
        """Those that are in no commit, as an aborted one leaves, but list only known names and blobs."""

        def is_known(mode: int, name: bytes, own: bytes) -> bool:
            query = (
                "select 1 from basename where name = ? and (? or exists (select 1 from named where id = ?))"
            )
            return bool(self._db.execute(query, (name, mode in (TREE, SUBMODULE), own)).fetchone())

        trees = self._db.execute("select id, body from tree where id in (select id from waiting)").fetchall()
        return [(own,) for own, body in trees if all(is_known(*one) for one in tree_entries(body, len(own)))]

    def _add_index(self, name: bytes, file: Path) -> None:
        if name.startswith(b"sharedindex."):
            row = name.removeprefix(b"sharedindex."), file.read_bytes()
            self._db.execute("replace into shared_index values (?, ?)", row)
        self._place(self._name(index_entries(file, self._shared_index), b""))

    def _shared_index(self, name: bytes) -> bytes | None:
        row = self._db.execute("select data from shared_index where id = ?", (name,)).fetchone()
        return row[0] if row else None

    def _add_objects(self, stamp: Stamp, objects: Iterable[GitObject], *, is_pack: bool = False) -> None:
        tops = []
        for one in objects:
            if one.kind in ("tree", "blob"):
                self._db.execute("insert or ignore into waiting values (?, ?, ?)", (*stamp, one.id))
            if one.kind == "tree":
                self._add_tree(one)
            elif (pointer := _POINTER.match(one.body)) and not pointer[3]:
                tops.append((bytes.fromhex(pointer[1].decode()), b""))
                if one.kind == "commit":
                    self._commits[one.id] = bytes.fromhex(pointer[2].decode()) if pointer[2] else None
        self._place(tops)
        if is_pack:
            self._place([(orphan, b"") for orphan in self._orphans(stamp)])

    def _add_tree(self, tree: GitObject) -> None:
        if self._db.execute("insert or ignore into tree values (?, ?)", (tree.id, tree.body)).rowcount:
            for (folder,) in self._db.execute(
                "select folder from placed where id = ?", (tree.id,)
            ).fetchall():
                self._place(self._name(tree_entries(tree.body, len(tree.id)), folder))

    def _orphans(self, stamp: Stamp) -> set[bytes]:
        """A pack's trees that are in no commit or other tree, as when a ref points at one."""
        trees = self._db.execute(
            "select id, body from waiting join tree using (id) where content = ? and written = ? "
            "and not exists (select 1 from named where id = waiting.id)",
            stamp,
        ).fetchall()
        inner = {entry.id for own, body in trees for entry in tree_entries(body, len(own))}
        return {own for own, _ in trees} - inner

    def _place(self, trees: list[tuple[bytes, bytes]]) -> None:
        """Puts each tree at a folder, and names all that is beneath it."""
        while trees:
            own, folder = trees.pop()
            if self._db.execute("insert or ignore into placed values (?, ?)", (own, folder)).rowcount:
                self._db.execute("insert or ignore into named values (?)", (own,))
                if row := self._db.execute("select body from tree where id = ?", (own,)).fetchone():
                    trees += self._name(tree_entries(row[0], len(own)), folder)

    def _name(self, entries: Iterable[Entry], folder: bytes) -> list[tuple[bytes, bytes]]:
        """Notes the files' paths, and returns the trees with theirs."""
        trees, blobs = [], []
        for mode, name, own in entries:
            path = folder + name.rstrip(b"/")
            if len(path) > MAX_PATH_LENGTH:
                continue
            if mode == TREE:
                trees.append((own, path + b"/"))
            else:
                blobs.append((own,))
            # A split index keeps some names in its other half.
            if name:
                self._paths.add(path + b"/" * (mode in (TREE, SUBMODULE)))
        self._db.executemany("insert or ignore into named values (?)", blobs)
        return trees
