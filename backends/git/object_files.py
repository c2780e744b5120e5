"""Reading a repository's indexes, loose objects and packs, for the paths in them. These calls block.

Git reads indexes and packs, each alone in an empty repository, so no setting or hook of theirs takes effect.
"""

import hashlib
import re
import subprocess
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from backends.git.fast_import import environment

TREE, SUBMODULE = 0o040000, 0o160000

_ID_SIZES = {"sha1": 20, "sha256": 32}
_LOOSE_HEADER = re.compile(rb"(blob|tree|commit|tag) (\d+)\0")
_MAX_LOOSE_SIZE = 256 << 20
# What git says when the fault is the host's, and not the file's.
_HOST_FAULT = re.compile(
    rb"No space left|Disk quota|[Oo]ut of memory|Cannot allocate|unable to create thread"
)


class UnreadableError(ValueError):
    """A file is cut short, or is not git's."""


class GitObject(NamedTuple):
    """A commit, tree, blob or tag."""

    id: bytes
    kind: str
    # Empty for a blob.
    body: bytes


class Entry(NamedTuple):
    """A name in a tree, or a path in an index."""

    mode: int
    path: bytes
    id: bytes


def tree_entries(body: bytes, id_size: int) -> Iterator[Entry]:
    for mode, name, child in re.findall(rb"([0-7]+) ([^\0]+)\0(.{%d})" % id_size, body, re.DOTALL):
        yield Entry(int(mode, 8), name, child)


def lfs_pointer_ids(name: bytes, size: int) -> list[bytes]:
    """The ids of the blob that stands for an LFS file, under each of git's hashes."""
    pointer = b"version https://git-lfs.github.com/spec/v1\noid sha256:%s\nsize %d\n" % (name, size)
    return [
        hashlib.new(algorithm, b"blob %d\0%s" % (len(pointer), pointer)).digest() for algorithm in _ID_SIZES
    ]


def loose_object(file: Path, object_id: bytes) -> GitObject:
    inflater, data = zlib.decompressobj(), b""
    try:
        with file.open("rb") as stream:
            data = inflater.decompress(stream.read(1 << 16), 64)
            if not (header := _LOOSE_HEADER.match(data)):
                raise UnreadableError
            if header[1] == b"blob":
                return GitObject(object_id, "blob", b"")
            data += inflater.decompress(inflater.unconsumed_tail + stream.read(), _MAX_LOOSE_SIZE)
    except zlib.error as error:
        raise UnreadableError from error
    if len(data) - header.end() != int(header[2]):
        raise UnreadableError
    return GitObject(object_id, header[1].decode(), data[header.end() :])


def packed_objects(file: Path) -> Iterator[GitObject]:
    for algorithm in _ID_SIZES:
        with _empty_repository(algorithm) as folder:
            pack = folder / "objects/pack/pack-scanned.pack"
            pack.symlink_to(file)
            if _git(folder, "index-pack", str(pack)) is None:
                continue
            listing = _git(folder, "cat-file", "--batch-all-objects", "--batch-check", "--unordered")
            if listing is None:
                break
            others = []
            for name, kind, _ in map(bytes.split, listing.splitlines()):
                if kind == b"blob":
                    yield GitObject(bytes.fromhex(name.decode()), "blob", b"")
                else:
                    others.append(name)
            for start in range(0, len(others), 5000):
                yield from _objects(folder, others[start : start + 5000])
            return
    raise UnreadableError


def index_entries(file: Path, shared_index: Callable[[bytes], bytes | None]) -> list[Entry]:
    """`shared_index` gives the other half of a split index, by its id in hex. A sparse index has trees."""
    data = file.read_bytes()
    # Git does not check the hash at the end, and index.skipHash leaves it zero.
    is_sha256 = data.endswith((hashlib.sha256(data[:-32]).digest(), bytes(32)))
    for algorithm in sorted(_ID_SIZES, reverse=is_sha256):
        with _empty_repository(algorithm) as folder:
            (folder / "index").symlink_to(file)
            for link in re.findall(rb"(?=link.{4}(.{%d}))" % _ID_SIZES[algorithm], data, re.DOTALL):
                if shared := shared_index(link.hex().encode()):
                    (folder / f"sharedindex.{link.hex()}").write_bytes(shared)
            if b"sdir\0\0\0\0" in data:
                _make_sparse(folder)
            listing = _git(folder, "ls-files", "--stage", "-z", *["--sparse"] * (folder / "info").exists())
            if listing is not None:
                lines = re.findall(rb"(\d+) (\w+) \d\t([^\0]*)\0", listing)
                return [Entry(int(mode, 8), path, bytes.fromhex(name.decode())) for mode, name, path in lines]
    raise UnreadableError


def _make_sparse(folder: Path) -> None:
    """Otherwise git expands a sparse index from trees that it lacks, and silently drops those entries."""
    (folder / "info").mkdir()
    (folder / "info/sparse-checkout").write_text("/*\n!/*/\n")
    with (folder / "config").open("a") as config:
        config.write("[core]\nsparseCheckout = true\nsparseCheckoutCone = true\n[index]\nsparse = true\n")


def _objects(folder: Path, names: list[bytes]) -> Iterator[GitObject]:
    output, at = _git(folder, "cat-file", "--batch", "--buffer", given=b"\n".join(names)), 0
    if output is None:
        raise UnreadableError
    for _ in names:
        start = output.index(b"\n", at) + 1
        name, kind, size = output[at:start].decode().split()
        at = start + int(size) + 1
        yield GitObject(bytes.fromhex(name), kind, output[start : at - 1])


@contextmanager
def _empty_repository(algorithm: str) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="cairnfs-git-") as name:
        folder = Path(name)
        for part in ("objects/pack", "refs"):
            (folder / part).mkdir(parents=True)
        (folder / "HEAD").write_text("ref: refs/heads/main\n")
        (folder / "config").write_text(
            f"[core]\nrepositoryformatversion = 1\n[extensions]\nobjectformat = {algorithm}\n"
        )
        yield folder


def _git(folder: Path, *arguments: str, given: bytes = b"") -> bytes | None:
    """What it prints, or None if it refuses the file."""
    done = subprocess.run(
        ["git", f"--git-dir={folder}", *arguments],
        input=given,
        capture_output=True,
        cwd=folder / "refs",
        env=environment(),
        check=False,
    )
    if done.returncode and _HOST_FAULT.search(done.stderr):
        raise OSError(f"git stopped with {done.stderr[:200].decode(errors='replace')!r}")
    return None if done.returncode else done.stdout
